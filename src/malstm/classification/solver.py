"""Multinomial kernel logistic regression, by stochastic dual coordinate ascent.

It minimizes `C * sum(cross_entropy(logits + offsets, target)) + ||w||² / 2`, where
`logits = gram @ coefficients`. At the optimum, `coefficients = C * (one_hot - probabilities)`.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import kernel, subroutine
from malstm.compute.matrices import Floats
from malstm.features.sparse import Integers
from malstm.progress import report_progress

_BLOCK_ROWS = 64  # examples whose logits come from one matrix product
_MAX_EPOCHS = 100
_MAX_NEWTON_STEPS = 50
_NEGLIGIBLE_LOGARITHM = -12.0


def fit_dual_coefficients(
    gram: Floats,
    targets: Integers,
    offsets: Floats,
    inverse_regularization: float,
    tolerance: float,
) -> Floats:
    """Return the (n, class_count) coefficients. `offsets` (class_count,) apply only in training.

    Training ends when an epoch changes the coefficients by under `tolerance` of their L1 norm.
    """
    coefficients = np.zeros((len(targets), len(offsets)), np.float32)
    rng, workspace = np.random.default_rng(0), np.empty(len(offsets), np.float64)
    for epoch in range(1, _MAX_EPOCHS + 1):
        order, change = rng.permutation(len(targets)), 0.0
        for start in range(0, len(order), _BLOCK_ROWS):
            rows = order[start : start + _BLOCK_ROWS]
            logits = gram[rows] @ coefficients + offsets
            change += _update_block(
                (gram, targets, rows), inverse_regularization, logits, coefficients, workspace
            )
        report_progress("training", epoch)
        if change <= tolerance * np.abs(coefficients).sum():
            break
    return coefficients


@subroutine
def _compute_wright_omega(x: Any) -> Any:
    """Return the w for which w + log(w) = x."""
    if x < _NEGLIGIBLE_LOGARITHM:
        return 0.0
    if x < -4:
        exponential = math.exp(x)
        return exponential / (1 + exponential)
    w = math.log1p(math.exp(x)) if x < 1 else x
    for _ in range(3):
        w *= (1 + x - math.log(w)) / (1 + w)
    return w


@kernel
def _update_block(
    problem: tuple[Floats, Integers, Integers],
    inverse_regularization: float,
    logits: Floats,
    coefficients: Floats,
    scaled_probabilities: NDArray[np.float64],
) -> float:
    """Maximize the dual exactly over each of `rows` in turn. Return the L1 norm of the change.

    With a = C * gram[row, row], the probabilities q solve log(q) + a * q = b - shift, where b are
    the logits without the row's own term, plus a for its target. Newton's method finds the shift
    at which they sum to 1. It starts below the root of a convex function, so it cannot overshoot.
    """
    gram, targets, rows = problem
    class_count, change = coefficients.shape[1], 0.0
    for i in range(len(rows)):
        row, b = rows[i], logits[i]
        a, largest = inverse_regularization * gram[row, row], -np.inf
        for j in range(class_count):
            b[j] -= gram[row, row] * coefficients[row, j]
            largest = max(largest, b[j] + a * (j == targets[row]))
        shift, total = largest - a - math.log(a), a
        for _ in range(_MAX_NEWTON_STEPS):
            total, slope = 0.0, 0.0
            for j in range(class_count):
                w = _compute_wright_omega(b[j] + a * (j == targets[row]) - shift)
                scaled_probabilities[j] = w
                total, slope = total + w, slope + w / (1 + w)
            if total - a < 1e-4:
                break
            shift += (total - a) / slope
        for j in range(class_count):  # b now holds the change of each coefficient
            probability = scaled_probabilities[j] / total
            updated = inverse_regularization * ((j == targets[row]) - probability)
            b[j] = updated - coefficients[row, j]
            coefficients[row, j] = updated
            change += abs(b[j])
        for later in range(i + 1, len(rows)):
            similarity, later_logits = gram[row, rows[later]], logits[later]
            for j in range(class_count):
                later_logits[j] += similarity * b[j]
    return change
