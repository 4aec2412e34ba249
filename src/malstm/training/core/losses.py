"""Loss functions. Each returns its value and its gradient with respect to its first argument."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import kernel
from malstm.compute.loops import elementwise
from malstm.compute.matrices import Floats, compute_manhattan_distances
from malstm.compute.simd import Vector, get_view
from malstm.heads.link import Link

type Loss = tuple[float, Floats]


def compute_mse_loss(embeddings: Floats, targets: Floats, link: Link) -> Loss:
    """Mean squared error of the similarity of rows i and n + i, for `targets` (n,) in [0, 1]."""
    differences = embeddings[: len(targets)] - embeddings[len(targets) :]
    distances = np.abs(differences).sum(axis=1)
    errors = link.compute_similarity(distances) - targets
    d_distances = errors * link.compute_slope(distances) * (2 / len(targets))
    d_left = np.sign(differences) * d_distances[:, None]
    gradient = np.concatenate([d_left, -d_left], dtype=np.float32)
    return float(errors @ errors) / len(targets), gradient


def compute_all_pairs_mse_loss(
    embeddings: Floats, targets: Floats, weights: Floats, link: Link
) -> Loss:
    """Weighted mean squared error of the similarity matrix. `targets` and `weights` are (n, n)."""
    distances = compute_manhattan_distances(embeddings, embeddings)
    errors, weights = link.compute_similarity(distances) - targets, weights / weights.sum()
    d_distances = 2 * weights * errors * link.compute_slope(distances)
    d_left, d_right = _backpropagate_distances(embeddings, embeddings, d_distances)
    return float((weights * errors**2).sum()), d_left + d_right


def compute_ranking_loss(
    embeddings: Floats,
    is_relevant: NDArray[np.bool_],
    is_allowed: NDArray[np.bool_],
    temperature: float,
) -> Loss:
    """InfoNCE with several positives, whose logits are -distance / `temperature`.

    `embeddings` holds the queries, then the candidates. The masks are (queries, candidates):
    `is_relevant` marks the positives, and `is_allowed` the other candidates in the softmax.
    """
    queries, candidates = embeddings[: len(is_relevant)], embeddings[len(is_relevant) :]
    logits = compute_manhattan_distances(queries, candidates) / -np.float32(temperature)
    probabilities, log_total = compute_softmax(np.where(is_allowed | is_relevant, logits, -np.inf))
    positive_logits = np.where(is_relevant, logits, -np.inf)
    positive_probabilities, log_positive_total = compute_softmax(positive_logits)
    d_distances = (positive_probabilities - probabilities) / (temperature * len(is_relevant))
    gradient = np.vstack(_backpropagate_distances(queries, candidates, d_distances))
    return float((log_total - log_positive_total).mean()), gradient


def compute_cross_entropy(logits: Floats, targets: Floats, weights: Floats | None = None) -> Loss:
    """Cross-entropy against the distributions `targets` (n, classes).

    Rows are summed with `weights` (n,), or else averaged.
    """
    if weights is None:
        weights = np.full(len(logits), 1 / len(logits), np.float32)
    probabilities, log_total = compute_softmax(logits)
    loss = float(np.vecdot(targets, log_total - logits) @ weights)
    return loss, (probabilities - targets) * weights[:, None]


def backpropagate_pair_features(u: Floats, v: Floats, d_features: Floats) -> tuple[Floats, Floats]:
    """Return the gradients at `u` and `v`, given that at `compute_pair_features(signed=True)`."""
    d_absolute, d_product, d_signed = np.hsplit(d_features, 3)
    d_difference = d_signed + d_absolute * np.sign(u - v)
    return d_product * v + d_difference, d_product * u - d_difference


def compute_softmax(logits: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the row-wise probabilities (n, k) and log-sum-exp (n, 1)."""
    max_logits = logits.max(axis=1, keepdims=True)
    exponentials = np.exp(logits - max_logits)
    totals = exponentials.sum(axis=1, keepdims=True)
    return exponentials / totals, max_logits + np.log(totals)


def _backpropagate_distances(
    left: Floats, right: Floats, d_distances: NDArray[Any]
) -> tuple[Floats, Floats]:
    """Return the gradients at `left` and `right`, given that at their Manhattan distance matrix."""
    d_left, d_right = np.zeros_like(left), np.zeros_like(right)
    d_distances = np.ascontiguousarray(d_distances, np.float32)
    _accumulate_distance_gradients(left, right, d_distances, d_left, d_right)
    return d_left, d_right


@elementwise
def _add_pair_gradient(
    d_u: Vector, d_v: Vector, u: Vector, v: Vector, d_distance: Vector
) -> Sequence[Vector]:
    gradient = ((u - v) * 1e30).clip(1) * d_distance  # the first factor is sign(u - v)
    return d_u + gradient, d_v - gradient


@kernel
def _accumulate_distance_gradients(
    left: Floats, right: Floats, d_distances: Floats, d_left: Floats, d_right: Floats
) -> None:
    for i in range(len(left)):
        for j in range(len(right)):
            if not abs(d_distances[i, j]) < 1e-9:  # negated, so that NaN propagates
                outputs = get_view(d_left, i, 0), get_view(d_right, j, 0)
                inputs = (*outputs, get_view(left, i, 0), get_view(right, j, 0), d_distances[i, j])
                _add_pair_gradient(left.shape[1], outputs, inputs)
