"""Exact nearest neighbors among a sample of texts, by the weighted cosines of their three views."""

from typing import NamedTuple

import numpy as np

from malstm.compute.jit import kernel
from malstm.compute.matrices import Floats, normalize_l2
from malstm.compute.threads import run_parallel, split_range
from malstm.features.extraction import (
    compute_idf_weights,
    extract_dense_features,
    extract_term_matrix,
)
from malstm.features.sparse import Integers, SparseMatrix
from malstm.model import Model
from malstm.progress import report_progress

_TERM_WEIGHT = 2.0  # against 1 for each dense view
_DENSITY_NEIGHBOR_COUNT = 3
_PCA_MIN_TEXTS, _PCA_COMPONENT_COUNT = 8192, 256  # halves the cost of the dense product
_BLOCK_ROWS, _ROWS_PER_TASK = 1024, 64
_ENCODING_BATCH_SIZE = 8192


class Neighbors(NamedTuple):
    indices: Integers  # (texts, k), most similar first
    densities: Floats  # (texts,): the mean similarity to the nearest few, without centering

    @staticmethod
    def concatenate(parts: list[Neighbors]) -> Neighbors:
        return Neighbors(*map(np.concatenate, zip(*parts, strict=True)))


class Sample:
    """The texts that form the graph. Their mean is removed from each dense view."""

    def __init__(self, model: Model, texts: list[str]) -> None:
        dense, term_matrix = extract_dense_features(model, texts), extract_term_matrix(texts)
        document_counts = np.bincount(
            term_matrix.frequencies.columns, minlength=len(term_matrix.terms)
        )
        self._model, self._mean = model, dense.mean(axis=0)
        self._term_weighting = (
            term_matrix.terms,
            compute_idf_weights(document_counts, len(texts)),
            float(compute_idf_weights(1, len(texts))),
        )
        self._components: Floats | None = None
        if len(texts) >= _PCA_MIN_TEXTS:
            centered = self._center_views(dense)
            self._components = np.linalg.eigh(centered.T @ centered)[1][:, -_PCA_COMPONENT_COUNT:]
        self._dense, self._centered = dense, self._center_views(dense)
        self._term_vectors = term_matrix.vectorize(*self._term_weighting)
        self._postings = self._term_vectors.transpose()
        self._postings.values[:] *= _TERM_WEIGHT

    def find_own_neighbors(self, k: int) -> Neighbors:
        """Return the `k` nearest other texts of each text. `k` must be below the sample size."""
        return self._search(self._dense, self._term_vectors, k, exclude_self=True)

    def find_neighbors(self, texts: list[str], k: int) -> Neighbors:
        parts = []
        for start in range(0, len(texts), _ENCODING_BATCH_SIZE):
            batch = texts[start : start + _ENCODING_BATCH_SIZE]
            dense = extract_dense_features(self._model, batch)
            term_vectors = extract_term_matrix(batch).vectorize(*self._term_weighting)
            parts.append(self._search(dense, term_vectors, k, exclude_self=False))
            report_progress("assigning", start + len(batch), len(texts))
        return Neighbors.concatenate(parts)

    def _center_views(self, dense: Floats) -> Floats:
        views = np.split(dense - self._mean, [self._model.dimensions], axis=1)
        centered = np.hstack(list(map(normalize_l2, views)))
        return centered if self._components is None else centered @ self._components

    def _search(
        self, dense: Floats, term_vectors: SparseMatrix, k: int, *, exclude_self: bool
    ) -> Neighbors:
        indices = np.zeros((len(dense), k), np.int64)
        similarities = np.full((len(dense), k), -np.inf, np.float32)
        block = np.empty((min(_BLOCK_ROWS, len(dense)), len(self._dense)), np.float32)
        centered, densities = self._center_views(dense), np.empty(len(dense), np.float32)

        def select_rows(first_row: int, start: int, stop: int) -> None:
            rows, scores = np.arange(first_row + start, first_row + stop), block[start:stop]
            term_vectors.take_rows(rows).add_product(self._postings, scores)
            if exclude_self:
                scores[np.arange(len(rows)), rows] = -np.inf
            span = slice(first_row + start, first_row + stop)
            _select_largest(scores, indices[span], similarities[span])
            # Centering makes all outliers of a narrow collection alike, so it is undone here.
            nearest = indices[span, :_DENSITY_NEIGHBOR_COUNT]
            densities[span] = (
                similarities[span, :_DENSITY_NEIGHBOR_COUNT]
                - np.matvec(self._centered[nearest], centered[span])
                + np.matvec(self._dense[nearest], dense[span])
            ).mean(axis=1)

        for first_row in range(0, len(dense), _BLOCK_ROWS):
            row_count = min(_BLOCK_ROWS, len(dense) - first_row)
            np.matmul(
                centered[first_row : first_row + row_count], self._centered.T, block[:row_count]
            )
            spans = split_range(row_count, row_count // _ROWS_PER_TASK)
            run_parallel(select_rows, [(first_row, *span) for span in spans])
            if exclude_self:
                report_progress("finding neighbors", first_row + row_count, len(dense))
        return Neighbors(indices, densities)


@kernel
def _select_largest(scores: Floats, indices: Integers, largest: Floats) -> None:
    """Insert each row's scores into `largest`, which is descending, and their columns."""
    last = largest.shape[1] - 1
    for row in range(len(scores)):
        minimum = largest[row, last]
        for column in range(scores.shape[1]):
            score = scores[row, column]
            if score > minimum:
                rank = last
                while rank and largest[row, rank - 1] < score:
                    largest[row, rank] = largest[row, rank - 1]
                    indices[row, rank] = indices[row, rank - 1]
                    rank -= 1
                largest[row, rank], indices[row, rank] = score, column
                minimum = largest[row, last]
