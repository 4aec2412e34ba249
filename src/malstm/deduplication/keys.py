"""The key and the signatures of each text.

The key is the text in lowercase, without accents or meaningless spaces and punctuation. Each
signature is a hash of one detail that a writer may omit, and 0 if the text omits it. Two texts are
duplicates if their keys are equal and no pair of nonzero signatures differs. So "cote" equals both
"côte" and "côté", which differ from each other.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import kernel, subroutine
from malstm.compute.threads import run_parallel, split_range
from malstm.deduplication.characters import (
    ACCENTED,
    BASE_SHIFT,
    CLASS_BITS,
    CODE_POINT_BITS,
    DIGIT,
    DOT,
    EXCLAMATION,
    HAN,
    LETTER,
    LOWERCASE,
    LOWERCASE_SHIFT,
    OPERATOR,
    PAUSE,
    QUESTION,
    SPACE,
    SYMBOL,
    TABLE_SIZE,
    UPPERCASE,
    WORD,
    build_character_table,
)
from malstm.deduplication.gaps import JOINER, LITERAL, OPTIONAL, SEPARATOR, Entries, classify_gap
from malstm.text.code_points import to_code_points
from malstm.text.tokens import compute_offsets

# Signature columns. SYMBOL_CASE is the case of units, flags, paths and variables, which only a
# sentence in uppercase omits. NAME_CASE is that of "US" or "WiFi", which lowercase text omits too.
# SOURCE is what the repairs removed. SENTENCE_TYPE tells a question from a statement.
ACCENTS, PUNCTUATION, SYMBOL_CASE, NAME_CASE, SOURCE, SENTENCE_TYPE = range(6)
SIGNATURE_COUNT = 6
ENDS_AS_QUESTION, ENDS_AS_STATEMENT = 1, 2

_CHUNK_SIZE = 4096
_MAX_BYTES_PER_CHARACTER = 3
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


class Keys(NamedTuple):
    """The key of row `i` is `data[offsets[i] : offsets[i + 1]]`."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]
    hashes: NDArray[np.int64]  # (row_count,), of the keys
    signatures: NDArray[np.int64]  # (row_count, SIGNATURE_COUNT)


def compute_keys(texts: list[str]) -> Keys:
    """Compute the keys of repaired `texts`. The SOURCE signatures are left at 0."""
    table = build_character_table()
    lengths, hashes = np.empty((2, len(texts)), np.int64)
    signatures = np.zeros((len(texts), SIGNATURE_COUNT), np.int64)
    chunks = {-1: np.empty(0, np.uint8)}

    def compute_chunk(start: int, stop: int) -> None:
        values, offsets = to_code_points(texts[start:stop])
        data = np.empty(_MAX_BYTES_PER_CHARACTER * len(values), np.uint8)
        entries = np.empty(np.diff(offsets).max() + 2, np.int64)
        outputs = lengths[start:stop], hashes[start:stop], signatures[start:stop]
        size = _write_keys(values, offsets, table, entries, data, *outputs)
        chunks[start] = data[:size].copy()

    run_parallel(compute_chunk, split_range(len(texts), -(-len(texts) // _CHUNK_SIZE)))
    data = np.concatenate([chunks[start] for start in sorted(chunks)])
    return Keys(data, compute_offsets(lengths), hashes, signatures)


@subroutine
def update_hash(state: int, value: int) -> int:
    state = (state ^ value) * _HASH_MULTIPLIER + 1
    return state ^ state >> 29 & 0x7FFFFFFFF


@kernel
def _write_keys(
    values: NDArray[np.uint32],
    offsets: NDArray[np.int64],
    table: NDArray[np.int64],
    entries: Entries,
    data: NDArray[np.uint8],
    lengths: NDArray[np.int64],
    hashes: NDArray[np.int64],
    signatures: NDArray[np.int64],
) -> int:
    """Write the keys to `data` and return their total size. `entries` is scratch space."""
    size = 0
    for row in range(len(lengths)):
        first, length, classes = offsets[row], offsets[row + 1] - offsets[row], 0
        for position in range(length):
            value: Any = np.int64(values[np.uint64(first + position)])
            entry = table[np.uint64(value)] if value < TABLE_SIZE else SYMBOL | value << BASE_SHIFT
            entries[np.uint64(position)] = entry
            classes |= entry
        entries[length] = entries[length + 1] = 0
        lengths[row] = _write_key(entries, length, classes, data[size:], signatures[row])
        key_hash = 0
        for position in range(size, size + lengths[row]):
            key_hash = key_hash * 1_000_003 + data[np.uint64(position)]
        hashes[row] = update_hash(key_hash, 0)
        size += lengths[row]
    return size


@subroutine
def _write_key(
    entries: Entries,
    length: int,
    classes: int,
    key: NDArray[np.uint8],
    signatures: NDArray[np.int64],
) -> int:
    """Write one key and its signatures, and return its size. `classes` is the union of entries."""
    is_code = classes & OPERATOR != 0
    size = position = left = word_length = word_count = prose_words = prose_letters = 0
    symbol_case = name_case = 1
    in_literal = False  # after a sign, slash or dot with no space since: a flag, path or URL
    while position < length:
        start = position
        while position < length and not entries[np.uint64(position)] & WORD:
            position += 1
        right = entries[position] & CLASS_BITS
        touches_digit = left == DIGIT and position == start
        if position > start:
            gap_classes = entries[start]
            kind = SEPARATOR
            if position > start + 1 or not gap_classes & SPACE:
                kind = classify_gap(entries, start, position, word_length, is_code)
                gap_classes = _sign_gap(entries, start, position, kind, is_code, size, signatures)
            if kind == LITERAL:
                size = _write_literal(entries, start, position, key, size, signatures)
                in_literal = not entries[position - 1] & SPACE
            elif kind != JOINER:
                in_literal = in_literal and not gap_classes & SPACE
                if left == right and left & (LETTER | DIGIT):
                    key[size] = ord(" ")
                    size += 1
        if position == length:
            break

        start, case_hash, uppercase_count = position, 0, 0
        while entries[np.uint64(position)] & right:
            entry = entries[np.uint64(position)]
            if entry & UPPERCASE:
                case_hash, uppercase_count = update_hash(case_hash, size), uppercase_count + 1
            if entry & ACCENTED:
                accented = entry >> LOWERCASE_SHIFT & CODE_POINT_BITS
                signatures[ACCENTS] = update_hash(signatures[ACCENTS], size << 21 | accented)
            size = _write_character(key, size, entry)
            position += 1
        word_length, word_count = position - start, word_count + 1
        if right == HAN:
            in_literal = False
        elif right == LETTER:
            is_symbol = in_literal or (left == DIGIT and _is_unit(entries, start, word_length))
            if not is_symbol:
                prose_words, prose_letters = prose_words + 1, prose_letters + word_length
            if uppercase_count:
                has_inner_uppercase = uppercase_count > (entries[start] & UPPERCASE != 0)
                is_mixed = has_inner_uppercase and uppercase_count < word_length
                initial = entries[start] >> BASE_SHIFT
                is_variable = word_length == 1 and (is_code or initial not in (ord("a"), ord("i")))
                is_identifier = is_mixed and (touches_digit or entries[position] & DIGIT != 0)
                if is_symbol or is_identifier or (is_code and (is_mixed or is_variable)):
                    symbol_case = update_hash(symbol_case, case_hash)
                elif is_mixed or is_variable or (has_inner_uppercase and word_length <= 3):
                    name_case = update_hash(name_case, case_hash)
        left = right

    is_uppercase_sentence = not classes & LOWERCASE and prose_words >= 2 and prose_letters >= 6
    if not (is_uppercase_sentence and classes & UPPERCASE):
        signatures[SYMBOL_CASE] = symbol_case
        if classes & UPPERCASE or word_count < 2:
            signatures[NAME_CASE] = name_case
    return size


@subroutine
def _is_unit(entries: Entries, start: int, length: int) -> bool:
    """Return whether a word after a number can change meaning with case: mW, MW, Gb, GB, s, S."""
    first, second = entries[start] >> BASE_SHIFT, entries[start + 1] >> BASE_SHIFT
    return length == 1 or (length <= 4 and (first == ord("m") or second == ord("b")))


@subroutine
def _sign_gap(
    entries: Entries,
    start: int,
    stop: int,
    kind: int,
    is_code: bool,
    size: int,
    signatures: NDArray[np.int64],
) -> int:
    """Add a gap to the PUNCTUATION and SENTENCE_TYPE signatures, and return its classes."""
    classes = indentation = 0
    for position in range(start, stop):
        entry = entries[position]
        classes |= entry
        if kind == OPTIONAL and not entry & SPACE:
            mark = size << 21 | entry >> BASE_SHIFT
            signatures[PUNCTUATION] = update_hash(signatures[PUNCTUATION], mark)
        if entry >> BASE_SHIFT == ord("\n"):
            indentation = stop - position - 1
    if is_code and indentation and entries[stop]:
        signatures[PUNCTUATION] = update_hash(signatures[PUNCTUATION], size << 21 | indentation)
    if not entries[stop] and classes & (QUESTION | DOT | EXCLAMATION):
        signatures[SENTENCE_TYPE] = ENDS_AS_QUESTION if classes & QUESTION else ENDS_AS_STATEMENT
    return classes


@subroutine
def _write_literal(
    entries: Entries,
    start: int,
    stop: int,
    key: NDArray[np.uint8],
    size: int,
    signatures: NDArray[np.int64],
) -> int:
    """Write a literal gap. "a + b" equals "a+b", but a space on one side only is kept: "ls -r"."""
    first, last = start, stop - 1
    while entries[first] & SPACE:
        first += 1
    while entries[last] & SPACE:
        last -= 1
    space_before, space_after = first > start, last < stop - 1 and entries[stop] != 0
    if not entries[stop]:  # end punctuation after a symbol is optional: "C++?"
        end = last
        while end >= first and entries[end] & (PAUSE | SPACE):
            end -= 1
        if end >= first:
            _sign_gap(entries, end + 1, last + 1, OPTIONAL, False, size, signatures)
            last = end
    if space_before and not space_after and start and not entries[start - 1] & HAN:
        key[size] = ord(" ")
        size += 1
    for position in range(first, last + 1):
        if not entries[position] & SPACE:
            size = _write_character(key, size, entries[position])
        elif not entries[position - 1] & SPACE:
            key[size] = ord(" ")
            size += 1
    if space_after and not space_before and not entries[stop] & HAN:
        key[size] = ord(" ")
        size += 1
    return size


@subroutine
def _write_character(key: NDArray[np.uint8], size: int, entry: int) -> int:
    """Write the base code point as one byte, or as three bytes with the high bit set."""
    value = entry >> BASE_SHIFT
    if value < 0x80:
        key[np.uint64(size)] = value
        return size + 1
    key[size], key[size + 1], key[size + 2] = value >> 14 | 0x80, value >> 7 | 0x80, value | 0x80
    return size + 3
