"""Differences that keep two texts apart, however high a model scores them.

The tokenizer discards case and superscripts, and no small model compares numbers reliably. Such
differences are cheap to detect in the text.
"""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from malstm.deduplication.merging import Rows
from malstm.text.markup import extract_hidden_content
from malstm.text.repair import repair_texts
from malstm.text.rules import normalize_text

_HALF_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: ord("-")}
_LITERAL = re.compile(
    r"""
    (?:https?://|www\.)[!-~]*[\w/]
    | (?:(?<![\w.])[-.])? \d++ (?:(?:[.,:]|\ ?[-*/^]\ ?)\d++)*+  # a number, date or formula
      (?:\ ?(?:[mM][a-zA-Z]?|[kKGT][bB])\b)?                     # a unit whose case matters
    | (?<!\S)--?[a-zA-Z]++                                       # a command-line option
    | \b[IVX]{2,}+\b | !=
    | [<=>+\#$¢-¥±²³¹¼-¾×÷\u2070-\u20cf\u2150-\u2bff\U0001f000-\U0001faff]
    """,
    re.VERBOSE | re.ASCII,
)
_WORD = re.compile(r"[^\W\d\u3400-\u9fff]+|\d+|\w")  # each Han character is one word
_MIN_ROTATED_WORDS = 5  # "milk chocolate" is not "chocolate milk"


class Guards:
    """Compares rows of `texts` that are not exact duplicates. A row is analyzed on first use."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts
        self._hashes = np.zeros((len(texts), 4), np.int64)  # from `_compute_hashes`
        self._is_analyzed = np.zeros(len(texts), np.bool_)

    def compare_rows(self, first: Rows, second: Rows) -> NDArray[np.bool_]:
        """Return which pairs may be merged: those with the same literals and different words.

        Texts with the same words have swapped roles, or case or punctuation that carries meaning.
        The exception is a rotation, as when a clause moves from the start to the end.
        """
        rows = np.concatenate([first, second])
        if len(rows := np.unique(rows[~self._is_analyzed[rows]])):
            texts = [self._texts[row] for row in rows.tolist()]
            self._hashes[rows] = list(map(_compute_hashes, texts, repair_texts(texts), strict=True))
            self._is_analyzed[rows] = True
        is_equal = self._hashes[first] == self._hashes[second]
        same_literals, same_words, same_cycle, same_order = is_equal.T
        return same_literals & (~same_words | (same_cycle & ~same_order))


def _compute_hashes(original: str, text: str) -> list[int]:
    """Hash the literals, the bag of words, the cyclic bigrams and the word sequence of `text`,
    which is `original` after repair.
    """
    literals = _LITERAL.findall(text if text.isascii() else text.translate(_HALF_WIDTH))
    literals = [literal.replace(" ", "") for literal in literals]
    if "<" in original:
        literals += extract_hidden_content(original)
    words = _WORD.findall(normalize_text(text))
    is_sentence = len(words) >= _MIN_ROTATED_WORDS
    cycle = sorted(zip(words, words[1:] + words[:1], strict=True)) if is_sentence else words
    return [hash(tuple(items)) for items in (literals, sorted(words), cycle, words)]
