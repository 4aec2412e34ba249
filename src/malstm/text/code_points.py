"""Batches of texts as code point arrays, and a one-pass scan for character patterns.

The scan selects the few texts that need a regular expression or a library call, so that all
other texts cost one table lookup per character.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import kernel
from malstm.text.tokens import compute_offsets

CODE_POINT_COUNT = 0x110000
_CHUNK_SIZE = 1024  # texts per array, so that the code points of sentences stay in the CPU cache


class CodePoints(NamedTuple):
    """Text `i` is `values[offsets[i] : offsets[i + 1]]`."""

    values: NDArray[np.uint32]
    offsets: NDArray[np.int64]


def to_code_points(texts: Sequence[str]) -> CodePoints:
    """Concatenate the code points of `texts`, lone surrogates included."""
    values = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    return CodePoints(values, compute_offsets(np.fromiter(map(len, texts), np.int64, len(texts))))


def iter_code_points(texts: Sequence[str]) -> Iterator[tuple[slice, CodePoints]]:
    """Yield the slice of each chunk of `texts` with its code points."""
    for start in range(0, len(texts), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        yield chunk, to_code_points(texts[chunk])


class FlagTable:
    """Maps characters, and pairs of adjacent characters, to eight flag bits."""

    def __init__(self) -> None:
        # Byte 0: flags of the character alone. Bytes 1 and 2: as first and second of a pair.
        self._entries = np.zeros(CODE_POINT_COUNT, np.uint32)

    def add_characters(self, flag: int, characters: Iterable[str]) -> None:
        """Set `flag` for texts that contain any of `characters`."""
        self._entries[list(map(ord, characters))] |= flag

    def add_range(self, flag: int, first: int, last: int) -> None:
        """Set `flag` for texts that contain a code point in [first, last]."""
        self._entries[first : last + 1] |= flag

    def add_pairs(self, flag: int, first: Iterable[str], second: Iterable[str]) -> None:
        """Set `flag` for texts in which any of `first` directly precedes any of `second`."""
        self.add_characters(flag << 8, first)
        self.add_characters(flag << 16, second)

    def scan_code_points(self, code_points: CodePoints) -> NDArray[np.uint8]:
        """Return the flags of each text, shape (text_count,)."""
        flags = np.empty(len(code_points.offsets) - 1, np.uint8)
        _scan_flags(*code_points, self._entries, flags)
        return flags

    def scan_texts(self, texts: Sequence[str]) -> NDArray[np.uint8]:
        """Return the flags of each text, shape (len(texts),)."""
        flags = np.empty(len(texts), np.uint8)
        for chunk, code_points in iter_code_points(texts):
            _scan_flags(*code_points, self._entries, flags[chunk])
        return flags


@kernel
def _scan_flags(
    values: NDArray[np.uint32],
    offsets: NDArray[np.int64],
    entries: NDArray[np.uint32],
    flags: NDArray[np.uint8],
) -> None:
    for text in range(len(flags)):
        combined = previous = 0
        for position in range(offsets[text], offsets[text + 1]):
            entry = int(entries[values[np.uint64(position)]])
            combined |= entry | previous >> 8 & entry >> 16
            previous = entry
        flags[text] = combined & 0xFF
