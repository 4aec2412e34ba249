"""An immutable inverted index of at most 65,536 texts, whose row numbers fit in 16 bits."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats
from malstm.search.keyword.analyzer import (
    MAX_BATCH_ROWS,
    MAX_WORD_LENGTH,
    ROW_SHIFT,
    TERM_SHIFT,
    Hashes,
    analyze_texts,
)
from malstm.search.keyword.kernels import Postings, compress_postings, count_postings
from malstm.search.keyword.vocabulary import Vocabulary

ARRAY_TYPES = {
    "terms": np.uint64,
    "offsets": np.int32,
    "rows": np.uint16,
    "frequencies": np.uint8,
    "lengths": np.int32,
    "words": np.uint16,
    "word_terms": np.uint64,
}
_RETRIEVAL_LENGTH_EXPONENT = -0.3


@dataclass(frozen=True, eq=False)
class Segment:
    """The posting list of `terms[i]` is `rows[offsets[i] : offsets[i + 1]]`. Both are sorted."""

    terms: Hashes
    offsets: NDArray[np.int32]
    rows: NDArray[np.uint16]
    frequencies: NDArray[np.uint8]
    lengths: NDArray[np.int32]  # the number of term occurrences in each row
    words: NDArray[np.uint16]
    word_terms: Hashes

    def __post_init__(self) -> None:
        for array in self.get_arrays().values():
            array.flags.writeable = False  # as a mapped file is, so that kernels compile once

    def __len__(self) -> int:
        return len(self.lengths)

    @staticmethod
    def from_texts(texts: list[str]) -> Segment:
        return _build_segment(*analyze_texts(texts), has_frequencies=False)

    @staticmethod
    def concatenate(segments: Sequence[Segment]) -> Segment:
        keys, first_row = [], 0
        for segment in segments:
            keys.append(segment._pack_keys(segment.rows + np.uint64(first_row)))
            first_row += len(segment)
        word_terms, indices = np.unique(
            np.concatenate([segment.word_terms for segment in segments]), return_index=True
        )
        words = np.concatenate([segment.words for segment in segments])[indices]
        lengths = np.concatenate([segment.lengths for segment in segments])
        return _build_segment(np.concatenate(keys), lengths, words, word_terms)

    def select_rows(self, mask: NDArray[np.bool_]) -> Segment:
        """The rows for which `mask` is true, renumbered. No word of another row is retained."""
        if mask.all():
            return self
        new_rows = mask.cumsum(dtype=np.uint64) - mask
        keys = self._pack_keys(new_rows[self.rows])[mask[self.rows]]
        is_used = np.isin(self.word_terms, keys >> TERM_SHIFT)
        return _build_segment(
            keys, self.lengths[mask], self.words[is_used], self.word_terms[is_used]
        )

    def find_postings(self, terms: Hashes, first_row: int) -> Postings:
        starts = self.terms.searchsorted(terms)
        is_present = self.terms.take(starts, mode="clip") == terms if len(self.terms) else False
        stops = self.offsets[starts + is_present]
        return Postings(self.offsets[starts], stops, self.rows, self.frequencies, first_row)

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        return {name: getattr(self, name) for name in ARRAY_TYPES}

    def validate_arrays(self) -> None:
        """Raise ValueError unless every index that the kernels follow is within its array."""
        for name, array in self.get_arrays().items():
            shape = (*array.shape[:1], MAX_WORD_LENGTH) if name == "words" else (array.size,)
            if array.dtype != ARRAY_TYPES[name] or array.shape != shape:
                expected = np.dtype(ARRAY_TYPES[name])
                raise ValueError(f"expected the keyword {name} to be {expected} {shape}")
        if not (
            0 < len(self) <= MAX_BATCH_ROWS
            and len(self.offsets) == len(self.terms) + 1
            and len(self.words) == len(self.word_terms)
            and (self.offsets[0], self.offsets[-1]) == (0, len(self.rows))
            and len(self.frequencies) == len(self.rows)
            and (self.offsets[:-1] < self.offsets[1:]).all()
            and (self.terms[:-1] < self.terms[1:]).all()
            and self.rows.max(initial=0) < len(self)
            and self.frequencies.min(initial=1) > 0
            and self.lengths.min() >= 0
        ):
            raise ValueError("its keyword posting lists are inconsistent")

    @cached_property
    def total_length(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def length_factors(self) -> Floats:
        """Retrieval's approximation of length normalization, which needs no corpus statistics."""
        return (self.lengths + np.float32(1)).astype(np.float32) ** _RETRIEVAL_LENGTH_EXPONENT

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.words)

    def _pack_keys(self, rows: Hashes) -> Hashes:
        terms = np.repeat(self.terms << TERM_SHIFT, np.diff(self.offsets))
        return terms | rows << ROW_SHIFT | self.frequencies


def _build_segment(
    keys: Hashes, *row_arrays: NDArray[Any], has_frequencies: bool = True
) -> Segment:
    """Sort `keys` in place and compress them. `row_arrays` are the last fields of `Segment`."""
    keys.sort()
    term_count, posting_count = count_postings(keys) if len(keys) else (0, 0)
    terms, offsets = np.empty(term_count, np.uint64), np.zeros(term_count + 1, np.int32)
    rows, frequencies = np.empty(posting_count, np.uint16), np.empty(posting_count, np.uint8)
    if len(keys):
        compress_postings(keys, has_frequencies, terms, offsets, rows, frequencies)
    return Segment(terms, offsets, rows, frequencies, *row_arrays)
