"""The tokenizer kernel: split UTF-8 into words, and each word into its longest pieces."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import kernel
from malstm.text import rules
from malstm.text.tokens import Tokens

TERMINATOR = b"\xff"  # ends each text or piece; never occurs in UTF-8
_OTHER, _SPACE, _LETTER, _DIGIT, _HAN, _APOSTROPHE, _END = range(7)
_MAX_WORD_CHARACTERS = rules.MAX_WORD_CHARACTERS
_MAX_WORD_BYTES = 4 * _MAX_WORD_CHARACTERS + 8
_HASH_SEED = np.uint64(0xCBF29CE484222325)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def _build_character_classes() -> NDArray[np.uint8]:
    classes = np.full(0x10000, _OTHER, np.uint8)
    classes[ord("'")] = _APOSTROPHE
    for character_class, ranges in (
        (_SPACE, rules.SPACES),
        (_LETTER, rules.LETTERS),
        (_DIGIT, rules.DIGITS),
        (_HAN, rules.HAN),
    ):
        for first, last in ranges:
            classes[first : last + 1] = character_class
    return classes


class PieceTable(NamedTuple):
    """An open-addressing hash table from a piece's 64-bit hash to its id."""

    hashes: NDArray[np.uint64]  # 0 marks an empty slot
    ids: NDArray[np.int32]
    max_lengths: NDArray[np.int64]  # of a piece in bytes, by its first byte
    classes: NDArray[np.uint8]  # by code point


def build_piece_table(pieces: list[bytes]) -> PieceTable:
    """`pieces` follow the 256 single bytes, whose ids are their values."""
    size = 1 << (2 * len(pieces) + 1).bit_length()
    table = PieceTable(
        np.zeros(size, np.uint64),
        np.zeros(size, np.int32),
        np.ones(256, np.int64),
        _build_character_classes(),
    )
    _insert_pieces(table, np.frombuffer(TERMINATOR.join([*pieces, b""]), np.uint8))
    return table


def match_pieces(table: PieceTable, text: bytes, text_count: int) -> Tokens:
    """Tokenize `text_count` normalized texts, each ended by TERMINATOR."""
    ids = np.empty(2 * len(text), np.int32)  # at worst, a word mark and a byte for each byte
    offsets = np.zeros(text_count + 1, np.int64)
    word = np.empty((2, _MAX_WORD_BYTES), np.uint64)
    token_count = _match_texts(table, np.frombuffer(text, np.uint8), word, ids, offsets)
    return Tokens(ids[:token_count].copy(), offsets)


@kernel
def _insert_pieces(table: PieceTable, text: NDArray[np.uint8]) -> None:
    hashes, ids, max_lengths, _ = table
    mask = len(hashes) - 1
    piece, start, hash_value = 256, 0, _HASH_SEED
    for position in range(len(text)):
        if text[position] != 0xFF:
            hash_value = (hash_value ^ text[position]) * _HASH_MULTIPLIER
            continue
        slot = np.int64(hash_value >> np.uint64(36)) & mask
        while hashes[slot]:
            slot = (slot + 1) & mask
        hashes[slot], ids[slot] = hash_value, piece
        if position - start > max_lengths[text[start]]:
            max_lengths[text[start]] = position - start
        piece, start, hash_value = piece + 1, position + 1, _HASH_SEED


@kernel
def _match_texts(
    table: PieceTable,
    text: NDArray[np.uint8],
    word: NDArray[np.uint64],
    ids: NDArray[np.int32],
    offsets: NDArray[np.int64],
) -> int:
    """`word[0]` holds the current word's bytes, and `word[1]` the hashes of its prefixes."""
    hashes, piece_ids, max_lengths, classes = table
    mask = len(hashes) - 1
    character_class: Any
    lead_byte: Any
    word[0, 0] = 0x20  # every word is marked by a leading space
    token_count, text_count, position = 0, 0, 0
    word_class, character_count, length = _SPACE, 0, 1
    while position < len(text):
        lead_byte = np.int64(text[np.uint64(position)])
        if lead_byte < 0x80:
            size, character_class = 1, np.int64(classes[np.uint64(lead_byte)])
        elif lead_byte < 0xE0:
            size, character_class = (
                2,
                np.int64(classes[(lead_byte & 0x1F) << 6 | text[position + 1] & 0x3F]),
            )
        elif lead_byte < 0xF0:
            low_bits = (text[position + 1] & 0x3F) << 6 | text[position + 2] & 0x3F
            size, character_class = 3, np.int64(classes[(lead_byte & 0x0F) << 12 | low_bits])
        elif lead_byte < 0xFF:
            size, character_class = 4, _OTHER
        else:
            size, character_class = 1, _END
        if character_class == _APOSTROPHE:
            character_class = (
                _LETTER
                if word_class == _LETTER and character_count < _MAX_WORD_CHARACTERS
                else _OTHER
            )
        elif character_class == _SPACE and word_class == _HAN:
            position += size
            continue

        if (
            character_class != word_class
            or character_class == _OTHER
            or character_count == _MAX_WORD_CHARACTERS
        ):
            start = 0
            while character_count and start < length:
                stop = start + max_lengths[word[0, start]]
                if stop > length:
                    stop = length
                hash_value = _HASH_SEED
                for index in range(start, stop):
                    hash_value = (hash_value ^ word[0, np.uint64(index)]) * _HASH_MULTIPLIER
                    word[1, np.uint64(index)] = hash_value
                piece = np.int64(word[0, start])
                while stop > start + 1:
                    if stop == length or word[0, stop] & 0xC0 != 0x80:  # a character boundary
                        hash_value = word[1, stop - 1]
                        slot = np.int64(hash_value >> np.uint64(36)) & mask
                        while hashes[slot] and hashes[slot] != hash_value:
                            slot = (slot + 1) & mask
                        if hashes[slot]:
                            piece = piece_ids[slot]
                            break
                    stop -= 1
                ids[token_count] = piece
                token_count, start = token_count + 1, stop
            word_class, character_count, length = character_class, 0, 1

        if character_class == _END:
            text_count += 1
            offsets[text_count] = token_count
        elif character_class != _SPACE:
            word[0, np.uint64(length)] = lead_byte
            index = 1
            while index < size:
                word[0, length + index] = text[position + index]
                index += 1
            character_count, length = character_count + 1, length + size
        position += size
        # Fast path for the remaining ASCII letters of a word, which are most of the input.
        while character_class == _LETTER and character_count < _MAX_WORD_CHARACTERS:
            lead_byte = int(text[np.uint64(position)])
            if not 0x61 <= lead_byte <= 0x7A:
                break
            word[0, np.uint64(length)] = lead_byte
            character_count, length, position = character_count + 1, length + 1, position + 1
    return token_count
