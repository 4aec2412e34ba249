"""Calibration, from similarity to a score on the labels' scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Calibration:
    """A monotonic piecewise-linear function with knots (`similarities`, `scores`) over [0, 1].

    The labels' scale runs from `lowest` to the last score.
    """

    similarities: NDArray[np.float64]
    scores: NDArray[np.float64]
    lowest: float

    def __post_init__(self) -> None:
        x, y = self.similarities, self.scores
        if not (
            x.ndim == 1
            and x.shape == y.shape
            and len(x) >= 2
            and (x[0], x[-1]) == (0, 1)
            and np.isfinite([self.lowest, y[-1]]).all()
            and (np.diff(x) > 0).all()
            and (np.diff(y, prepend=self.lowest) >= 0).all()
            and self.lowest < y[-1]
        ):
            raise ValueError(
                "expected a calibration whose `similarities` increase from 0 to 1 and whose "
                f"`scores` are finite and nondecreasing from `lowest` ({self.lowest})"
            )

    @staticmethod
    def create_linear(lowest: float = 0.0, highest: float = 1.0) -> Calibration:
        """Return the linear map. For labels from 1 to 5 it is the paper's 4 * similarity + 1."""
        return Calibration(np.array([0.0, 1.0]), np.array([lowest, highest], np.float64), lowest)

    @property
    def highest(self) -> float:
        return float(self.scores[-1])

    def compute_scores(self, similarities: NDArray[Any]) -> NDArray[np.float64]:
        return np.interp(similarities, self.similarities, self.scores)

    def compute_min_similarity(self, score: float) -> float:
        """Return the smallest similarity that reaches `score`, or 1 if none does."""
        upper_knot = int(np.searchsorted(self.scores, score))
        knots = slice(max(upper_knot - 1, 0), upper_knot + 1)
        return float(np.interp(score, self.scores[knots], self.similarities[knots]))
