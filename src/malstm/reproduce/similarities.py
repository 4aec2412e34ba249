"""Similarity functions and their gradients, to test the paper's case for Manhattan distance."""

from collections.abc import Callable

import numpy as np

from malstm.compute.matrices import Floats, compute_paired_distances
from malstm.training.core.losses import Loss

# For (n, d) arrays u and v: the similarities (n,), and their gradients at u and at v.
type SimilarityAndGradients = tuple[Floats, Floats, Floats]
type SimilarityFunction = Callable[[Floats, Floats], SimilarityAndGradients]

_EPSILON = 1e-12


def differentiate_manhattan(u: Floats, v: Floats) -> SimilarityAndGradients:
    return _apply_exponential_link(compute_paired_distances(u, v), np.sign(u - v))


def differentiate_euclidean(u: Floats, v: Floats) -> SimilarityAndGradients:
    distances = _compute_norms(u - v)
    return _apply_exponential_link(distances[:, 0], (u - v) / distances)


def differentiate_squared_euclidean(u: Floats, v: Floats) -> SimilarityAndGradients:
    return _apply_exponential_link(np.vecdot(u - v, u - v), 2 * (u - v))


def differentiate_cosine(u: Floats, v: Floats) -> SimilarityAndGradients:
    u_norms, v_norms = _compute_norms(u), _compute_norms(v)
    u, v = u / u_norms, v / v_norms
    cosines = np.vecdot(u, v)[:, None]
    return cosines[:, 0], (v - cosines * u) / u_norms, (u - cosines * v) / v_norms


SIMILARITY_FUNCTIONS: dict[str, SimilarityFunction] = {
    "manhattan": differentiate_manhattan,
    "euclidean": differentiate_euclidean,
    "squared-euclidean": differentiate_squared_euclidean,
    "cosine": differentiate_cosine,
}


def compute_similarity_mse_loss(
    similarity: SimilarityFunction, embeddings: Floats, targets: Floats
) -> Loss:
    """Generalize `losses.compute_mse_loss` to any `similarity`."""
    similarities, d_u, d_v = similarity(*np.split(embeddings, 2))
    errors = similarities - targets
    d_similarities = errors[:, None] * (2 / len(targets))
    gradient = np.concatenate([d_u * d_similarities, d_v * d_similarities], dtype=np.float32)
    return float(errors @ errors) / len(targets), gradient


def compute_gradient_norms(
    similarity: SimilarityFunction, u: Floats, v: Floats, distances: Floats
) -> list[float]:
    """Return the median gradient norm at `u` for a pair labeled 0, at each of `distances`.

    Each row of `v` is moved along the line to its row of `u`, to that Euclidean distance.
    """
    directions, medians = (v - u) / _compute_norms(v - u), []
    for distance in distances:
        similarities, d_u, _ = similarity(u, u + directions * distance)
        medians.append(float(np.median(2 * np.abs(similarities) * _compute_norms(d_u)[:, 0])))
    return medians


def _apply_exponential_link(distances: Floats, d_distances: Floats) -> SimilarityAndGradients:
    """Return exp(-distances) and its gradients. `d_distances` is the distances' gradient at u."""
    similarities = np.exp(-distances)
    d_v = similarities[:, None] * d_distances
    return similarities, -d_v, d_v


def _compute_norms(vectors: Floats) -> Floats:
    return np.sqrt(np.vecdot(vectors, vectors) + _EPSILON)[:, None]
