"""Leiden communities of the nearest neighbor graph, and assignment to them by vote."""

import math

import graspologic_native
import numpy as np
from numpy.typing import NDArray

from malstm.clustering.neighbors import Neighbors
from malstm.features.sparse import Integers
from malstm.text.tokens import compute_offsets

_MAX_GRAPH_DEGREE, _MAX_VOTER_COUNT = 15, 40
_COMMUNITIES_PER_RESOLUTION = 8
_MIN_RESOLUTION, _MAX_RESOLUTION = 0.75, 3.5
_OUTLIER_DENSITY_RATIO = 0.5  # of the median

type _Graph = tuple[Integers, NDArray[np.int32], NDArray[np.float64]]  # CSR


def choose_neighbor_count(text_count: int) -> int:
    """Return how many neighbors to find. A small set gets few, since its clusters are small."""
    return max(_choose_graph_degree(text_count), min(_MAX_VOTER_COUNT, text_count // 50))


def detect_communities(neighbors: Neighbors, granularity: float) -> Integers:
    """Return the community of each text of the sample.

    At a fixed resolution, modularity splits the topics of a set that has few, and merges those of
    a set that has many. The resolution is therefore proportional to a first run's community count.
    """
    degree = _choose_graph_degree(len(neighbors.indices))
    graph = _build_symmetric_graph(neighbors.indices[:, :degree])
    resolution = (_run_leiden(graph, 1.0).max() + 1) / _COMMUNITIES_PER_RESOLUTION
    return _run_leiden(graph, granularity * min(max(resolution, _MIN_RESOLUTION), _MAX_RESOLUTION))


def assign_by_vote(neighbors: Neighbors, communities: Integers) -> Integers:
    """Return the community with the largest total rank weight among each text's neighbors.

    The first rows of `neighbors` are those of the sample. The vote corrects their communities only
    if it has more neighbors than the graph, which is not the case in a small set.
    """
    votes = communities[neighbors.indices]
    weights = _compute_rank_weights(votes.shape[1], decay=6)
    totals = np.stack([(votes == column[:, None]) @ weights for column in votes.T], axis=1)
    labels = votes[np.arange(len(votes)), totals.argmax(axis=1)]
    if votes.shape[1] == _choose_graph_degree(len(communities)):
        labels[: len(communities)] = communities
    return labels


def find_outliers(neighbors: Neighbors) -> NDArray[np.bool_]:
    """Mark the texts that are much farther from their neighbors than is typical."""
    return neighbors.densities < _OUTLIER_DENSITY_RATIO * np.median(neighbors.densities)


def _choose_graph_degree(text_count: int) -> int:
    return max(min(_MAX_GRAPH_DEGREE, math.isqrt(text_count)), 1)


def _compute_rank_weights(count: int, decay: float) -> NDArray[np.float64]:
    """Ranks, unlike similarities, are comparable between dense and sparse regions."""
    return 1 / (1 + decay * np.arange(count) / count)


def _build_symmetric_graph(indices: Integers) -> _Graph:
    node_count, degree = indices.shape
    sources, targets = np.arange(node_count).repeat(degree), indices.ravel()
    keys = np.concatenate([sources * node_count + targets, targets * node_count + sources])
    edges, inverse = np.unique(keys, return_inverse=True)
    weights = np.bincount(inverse, np.tile(_compute_rank_weights(degree, decay=3), 2 * node_count))
    rows, columns = np.divmod(edges, node_count)
    return compute_offsets(np.bincount(rows)), columns.astype(np.int32), weights.astype(np.float64)


def _run_leiden(graph: _Graph, resolution: float) -> Integers:
    node_count = len(graph[0]) - 1
    _, community_by_node = graspologic_native.leiden_csr(
        *graph, node_count, resolution=resolution, iterations=2, trials=3, seed=1
    )
    return np.array([community_by_node[node] for node in range(node_count)], np.int64)
