"""The rows on which a model has the largest errors."""

from typing import Any

import numpy as np

from malstm.data.pairs import Pairs
from malstm.evaluation.evaluators.registry import get_evaluator
from malstm.model import Model


def find_worst_rows(
    model: Model, pairs: Pairs, count: int, known: Pairs | None = None
) -> list[dict[str, Any]]:
    """Return at most `count` rows by descending error. `row` is 1-based, excluding any header."""
    errors, columns = get_evaluator(pairs).compute_row_errors(model, pairs, known)
    return [
        {"row": row + 1, **{name: _round_number(values[row]) for name, values in columns.items()}}
        for row in np.argsort(-errors, kind="stable")[:count].tolist()
        if errors[row] > 0
    ]


def _round_number(value: Any) -> Any:
    return round(value.item(), 4) if isinstance(value, np.number) else value
