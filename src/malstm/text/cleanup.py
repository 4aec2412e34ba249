"""Preprocessing for search: the repairs, then removal of what does not express the topic.

Unlike the repairs, these steps discard information, so deduplication does not use them. Queries
and documents get the same steps, so a text still scores highest against itself.
"""

import re
import string
from functools import cache

import numpy as np

from malstm.text.code_points import FlagTable, iter_code_points
from malstm.text.emails import find_email_candidates, strip_email_boilerplate
from malstm.text.repair import repair_texts, replace_texts

_EMAIL, _URL, _CAMEL_CASE, _SNAKE_CASE, _BROKEN_WORD = (1 << bit for bit in range(5))

_MARKDOWN_LINK = re.compile(r"!\[[^\[\]]*+\]\([^()\s]++\)|\[([^\[\]]++)\]\(https?:[^()\s]++\)")
_URL_PATTERN = re.compile(r"<?(?<![a-zA-Z0-9])(?:https?://|www\.)[!-~]++")
# "resetPassword" and "ResetMyPassword", but not names such as "iPhone" and "PayPal".
_CAMEL_CASE_WORD = re.compile(
    r"(?<![a-zA-Z0-9])(?:[a-z]{2,}+(?:[A-Z]++[a-z]*+)++|(?:[A-Z]++[a-z]++){3,}+[A-Z]*+)"
)
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_UNDERSCORE = re.compile(r"(?<=[a-zA-Z]{2})_(?=[a-zA-Z])")
# Line-end hyphenation after the lines were joined: "interna- tional", but not "pre- and post-".
_JOINED_HYPHEN = re.compile(r"(?<=[a-z]{2})- (?!(?:and|or|to|vs)\b)(?=[a-z]{2})")


def clean_texts(texts: list[str]) -> list[str]:
    """Apply `repair_texts`, then `remove_boilerplate`."""
    return remove_boilerplate(repair_texts(texts))


def remove_boilerplate(texts: list[str]) -> list[str]:
    """Remove email boilerplate and URLs, and split identifiers into words.

    A step that would leave no word is skipped. Returns the list `texts` itself if none changes.
    """
    replacements = {}
    for chunk, code_points in iter_code_points(texts):
        flags = _build_flag_table().scan_code_points(code_points)
        flags |= find_email_candidates(code_points)  # True is _EMAIL
        for offset in np.flatnonzero(flags).tolist():
            text = texts[chunk.start + offset]
            if (cleaned := _clean_text(text, int(flags[offset]))) != text:
                replacements[chunk.start + offset] = cleaned
    return replace_texts(texts, replacements)


def _clean_text(text: str, flags: int) -> str:
    if flags & _URL and ("://" in text or "www." in text or "![" in text):
        stripped = _URL_PATTERN.sub("", _MARKDOWN_LINK.sub(r"\1", text)).strip()
        if not _has_word(stripped):
            return text
        text = stripped
    if flags & _EMAIL and _has_word(body := strip_email_boilerplate(text)):
        text = body
    if flags & _CAMEL_CASE:
        text = _CAMEL_CASE_WORD.sub(lambda word: _CAMEL_CASE_BOUNDARY.sub(" ", word[0]), text)
    if flags & _SNAKE_CASE:
        text = _UNDERSCORE.sub(" ", text)
    return _JOINED_HYPHEN.sub("", text) if flags & _BROKEN_WORD else text


def _has_word(text: str) -> bool:
    return any(map(str.isalnum, text))


@cache
def _build_flag_table() -> FlagTable:
    table = FlagTable()
    table.add_characters(_EMAIL, "\n")
    table.add_pairs(_EMAIL, "e", ":")  # "wrote:"
    table.add_pairs(_URL, ":w!", "/.[")
    table.add_pairs(_CAMEL_CASE, string.ascii_lowercase, string.ascii_uppercase)
    table.add_characters(_SNAKE_CASE, "_")
    table.add_pairs(_BROKEN_WORD, "-", " ")
    return table
