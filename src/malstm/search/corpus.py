"""What the ranking pipeline needs from a set of texts, and the in-memory implementation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from malstm.compute.matrices import Floats
from malstm.search.keyword.analyzer import Hashes
from malstm.search.keyword.inverted_index import InvertedIndex, KeywordScores, RowMask, SimilarWord
from malstm.search.keyword.kernels import Integers
from malstm.search.keyword.weighting import CorpusStatistics, WeightedQueries
from malstm.search.records import Hit
from malstm.search.vector.flat_index import Neighbors, compute_row_distances
from malstm.text.repair import repair_texts

type FindNeighbors = Callable[[Floats, int, RowMask | None], Neighbors]

NO_ROW = -1


class RetrievalRequest(NamedTuple):
    """Each retriever that has queries proposes its top `depth` rows for each of them."""

    query_count: int
    vectors: Floats | None
    keywords: WeightedQueries | None
    vector_depth: int
    keyword_depth: int


class Candidates(NamedTuple):
    """Each is (queries, candidates). `rows` are distinct for a query, and padded with NO_ROW."""

    rows: Integers
    distances: Floats  # 0 without query vectors
    retrieval_scores: Floats  # 0 for a row that only the vector retriever proposed
    # The fields of `KeywordScores`; 0 without keyword queries.
    similarities: Floats
    coverages: Floats
    missing_rarities: Floats
    overlaps: Floats

    @staticmethod
    def empty(query_count: int) -> Candidates:
        scores = [np.empty((query_count, 0), np.float32)] * (len(Candidates._fields) - 1)
        return Candidates(np.empty((query_count, 0), np.int64), *scores)

    def shift_rows(self, offset: int) -> Candidates:
        return self._replace(rows=np.where(self.rows == NO_ROW, NO_ROW, self.rows + offset))

    def take_columns(self, columns: Integers) -> Candidates:
        indices = columns + self.rows.shape[1] * np.arange(len(columns))[:, None]
        return Candidates(*(array.take(indices) for array in self))


class Corpus(Protocol):
    def compute_statistics(self, terms: Hashes) -> CorpusStatistics: ...

    def find_similar_words(self, words: list[str]) -> list[dict[str, SimilarWord]]: ...

    def retrieve_candidates(self, request: RetrievalRequest) -> Candidates: ...

    def build_hit(self, row: int, score: float) -> Hit:
        """`row` is one of the latest candidates."""


@dataclass(frozen=True)
class MemoryCorpus:
    """A snapshot of rows in memory. A mask of None selects every row."""

    vectors: Floats
    find_neighbors: FindNeighbors
    inverted_index: InvertedIndex
    build_hit: Callable[[int, float], Hit]
    present_mask: RowMask | None = None  # the rows that count in the statistics
    eligible_mask: RowMask | None = None  # the present rows that may be returned

    def compute_statistics(self, terms: Hashes) -> CorpusStatistics:
        return self.inverted_index.compute_statistics(terms, self.present_mask)

    def find_similar_words(self, words: list[str]) -> list[dict[str, SimilarWord]]:
        return self.inverted_index.find_similar_words(words, self.present_mask)

    def retrieve_candidates(self, request: RetrievalRequest) -> Candidates:
        return retrieve_from_rows(
            request, self.vectors, self.find_neighbors, self.inverted_index, self.eligible_mask
        )


def retrieve_from_rows(
    request: RetrievalRequest,
    vectors: Floats,
    find_neighbors: FindNeighbors,
    inverted_index: InvertedIndex,
    mask: RowMask | None,
) -> Candidates:
    """Take the union of both retrievers' rows, and give each row both retrievers' scores."""
    row_count = len(vectors) if mask is None else int(np.count_nonzero(mask))
    if request.keywords is None:
        assert request.vectors is not None
        rows, distances = find_neighbors(
            request.vectors, min(request.vector_depth, row_count), mask
        )
        zeros = np.zeros(rows.shape, np.float32)
        return Candidates(rows, distances, *[zeros] * (1 + len(KeywordScores._fields)))
    depth = min(request.keyword_depth, row_count)
    rows, retrieval_scores = inverted_index.search(request.keywords, depth, mask)
    distances = np.zeros(rows.shape, np.float32)
    if request.vectors is not None:
        if request.vector_depth < row_count:
            vector_rows = find_neighbors(request.vectors, request.vector_depth, mask).rows
        else:
            vector_rows = np.arange(row_count) if mask is None else np.flatnonzero(mask)
            vector_rows = np.tile(vector_rows, (len(request.vectors), 1))
        rows = np.hstack([rows, vector_rows])
        retrieval_scores = np.hstack([retrieval_scores, np.zeros(vector_rows.shape, np.float32)])
        order = rows.argsort(axis=1, kind="stable")
        order += rows.shape[1] * np.arange(len(rows))[:, None]
        rows, retrieval_scores = rows.take(order), retrieval_scores.take(order)
        rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = NO_ROW
        distances = compute_row_distances(request.vectors, vectors, rows)
    keyword_scores = inverted_index.score(request.keywords, rows)
    return Candidates(rows, distances, retrieval_scores, *keyword_scores)


def build_inverted_index(texts: list[str]) -> InvertedIndex:
    return InvertedIndex.from_texts(repair_texts(texts))


def merge_candidates(
    first: Candidates, second: Candidates, request: RetrievalRequest
) -> Candidates:
    """The candidates of the union of two corpora with disjoint rows, given those of each."""
    pairs: Iterable[Any] = zip(first, second, strict=True)
    merged = Candidates(*map(np.hstack, pairs))
    is_row = merged.rows != NO_ROW
    is_kept = np.zeros_like(is_row)
    for has_queries, depth, is_proposed, costs in (
        (request.vectors is not None, request.vector_depth, is_row, merged.distances),
        (True, request.keyword_depth, merged.retrieval_scores > 0, -merged.retrieval_scores),
    ):
        if has_queries:
            ranks = np.lexsort((merged.rows, costs, ~(is_proposed & is_row))).argsort(axis=1)
            is_kept |= is_proposed & is_row & (ranks < depth)
    merged.rows[~is_kept] = NO_ROW
    width = int(is_kept.sum(axis=1).max(initial=0))
    return merged.take_columns((~is_kept).argsort(axis=1, kind="stable")[:, :width])
