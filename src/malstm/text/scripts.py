"""Writing systems that a model has not learned, and an upper bound on scores for them.

A model maps all text in such a script to nearly one embedding, so unrelated texts would score
high. Having tokens for a script's letters does not change that.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from malstm.text import rules

# Latin is absent: ASCII is part of every vocabulary.
_SCRIPT_RANGES: dict[str, str] = {
    "Greek": "\u0370-\u03ff\u1f00-\u1fff",
    "Cyrillic": "\u0400-\u052f",
    "Armenian": "\u0530-\u058f",
    "Hebrew": "\u0590-\u05ff\ufb1d-\ufb4f",
    "Arabic": "\u0600-\u06ff\u0750-\u077f\u0870-\u08ff\ufb50-\ufdff\ufe70-\ufefc",
    "Devanagari": "\u0900-\u097f",
    "Bengali": "\u0980-\u09ff",
    "Gurmukhi": "\u0a00-\u0a7f",
    "Gujarati": "\u0a80-\u0aff",
    "Oriya": "\u0b00-\u0b7f",
    "Tamil": "\u0b80-\u0bff",
    "Telugu": "\u0c00-\u0c7f",
    "Kannada": "\u0c80-\u0cff",
    "Malayalam": "\u0d00-\u0d7f",
    "Sinhala": "\u0d80-\u0dff",
    "Thai": "\u0e00-\u0e7f",
    "Lao": "\u0e80-\u0eff",
    "Tibetan": "\u0f00-\u0fff",
    "Myanmar": "\u1000-\u109f",
    "Georgian": "\u10a0-\u10ff\u1c90-\u1cbf",
    "Hangul": "\u1100-\u11ff\u3130-\u318f\uac00-\ud7ff",
    "Ethiopic": "\u1200-\u139f",
    "Khmer": "\u1780-\u17ff",
    "Kana": "\u3041-\u30fa\u30fc-\u30ff\uff66-\uff9f",
    "Han": "\u3400-\u9fff",
    "Other": (
        "\u0700-\u074f\u0780-\u086f\u13a0-\u177f\u1800-\u1aaf\u1b00-\u1c7f\u2800-\u28ff"
        "\u2c00-\u2c5f\u2c80-\u2ddf\u3105-\u312f\ua000-\ua63f\ua6a0-\ua6ff\ua800-\uab2f"
        "\uab70-\uabff\U00010000-\U0001bcff\U0001e100-\U0001e95f"
    ),
}
# A script is learned from a corpus if at least this fraction of its texts is mostly in it.
_MIN_TEXT_FRACTION = 0.01
_MAX_SAMPLED_TEXTS = 20_000
# It is learned by a vocabulary that has this many multi-letter tokens in it, or this fraction.
_MIN_SUBWORD_COUNT, _MIN_VOCABULARY_FRACTION = 100, 0.1


def detect_corpus_scripts(texts: Sequence[str], known: Iterable[str] = ()) -> list[str]:
    """Return the scripts that a model which has learned `known` has after training on `texts`."""
    sample = texts[:: -(-len(texts) // _MAX_SAMPLED_TEXTS)] if texts else []
    counts: Counter[str] = Counter()
    for text in sample:
        if not text.isascii():
            lengths: Counter[str] = Counter()
            for run in _compile_script_runs().finditer(text):
                lengths[str(run.lastgroup)] += len(run[0])
            counts.update(name for name, length in lengths.items() if 4 * length >= len(text))
    learned = (name for name, count in counts.items() if count >= _MIN_TEXT_FRACTION * len(sample))
    return sorted({*known, *learned})


def detect_vocabulary_scripts(pieces: Sequence[str]) -> list[str]:
    """Return the scripts that a model without a training record has learned, from its tokens."""
    text = "\n".join(piece for piece in pieces if not piece.isascii())
    learned = ["Han"] if _compile_script_pattern(("Han",)).search(text) else []  # a token is a word
    token_counts: Counter[str] = Counter()
    subword_counts: Counter[str] = Counter()
    for run in _compile_script_runs().finditer(re.sub("[\u3400-\u9fff]+\n?", "", text)):
        token_counts[str(run.lastgroup)] += 1
        subword_counts[str(run.lastgroup)] += len(run[0]) > 1
    return sorted(
        learned
        + [
            name
            for name, count in token_counts.items()
            if subword_counts[name] >= _MIN_SUBWORD_COUNT
            or count >= _MIN_VOCABULARY_FRACTION * len(pieces)
        ]
    )


class UnlearnedScripts:
    """The scripts that are not among `learned`."""

    def __init__(self, learned: Collection[str]) -> None:
        names = tuple(name for name in _SCRIPT_RANGES if name not in learned)
        self._pattern = _compile_script_pattern(names)

    def find_texts(self, texts: Sequence[str]) -> NDArray[np.bool_]:
        """Return which texts contain a character of these scripts, shape (len(texts),)."""
        search = self._pattern.search
        return np.array([not text.isascii() and bool(search(text)) for text in texts], np.bool_)

    def compute_max_similarity(self, a: str, b: str) -> float:
        """Return an upper bound in [0, 1] from the spelling of the characters in these scripts.

        It is 1 minus the fraction of a text's letters that are in these scripts and whose trigram
        the other text lacks, for the text where that is larger.
        """
        (trigrams_a, length_a), (trigrams_b, length_b) = map(self._count_trigrams, (a, b))
        shared = (trigrams_a & trigrams_b).total()
        return 1 - max(
            (trigrams_a.total() - shared) / length_a, (trigrams_b.total() - shared) / length_b
        )

    def _count_trigrams(self, text: str) -> tuple[Counter[str], int]:
        """Return the trigram around each character in these scripts, and the letter count."""
        text = rules.normalize_text(text)
        runs = [f" {run} " for run in self._pattern.findall(text)]
        trigrams = Counter(run[i : i + 3] for run in runs for i in range(len(run) - 2))
        other_letter_count = sum(map(str.isalnum, self._pattern.sub("", text)))
        return trigrams, max(1, trigrams.total() + other_letter_count)


@cache
def _compile_script_pattern(names: tuple[str, ...]) -> re.Pattern[str]:
    """Return a pattern for runs of characters in the named scripts."""
    return re.compile(f"[{''.join(map(_SCRIPT_RANGES.__getitem__, names))}]+" if names else "(?!)")


@cache
def _compile_script_runs() -> re.Pattern[str]:
    return re.compile("|".join(f"(?P<{name}>[{cls}]+)" for name, cls in _SCRIPT_RANGES.items()))
