"""Signatures of the word around each token, by which the alignment compares spellings.

A misspelled word splits into other subword tokens than the correct one, but has nearly the same
characters. This module imports only NumPy, so the training recipe can run it on any machine.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

type Bits = NDArray[np.uint64]

_SPACE, _FIRST_IDEOGRAPH = 0x20, 0x3400
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class SpellingTable:
    """Character sets of a vocabulary: the 256 byte tokens, then `pieces`."""

    def __init__(self, pieces: Sequence[str]) -> None:
        lengths = np.concatenate([np.ones(256, np.int64), np.fromiter(map(len, pieces), np.int64)])
        joined = np.frombuffer("".join(pieces).encode("utf-32-le"), np.uint32)
        codes = np.concatenate([np.arange(256, dtype=np.uint64), joined])
        ends = lengths.cumsum()
        starts = ends - lengths
        self._starts_with_space = codes[starts] == _SPACE
        self._first_codes = codes[starts + (self._starts_with_space & (lengths > 1))]
        self._last_codes = codes[ends - 1]
        self._is_ideographic = self._first_codes >= _FIRST_IDEOGRAPH

        is_digit = (codes >= ord("0")) & (codes <= ord("9"))  # moved off the letters' bits
        characters = (codes != _SPACE).astype(np.uint64) << (codes - is_digit * np.uint64(48)) % 64
        bigrams = _hash_bigrams(codes, np.roll(codes, -1)) * (codes != _SPACE)
        bigrams[ends - 1] = 0
        self._characters = np.bitwise_or.reduceat(characters, starts)
        self._bigrams = np.bitwise_or.reduceat(bigrams, starts)

    def compute_signatures(self, ids: NDArray[np.integer], offsets: NDArray[np.int64]) -> Bits:
        """Return (len(ids), 3): the hash, character set and bigram set of each token's word.

        Text `i` is `ids[offsets[i] : offsets[i + 1]]`. A word starts at a space; each Chinese
        token is a word of its own. The sets are hashed into 64 bits.
        """
        if not len(ids):
            return np.empty((0, 3), np.uint64)
        is_ideographic = self._is_ideographic[ids]
        is_boundary = np.append(self._starts_with_space[ids] | is_ideographic, True)
        is_boundary[1:] |= is_ideographic
        is_boundary[offsets] = True
        is_start, is_end = is_boundary[:-1], is_boundary[1:]
        starts, word_indexes = np.flatnonzero(is_start), is_start.cumsum() - 1

        last_codes, previous_codes = self._last_codes[ids], np.zeros(len(ids), np.uint64)
        previous_codes[1:] = last_codes[:-1] * ~is_start[1:]
        bigrams = self._bigrams[ids] | _hash_bigrams(previous_codes, self._first_codes[ids])
        bigrams |= _hash_bigrams(last_codes, np.zeros_like(last_codes)) * is_end
        positions = np.arange(len(ids)) - starts[word_indexes]
        hashes = (ids + (positions << 32) + 1).astype(np.uint64) * _HASH_MULTIPLIER

        words = np.empty((len(starts), 3), np.uint64)
        words[:, 0] = np.add.reduceat((hashes ^ hashes >> 29) * hashes, starts)
        words[:, 1] = np.bitwise_or.reduceat(self._characters[ids], starts)
        words[:, 2] = np.bitwise_or.reduceat(bigrams, starts)
        return words[word_indexes]


def _hash_bigrams(first_codes: Bits, second_codes: Bits) -> Bits:
    """Return one set bit for each pair of code points. Code 0 marks a word boundary."""
    mixed = ((first_codes << 21) + second_codes) * _HASH_MULTIPLIER
    return np.left_shift(1, (mixed ^ mixed >> 32) * _HASH_MULTIPLIER >> 58, dtype=np.uint64)
