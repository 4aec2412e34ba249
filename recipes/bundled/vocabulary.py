"""The vocabulary: learnt subwords, numbers, characters and Traditional variants."""

import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
from opencc import OpenCC

from malstm.text.rules import is_han, normalize_text
from malstm.training.datasets.subwords import learn_pieces
from recipes.bundled.corpus import Corpus
from recipes.bundled.noise import group_words_by_script

_ENGLISH_SHARE, _CHINESE_SHARE, _FOREIGN_SHARE = 0.56, 0.26, 0.02  # of `size`; variants add more
_SAMPLE_SIZES = {False: 1_200_000, True: 600_000}  # texts, by `is_chinese`


def build_vocabulary(
    corpus: Corpus, foreign_words: dict[str, float], size: int, path: Path
) -> None:
    """Write `pieces`, and `variants`: Traditional pieces with the Simplified piece of each.

    A variant shares its Simplified piece's embedding, so both forms of a text are read alike.
    """
    simplify = OpenCC("t2s").convert
    english = _sample_texts(corpus, is_chinese=False)
    chinese = list(map(simplify, _sample_texts(corpus, is_chinese=True)))
    pieces = [
        *learn_pieces(english, int(size * _ENGLISH_SHARE)),
        *filter(is_han, learn_pieces(chinese, int(size * _CHINESE_SHARE))),
        *_list_common_characters(),
        *(f" {number}" for number in (*range(1000), *range(1950, 2040))),
        *(f"{number:02}" for number in range(100)),
        *_list_foreign_letters(foreign_words, int(size * _FOREIGN_SHARE)),
    ]
    simplified = dict.fromkeys(simplify(piece) if is_han(piece) else piece for piece in pieces)
    variants = {}
    for configuration in ("s2tw", "s2t", "s2hk"):
        convert = OpenCC(configuration).convert
        for piece in filter(is_han, simplified):
            variants.setdefault(convert(piece), piece)
    # One Simplified character can stand for several Traditional ones, as 发 does for 發 and 髮.
    for character in map(chr, range(0x4E00, 0xA000)):
        if simplify(character) in simplified:
            variants.setdefault(character, simplify(character))
    variants = {variant: piece for variant, piece in variants.items() if variant not in simplified}
    path.write_text(json.dumps({"pieces": list(simplified), "variants": variants}))


def _sample_texts(corpus: Corpus, *, is_chinese: bool) -> list[str]:
    rows = np.flatnonzero((corpus.is_chinese == is_chinese) & ~corpus.is_edited)
    return corpus.get_texts(np.random.default_rng(0).permutation(rows)[: _SAMPLE_SIZES[is_chinese]])


def _list_common_characters() -> list[str]:
    """Return the 6,763 characters of GB 2312."""
    codes = (bytes([row, cell]) for row in range(0xB0, 0xF8) for cell in range(0xA1, 0xFF))
    decoded = (code.decode("gb2312", errors="ignore") for code in codes)
    return [character for character in decoded if character]


def _list_foreign_letters(foreign_words: dict[str, float], count: int) -> list[str]:
    """Return the most frequent letters of other scripts, which would otherwise share lead bytes."""
    frequencies = Counter()
    for words in group_words_by_script(foreign_words).values():
        for word, log_probability in words.items():
            for letter in normalize_text(word).strip():
                frequencies[letter] += math.exp(log_probability)
    return [letter for letter, _ in frequencies.most_common(count) if not letter.isascii()]
