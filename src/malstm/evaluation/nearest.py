"""Nearest neighbors and retrieval ranks by Manhattan distance, in bounded memory."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats, compute_manhattan_distances, compute_paired_distances
from malstm.data.pairs import Pairs
from malstm.text.rules import compute_text_key

_MAX_CHUNK_DISTANCES = 1 << 23
MAX_CANDIDATES = 20_000  # rows ranked together; larger data sets are split into equal blocks


class TextEncoder(Protocol):
    """A `Model`, or a model that is being trained."""

    def encode_query(self, texts: Iterable[str]) -> Floats: ...
    def encode_document(self, texts: Iterable[str]) -> Floats: ...


def compute_pair_distances(encoder: TextEncoder, a: Sequence[str], b: Sequence[str]) -> Floats:
    return compute_paired_distances(encoder.encode_query(a), encoder.encode_document(b))


def reduce_distance_chunks(
    queries: Floats, documents: Floats, reduce: Callable[[Floats, NDArray[np.intp]], NDArray[Any]]
) -> NDArray[Any]:
    """Concatenate `reduce(distances, query_rows)` over row chunks of the distance matrix."""
    chunk_count = 1 + len(queries) * len(documents) // _MAX_CHUNK_DISTANCES
    chunks = np.array_split(np.arange(len(queries)), chunk_count)
    return np.concatenate(
        [reduce(compute_manhattan_distances(queries[rows], documents), rows) for rows in chunks]
    )


def find_nearest_texts(
    encoder: TextEncoder, pairs: Pairs, known: Pairs | None = None
) -> NDArray[np.intp]:
    """Return, for each text of `pairs.a`, the index of its nearest neighbor in `known.a`.

    Without `known`, the neighbors are the other rows of `pairs`.
    """

    def select_nearest(distances: Floats, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        if known is None:
            distances[np.arange(len(rows)), rows] = np.inf
        return distances.argmin(axis=1)

    def search_texts(queries: list[str], documents: list[str]) -> NDArray[np.intp]:
        return reduce_distance_chunks(
            encoder.encode_query(queries), encoder.encode_document(documents), select_nearest
        )

    if known is not None:
        return search_texts(pairs.a, known.a)
    neighbors = np.empty(len(pairs), np.intp)
    for rows in _split_into_blocks(len(pairs)):
        texts = pairs.take(rows).a
        neighbors[rows] = rows[search_texts(texts, texts)]
    return neighbors


def compare_nearest_categories(
    encoder: TextEncoder, pairs: Pairs, known: Pairs | None = None
) -> NDArray[np.bool_]:
    """Return whether each text has the same category as its nearest neighbor."""
    categories = np.array((known or pairs).b, object)
    return categories[find_nearest_texts(encoder, pairs, known)] == np.array(pairs.b, object)


def compute_match_ranks(
    encoder: TextEncoder, pairs: Pairs, distractors: Sequence[str] = ()
) -> NDArray[np.intp]:
    """Return the 1-based rank of each row's `b` for its `a`, among `pairs.b` and `distractors`."""
    ranks = np.empty(len(pairs), np.intp)
    for rows in _split_into_blocks(len(pairs)):
        block = pairs.take(rows)
        candidates = {compute_text_key(text): text for text in [*distractors, *block.b]}
        index_by_key = {key: index for index, key in enumerate(candidates)}
        targets = [index_by_key[compute_text_key(text)] for text in block.b]
        targets_by_query: dict[str, list[int]] = {}
        for query, target in zip(block.a, targets, strict=True):
            targets_by_query.setdefault(query, []).append(target)
        relevant = {query: np.unique(indices) for query, indices in targets_by_query.items()}
        ranks[rows] = reduce_distance_chunks(
            encoder.encode_query(block.a),
            encoder.encode_document(candidates.values()),
            partial(_rank_targets, targets, [relevant[query] for query in block.a]),
        )
    return ranks


def _split_into_blocks(row_count: int) -> list[NDArray[np.intp]]:
    """Partition the row indices at random, because files are often sorted by label."""
    order = np.random.default_rng(0).permutation(row_count)
    return list(map(np.sort, np.array_split(order, -(-row_count // MAX_CANDIDATES))))


def _rank_targets(
    targets: list[int], relevant: list[NDArray[Any]], distances: Floats, rows: NDArray[np.intp]
) -> NDArray[np.intp]:
    """Return the rank of each row's target, ignoring its other `relevant` candidates."""
    target_distances = distances[np.arange(len(rows)), [targets[row] for row in rows]]
    for row_distances, row in zip(distances, rows, strict=True):
        row_distances[relevant[row]] = np.inf
    return 1 + (distances <= target_distances[:, None]).sum(axis=1)
