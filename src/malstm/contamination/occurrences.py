"""Approximate substring search of many patterns in many host texts, in one pass over the hosts.

Each pattern is split into blocks of at most 64 characters, and each block into disjoint n-grams,
the seeds. An edit changes at most two seeds. Where half of a block's seeds occur close together,
Myers's bit-parallel algorithm computes the block's edit distance to that part of the host.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import kernel, subroutine
from malstm.compute.threads import get_thread_count, run_parallel, split_range
from malstm.contamination.normalization import FIRST_IDEOGRAPH, IDEOGRAPH_SIZE, NormalizedTexts
from malstm.text.tokens import compute_offsets

type Integers = NDArray[np.int64]

MAX_BLOCK_LENGTH = 64
_SEED_SIZE = 5
_MIN_SEEDS_PER_BLOCK = 6  # the rarest ones, which are kept however many patterns share them
_MAX_SEED_FREQUENCY = 8  # of the other seeds
_MAX_SEED_REPEATS = 32  # within a pattern, so that a repetitive text does not take quadratic time
_MAX_SHIFT = 14  # characters by which insertions and deletions may move a seed
_MIN_MATCHED_SHARE = 0.65  # of a block, and of a pattern
_CANDIDATE_COUNT = 4
_NO_RANK = -(1 << 62)
# Columns of the block states and of the pattern states.
_LAST_HIT, _HIT_COUNT, _LAST_ALIGNMENT, _BLOCK_HOST, _BLOCK_MATCHED = range(5)
_PATTERN_HOST, _PATTERN_MATCHED, _PATTERN_STOP = range(3)


class Occurrence(NamedTuple):
    pattern: int
    host: int
    edit_count: int
    stop: int  # the index in the normalized host at which the pattern ends


class PatternIndex(NamedTuple):
    characters: NDArray[np.uint32]
    offsets: Integers
    blocks: Integers  # (block_count, 4): pattern, start, length, required seed count
    bucket_offsets: NDArray[np.int32]  # into `seeds`, by the low bits of the hash
    seeds: NDArray[np.int32]  # (seed_count, 3): hash, block, index in the block


def build_pattern_index(patterns: NormalizedTexts, mask: NDArray[np.bool_]) -> PatternIndex:
    """Index the patterns for which `mask` is true."""
    block_counts = -(-np.diff(patterns.offsets) // MAX_BLOCK_LENGTH) * mask
    blocks = np.zeros((block_counts.sum(), 4), np.int64)
    seeds = np.empty((patterns.offsets[-1] // 2 + 2 * len(blocks), 3), np.int32)
    seeds = seeds[
        : _write_seeds(patterns.characters, patterns.offsets, block_counts, blocks, seeds)
    ]
    seeds = seeds[
        _count_equal_values(blocks[seeds[:, 1], 0] << 32 | seeds[:, 0]) <= _MAX_SEED_REPEATS
    ]

    frequencies = _count_equal_values(seeds[:, 0])
    order = np.argsort(seeds[:, 1].astype(np.int64) << 32 | frequencies, kind="stable")
    block_offsets = compute_offsets(np.bincount(seeds[:, 1], minlength=len(blocks)))
    ranks = np.arange(len(seeds)) - block_offsets[seeds[:, 1]]
    seeds = seeds[
        order[(ranks < _MIN_SEEDS_PER_BLOCK) | (frequencies[order] <= _MAX_SEED_FREQUENCY)]
    ]
    blocks[:, 3] = np.maximum(np.bincount(seeds[:, 1], minlength=len(blocks)) // 2, 1)

    bucket_count = 2 << len(seeds).bit_length()
    buckets = seeds[:, 0] & bucket_count - 1
    bucket_offsets = compute_offsets(np.bincount(buckets, minlength=bucket_count)).astype(np.int32)
    return PatternIndex(
        patterns.characters, patterns.offsets, blocks, bucket_offsets, seeds[buckets.argsort()]
    )


def find_occurrences(
    index: PatternIndex, hosts: NormalizedTexts, *, per_host: bool
) -> list[Occurrence]:
    """Return the best few occurrences of each pattern or, with `per_host`, in each host.

    Fewer edits rank first, and then a smaller difference in length. The result does not depend on
    the number of threads.
    """
    pattern_count, host_count = len(index.offsets) - 1, len(hosts.sizes)
    if not len(index.seeds) or not host_count:
        return []
    ranges = split_range(host_count, get_thread_count())
    # The last axis holds the rank and the fields of `Occurrence`.
    shape = (len(ranges), host_count if per_host else pattern_count, _CANDIDATE_COUNT, 5)
    best = np.full(shape, _NO_RANK)

    def scan_range(part: int, start: int, stop: int) -> None:
        buffers = (
            np.full((len(index.blocks), 5), -4 * MAX_BLOCK_LENGTH),
            np.full((pattern_count, 3), -1),
            np.empty(pattern_count, np.int64),
            np.zeros(1024, np.uint64),
        )
        _scan_hosts(
            index, hosts.characters, hosts.offsets, (start, stop), per_host, buffers, best[part]
        )

    run_parallel(scan_range, [(part, *bounds) for part, bounds in enumerate(ranges)])
    merged = np.concatenate(best[:, (best[:, :, 0, 0] > _NO_RANK).any(axis=0)], axis=1)
    order = np.argsort(-merged[:, :, :1], axis=1, kind="stable")[:, :_CANDIDATE_COUNT]
    merged = np.take_along_axis(merged, order, axis=1)
    return list(map(Occurrence._make, merged[merged[:, :, 0] > _NO_RANK][:, 1:].tolist()))


def _count_equal_values(values: NDArray[Any]) -> Integers:
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[inverse]


@subroutine
def _hash_seed(characters: NDArray[np.uint32], start: int, stop: int) -> tuple[int, int]:
    """Return the 31-bit hash and the end of the seed at `start`. The hash is -1 if none fits."""
    state: Any = np.uint64(0)
    size = 0
    while size < _SEED_SIZE:
        if start == stop:
            return -1, stop
        character = characters[np.uint64(start)]
        state = state * np.uint64(8191) + np.uint64(character)
        size += IDEOGRAPH_SIZE if character >= FIRST_IDEOGRAPH else 1
        start += 1
    seed_hash: Any = np.int64(state * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(33))
    return seed_hash, start


@kernel
def _write_seeds(
    characters: NDArray[np.uint32],
    offsets: Integers,
    block_counts: Integers,
    blocks: Integers,
    seeds: NDArray[np.int32],
) -> int:
    block = count = 0
    for pattern in range(len(block_counts)):
        length = offsets[pattern + 1] - offsets[pattern]
        for part in range(block_counts[pattern]):
            start = offsets[pattern] + length * part // block_counts[pattern]
            stop = offsets[pattern] + length * (part + 1) // block_counts[pattern]
            blocks[block, 0], blocks[block, 1], blocks[block, 2] = pattern, start, stop - start
            position = start
            while position < stop:
                seed_hash, seed_stop = _hash_seed(characters, position, stop)
                while seed_hash < 0 and position > start:  # the last seed overlaps its neighbor
                    position -= 1
                    seed_hash, _ = _hash_seed(characters, position, stop)
                if seed_hash >= 0:
                    seeds[count, 0], seeds[count, 1] = seed_hash, block
                    seeds[count, 2] = position - start
                    count += 1
                position = seed_stop
            block += 1
    return count


@subroutine
def _align_block(
    block: NDArray[np.uint32], window: NDArray[np.uint32], masks: NDArray[np.uint64]
) -> tuple[int, int]:
    """Return the least edit distance of `block` to a substring of `window`, and that one's end.

    This is Myers (1999) with Hyyrö's transpositions. `masks` is all zero before and after.
    Characters are compared by their low 10 bits, so the distance may be underestimated.
    """
    one = np.uint64(1)
    for index in range(len(block)):
        masks[block[index] & 1023] |= one << np.uint64(index)
    last_bit = one << np.uint64(len(block) - 1)
    positive, negative = ~np.uint64(0), np.uint64(0)
    diagonal = previous_equal = np.uint64(0)
    distance = best_distance = len(block)
    best_stop = 0
    for index in range(len(window)):
        equal = masks[window[index] & 1023]
        transposed = (~diagonal & equal) << one & previous_equal
        diagonal = ((equal & positive) + positive ^ positive) | equal | negative | transposed
        increase, decrease = negative | ~(diagonal | positive), positive & diagonal
        distance += int(increase & last_bit != 0) - int(decrease & last_bit != 0)
        positive = decrease << one | ~(diagonal | increase << one)
        negative, previous_equal = diagonal & increase << one, equal
        if distance < best_distance:
            best_distance, best_stop = distance, index + 1
    for index in range(len(block)):
        masks[block[index] & 1023] = 0
    return best_distance, best_stop


@subroutine
def _insert_sorted(entries: Integers, entry: tuple[int, int, int, int, int]) -> None:
    """Insert `entry` after the rows of `entries` whose first value is at least as high."""
    slot = len(entries)
    while slot and entries[slot - 1, 0] < entry[0]:
        slot -= 1
    for column in range(len(entry) if slot < len(entries) else 0):
        for row in range(len(entries) - 1, slot, -1):
            entries[row, column] = entries[row - 1, column]
        entries[slot, column] = entry[column]


@kernel
def _scan_hosts(
    index: PatternIndex,
    characters: NDArray[np.uint32],
    offsets: Integers,
    host_range: tuple[int, int],
    per_host: bool,
    buffers: tuple[Integers, Integers, Integers, NDArray[np.uint64]],
    best: Integers,
) -> None:
    pattern_characters, pattern_offsets, blocks, bucket_offsets, seeds = index
    block_states, pattern_states, touched_patterns, masks = buffers
    for host in range(host_range[0], host_range[1]):
        host_start, host_stop, touched_count = offsets[host], offsets[host + 1], 0
        clock_offset = 4 * MAX_BLOCK_LENGTH * host  # hits in two hosts are never close together
        for position in range(host_start, host_stop):
            seed_hash, _ = _hash_seed(characters, position, host_stop)
            bucket, clock = seed_hash & len(bucket_offsets) - 2, position + clock_offset
            for seed in range(bucket_offsets[bucket], bucket_offsets[bucket + 1]):
                if seeds[seed, 0] != seed_hash:
                    continue
                block, state = seeds[seed, 1], block_states[seeds[seed, 1]]
                length = blocks[block, 2]
                is_close = clock - state[_LAST_HIT] <= length
                state[_LAST_HIT], state[_HIT_COUNT] = clock, state[_HIT_COUNT] * is_close + 1
                alignment = clock - seeds[seed, 2]
                if (
                    state[_HIT_COUNT] < blocks[block, 3]
                    or abs(alignment - state[_LAST_ALIGNMENT]) <= 2
                ):
                    continue
                state[_LAST_ALIGNMENT] = alignment
                pattern, start = blocks[block, 0], blocks[block, 1]
                window_start = max(alignment - clock_offset - _MAX_SHIFT, host_start)
                window_stop = min(alignment - clock_offset + length + _MAX_SHIFT, host_stop)
                if window_stop - window_start < _MIN_MATCHED_SHARE * length:
                    continue
                distance, stop = _align_block(
                    pattern_characters[start : start + length],
                    characters[window_start:window_stop],
                    masks,
                )
                matched = length - distance
                gain = matched - state[_BLOCK_MATCHED] * (state[_BLOCK_HOST] == host)
                if matched < _MIN_MATCHED_SHARE * length or gain <= 0:
                    continue
                state[_BLOCK_HOST], state[_BLOCK_MATCHED] = host, matched
                state = pattern_states[pattern]
                if state[_PATTERN_HOST] != host:
                    state[_PATTERN_HOST], state[_PATTERN_MATCHED] = host, 0
                    touched_patterns[touched_count] = pattern
                    touched_count += 1
                state[_PATTERN_MATCHED] += gain
                remaining_length = pattern_offsets[pattern + 1] - start - length
                state[_PATTERN_STOP] = min(window_start + stop + remaining_length, host_stop)

        for pattern in touched_patterns[:touched_count]:
            length = pattern_offsets[pattern + 1] - pattern_offsets[pattern]
            matched = pattern_states[pattern, _PATTERN_MATCHED]
            if matched >= _MIN_MATCHED_SHARE * length:
                edit_count = length - matched
                rank = (matched - 4 * edit_count << 24) - abs(host_stop - host_start - length)
                stop = pattern_states[pattern, _PATTERN_STOP] - host_start
                entry = (rank, pattern, host, edit_count, stop)
                _insert_sorted(best[host if per_host else pattern], entry)
