"""Group ids for rows or texts."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray

from malstm.data.pairs import Pairs

type GroupIds = NDArray[np.intp]


def factorize_keys(keys: Iterable[Hashable]) -> GroupIds:
    """Return an id for each key, from 0 in order of first occurrence."""
    id_by_key: dict[Hashable, int] = {}
    return np.array([id_by_key.setdefault(key, len(id_by_key)) for key in keys], np.intp)


def label_connected_components(edges: Iterable[tuple[Hashable, Hashable]]) -> GroupIds:
    """Return the component id of each edge, by union-find with path halving."""
    edges, parents = list(edges), dict[Hashable, Hashable]()

    def find_root(node: Hashable) -> Hashable:
        while (parent := parents.setdefault(node, node)) != node:
            parents[node] = parents[parent]
            node = parent
        return node

    for source, target in edges:
        parents[find_root(source)] = find_root(target)
    return factorize_keys(find_root(source) for source, _ in edges)


def assign_row_groups(pairs: Pairs) -> GroupIds:
    """Return a group id for each row, shared by rows that are connected through common texts."""
    return label_connected_components(zip(pairs.a, pairs.b, strict=True))


def roll_within_groups(groups: GroupIds, order: NDArray[np.intp], shift: int) -> NDArray[np.intp]:
    """Apply `np.roll` to each group's segment of `order`, which must be sorted by group."""
    segments = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    return np.concatenate([np.roll(segment, shift) for segment in segments])
