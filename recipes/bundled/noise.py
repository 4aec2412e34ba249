"""Generated texts: misspellings, and random words in scripts that the model does not learn."""

import random
import unicodedata
from collections import defaultdict

import numpy as np

_KEYBOARD = "qwertyuiop[asdfghjkl;zxcvbnm,"
_MIN_SCRIPT_WORDS = 300


def add_typos(text: str, misspellings: dict[str, list[str]], rng: random.Random) -> str:
    """Misspell one word of four or more ASCII letters, and each other one with probability 0.1."""
    words = text.split(" ")
    eligible = [i for i, w in enumerate(words) if len(w) > 3 and w.isascii() and w[:-1].isalpha()]
    count = min(len(eligible), 1 + sum(rng.random() < 0.1 for _ in eligible))
    for index in rng.sample(eligible, count):
        word = words[index].lower()
        if word in misspellings and rng.random() < 0.25:
            words[index] = rng.choice(misspellings[word])
        else:
            words[index] = _mistype_word(word, rng)
    return " ".join(words)


def _mistype_word(word: str, rng: random.Random) -> str:
    i = rng.randrange(len(word) - (not word[-1].isalpha()))
    key = _KEYBOARD[(_KEYBOARD.index(word[i]) + rng.choice((-1, 1, 11, -11))) % len(_KEYBOARD)]
    key = key if key.isalpha() else rng.choice("aeiou")
    before, letter, after = word[:i], word[i], word[i + 1 :]
    deleted, transposed = before + after, before + after[:1] + letter + after[1:]
    replaced, inserted = before + key + after, before + rng.choice((letter, key)) + letter + after
    return rng.choice((deleted, transposed, replaced, inserted))


def group_words_by_script(words: dict[str, float]) -> dict[str, dict[str, float]]:
    """Group words with log probabilities by script, without Latin, Chinese and rare scripts."""
    groups = defaultdict(dict)
    for word, log_probability in words.items():
        if word[-1].isalpha():
            groups[unicodedata.name(word[-1], "CJK").split()[0]][word] = log_probability
    return {
        script: group
        for script, group in groups.items()
        if script not in ("LATIN", "CJK") and len(group) >= _MIN_SCRIPT_WORDS
    }


def generate_foreign_texts(words: dict[str, float], count_per_script: int) -> list[str]:
    """Return `count_per_script` consecutive texts for each script, and for rare characters."""
    rng = np.random.default_rng(0)
    groups = [
        *group_words_by_script(words).values(),
        dict.fromkeys(map(chr, range(0x3400, 0xA000)), 0.0),
        dict.fromkeys(map(chr, range(0x1F300, 0x1F650)), 0.0),
    ]
    texts = []
    for group in groups:
        probabilities = np.exp(list(group.values()))
        draws = rng.choice(
            np.array(list(group), object),
            (count_per_script, 16),
            p=probabilities / probabilities.sum(),
        )
        texts += ["".join(row[: rng.integers(2, 17)]) for row in draws]
    return texts
