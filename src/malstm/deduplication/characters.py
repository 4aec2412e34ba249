"""The character table from which exact deduplication computes its keys."""

import unicodedata
from functools import cache

import numpy as np
from numpy.typing import NDArray

# Character classes, as bits, so that a run of characters is described by their union.
LETTER, DIGIT, HAN, SPACE, SYMBOL, OPERATOR = (1 << bit for bit in range(6))
COMMA, DOT, COLON, EXCLAMATION, QUESTION, ELLIPSIS = (1 << bit for bit in range(6, 12))
DASH, QUOTE, OPENING, CLOSING = (1 << bit for bit in range(12, 16))
CLASS_BITS = (1 << 16) - 1
UPPERCASE, LOWERCASE, ACCENTED, FULL_WIDTH = (1 << bit for bit in range(16, 20))
WORD = LETTER | DIGIT | HAN
PAUSE = COMMA | DOT | COLON | EXCLAMATION | QUESTION | ELLIPSIS
ENCLOSING = QUOTE | OPENING | CLOSING

# An entry holds those bits, the lowercase code point, and that code point without accents.
LOWERCASE_SHIFT, BASE_SHIFT = 20, 41
CODE_POINT_BITS = (1 << 21) - 1
TABLE_SIZE = 0x10000  # higher code points are symbols

_PUNCTUATION = {
    OPERATOR: "=*/\\<>{}^|_`×÷",
    COMMA: ",、،",
    DOT: ".।",
    COLON: ":;",
    EXCLAMATION: "!",
    QUESTION: "?؟",
    ELLIPSIS: "…",
    DASH: "-",
    QUOTE: "'\"«»「」『』",
    OPENING: "(《¿¡",
    CLOSING: ")》",
}
_VARIANTS = str.maketrans("‘’ʼ“”„‐‑‒–—−。ς", "'''\"\"\"------.σ")
_STROKED_LETTERS = str.maketrans("łøđ", "lod")  # Unicode gives these no decomposition
_HAN_NUMERALS = "〇零一二两三四五六七八九十百千万亿"


@cache
def build_character_table() -> NDArray[np.int64]:
    """Return the entry of each code point below TABLE_SIZE."""
    code_points = np.arange(TABLE_SIZE)
    classes = np.full(TABLE_SIZE, SYMBOL)
    classes[0x3041:0xA000] = HAN  # with kana, which is also written without spaces
    classes[0x3200:0x3400] = SYMBOL  # enclosed characters and unit signs
    classes[0xAC00:0xD7A4] = LETTER  # Hangul
    classes[list(map(ord, _HAN_NUMERALS))] = DIGIT
    table = classes | code_points << LOWERCASE_SHIFT | code_points << BASE_SHIFT
    for code_point in (*range(0x2070), 0x2212, *range(0x3000, 0x3005), *range(0x3008, 0x3012)):
        table[code_point] = _compute_entry(chr(code_point))
    table[0xFF01:0xFF5F] = table[0x21:0x7F] | FULL_WIDTH
    table[0x3001:0x3003] |= FULL_WIDTH
    return table


def _compute_entry(character: str) -> int:
    lowercase = character.lower()[0].translate(_VARIANTS)
    base, category = lowercase, unicodedata.category(lowercase)
    if character.isspace():
        bits = SPACE
    elif category == "Nd":
        bits = DIGIT
    elif category[0] in "LM":
        bits = LETTER | UPPERCASE * character.isupper() | LOWERCASE * character.islower()
        # Only Latin accents are commonly omitted. In other scripts they make different letters.
        if (first := unicodedata.normalize("NFD", lowercase)[0].translate(_STROKED_LETTERS)) <= "z":
            base = first
        bits |= ACCENTED * (base != lowercase)
    else:
        bits = next((bit for bit, marks in _PUNCTUATION.items() if lowercase in marks), SYMBOL)
    return bits | ord(lowercase) << LOWERCASE_SHIFT | ord(base) << BASE_SHIFT
