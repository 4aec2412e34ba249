"""Meaning-preserving repairs, shared by search and exact deduplication.

They undo what transport did to a text: mojibake, markup, invisible characters, line-end
hyphenation and compatibility forms. Traditional Chinese becomes Simplified.
"""

import re
import string
import unicodedata
from functools import cache

import numpy as np

from malstm.text import rules
from malstm.text.chinese import load_traditional_table, to_simplified
from malstm.text.code_points import FlagTable, iter_code_points
from malstm.text.markup import strip_markup

_MOJIBAKE, _MARKUP, _INVISIBLE, _HYPHENATION, _COMPATIBILITY, _HAN, _TRADITIONAL = (
    1 << bit for bit in range(7)
)

_INVISIBLE_RANGES: rules.Ranges = (
    (0x00, 0x08),  # control characters other than whitespace
    (0x0E, 0x1B),
    (0x7F, 0x7F),
    (0xAD, 0xAD),  # soft hyphen
    (0x34F, 0x34F),  # combining grapheme joiner
    (0x61C, 0x61C),  # Arabic letter mark
    (0x200B, 0x200B),  # zero-width space
    (0x200E, 0x200F),  # direction marks
    (0x202A, 0x202E),
    (0x2060, 0x2060),  # word joiner
    (0x2066, 0x2069),
    (0xFE00, 0xFE0F),  # variation selectors
    (0xFEFF, 0xFEFF),  # byte order mark
)
# Zero-width joiners are meaningful in emoji and in Arabic and Indic scripts, but not beside these.
_NON_JOINING = r"\x00-\u052f\u3000-\u9fff"
_INVISIBLE_PATTERN = re.compile(
    rf"\xad\r?\n|[{rules.format_character_class(_INVISIBLE_RANGES)}]"
    rf"|(?<![^{_NON_JOINING}])[\u200c\u200d]++"
)
_LINE_END_HYPHEN = re.compile(r"(?<=[^\W\d_]{2})[-\u2010] ?\r?\n[ \t]*+(?=[a-zß-ÿа-я]{2})")
# Ligatures, half-width forms and CJK compatibility ideographs. NFKC on the whole text would also
# turn 10² into 102.
_COMPATIBILITY_RANGES: rules.Ranges = ((0xF900, 0xFB06), (0xFF61, 0xFFEE))
_COMPATIBILITY_PATTERN = re.compile(f"[{rules.format_character_class(_COMPATIBILITY_RANGES)}]+")
_COMBINING_RANGES: rules.Ranges = ((0x300, 0x36F), (0x1100, 0x11FF), (0x3099, 0x309A))
# Encodings that UTF-8 is commonly misread as, and the lead bytes that ftfy detects in each.
_MOJIBAKE_LEAD_BYTES = {
    "latin-1": bytes(range(0xC2, 0xF5)),
    "cp1252": b"",
    "cp1250": b"\xc3\xc4\xc5",
    "cp1251": b"\xc2\xc3\xd0\xd1\xe2",
    "mac-roman": b"\xc2\xc3\xc5\xe2",
}


def repair_texts(texts: list[str]) -> list[str]:
    """Return the repaired texts, or the list `texts` itself if none changes."""
    return replace_texts(texts, find_repairs(texts))


def find_repairs(texts: list[str]) -> dict[int, str]:
    """Return the repaired text by position, for the texts that change."""
    repairs = {}
    for chunk, code_points in iter_code_points(texts):
        flags = _build_flag_table().scan_code_points(code_points)
        if not flags.any():
            continue
        if (flags & _HAN).any():
            flags &= ~np.uint8(_HAN)
            flags |= load_traditional_table().scan_code_points(code_points) * np.uint8(_TRADITIONAL)
        for offset in np.flatnonzero(flags).tolist():
            text = texts[chunk.start + offset]
            if (repaired := _repair_text(text, int(flags[offset]))) != text:
                repairs[chunk.start + offset] = repaired
    return repairs


def replace_texts(texts: list[str], replacements: dict[int, str]) -> list[str]:
    """Return `texts` with `replacements` by position, copying the list only if there are any."""
    if replacements:
        texts = texts.copy()
        for position, text in replacements.items():
            texts[position] = text
    return texts


def _repair_text(original: str, flags: int) -> str:
    text = original
    if flags & _MOJIBAKE:
        import ftfy

        text = ftfy.fix_encoding(text)
    if flags & _MARKUP:
        text = strip_markup(text)
        if not text.strip():  # the markup was the content
            return original
    if text != original and not text.isascii():  # decoding can reveal any other defect
        flags |= int(_build_flag_table().scan_texts([text])[0])
        if flags & _HAN and load_traditional_table().scan_texts([text])[0]:
            flags |= _TRADITIONAL
    if flags & _INVISIBLE:
        text = _INVISIBLE_PATTERN.sub("", text)
    if flags & _COMPATIBILITY:
        text = _COMPATIBILITY_PATTERN.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
        text = unicodedata.normalize("NFC", text)
    if "\n" in text:
        text = _LINE_END_HYPHEN.sub("", text)
    return to_simplified(text) if flags & _TRADITIONAL else text


@cache
def _build_flag_table() -> FlagTable:
    table = FlagTable()
    for encoding, lead_bytes in _MOJIBAKE_LEAD_BYTES.items():
        continuations = bytes(range(0x80, 0xC0)).decode(encoding, "ignore")
        table.add_pairs(_MOJIBAKE, lead_bytes.decode(encoding), continuations)
    table.add_characters(_MOJIBAKE, "ÃÂ")  # their continuation byte 0xA0 often became a space
    table.add_pairs(_MARKUP, "<&", string.ascii_letters + "/!#")
    table.add_characters(_MARKUP, "*#")
    table.add_pairs(_HYPHENATION, "-\u2010 ", "\r\n")
    for flag, ranges in (
        (_INVISIBLE, (*_INVISIBLE_RANGES, (0x200C, 0x200D))),
        (_COMPATIBILITY, (*_COMPATIBILITY_RANGES, *_COMBINING_RANGES)),
        (_HAN, rules.HAN),
    ):
        for first, last in ranges:
            table.add_range(flag, first, last)
    return table
