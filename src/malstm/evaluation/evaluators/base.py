"""The interface of an evaluator."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from numpy.typing import NDArray

from malstm.data.pairs import Pairs
from malstm.errors import InputError
from malstm.model import Model


class RowErrors(NamedTuple):
    errors: NDArray[Any]  # (row_count,); positive for an incorrect row, and larger is worse
    columns: dict[str, Any]  # the values to display, one sequence of row_count per name


class Evaluator(ABC):
    """Stateless. `known` is reference data of the same label type, such as the training set."""

    has_scores: ClassVar[bool] = False  # `pairs.scores` are the targets of `model.score`
    has_binary_labels: ClassVar[bool] = False  # and they are 0 or 1

    def check_inputs(self, pairs: Pairs, known: Pairs | None) -> None:
        """Raise `InputError` if `pairs` cannot be evaluated against `known`."""
        if known is not None:
            raise InputError(
                f"`known` applies only to texts with categories or to positive pairs, got {pairs}"
            )

    @abstractmethod
    def compute_metrics(self, model: Model, pairs: Pairs, known: Pairs | None) -> dict[str, float]:
        """Return the metrics by name. An undefined metric is NaN."""

    @abstractmethod
    def compute_row_errors(self, model: Model, pairs: Pairs, known: Pairs | None) -> RowErrors: ...
