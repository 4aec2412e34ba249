"""The paper's calibration: local-linear regression of the labels on the similarity."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from malstm.errors import InputError
from malstm.heads.calibration import Calibration

Doubles = NDArray[np.float64]
_BIN_COUNT = 128  # equal-width bins, intersected with as many quantile bins
_BANDWIDTHS = np.geomspace(8, 0.02, 28)  # in standard deviations of the similarity
_EPSILON = 1e-9


class Bins(NamedTuple):
    """Sufficient statistics of rows binned by similarity, so that the fit has a fixed cost."""

    x: Doubles  # the mean similarity
    y: Doubles  # the mean label
    counts: Doubles
    sum_of_squares: Doubles  # the labels' sum of squares about their mean

    @staticmethod
    def from_points(x: Doubles, y: Doubles) -> Bins:
        fractions = np.linspace(0, 1, _BIN_COUNT + 1)
        edges = np.union1d(np.quantile(x, fractions), x.min() + fractions * np.ptp(x))
        bin_indices = np.searchsorted(edges, x, "right")
        bin_indices = (np.cumsum(np.bincount(bin_indices) > 0) - 1)[bin_indices]  # no empty bins
        counts = np.bincount(bin_indices).astype(np.float64)
        centers, means = np.bincount(bin_indices, x) / counts, np.bincount(bin_indices, y) / counts
        return Bins(
            centers,
            means,
            counts,
            np.bincount(bin_indices, (y - means[bin_indices]) ** 2).astype(np.float64),
        )


def fit_calibration(
    similarities: ArrayLike, labels: ArrayLike, scale: tuple[float, float]
) -> Calibration:
    """Estimate the expected label at each similarity in [0, 1]: a probability, for binary labels.

    The result is strictly increasing, so it preserves rankings. It stays within `scale`, and maps
    similarity 1 to its maximum.
    """
    x, y = np.asarray(similarities, np.float64), np.asarray(labels, np.float64)
    if x.ndim != 1 or x.shape != y.shape or not (((x >= 0) & (x <= 1)) & np.isfinite(y)).all():
        raise InputError(
            "expected similarities from 0 to 1, each with a finite label, "
            f"got arrays of shapes {x.shape} and {y.shape}"
        )
    low, high = map(float, scale)
    if len(x) < 3 or np.ptp(x) < _EPSILON:
        return Calibration.create_linear(low, high)
    bins = Bins.from_points(x, (y - low) / (high - low))
    bandwidth = min(
        _BANDWIDTHS * x.std(), key=lambda candidate: compute_leave_one_out_error(bins, candidate)
    )
    fitted = fit_isotonic_regression(fit_local_linear(bins, bandwidth)[0], bins.counts).clip(0, 1)

    is_interior = (np.diff(bins.x, prepend=0) > _EPSILON) & (bins.x < 1 - _EPSILON)
    knots = np.concatenate([[0], bins.x[is_interior], [1]])
    fractions = np.concatenate(
        [[fitted[0] if bins.x[0] <= _EPSILON else 0], fitted[is_interior], [1]]
    )
    # Shrink toward the identity by one pseudo-row: strictly increasing, and never overconfident.
    fractions += (knots - fractions) * max(1 / (len(x) + 1), 1e-3)
    scores = np.maximum.accumulate(np.interp(fractions, [0, 1], [low, high]).clip(low, high))
    return Calibration(knots, scores, low)


def fit_local_linear(bins: Bins, bandwidth: float) -> tuple[Doubles, Doubles]:
    """Return each bin's fitted value under a Gaussian kernel, and the leverage of its rows."""
    offsets = (bins.x - bins.x[:, None]) / bandwidth
    weights = np.exp(-0.5 * offsets**2) * bins.counts
    s0, s1, s2 = ((weights * offsets**power).sum(axis=1) for power in range(3))
    s2 += 1e-9  # for an isolated bin, this gives slope 0 and the bin's mean
    determinant = s0 * s2 - s1**2
    fitted = (weights * (s2[:, None] - s1[:, None] * offsets) * bins.y).sum(axis=1) / determinant
    return fitted, s2 / determinant


def compute_leave_one_out_error(bins: Bins, bandwidth: float) -> float:
    """Return the leave-one-out MSE: a linear smoother's residuals divided by 1 - leverage."""
    fitted, leverages = fit_local_linear(bins, bandwidth)
    residual_squares = bins.sum_of_squares + bins.counts * (bins.y - fitted) ** 2
    # A row with leverage 1 has no leave-one-out prediction, and gets the maximum error, 1.
    errors = np.where(
        leverages < 1 - 1e-6, residual_squares / (1 - leverages).clip(1e-6) ** 2, bins.counts
    )
    return float(errors.sum() / bins.counts.sum())


def fit_isotonic_regression(values: Doubles, weights: Doubles) -> Doubles:
    """Return the nearest non-decreasing sequence, by the pool-adjacent-violators algorithm."""
    blocks: list[tuple[float, float, int]] = []
    for mean, weight in zip(values, weights, strict=True):
        size = 1
        while blocks and blocks[-1][0] > mean:
            previous_mean, previous_weight, previous_size = blocks.pop()
            mean = (mean * weight + previous_mean * previous_weight) / (weight + previous_weight)
            weight, size = weight + previous_weight, size + previous_size
        blocks.append((mean, weight, size))
    return np.repeat([block[0] for block in blocks], [block[2] for block in blocks])
