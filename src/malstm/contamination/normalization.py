"""Texts reduced to their letters, digits and symbols, by exact deduplication's character table.

Spaces and punctuation become flags on the next character, so that a text has the same normalized
form alone and inside a longer text, however it was tokenized.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import kernel
from malstm.deduplication.characters import (
    BASE_SHIFT,
    DIGIT,
    HAN,
    LETTER,
    OPERATOR,
    SPACE,
    SYMBOL,
    TABLE_SIZE,
    UPPERCASE,
    build_character_table,
)
from malstm.text.code_points import to_code_points

# FOLLOWS_DELIMITER is set after punctuation, a symbol, a tab or a line break.
STARTS_WORD, FOLLOWS_DELIMITER, IS_UPPERCASE = 1, 2, 4
FIRST_IDEOGRAPH = 0x2E80
IDEOGRAPH_SIZE = 3  # an ideograph carries about as much information as three letters


class NormalizedTexts(NamedTuple):
    """Text `i` has the characters `offsets[i] : offsets[i + 1]`."""

    characters: NDArray[np.uint32]  # lowercase code points without accents
    flags: NDArray[np.uint8]
    original_indices: NDArray[np.int32]  # of each character in its text
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]  # (text_count,): lengths, with IDEOGRAPH_SIZE for each ideograph
    is_terminated: NDArray[np.bool_]  # (text_count,): whether punctuation ends the text

    def get_length(self, row: int) -> int:
        return int(self.offsets[row + 1] - self.offsets[row])

    def get_flags(self, row: int) -> NDArray[np.uint8]:
        return self.flags[self.offsets[row] : self.offsets[row + 1]]

    def get_string(self, row: int, start: int = 0, stop: int | None = None) -> str:
        characters = self.characters[self.offsets[row] : self.offsets[row + 1]]
        return characters[start:stop].tobytes().decode("utf-32-le", "surrogatepass")

    def get_words(self, row: int) -> list[str]:
        string = self.get_string(row)
        starts = np.flatnonzero(self.get_flags(row) & STARTS_WORD).tolist()
        return [string[start:stop] for start, stop in pairwise([*starts, len(string)])]


def normalize_texts(texts: list[str]) -> NormalizedTexts:
    """`texts` must have passed `repair_texts`."""
    values, offsets = to_code_points(texts)
    result = NormalizedTexts(
        np.empty(len(values), np.uint32),
        np.empty(len(values), np.uint8),
        np.empty(len(values), np.int32),
        np.zeros(len(texts) + 1, np.int64),
        np.zeros(len(texts), np.int64),
        np.zeros(len(texts), np.bool_),
    )
    _write_characters(values, offsets, build_character_table(), result)
    return result


@kernel
def _write_characters(
    values: NDArray[np.uint32],
    value_offsets: NDArray[np.int64],
    table: NDArray[np.int64],
    result: NormalizedTexts,
) -> None:
    characters, flags, original_indices, offsets, sizes, is_terminated = result
    count = 0
    for row in range(len(sizes)):
        pending_flags, previous_class, has_punctuation = STARTS_WORD | FOLLOWS_DELIMITER, 0, False
        for index in range(value_offsets[row], value_offsets[row + 1]):
            value: Any = np.int64(values[index])
            entry = table[value] if value < TABLE_SIZE else SYMBOL | value << BASE_SHIFT
            character_class = entry & (LETTER | DIGIT | HAN | SYMBOL | OPERATOR)
            if not character_class:
                has_punctuation = has_punctuation or not entry & SPACE
                is_delimiter = not entry & SPACE or value < 0x20
                pending_flags |= STARTS_WORD | FOLLOWS_DELIMITER * is_delimiter
                continue
            character = entry >> BASE_SHIFT
            if (character_class | previous_class) & (SYMBOL | OPERATOR):
                pending_flags |= STARTS_WORD | FOLLOWS_DELIMITER
            elif character_class != previous_class or FIRST_IDEOGRAPH <= character < 0xA000:
                pending_flags |= STARTS_WORD
            characters[count] = character
            flags[count] = pending_flags | IS_UPPERCASE * (entry & UPPERCASE != 0)
            original_indices[count] = index - value_offsets[row]
            sizes[row] += IDEOGRAPH_SIZE if character >= FIRST_IDEOGRAPH else 1
            count += 1
            pending_flags, previous_class, has_punctuation = 0, character_class, False
        offsets[row + 1], is_terminated[row] = count, has_punctuation
