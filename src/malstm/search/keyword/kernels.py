"""Kernels over the posting lists of one segment."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import kernel, subroutine
from malstm.compute.matrices import Floats
from malstm.search.keyword.analyzer import ROW_SHIFT, TERM_SHIFT, Hashes

type Integers = NDArray[np.int64]

MAX_TERM_FREQUENCY = 255
EMPTY_KEY = np.iinfo(np.int64).max


class Postings(NamedTuple):
    """The posting list of distinct query term `t` is `rows[starts[t] : stops[t]]`."""

    starts: NDArray[np.int32]
    stops: NDArray[np.int32]
    rows: NDArray[np.uint16]
    frequencies: NDArray[np.uint8]
    first_row: int


class QueryEntries(NamedTuple):
    """A sparse matrix in CSR layout. Query `q` has the entries `offsets[q] : offsets[q + 1]`."""

    offsets: Integers
    term_indices: Integers  # into the distinct terms of all queries
    weights: Floats  # sum to 1 for each query
    retrieval_weights: Floats  # 0 for the frequent terms that retrieval skips
    rarities: Floats  # the penalty for a text that lacks the term
    word_shares: Floats  # the term's share of the query's words, whatever their weight
    saturations: Floats  # BM25's term frequency factor of the term in the query itself


@kernel
def count_postings(keys: Hashes) -> tuple[int, int]:
    """The numbers of distinct terms and distinct (term, row) pairs in sorted, non-empty `keys`."""
    term_count = posting_count = 1
    for index in range(1, len(keys)):
        difference = keys[np.uint64(index)] ^ keys[np.uint64(index - 1)]
        term_count += difference >> TERM_SHIFT != 0
        posting_count += difference >> ROW_SHIFT != 0
    return term_count, posting_count


@kernel
def compress_postings(
    keys: Hashes,
    has_frequencies: bool,
    terms: Hashes,
    offsets: NDArray[np.int32],
    rows: NDArray[np.uint16],
    frequencies: NDArray[np.uint8],
) -> None:
    """Group sorted `keys` by term. With `has_frequencies`, a key's low byte is its frequency."""
    frequency: Any
    term_index, posting, frequency, previous = -1, -1, 0, ~keys[0]
    for index in range(len(keys)):
        key = keys[np.uint64(index)]
        is_new_posting = (key ^ previous) >> ROW_SHIFT != 0
        posting += is_new_posting
        if (key ^ previous) >> TERM_SHIFT:
            term_index += 1
            terms[term_index], offsets[term_index] = key >> TERM_SHIFT, posting
        increment = np.int64(key & np.uint64(0xFF)) if has_frequencies else 1
        frequency = min(increment + (0 if is_new_posting else frequency), MAX_TERM_FREQUENCY)
        rows[np.uint64(posting)], frequencies[np.uint64(posting)] = key >> ROW_SHIFT, frequency
        previous = key
    offsets[term_index + 1] = posting + 1


@kernel
def count_unmasked_rows(postings: Postings, mask: NDArray[np.bool_], counts: Integers) -> None:
    """Add to `counts` the number of each term's rows for which `mask` is true."""
    for term_index in range(len(counts)):
        total = 0
        for posting in range(postings.starts[term_index], postings.stops[term_index]):
            total += mask[np.uint64(postings.first_row + postings.rows[np.uint64(posting)])]
        counts[term_index] += total


@subroutine
def _replace_heap_root(heaps: Integers, query: int, key: int) -> None:
    size, parent = heaps.shape[1], 0
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        child += child + 1 < size and heaps[query, child + 1] > heaps[query, child]
        if heaps[query, child] <= key:
            break
        heaps[query, parent], parent = heaps[query, child], child
    heaps[query, parent] = key


@kernel
def retrieve_rows(
    postings: Postings,
    length_factors: Floats,
    mask: NDArray[np.bool_],
    entries: QueryEntries,
    query_range: tuple[int, int],
    buffers: tuple[Floats, NDArray[np.uint16], Floats],
    heaps: Integers,
) -> None:
    """Score term at a time, and push each row's key on its query's max-heap.

    A key is the negated bits of the score above the row number, so the smallest key is the best.
    An empty `mask` allows every row. `accumulators` is all zero before and after.
    """
    accumulators, touched_rows, frequency_factors = buffers
    starts, stops, rows, frequencies, first_row = postings
    for query in range(query_range[0], query_range[1]):
        touched_count = 0
        for entry in range(entries.offsets[query], entries.offsets[query + 1]):
            weight, term_index = entries.retrieval_weights[entry], entries.term_indices[entry]
            if weight > 0:
                for posting in range(starts[term_index], stops[term_index]):
                    row = rows[np.uint64(posting)]
                    total = accumulators[row]
                    touched_rows[np.uint64(touched_count)] = row
                    touched_count += total == 0
                    factor = frequency_factors[frequencies[np.uint64(posting)]]
                    accumulators[row] = total + weight * factor
        for index in range(touched_count):
            row = touched_rows[np.uint64(index)]
            score = np.float32(accumulators[row] * length_factors[row])
            accumulators[row] = 0
            key: Any = -np.int64(score.view(np.int32)) << 32 | first_row + row
            if key < heaps[query, 0] and (len(mask) == 0 or mask[first_row + row]):
                _replace_heap_root(heaps, query, key)


@kernel
def score_rows(
    postings: Postings,
    lengths: NDArray[np.int32],
    length_normalization: tuple[float, float],
    entries: QueryEntries,
    query_range: tuple[int, int],
    candidates: Integers,
    buffers: tuple[NDArray[np.uint32], Floats],
    sums: Floats,
) -> None:
    """Fill `sums` (5, queries, candidates) for the candidates that lie in this segment.

    They are the saturated weight, the weight, the rarity and the word share of the shared terms,
    and the length.
    BM25's factor for frequency f is f / (f + intercept + slope * length). The binary searches of
    all candidates advance in lockstep and without branches, so that their loads overlap.
    """
    starts, stops, rows, frequencies, first_row = postings
    intercept, slope = length_normalization
    integers, floats = buffers
    columns, targets, cursors = integers[0], integers[1], integers[2]
    for query in range(query_range[0], query_range[1]):
        count = np.uint64(0)
        for column in range(candidates.shape[1]):
            row = candidates[query, column] - first_row
            if 0 <= row < len(lengths):
                columns[count], targets[count] = column, row
                floats[0, count] = floats[1, count] = floats[2, count] = floats[3, count] = 0
                floats[4, count] = intercept + slope * lengths[row]
                count += np.uint64(1)
        for entry in range(entries.offsets[query], entries.offsets[query + 1]):
            term_index = entries.term_indices[entry]
            remaining = stops[term_index] - starts[term_index]
            if remaining == 0:
                continue
            for index in range(count):
                cursors[index] = starts[term_index]
            while remaining > 1:
                half = remaining >> 1
                for index in range(count):
                    cursor = np.int64(cursors[index])
                    # A sign mask, since LLVM would compile a comparison to a mispredicted branch.
                    gap = np.int64(rows[np.uint64(cursor + half)]) - np.int64(targets[index]) - 1
                    cursors[index] = cursor + (half & gap >> 63)
                remaining -= half
            weight, rarity = entries.weights[entry], entries.rarities[entry]
            saturation, word_share = entries.saturations[entry], entries.word_shares[entry]
            for index in range(count):
                is_shared = np.float32(rows[cursors[index]] == targets[index])
                frequency = np.float32(frequencies[cursors[index]])
                ratio = frequency / ((frequency + floats[4, index]) * saturation)
                floats[0, index] += is_shared * weight * min(ratio, np.float32(1))
                floats[1, index] += is_shared * weight
                floats[2, index] += is_shared * rarity
                floats[3, index] += is_shared * word_share
        for index in range(count):
            for part in range(4):
                sums[part, query, columns[index]] = floats[part, index]
            sums[4, query, columns[index]] = lengths[targets[index]]
