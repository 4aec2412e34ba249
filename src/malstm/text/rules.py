"""Normalization and word boundaries, as data.

The tokenizer kernel, the Python functions here and `tokenizer.json` are all built from these
tables. Ranges are explicit so that word boundaries do not depend on the Unicode version.
"""

import re
import unicodedata
from collections.abc import Sequence

type Ranges = Sequence[tuple[int, int]]

LETTERS: Ranges = ((0x61, 0x7A), (0xC0, 0xD6), (0xD8, 0xF6), (0xF8, 0x1FFF))
DIGITS: Ranges = ((0x30, 0x39),)
HAN: Ranges = ((0x3400, 0x9FFF),)
SPACES: Ranges = ((0x09, 0x0D), (0x20, 0x20), (0x85, 0x85), (0x2028, 0x2029))
MAX_WORD_CHARACTERS = 100  # a longer run continues as another word
REPLACEMENTS = {"’": "'", "‘": "'", "“": '"', "”": '"', "ς": "σ"}


def format_character_class(ranges: Ranges) -> str:
    """Return the contents of a regular expression character class for BMP `ranges`."""
    return "".join(f"\\u{first:04x}-\\u{last:04x}" for first, last in ranges)


_LETTER, _DIGIT, _HAN, _SPACE = map(format_character_class, (LETTERS, DIGITS, HAN, SPACES))


def build_word_pattern(separator: str = "") -> str:
    """Return the regular expression for a word whose characters have `separator` between them."""
    alternatives = []
    for first, rest in ((_LETTER, f"{_LETTER}'"), (_DIGIT, _DIGIT), (_HAN, _HAN)):
        following = f"(?:{separator}[{rest}])" if separator else f"[{rest}]"
        alternatives.append(f"[{first}]{following}{{0,{MAX_WORD_CHARACTERS - 1}}}")
    return "|".join([*alternatives, f"[^{_SPACE}]"])


WORD = build_word_pattern()
SPACE_WITHIN_HAN = f"(?<=[{_HAN}])[{_SPACE}]+(?=[{_HAN}])"
_REDUNDANT_SPACE = re.compile(f" (?!(?<=[{_LETTER}] )[{_LETTER}]|(?<=[0-9] )[0-9])")


def normalize_text(text: str) -> str:
    """Apply NFKC and lowercase, and replace curly quotes and the final sigma."""
    # NFKC would make the first two replacements too, but is much faster on normalized input.
    text = unicodedata.normalize("NFKC", text.replace("，", ",").replace("？", "?")).lower()
    for old, new in REPLACEMENTS.items():
        if old in text:
            text = text.replace(old, new)
    return text


def split_words(text: str) -> list[str]:
    """Return the runs of letters, of digits and of Han characters, and each other symbol."""
    return re.findall(WORD, re.sub(SPACE_WITHIN_HAN, "", normalize_text(text)))


def compute_text_key(text: str) -> str:
    """Return a key that is equal for texts that differ only in case, spacing or end punctuation.

    A space between two letters or two digits is significant: "1 23" differs from "12 3".
    """
    normalized = text.lower() if text.isascii() else normalize_text(text)
    key = _REDUNDANT_SPACE.sub("", " ".join(normalized.split()))
    return key.rstrip(".?!,;:。、") or key


def is_han(word: str) -> bool:
    return any(first <= ord(word[0]) <= last for first, last in HAN)
