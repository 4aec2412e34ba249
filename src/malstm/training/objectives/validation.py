"""The validation metric that selects a model, and its bootstrap confidence intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from malstm.evaluation.nearest import TextEncoder
from malstm.metrics.statistics import Values

_BOOTSTRAP_SAMPLES = 200
MIN_RELIABLE_ROWS = 100  # with fewer distinct validation rows, metrics are marked as uncertain


@dataclass(frozen=True)
class ValidationMetric:
    """`statistic(row_values, labels)`, or the mean of the row values. Higher is better."""

    name: str
    compute_row_values: Callable[[TextEncoder], Values]
    labels: Values | None = None
    statistic: Callable[[Values, Values], float] | None = None

    def evaluate_encoder(self, encoder: TextEncoder) -> float:
        return self._aggregate_rows(self.compute_row_values(encoder))

    def compare_encoders(self, before: TextEncoder, after: TextEncoder) -> dict[str, Any]:
        """Return both metrics, and 95% paired bootstrap intervals for `after` and for the gain."""
        old_values, new_values = self.compute_row_values(before), self.compute_row_values(after)
        rng, row_count = np.random.default_rng(0), len(new_values)
        resamples = (rng.integers(row_count, size=row_count) for _ in range(_BOOTSTRAP_SAMPLES))
        estimates = np.array(
            [
                [self._aggregate_rows(values, rows) for values in (old_values, new_values)]
                for rows in resamples
            ]
        )
        old_estimates, new_estimates = estimates[~np.isnan(estimates).any(axis=1)].T
        return {
            "metric": self.name,
            "before": _replace_nan(self._aggregate_rows(old_values)),
            "after": _replace_nan(self._aggregate_rows(new_values)),
            "after_interval": _compute_interval(new_estimates),
            "gain_interval": _compute_interval(new_estimates - old_estimates),
        }

    def _aggregate_rows(self, values: Values, rows: Any = slice(None)) -> float:
        if self.statistic is None or self.labels is None:
            return float(values[rows].mean())
        return self.statistic(values[rows], self.labels[rows])


def _compute_interval(estimates: Values) -> list[float] | None:
    return np.quantile(estimates, [0.025, 0.975]).tolist() if len(estimates) else None


def _replace_nan(value: float) -> float | None:
    return None if np.isnan(value) else value
