"""Synthetic data in SICK's format: a pair's label counts its shared subject, verb and object."""

import numpy as np

from malstm.data.pairs import Pairs

SLOT_WORDS = [
    ["man", "woman", "child", "dog", "cat", "horse"],
    ["sees", "pushes", "finds", "paints", "sells", "hides"],
    ["car", "ball", "box", "chair", "apple", "stone"],
]


def build_sentence(article, indices):
    return " ".join(
        [article, *(slot[index] for slot, index in zip(SLOT_WORDS, indices, strict=True))]
    )


def generate_graded_pairs(count, seed=0):
    rng = np.random.default_rng(seed)
    first = rng.integers(6, size=(count, 3))
    second = (first + (rng.random((count, 3)) < 0.5) * rng.integers(1, 6, (count, 3))) % 6
    shared_counts = (first == second).sum(axis=1)
    a, b = (
        [build_sentence("a", row) for row in first],
        [build_sentence("the", row) for row in second],
    )
    classes = np.where(shared_counts >= 2, "ENTAILMENT", "NEUTRAL").tolist()
    return Pairs(a, b, 1 + shared_counts * 4 / 3, classes)


def write_word_vectors(path):
    words = ["a", "the", "automobile", *(word for slot in SLOT_WORDS for word in slot)]
    vectors = dict(zip(words, np.random.default_rng(0).normal(size=(len(words), 24)), strict=True))
    vectors["automobile"] = vectors["car"] + 0.1
    path.write_text(
        "".join(f"{word} {' '.join(map(str, vector))}\n" for word, vector in vectors.items())
    )
    return path
