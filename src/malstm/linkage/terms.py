"""The keyword terms of the records of both tables, as sparse matrices over one vocabulary."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import kernel
from malstm.compute.matrices import Floats
from malstm.compute.threads import run_parallel
from malstm.search.keyword.analyzer import (
    ROW_SHIFT,
    TERM_SHIFT,
    Hashes,
    TermKind,
    analyze_texts,
    split_into_batches,
)
from malstm.search.keyword.weighting import MAX_BACKGROUND_IDF, get_background_idf
from malstm.text.tokens import compute_offsets

type Integers = NDArray[np.int64]
type Record = tuple[str, ...]  # the repaired text of each compared column

WORDS, NUMBERS, CODES, PHRASES, TRIGRAMS = range(5)
GROUP_COUNT = 5
_GROUP_BY_KIND = {
    TermKind.NUMBER: NUMBERS,
    TermKind.CODE: CODES,
    TermKind.CODE_TRIGRAM: CODES,
    TermKind.WORD_PAIR: PHRASES,
    TermKind.IDEOGRAPH_PAIR: PHRASES,
    TermKind.TRIGRAM: TRIGRAMS,
}
_GROUPS = np.array([_GROUP_BY_KIND.get(kind, WORDS) for kind in TermKind], np.uint8)
_KIND_COUNT = len(TermKind)
_POSITION_BIN_COUNT = 4  # the terms before 32, 64 and 128 in a cell, and the rest
_TERM_BITS = 64 - int(TERM_SHIFT)
_BATCH_CELLS = 16_384
_BACKGROUND_WEIGHT = 100  # the number of records at which both IDFs count equally


class TermMatrix(NamedTuple):
    """Record `r` has the entries `offsets[r] : offsets[r + 1]`, one for each distinct term."""

    offsets: Integers
    term_ids: NDArray[np.int32]
    groups: NDArray[np.uint8]
    classes: NDArray[np.int32]  # one for each column, position in the cell and `TermKind`


class IndexedTerms(NamedTuple):
    left: TermMatrix
    right: TermMatrix
    idf: Floats  # (term_count,), in (0, 1]
    exclusivities: Floats  # (term_count,): rarity / (record pairs that share the term), or 0


def index_terms(left: list[Record], right: list[Record]) -> IndexedTerms:
    """Neither side may be empty."""
    analyses = [_analyze_records(records) for records in (left, right)]
    vocabulary = _sort_distinct(np.concatenate([terms for _, _, terms in chain(*analyses)]))
    bucket_bits = max(len(vocabulary).bit_length(), 1)
    first_terms = np.arange(1 << bucket_bits, dtype=np.uint64) << _TERM_BITS - bucket_bits
    lookup = (vocabulary, vocabulary.searchsorted(first_terms), np.uint64(_TERM_BITS - bucket_bits))

    matrices = []
    for records, parts in zip((left, right), analyses, strict=True):
        size = sum(len(occurrences) for occurrences, _, _ in parts)
        counts, last_records = (
            np.zeros(len(records), np.int64),
            np.full(len(vocabulary), -1, np.int32),
        )
        entries = np.empty(size, np.int32), np.empty(size, np.uint8), np.empty(size, np.int32)
        count = 0
        for occurrences, first_cell, _ in parts:
            count = _append_entries(
                occurrences,
                first_cell,
                len(records[0]),
                lookup,
                _GROUPS,
                last_records,
                counts,
                entries,
                count,
            )
        term_ids, groups, classes = entries
        matrices.append(
            TermMatrix(compute_offsets(counts), term_ids[:count], groups[:count], classes[:count])
        )

    left_counts, right_counts = (
        np.bincount(m.term_ids, minlength=len(vocabulary)) for m in matrices
    )
    record_count = len(left) + len(right)
    idf = np.log((record_count + 2) / np.maximum(left_counts + right_counts, 2)) / np.log(
        record_count / 2 + 1
    )
    # A few records cannot show which terms are common.
    background_share = 0.1 + 0.7 * _BACKGROUND_WEIGHT / (_BACKGROUND_WEIGHT + record_count)
    background_idf = get_background_idf(vocabulary)
    idf += background_share * (background_idf / MAX_BACKGROUND_IDF - idf)
    rarities = np.maximum(background_idf / MAX_BACKGROUND_IDF, 0.01) ** (5 * background_share)
    pair_counts = left_counts * right_counts
    exclusivities = (pair_counts > 0) * rarities / np.maximum(pair_counts, 1)
    return IndexedTerms(
        matrices[0], matrices[1], idf.astype(np.float32), exclusivities.astype(np.float32)
    )


def _analyze_records(records: list[Record]) -> list[tuple[Hashes, int, Hashes]]:
    """Return the occurrences, the first cell's index and the distinct terms of each batch."""
    cells, parts = list(chain.from_iterable(records)), {}

    def analyze_batch(start: int, stop: int) -> None:
        occurrences = analyze_texts(cells[start:stop]).occurrences.copy()  # frees the buffer
        parts[start] = occurrences, start, _sort_distinct(occurrences >> TERM_SHIFT)

    run_parallel(analyze_batch, split_into_batches(cells, _BATCH_CELLS))
    return [parts[start] for start in sorted(parts)]


def _sort_distinct(terms: Hashes) -> Hashes:
    """Several times faster than `np.unique`, which hashes."""
    terms.sort()
    return terms[np.append(True, terms[1:] != terms[:-1])[: len(terms)]]


@kernel
def _append_entries(
    occurrences: Hashes,
    first_cell: int,
    column_count: int,
    lookup: tuple[Hashes, Integers, Any],
    group_by_kind: NDArray[np.uint8],
    last_records: NDArray[np.int32],
    counts: Integers,
    entries: tuple[NDArray[np.int32], NDArray[np.uint8], NDArray[np.int32]],
    count: int,
) -> int:
    """Append the first occurrence of each term in each record, and return the new `count`."""
    vocabulary, bucket_offsets, bucket_shift = lookup
    term_ids, groups, classes = entries
    previous_cell, position, record, column = -1, 0, 0, 0
    for occurrence in occurrences:
        cell = first_cell + int(np.int64(occurrence >> ROW_SHIFT) & 0xFFFF)
        kind, term = int(np.int64(occurrence) & 0xFF), occurrence >> TERM_SHIFT
        if cell != previous_cell:
            previous_cell, position = cell, 0
            record, column = divmod(cell, column_count)
        position += 1
        term_id = bucket_offsets[term >> bucket_shift]
        while vocabulary[term_id] != term:
            term_id += 1
        if last_records[term_id] != record and kind != TermKind.MARKER.value:
            last_records[term_id] = record
            position_bin = int(position > 32) + int(position > 64) + int(position > 128)
            term_ids[count], groups[count] = term_id, group_by_kind[kind]
            classes[count] = (column * _POSITION_BIN_COUNT + position_bin) * _KIND_COUNT + kind
            counts[record] += 1
            count += 1
    return count
