"""One tokenizer for whole words and subwords: byte-level WordPiece.

A word is split from left to right into the longest pieces of the vocabulary. The 256 bytes are
always tokens, so nothing is unknown or dropped. A vocabulary of whole words gives the paper's
tokens, and one with word parts gives subwords.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from malstm.errors import InputError
from malstm.text import rules, tokenizer_json
from malstm.text.tokens import Tokens
from malstm.text.wordpiece import TERMINATOR, PieceTable, build_piece_table, match_pieces

BYTE_TOKEN_COUNT = 256
MAX_TEXT_CHARACTERS = 1_000_000
_MAX_TEXT_BYTES = 4 * MAX_TEXT_CHARACTERS  # NFKC can expand one character to 18


def to_word_piece(word: str) -> str:
    """Return the piece for a word of `rules.split_words`. Han words match anywhere in a run."""
    return word if rules.is_han(word) else f" {word}"


class Tokenizer:
    """`pieces` have the ids from 256 on. One that begins with a space can only start a word."""

    def __init__(self, pieces: Iterable[str]) -> None:
        self.pieces = tuple(pieces)
        distinct = set(self.pieces)
        if len(distinct) < len(self.pieces) or distinct & {"", *map(chr, range(128))}:
            raise InputError("expected `pieces` to be distinct and longer than one byte")

    def __len__(self) -> int:
        return BYTE_TOKEN_COUNT + len(self.pieces)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self.pieces,)

    @cached_property
    def _piece_table(self) -> PieceTable:
        return build_piece_table([piece.encode() for piece in self.pieces])

    def encode(self, texts: Sequence[str], first_position: int = 0) -> Tokens:
        """Tokenize `texts`. Error messages give the first text the position `first_position`."""
        try:
            if texts and max(map(len, texts)) > MAX_TEXT_CHARACTERS:
                raise OverflowError
            encoded = [
                text.encode()
                if text.isascii()
                else rules.normalize_text(text).encode("utf-8", "surrogatepass")
                for text in texts
            ]
        except AttributeError, TypeError, OverflowError:
            check_texts(texts, first_position)
            raise
        joined = TERMINATOR.join([*encoded, b""])
        if len(joined) > _MAX_TEXT_BYTES and (size := max(map(len, encoded))) > _MAX_TEXT_BYTES:
            position = first_position + list(map(len, encoded)).index(size)
            raise InputError(
                f"the text at position {position} grows to {size:,} bytes under NFKC "
                f"normalization; the limit is {_MAX_TEXT_BYTES:,}. Split it."
            )
        return match_pieces(self._piece_table, joined.lower(), len(texts))

    def get_token_bytes(self, token: int) -> bytes:
        """Return a token's UTF-8. A single byte may be part of a character."""
        if token < BYTE_TOKEN_COUNT:
            return bytes([token])
        return self.pieces[token - BYTE_TOKEN_COUNT].encode()

    def get_token_strings(self) -> list[str]:
        """Return every token as plain text. Part of a character gives an empty string."""
        return [
            self.get_token_bytes(token).decode(errors="ignore").strip()
            for token in range(len(self))
        ]

    def to_json(self) -> str:
        """Return a `tokenizer.json` for which the `tokenizers` library gives the same ids."""
        return tokenizer_json.serialize_description(tokenizer_json.build_description(self.pieces))

    @staticmethod
    def from_json(text: str) -> Tokenizer:
        """Parse the output of `to_json` of any release. Other tokenizers raise ValueError."""
        return Tokenizer(tokenizer_json.parse_pieces(text))


def check_texts(texts: Sequence[Any], first_position: int = 0) -> None:
    """Raise `InputError` for the first item that is not a string within the length limit."""
    if set(map(type, texts)) <= {str} and max(map(len, texts), default=0) <= MAX_TEXT_CHARACTERS:
        return
    for position, text in enumerate(texts, first_position):
        if not isinstance(text, str):
            raise InputError(f"expected a string at position {position}, got {text!r:.60}")
        if len(text) > MAX_TEXT_CHARACTERS:
            raise InputError(
                f"the text at position {position} has {len(text):,} characters; "
                f"the limit is {MAX_TEXT_CHARACTERS:,}. Split it."
            )
