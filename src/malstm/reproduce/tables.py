"""The results as tables of formatted cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from malstm.reporting.tables import Table
from malstm.reproduce.comparisons import GRADIENT_NORMS_KEY, PROBE_DISTANCES
from malstm.reproduce.experiment import RunMetrics
from malstm.reproduce.registry import ROWS
from malstm.reproduce.sources import OVERLAP_KEYS

type Results = dict[str, Any]  # the content of results.json

TRAINING_REGIMES = {
    "direct": "trained at that gap alone",
    "stepwise": "trained at each gap in turn",
}
_PUBLISHED_METRICS = {"pearson": 0.8822, "spearman": 0.8345, "mse": 0.2286, "class_accuracy": 0.842}
_SCORE_COLUMNS = {"pearson": "Pearson", "spearman": "Spearman", "mse": "MSE"}
_SICK_COLUMNS = _SCORE_COLUMNS | {"class_accuracy": "Entailment"}
_UNSEEN_COLUMNS = {
    f"unseen_{key}": title for key, title in ({"pairs": "Pairs"} | _SICK_COLUMNS).items()
}
_HISTORY_COLUMNS = {  # the epoch and key in a run's history
    "Pearson, epoch 1": (1, "validation"),
    "Gradient, epoch 1": (1, "gradient"),
    "Gradient, last epoch": (-1, "gradient"),
}
_PROBE_INDICES = (0, 4, 8, 12)  # into `PROBE_DISTANCES`


def build_tables(results: Results) -> dict[str, Table]:
    """Return the tables that have at least one completed row."""
    recipe_table = _build_metric_table(results, "recipe", "SICK test", _SICK_COLUMNS)
    if recipe_table.rows:
        cells = [_format_metric([value], key) for key, value in _PUBLISHED_METRICS.items()]
        recipe_table.rows.insert(0, ["published", "by Mueller and Thyagarajan", "", *cells])
    tables = {
        "recipe": recipe_table,
        "unseen": _build_metric_table(
            results, "recipe", "SICK test pairs with an unseen sentence", _UNSEEN_COLUMNS
        ),
        "comparison": _build_metric_table(
            results, "comparison", "Other distances, encoders and baselines", _SCORE_COLUMNS
        ),
        "gradients": _build_gradient_table(results),
        "long-range": _build_long_range_table(results),
        "wikiqa": _build_metric_table(
            results, "wikiqa", "WikiQA test", {"map": "MAP", "mrr": "MRR"}
        ),
        "overlaps": _build_overlap_table(results),
    }
    return {name: table for name, table in tables.items() if table.rows}


def get_table_runs(results: Results, table_name: str) -> dict[str, list[RunMetrics]]:
    """Return each seed's metrics for the completed rows of one table."""
    return {
        name: results["rows"][name]
        for name, row in ROWS.items()
        if row.table_name == table_name and name in results["rows"]
    }


def _format_metric(seed_values: Sequence[float | None], key: str = "", decimals: int = 4) -> str:
    """Format the mean over seeds, with the standard deviation if there are several."""
    if None in seed_values:
        return ""
    values, unit = np.array(seed_values, float), ""
    if key.endswith("pairs"):
        return f"{values[0]:,.0f}"
    if key.endswith("accuracy"):
        values, decimals, unit = 100 * values, 1, "%"
    deviation = f" ± {values.std(ddof=1):.{decimals}f}" if len(values) > 1 else ""
    return f"{values.mean():.{decimals}f}{deviation}{unit}"


def _build_metric_table(
    results: Results, table_name: str, title: str, columns: dict[str, str]
) -> Table:
    rows = []
    for name, runs in get_table_runs(results, table_name).items():
        teacher = f" ({runs[0]['teacher']})" if runs[0].get("teacher") else ""
        cells = [_format_metric([run.get(key) for run in runs], key) for key in columns]
        rows.append([name, ROWS[name].description + teacher, str(len(runs)), *cells])
    return Table(title, ["Row", "Description", "Seeds", *columns.values()], rows)


def _build_gradient_table(results: Results) -> Table:
    def get_values(run: RunMetrics) -> list[float]:
        values = [
            run["history"][epoch].get(key, np.nan) for epoch, key in _HISTORY_COLUMNS.values()
        ]
        return values + [run[GRADIENT_NORMS_KEY][index] for index in _PROBE_INDICES]

    rows = [
        [name, *(f"{mean:.3g}" for mean in np.mean([get_values(run) for run in runs], axis=0))]
        for name, runs in get_table_runs(results, "comparison").items()
        if GRADIENT_NORMS_KEY in runs[0] and name != "rnn"
    ]
    probe_titles = [f"Norm at {PROBE_DISTANCES[index]:.1g}" for index in _PROBE_INDICES]
    return Table(
        "Does the Euclidean gradient vanish?", ["Row", *_HISTORY_COLUMNS, *probe_titles], rows
    )


def _build_long_range_table(results: Results) -> Table:
    title = "Accuracy by the number of filler tokens after the key token"
    if not (runs := results["rows"].get("long-range")):
        return Table(title, [], [])
    rows = []
    for regime, description in TRAINING_REGIMES.items():
        for name in runs[0][regime]:
            accuracies_by_gap = zip(*(run[regime][name] for run in runs), strict=True)
            cells = [_format_metric(accuracies, decimals=2) for accuracies in accuracies_by_gap]
            rows.append([name, description, *cells])
    return Table(title, ["Encoder", "Training", *map(str, runs[0]["gaps"])], rows)


def _build_overlap_table(results: Results) -> Table:
    rows = [
        [source, *(f"{counts[key]:,}" for key in OVERLAP_KEYS)]
        for source, counts in results["overlaps"].items()
    ]
    return Table(
        "Overlap with the test pairs", ["Source", *map(str.capitalize, OVERLAP_KEYS)], rows
    )
