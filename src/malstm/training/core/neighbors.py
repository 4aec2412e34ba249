"""Approximate nearest neighbors by cosine similarity, for batches with hard negatives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import multiply_matrices, normalize_l2

_MEAN_CLUSTER_SIZE = 3
_BLOCK_SIZE = 8192  # the maximum number of rows in one exact search


def order_by_neighborhood(vectors: NDArray[Any], rng: np.random.Generator) -> NDArray[np.intp]:
    """Return a permutation of the unit `vectors`: small clusters of neighbors, in random order."""
    clusters, pending = np.empty(len(vectors), np.intp), [rng.permutation(len(vectors))]
    while pending:
        rows = pending.pop()
        is_leaf = len(rows) <= _BLOCK_SIZE
        cluster_size = _MEAN_CLUSTER_SIZE if is_leaf else _BLOCK_SIZE // 8
        centers = rng.permutation(rows)[: -(-len(rows) // cluster_size)]
        centers = centers if is_leaf else centers[:256]
        center_columns = np.ascontiguousarray(vectors[centers].T, np.float32)
        blocks = np.array_split(rows, -(-len(rows) // _BLOCK_SIZE))
        assignments = np.concatenate(
            [multiply_matrices(vectors[block], center_columns).argmax(axis=1) for block in blocks]
        )
        clusters[rows] = centers[assignments]
        if not is_leaf and assignments.min() < assignments.max():  # equal vectors never split
            pending += [rows[assignments == center] for center in np.unique(assignments)]
    return np.argsort(rng.permutation(len(vectors))[clusters], kind="stable")


def find_nearest_neighbors(vectors: NDArray[Any], count: int) -> NDArray[np.intp]:
    """Return each row's `count` nearest rows in order, itself included. Exact up to 8,192 rows."""
    count, order = min(count, len(vectors)), np.arange(len(vectors))
    if len(vectors) > _BLOCK_SIZE:
        order = order_by_neighborhood(vectors, np.random.default_rng(0))
    neighbors = np.empty((len(vectors), count), np.intp)
    for block in np.array_split(order, -(-len(order) // _BLOCK_SIZE)):
        columns = normalize_l2(vectors[block]).T.copy()
        for rows in np.array_split(block, 1 + len(block) // 512):
            distances = -multiply_matrices(normalize_l2(vectors[rows]), columns)
            top_indices = np.argpartition(distances, count - 1, axis=1)[:, :count]
            top_order = np.take_along_axis(distances, top_indices, 1).argsort(axis=1)
            neighbors[rows] = block[np.take_along_axis(top_indices, top_order, 1)]
    return neighbors
