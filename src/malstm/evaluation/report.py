"""The HTML report of `malstm evaluate`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from malstm.data.pairs import Pairs
from malstm.evaluation.evaluators.registry import get_evaluator
from malstm.evaluation.metrics import Metrics
from malstm.evaluation.scales import rescale_to_labels
from malstm.metrics.statistics import compute_decision_curve
from malstm.model import Model
from malstm.reporting.formatting import format_value
from malstm.reporting.report import ScatterPlot, Section, render_report
from malstm.reporting.tables import Table


def render_html_report(
    model: Model,
    pairs: Pairs,
    title: str,
    metrics: Metrics,
    worst_rows: Sequence[Mapping[str, Any]],
) -> str:
    sections = [_create_table_section("Metrics", metrics, [metrics.values()])]
    sections += _iter_score_sections(model, pairs)
    if worst_rows:
        rows = [row.values() for row in worst_rows]
        sections.append(_create_table_section("Worst rows", worst_rows[0], rows))
    return render_report(title, repr(model), sections)


def _iter_score_sections(model: Model, pairs: Pairs) -> Iterator[Section]:
    """Yield the sections that compare scores with graded or binary labels."""
    evaluator = get_evaluator(pairs)
    if not evaluator.has_scores:
        return
    scores, labels = model.score(pairs.a, pairs.b), np.asarray(pairs.scores)
    if not evaluator.has_binary_labels:
        plot = ScatterPlot("label", labels, "score", rescale_to_labels(model, scores, labels))
        yield Section("Scores against labels", scatter_plot=plot)
        return
    curve = compute_decision_curve(scores, labels)
    plot = ScatterPlot("recall", curve["recall"], "precision", curve["precision"])
    yield Section("Precision against recall", scatter_plot=plot)
    decile_indices = np.searchsorted(curve["recall"], np.linspace(0.1, 1, 10))
    indices = np.unique(decile_indices.clip(max=len(curve["recall"]) - 1))
    yield _create_table_section("Thresholds", curve, np.column_stack([*curve.values()])[indices])


def _create_table_section(
    title: str, header: Iterable[str], rows: Iterable[Iterable[Any]]
) -> Section:
    cells = [[format_value(value) for value in row] for row in rows]
    return Section(title, table=Table(title, list(header), cells))
