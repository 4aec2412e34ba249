"""Sampling and set operations on the rows of `Pairs`."""

from collections.abc import Hashable

import numpy as np

from malstm.data.pairs import Pairs
from malstm.text.rules import compute_text_key


def get_text_columns(pairs: Pairs) -> list[list[str]]:
    """Return the columns that are encoded: `a`, `b` unless it holds categories, and `negatives`."""
    if pairs.categorised:
        return [pairs.a]
    return [pairs.a, pairs.b] if pairs.negatives is None else [pairs.a, pairs.b, pairs.negatives]


def sample_pairs(pairs: Pairs, max_rows: int) -> Pairs:
    """Return at most `max_rows` rows, shuffled with a fixed seed."""
    return pairs.take(np.random.default_rng(0).permutation(len(pairs))[:max_rows])


def concatenate_pairs(*datasets: Pairs) -> Pairs:
    """Concatenate pairs with scores. Classes are kept only if every data set has them."""
    classes = [name for pairs in datasets for name in pairs.classes or ()]
    return Pairs(
        [text for pairs in datasets for text in pairs.a],
        [text for pairs in datasets for text in pairs.b],
        np.concatenate([np.asarray(pairs.scores) for pairs in datasets]),
        classes if len(classes) == sum(map(len, datasets)) else None,
    )


def subtract_pairs(pairs: Pairs, excluded: Pairs) -> Pairs:
    """Return the rows of `pairs` that have no duplicate in `excluded`."""
    excluded_keys = set(compute_row_keys(excluded))
    row_keys = compute_row_keys(pairs)
    return pairs.take([row for row, key in enumerate(row_keys) if key not in excluded_keys])


def count_distinct_rows(pairs: Pairs) -> int:
    return len(set(compute_row_keys(pairs)))


def compute_row_keys(pairs: Pairs) -> list[Hashable]:
    """Return equal keys for duplicate rows, ignoring column order, negatives and labels."""
    columns = [map(compute_text_key, texts) for texts in get_text_columns(pairs)[:2]]
    return [tuple(sorted(keys)) for keys in zip(*columns, strict=True)]
