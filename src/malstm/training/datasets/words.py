"""A word-level tokenizer and its embeddings, for a model trained from scratch."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain

import numpy as np

from malstm.compute.matrices import Floats
from malstm.data.formats.word_vectors import read_word_vectors
from malstm.progress import log
from malstm.text import rules
from malstm.text.tokenizer import BYTE_TOKEN_COUNT, Tokenizer, to_word_piece

MAX_WORDS = 200_000
VECTOR_NORM = 3.0  # typical of word2vec
_DEFAULT_DIMENSIONS = 64
MAX_HAN_WORD_LENGTH = 4


def count_pieces(texts: Iterable[str], max_han_length: int = 1) -> Counter[str]:
    """Count words, and Chinese character n-grams of up to `max_han_length`."""
    counts: Counter[str] = Counter()
    for word, count in Counter(chain.from_iterable(map(rules.split_words, texts))).items():
        if not rules.is_han(word):
            counts[to_word_piece(word)] += count
            continue
        for length in range(1, max_han_length + 1):
            for start in range(len(word) - length + 1):
                counts[word[start : start + length]] += count
    # A lone surrogate cannot be saved as a piece; it uses byte tokens.
    return Counter({p: n for p, n in counts.items() if not "\ud800" <= p[-1] <= "\udfff"})


def load_word_vectors(
    texts: Iterable[str], path: str | os.PathLike[str] | None
) -> dict[str, Floats]:
    """Return vectors by piece, for the words of `texts` and the file's most frequent words."""
    return read_word_vectors(path, count_pieces(texts, MAX_HAN_WORD_LENGTH)) if path else {}


def build_word_vocabulary(
    texts: Iterable[str], pretrained: Mapping[str, Floats], rng: np.random.Generator
) -> tuple[Tokenizer, Floats]:
    """Return a tokenizer and embeddings for the words of `texts` and of `pretrained`.

    Other tokens get random vectors of a smaller norm, which are distinct from one another but do
    not dominate the pretrained vectors.
    """
    words = [piece for piece, _ in count_pieces(texts).most_common(MAX_WORDS)]
    # With pretrained suffixes, "is" + "n't" is better than a random vector for "isn't".
    missing_words = [
        word for word in words if word not in pretrained and not (pretrained and "'" in word[2:])
    ]
    tokenizer = Tokenizer([*pretrained, *missing_words])
    dimensions = len(next(iter(pretrained.values()))) if pretrained else _DEFAULT_DIMENSIONS
    initial_norm = VECTOR_NORM / 3
    embeddings = rng.standard_normal((len(tokenizer), dimensions), np.float32) * (
        initial_norm / dimensions**0.5
    )
    if pretrained:
        log.info("The vectors lack %d of the %d words in the data.", len(missing_words), len(words))
        vectors = np.array(list(pretrained.values()))
        vectors *= VECTOR_NORM / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
        embeddings[BYTE_TOKEN_COUNT : BYTE_TOKEN_COUNT + len(pretrained)] = vectors
    return tokenizer, embeddings
