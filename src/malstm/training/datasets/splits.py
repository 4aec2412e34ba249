"""The steps of a stratified group split. `Objective.split_pairs` combines them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from malstm.data.pairs import Pairs
from malstm.text.rules import compute_text_key
from malstm.training.datasets.groups import GroupIds, factorize_keys, label_connected_components
from malstm.training.datasets.rows import compute_row_keys

MIN_ROWS = 4
_MIN_QUERY_GROUPS = 10  # with fewer, grouping by query makes the split too coarse


def assign_split_groups(pairs: Pairs, *, by_query: bool) -> GroupIds:
    """Return a group id for each row. A group stays on one side of a split.

    Duplicate rows share a group, in either column order. With `by_query`, so do a query's rows.
    """
    row_keys = compute_row_keys(pairs)
    if by_query and len(set(pairs.a)) >= _MIN_QUERY_GROUPS:
        query_keys = map(compute_text_key, pairs.a)
        groups = label_connected_components(zip(row_keys, query_keys, strict=True))
        if groups.max() + 1 >= _MIN_QUERY_GROUPS:  # swapped duplicates can connect most queries
            return groups
    return factorize_keys(row_keys)


def order_groups_by_stratum(
    groups: GroupIds, labels: NDArray[Any], seed: int
) -> tuple[GroupIds, GroupIds]:
    """Return the group ids sorted by label and shuffled within a label, and their stratum ids."""
    strata = np.zeros(groups.max() + 1, np.intp)
    strata[groups] = np.unique(labels, return_inverse=True)[1]
    order = np.lexsort((np.random.default_rng(seed).random(len(strata)), strata))
    return order, strata[order]


def select_evenly(values: GroupIds, count: int) -> GroupIds:
    """Return a systematic sample: `count` equally spaced elements of `values`."""
    return values[((np.arange(count) + 0.5) * len(values) / count).astype(int)]
