"""Order-invariant cosine baselines."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats
from malstm.data.pairs import Pairs
from malstm.errors import import_optional
from malstm.reproduce.similarities import differentiate_cosine
from malstm.text import rules
from malstm.text.tokenizer import to_word_piece


def score_bag_of_words(pairs: Pairs, idf_corpus: Pairs | None = None) -> NDArray[Any]:
    """Return the cosine of word counts or, with an `idf_corpus`, of TF-IDF weights."""
    extraction = import_optional("sklearn.feature_extraction.text", extra="paper")
    # Feature hashing keeps the words that `idf_corpus` lacks.
    vectorizer = extraction.HashingVectorizer(
        analyzer=rules.split_words, alternate_sign=False, norm=None
    )
    transformer = extraction.TfidfTransformer(use_idf=idf_corpus is not None)
    transformer.fit(vectorizer.transform({*idf_corpus.a, *idf_corpus.b} if idf_corpus else [""]))
    u, v = (transformer.transform(vectorizer.transform(texts)) for texts in (pairs.a, pairs.b))
    return np.asarray(u.multiply(v).sum(axis=1)).ravel().clip(0, 1)


def score_mean_word_vectors(pairs: Pairs, word_vectors: Mapping[str, Floats]) -> NDArray[Any]:
    """Return the cosine of the texts' mean word vectors. Words without a vector are skipped."""
    zeros = np.zeros_like(next(iter(word_vectors.values())))

    def sum_word_vectors(text: str) -> Floats:
        words = rules.split_words(text)
        return sum((word_vectors.get(to_word_piece(word), zeros) for word in words), zeros)

    u, v = (np.array([sum_word_vectors(text) for text in texts]) for texts in (pairs.a, pairs.b))
    return differentiate_cosine(u, v)[0].clip(0, 1)
