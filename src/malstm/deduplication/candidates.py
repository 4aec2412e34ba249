"""The pairs of rows worth scoring: each row with its nearest neighbors by embedding."""

from collections.abc import Iterator

import numpy as np

from malstm.compute.matrices import Floats
from malstm.deduplication.merging import Rows
from malstm.progress import report_progress
from malstm.search.vector.flat_index import FlatIndex
from malstm.search.vector.quantizer import SAMPLE_SIZE, ScalarQuantizer

NEIGHBOR_COUNT = 8
_BLOCK_SIZE = 2048
_MIN_PAIRS_FOR_PROJECTION = 200_000_000


def iter_candidate_pairs(
    vectors: Floats, reference_count: int | None, radius: float
) -> Iterator[tuple[Rows, Rows]]:
    """Yield blocks of distinct pairs (earlier, later) of rows of `vectors` within `radius`.

    With `reference_count`, `earlier` is among the first so many rows and `later` among the rest.
    Otherwise a row's neighbors are sought up to the end of its block, which halves the work.
    """
    first_row = reference_count or 0
    query_count = len(vectors) - first_row
    if not query_count or reference_count == 0:
        return
    pair_count = query_count * (reference_count or query_count // 2)
    quantizer = ScalarQuantizer.fit(
        vectors[:: -(-len(vectors) // SAMPLE_SIZE)],
        radius if pair_count >= _MIN_PAIRS_FOR_PROJECTION else None,
    )
    index = FlatIndex(vectors, quantizer).snapshot()
    for start in range(first_row, len(vectors), _BLOCK_SIZE):
        stop = min(start + _BLOCK_SIZE, len(vectors))
        prefix = index._replace(vectors=index.vectors[: reference_count or stop])
        k = NEIGHBOR_COUNT + (reference_count is None)  # a row finds itself too
        neighbors = prefix.search(vectors[start:stop], k, radius=radius).rows
        rows = np.broadcast_to(np.arange(start, stop)[:, None], neighbors.shape)
        keys = np.minimum(neighbors, rows) * len(vectors) + np.maximum(neighbors, rows)
        earlier, later = np.divmod(
            np.unique(keys[(neighbors >= 0) & (neighbors != rows)]), len(vectors)
        )
        yield earlier, later
        if query_count > _BLOCK_SIZE:
            report_progress("comparisons", stop - first_row, query_count)
