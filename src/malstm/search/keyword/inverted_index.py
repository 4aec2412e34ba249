"""The inverted index: an immutable sequence of segments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats
from malstm.compute.threads import get_thread_count, run_parallel, split_range
from malstm.search.keyword import kernels
from malstm.search.keyword.analyzer import MAX_BATCH_ROWS, Hashes, hash_words, split_into_batches
from malstm.search.keyword.kernels import EMPTY_KEY, MAX_TERM_FREQUENCY, Integers, Postings
from malstm.search.keyword.segment import ARRAY_TYPES, Segment
from malstm.search.keyword.weighting import (
    CorpusStatistics,
    WeightedQueries,
    compute_length_normalization,
)

type RowMask = NDArray[np.bool_]

ARRAY_NAMES = ("keyword_sizes", *(f"keyword_{name}" for name in ARRAY_TYPES))

_MAX_MERGED_POSTINGS = 1 << 23
_MIN_ROWS_PER_THREAD = 4096
_MIN_QUERIES_PER_THREAD = 8
_MAX_QUERIES_PER_CALL = 256  # Python handles SIGINT only between kernel calls
_FREQUENCY_FACTORS = np.array([2 * f / (f + 1) for f in range(MAX_TERM_FREQUENCY + 1)], np.float32)
_ALL_ROWS = np.empty(0, np.bool_)


class KeywordScores(NamedTuple):
    """Each is (queries, candidates) and in [0, 1]."""

    similarities: Floats  # BM25 relative to the query's score against itself
    coverages: Floats  # the share of the query's weight in terms that the text has
    missing_rarities: Floats  # the share of the query's words that are rare and not in the text
    overlaps: (
        Floats  # the unweighted share of the query's words in the text, less for a longer text
    )


class SimilarWord(NamedTuple):
    edit_count: int
    document_frequency: int


@dataclass(frozen=True, eq=False)
class InvertedIndex:
    """Rows are numbered through the segments in order. No result depends on the segmentation."""

    segments: tuple[Segment, ...] = ()

    def __len__(self) -> int:
        return sum(map(len, self.segments))

    @staticmethod
    def from_texts(texts: list[str]) -> InvertedIndex:
        part_count = -(-len(texts) // (MAX_BATCH_ROWS * get_thread_count())) * get_thread_count()
        max_rows = max(-(-len(texts) // max(part_count, 1)), _MIN_ROWS_PER_THREAD)
        ranges, segments = split_into_batches(texts, max_rows), {}

        def build_segment(start: int, stop: int) -> None:
            segments[start] = Segment.from_texts(texts[start:stop])

        run_parallel(build_segment, ranges)
        return InvertedIndex(tuple(segments[start] for start, _ in ranges))

    def concatenate(self, other: InvertedIndex) -> InvertedIndex:
        """Append `other`, merging trailing segments of similar size as a binary counter carries."""
        segments = [*self.segments, *other.segments]
        while self.segments and len(segments) > 1 and _should_merge(*segments[-2:]):
            segments[-2:] = [Segment.concatenate(segments[-2:])]
        return InvertedIndex(tuple(segments))

    def select_rows(self, mask: RowMask) -> InvertedIndex:
        result = InvertedIndex()
        for segment, first_row in self._enumerate_segments():
            if (segment_mask := mask[first_row : first_row + len(segment)]).any():
                result = result.concatenate(InvertedIndex((segment.select_rows(segment_mask),)))
        return result

    def compute_statistics(self, terms: Hashes, mask: RowMask | None = None) -> CorpusStatistics:
        """Over the rows for which `mask` is true, or over all rows."""
        counts, total_length = np.zeros(len(terms), np.int64), 0
        for segment, postings in self._find_postings(terms):
            if mask is None:
                counts += postings.stops - postings.starts
                total_length += segment.total_length
            else:
                kernels.count_unmasked_rows(postings, self._validate_mask(mask), counts)
                total_length += int(
                    segment.lengths[mask[postings.first_row :][: len(segment)]].sum()
                )
        text_count = len(self) if mask is None else int(np.count_nonzero(mask))
        return CorpusStatistics(text_count, total_length, counts)

    def find_similar_words(
        self, words: list[str], mask: RowMask | None = None
    ) -> list[dict[str, SimilarWord]]:
        """For each folded word, itself if the index has it, or else the words a few edits away."""

        def count_documents(items: list[str]) -> dict[str, int]:
            counts = self.compute_statistics(hash_words(items), mask).document_frequencies
            return dict(zip(items, counts.tolist(), strict=True))

        counts = count_documents(words)
        neighbors = {word: {word: 0} if counts[word] else {} for word in words}
        if absent := [word for word in neighbors if not counts[word]]:
            for segment in self.segments:
                matches = segment.vocabulary.find_similar_words(absent)
                for word, edit_counts in zip(absent, matches, strict=True):
                    neighbors[word] |= edit_counts
            counts |= count_documents([other for word in absent for other in neighbors[word]])
        return [
            {
                other: SimilarWord(edit_count, counts[other])
                for other, edit_count in neighbors[word].items()
                if counts[other]
            }
            for word in words
        ]

    def search(
        self, queries: WeightedQueries, depth: int, mask: RowMask | None = None
    ) -> tuple[Integers, Floats]:
        """(queries, depth) rows and retrieval scores, best first. Rows are padded with -1."""
        heaps = np.full((len(queries.lengths), depth), EMPTY_KEY)
        row_mask = _ALL_ROWS if mask is None else self._validate_mask(mask)

        def search_segment(segment: Segment, postings: Postings, start: int, stop: int) -> None:
            accumulators = np.zeros(len(segment), np.float32)
            buffers = (accumulators, np.empty(len(segment) + 1, np.uint16), _FREQUENCY_FACTORS)
            factors = segment.length_factors
            kernels.retrieve_rows(
                postings, factors, row_mask, queries.entries, (start, stop), buffers, heaps
            )

        if depth:
            self._run_queries(search_segment, queries)
        heaps.sort(axis=1)
        is_empty = heaps == EMPTY_KEY
        scores = np.where(is_empty, 0, -(heaps >> 32)).astype(np.int32).view(np.float32)
        return np.where(is_empty, -1, heaps & 0xFFFFFFFF), scores

    def score(self, queries: WeightedQueries, rows: Integers) -> KeywordScores:
        """Score each query against its `rows` (queries, candidates), with all of its terms."""
        if len(rows) != len(queries.lengths):
            raise ValueError(f"expected rows for {len(queries.lengths)} queries, got {len(rows)}")
        parameters, rows = queries.parameters, np.ascontiguousarray(rows, np.int64)
        normalization = compute_length_normalization(parameters, queries.mean_text_length)
        sums, width = np.zeros((5, *rows.shape), np.float32), rows.shape[1]

        def score_segment(segment: Segment, postings: Postings, start: int, stop: int) -> None:
            buffers = (np.empty((3, width), np.uint32), np.empty((5, width), np.float32))
            kernels.score_rows(
                postings,
                segment.lengths,
                normalization,
                queries.entries,
                (start, stop),
                rows,
                buffers,
                sums,
            )

        self._run_queries(score_segment, queries)
        saturated_weights, coverages, shared_rarities, word_shares, lengths = sums
        ratios = (queries.lengths[:, None] + 1).astype(np.float32) / (lengths + 1)
        exponents = np.where(
            ratios < 1,
            np.float32(parameters.longer_text_exponent),
            np.float32(parameters.shorter_text_exponent),
        )
        # A factor above 1 scales the odds, so that only a text with every term can reach 1.
        factors = ratios**exponents
        denominators = 1 + saturated_weights * np.maximum(factors - 1, 0)
        return KeywordScores(
            _clip_share(saturated_weights * factors / denominators),
            _clip_share(coverages),
            _clip_share(queries.total_rarities[:, None] - shared_rarities),
            _clip_share(word_shares * np.minimum(ratios, 1)),
        )

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        """The segments' arrays concatenated, and their lengths as `keyword_sizes`."""
        parts = [segment.get_arrays() for segment in self.segments]
        sizes = np.array([list(map(len, part.values())) for part in parts], np.int64)
        arrays = {"keyword_sizes": sizes.reshape(len(parts), len(ARRAY_TYPES))}
        for name, dtype in ARRAY_TYPES.items():
            columns = [part[name] for part in parts] or [np.empty(0, dtype)]
            arrays[f"keyword_{name}"] = np.concatenate(columns)
        return arrays

    @staticmethod
    def from_arrays(arrays: Mapping[str, NDArray[Any]]) -> InvertedIndex:
        """The inverse of `get_arrays`, without copying. Inconsistent arrays are a ValueError."""
        sizes, *columns = (arrays[name] for name in ARRAY_NAMES)
        if (
            sizes.dtype != np.int64
            or sizes.shape[1:] != (len(columns),)
            or (sizes < 0).any()
            or sizes.sum(axis=0).tolist() != list(map(len, columns))
        ):
            raise ValueError("its keyword segment sizes do not match its keyword arrays")
        segments = tuple(
            Segment(*(c[a:b] for c, a, b in zip(columns, stops - size, stops, strict=True)))
            for size, stops in zip(sizes, sizes.cumsum(axis=0), strict=True)
        )
        run_parallel(Segment.validate_arrays, [(segment,) for segment in segments])
        return InvertedIndex(segments)

    def _enumerate_segments(self) -> list[tuple[Segment, int]]:
        first_rows = accumulate(map(len, self.segments), initial=0)
        return list(zip(self.segments, first_rows, strict=False))

    def _find_postings(self, terms: Hashes) -> list[tuple[Segment, Postings]]:
        return [
            (segment, segment.find_postings(terms, first_row))
            for segment, first_row in self._enumerate_segments()
        ]

    def _validate_mask(self, mask: RowMask) -> RowMask:
        if mask.shape != (len(self),):
            raise ValueError(f"expected a row mask of shape ({len(self)},), got {mask.shape}")
        return mask

    def _run_queries(
        self, function: Callable[[Segment, Postings, int, int], None], queries: WeightedQueries
    ) -> None:
        """Call `function` for every segment in order, with the queries split among threads."""
        segments, query_count = self._find_postings(queries.terms), len(queries.lengths)

        def run_range(start: int, stop: int) -> None:
            for segment, postings in segments:
                function(segment, postings, start, stop)

        thread_count = min(get_thread_count(), query_count // _MIN_QUERIES_PER_THREAD)
        call_count = max(thread_count, -(-query_count // _MAX_QUERIES_PER_CALL))
        run_parallel(run_range, split_range(query_count, call_count))


def _should_merge(earlier: Segment, later: Segment) -> bool:
    return (
        len(earlier) < 2 * len(later)
        and len(earlier) + len(later) <= MAX_BATCH_ROWS
        and len(earlier.rows) + len(later.rows) <= _MAX_MERGED_POSTINGS
    )


def _clip_share(shares: Floats) -> Floats:
    """Clip to [0, 1], and snap float32 summation error at either end to the exact value."""
    return (shares * np.float32(1.0002) - np.float32(0.0001)).clip(0, 1)
