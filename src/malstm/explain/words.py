"""Mapping a text's tokens back to its words."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from malstm.text import rules

_WHITESPACE = "".join(chr(code) for low, high in rules.SPACES for code in range(low, high + 1))
# The tokenizer's whitespace, and the characters that normalization maps to a space.
_WHITESPACE_RUN = re.compile(f"[{_WHITESPACE}\u00a0\u2000-\u200a\u202f\u205f\u3000]+")
_ZERO_WIDTH_JOINER = "\u200d"
_EMOJI_MODIFIER = re.compile("[\u200d\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]")
_FLAG_EMOJI = re.compile("[\U0001f1e6-\U0001f1ff]{2}")


class WordSpan(NamedTuple):
    """The word `text[start:stop]`."""

    start: int
    stop: int
    token_count: int


def collapse_whitespace(text: str) -> str:
    """Replace each run of whitespace with one space, which leaves the tokens unchanged."""
    return _WHITESPACE_RUN.sub(" ", text)


def align_with_normalized(text: str) -> str:
    """Return one character per character of the normalized `text`: the original where possible."""
    forms = [(character, rules.normalize_text(character)) for character in text]
    if "".join(form for _, form in forms) != (normalized := rules.normalize_text(text)):
        return normalized  # characters were composed, such as a letter and a combining accent
    return "".join(character if len(form) == 1 else form for character, form in forms)


def find_word_spans(text: str, tokens: Sequence[bytes]) -> list[WordSpan]:
    """Group the `tokens` of a collapsed and aligned `text` into words, splitting no grapheme.

    Chinese has no spaces, so each of its subword tokens counts as a word.
    """
    indices = [index for index, character in enumerate(text) if character != " "]
    spans: list[WordSpan] = []
    offset = 0
    for word_tokens in _group_tokens_by_word(tokens):
        length = len(_decode_word(word_tokens))
        span = WordSpan(indices[offset], indices[offset + length - 1] + 1, len(word_tokens))
        offset += length
        if spans and _splits_grapheme(text, spans[-1], span):
            previous = spans.pop()
            span = WordSpan(previous.start, span.stop, previous.token_count + span.token_count)
        spans.append(span)
    return spans


def escape_control_characters(text: str) -> str:
    """Escape terminal controls, bidirectional overrides and lone surrogates."""
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in ("Cc", "Cs", "Cf")
        and not _EMOJI_MODIFIER.match(character)
        else character
        for character in text
    )


def _group_tokens_by_word(tokens: Sequence[bytes]) -> list[list[bytes]]:
    """A word's first token starts with a space, which may also be a token by itself."""
    groups: list[list[bytes]] = []
    for token in tokens:
        if token.startswith(b" ") or (_starts_character(token) and _is_han_word(groups[-1])):
            groups.append([])
        groups[-1].append(token)
    return groups


def _decode_word(tokens: list[bytes]) -> str:
    return b"".join(tokens).decode("utf-8", "surrogatepass").removeprefix(" ")


def _starts_character(token: bytes) -> bool:
    return token[0] & 0xC0 != 0x80  # not a UTF-8 continuation byte


def _is_han_word(tokens: list[bytes]) -> bool:
    word = _decode_word(tokens)
    return bool(word) and rules.is_han(word)


def _splits_grapheme(text: str, previous: WordSpan, span: WordSpan) -> bool:
    """Return whether the spans' boundary is inside an accented letter, flag or emoji sequence."""
    first_character = text[span.start]
    return previous.stop == span.start and bool(
        unicodedata.category(first_character).startswith("M")
        or _EMOJI_MODIFIER.match(first_character)
        or text[previous.stop - 1] == _ZERO_WIDTH_JOINER
        or _FLAG_EMOJI.fullmatch(text, previous.start, span.stop)
    )
