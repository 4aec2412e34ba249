"""Approximate search: Faiss IVF-PQ retrieves candidates, and the exact distance ranks them.

Faiss's fast scan of 4-bit codes supports only Euclidean distance, which is adequate for
candidates. The index is rebuilt from plain arrays, so Faiss never parses an untrusted file.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats
from malstm.compute.threads import get_thread_count
from malstm.errors import InputError, import_optional
from malstm.progress import report_progress
from malstm.search.vector.flat_index import FlatIndex, Neighbors
from malstm.search.vector.kernels import Integers, RowMask, convert_rows_to_keys

_MIN_ROW_COUNT = 1000
_TUNING_QUERY_COUNT = 500
_RECALL_K = 10
_CODE_BITS = 4  # per two dimensions
_TRAINING_ROWS_PER_CELL = 48
_MAX_SHORTLIST = 10_000
_ENCODING_BATCH_SIZE = 16_384


@dataclass(eq=False)
class IVFPQIndex:
    """`recall` is the recall at 10 that was measured with `probes` cells (Faiss's `nprobe`).

    Faiss retrieves `3 * k + shortlist` candidates per query.
    """

    centroids: Floats  # (cell_count, width), where width is a multiple of 4
    codebook: Floats  # (width / 2, 16, 2)
    cells: NDArray[np.int32]  # (row_count,)
    codes: NDArray[np.uint8]  # (row_count, width / 4)
    probes: int = 1
    shortlist: int = 100
    recall: float = 0.0

    def __post_init__(self) -> None:
        cell_count, width = self.centroids.shape
        expected = [
            (np.float32, (cell_count, width)),
            (np.float32, (width / 2, 2**_CODE_BITS, 2)),
            (np.int32, (len(self.cells),)),
            (np.uint8, (len(self.cells), width / 4)),
        ]
        for (name, array), (dtype, shape) in zip(self.get_arrays().items(), expected, strict=True):
            if array.dtype != dtype or array.shape != shape:
                raise ValueError(
                    f"expected {name} to be {np.dtype(dtype)} {shape}, "
                    f"got {array.dtype} {array.shape}"
                )
        if not 0 <= self.cells.min(initial=0) <= self.cells.max(initial=0) < cell_count:
            raise ValueError(f"expected cells from 0 to {cell_count - 1}")
        if not (
            type(self.probes) is type(self.shortlist) is int
            and 1 <= self.probes <= cell_count
            and 1 <= self.shortlist <= _MAX_SHORTLIST
        ):
            raise ValueError(
                f"expected integer `probes` in [1, {cell_count}] and `shortlist` in "
                f"[1, {_MAX_SHORTLIST}], got {self.probes!r} and {self.shortlist!r}"
            )
        if not 0 <= self.recall <= 1:
            raise ValueError(f"expected a recall from 0 to 1, got {self.recall}")

    @staticmethod
    def fit(
        flat_index: FlatIndex, encode_queries: Callable[[list[int]], Floats], recall: float
    ) -> IVFPQIndex:
        """Train an index that reaches `recall`. `encode_queries` embeds given rows as queries."""
        if not 0 < recall <= 1:
            raise InputError(f"expected a recall above 0 and up to 1, got {recall}")
        if len(flat_index) < _MIN_ROW_COUNT:
            raise InputError(
                f"an approximate index needs {_MIN_ROW_COUNT:,} texts or more, "
                f"got {len(flat_index)}. Exact search is faster at that size"
            )
        index = IVFPQIndex._train_quantizers(flat_index.vectors)
        report_progress("measuring recall", 0)
        rows = np.random.default_rng(0).choice(len(flat_index), _TUNING_QUERY_COUNT, replace=False)
        index._tune_probes(flat_index, encode_queries(rows.tolist()), rows, recall)
        return index

    @staticmethod
    def _train_quantizers(vectors: Floats) -> IVFPQIndex:
        faiss, rng = _import_faiss(), np.random.default_rng(0)
        cell_count = min(2 * math.isqrt(len(vectors)), len(vectors) // _TRAINING_ROWS_PER_CELL)
        sample_rows = rng.permutation(len(vectors))[: cell_count * _TRAINING_ROWS_PER_CELL]
        sample = _pad_dimensions(vectors[np.sort(sample_rows)])
        width = sample.shape[1]
        report_progress("clustering", 0)
        kmeans = faiss.Kmeans(width, cell_count, niter=8, seed=0)
        kmeans.train(sample)
        product_quantizer = faiss.ProductQuantizer(width, width // 2, _CODE_BITS)
        product_quantizer.train(sample[rng.permutation(len(sample))[:4096]])
        codebook = faiss.vector_to_array(product_quantizer.centroids).reshape(-1, 2**_CODE_BITS, 2)
        codes = np.empty((0, width // 4), np.uint8)
        index = IVFPQIndex(kmeans.centroids, codebook, np.empty(0, np.int32), codes)
        index.encode_new_rows(vectors)
        return index

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        return {name: getattr(self, name) for name in ("centroids", "codebook", "cells", "codes")}

    def take(self, rows: Integers) -> IVFPQIndex:
        rows = rows[rows < len(self.cells)]
        return replace(self, cells=self.cells[rows], codes=self.codes[rows])

    def encode_new_rows(self, vectors: Floats) -> None:
        """Assign a cell and a code to the rows of `vectors` that have none yet."""
        if len(self.cells) == len(vectors):
            return
        cells, codes, encoder = [self.cells], [self.codes], self._build_empty_index()
        for start in range(len(self.cells), len(vectors), _ENCODING_BATCH_SIZE):
            batch = _pad_dimensions(vectors[start : start + _ENCODING_BATCH_SIZE])
            cells.append(encoder.quantizer.assign(batch, 1)[:, 0].astype(np.int32))
            codes.append(encoder.pq.compute_codes(batch))
            report_progress("cells", start + len(batch), len(vectors))
        self.cells, self.codes = np.concatenate(cells), np.concatenate(codes)

    def search(
        self, queries: Floats, k: int, vectors: Floats, mask: RowMask | None = None
    ) -> Neighbors:
        """Return the `k` nearest candidates among the rows of `vectors` where `mask` is True.

        `k` is at most `len(vectors)`. The probed cells may hold fewer than `k` such rows.
        """
        faiss, index = _import_faiss(), self._fast_scan_index
        if index.ntotal < len(vectors):
            index.add(_pad_dimensions(vectors[index.ntotal :]))
        parameters = faiss.SearchParametersIVF(nprobe=self.probes)
        if mask is not None:
            bitmap = np.packbits(mask, bitorder="little")
            parameters.sel = selector = faiss.IDSelectorBitmap(bitmap)  # noqa: F841 (kept alive)
        candidate_count = min(len(vectors), self.shortlist + 3 * max(k, _RECALL_K + 1))
        faiss.omp_set_num_threads(min(get_thread_count(), len(queries)))
        candidates = index.search(_pad_dimensions(queries), candidate_count, params=parameters)[1]
        convert_rows_to_keys(candidates, queries, vectors)
        return Neighbors.from_keys(np.sort(candidates, axis=1)[:, :k])

    def _tune_probes(
        self, flat_index: FlatIndex, queries: Floats, query_rows: Integers, recall: float
    ) -> None:
        """Increase `probes` until `recall` is reached or every cell is searched.

        The row that a query was made from is excluded, since it would inflate the recall.
        """
        expected = flat_index.search(queries, _RECALL_K + 1).rows
        counted = expected != query_rows[:, None]
        counted &= counted.cumsum(axis=1) <= _RECALL_K
        self.probes = 1
        while True:
            self.probes = min(len(self.centroids), math.ceil(self.probes * 1.3))
            self.shortlist = min(64 + self.probes, _MAX_SHORTLIST)
            actual = self.search(queries, _RECALL_K + 1, flat_index.vectors).rows
            retrieved = (expected[:, :, None] == actual[:, None]).any(axis=2)
            self.recall = float(retrieved[counted].mean())
            if self.recall >= recall or self.probes == len(self.centroids):
                return

    def _build_empty_index(self) -> Any:
        """Return a trained Faiss index with these centroids and this codebook, and no rows."""
        faiss, (cell_count, width) = _import_faiss(), self.centroids.shape
        coarse_quantizer = faiss.IndexFlatL2(width)
        coarse_quantizer.add(self.centroids)
        index = faiss.IndexIVFPQ(coarse_quantizer, width, cell_count, width // 2, _CODE_BITS)
        faiss.copy_array_to_vector(self.codebook.ravel(), index.pq.centroids)
        index.by_residual, index.is_trained = False, True
        return index

    @cached_property
    def _fast_scan_index(self) -> Any:
        index = self._build_empty_index()
        cell_bytes = self.cells.astype("<i4").view(np.uint8).reshape(-1, 4)
        codes = np.hstack([cell_bytes[:, : index.coarse_code_size()], self.codes])
        index.add_sa_codes(codes, np.arange(len(codes)))
        fast_scan_index = _import_faiss().IndexIVFPQFastScan(index)
        fast_scan_index.referenced_objects = [index]  # it borrows the coarse quantizer
        return fast_scan_index


def _import_faiss() -> Any:
    faiss = import_optional("faiss", extra="ann")
    faiss.omp_set_num_threads(get_thread_count())
    return faiss


def _pad_dimensions(vectors: Floats) -> Floats:
    """Append zeros up to a multiple of 4 dimensions."""
    padding = -vectors.shape[1] % 4
    return np.pad(vectors, [(0, 0), (0, padding)]) if padding else vectors
