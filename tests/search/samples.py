"""Texts for the random models, and brute-force results to compare with."""

import numpy as np
from scipy.spatial.distance import cdist

WORDS = ["the", "a", "man", "woman", "dog", "is", "not", "hi", "word", "service", "approved"]


def generate_sentences(count, seed=0, words=WORDS):
    rng, unique_texts = np.random.default_rng(seed), {}
    while len(unique_texts) < count:
        unique_texts[" ".join(rng.choice(words, rng.integers(2, 8)))] = None
    return list(unique_texts)


def compute_all_scores(model, queries, texts):
    return model.distance_to_score(
        cdist(model.encode_query(queries), model.encode_document(texts), "cityblock")
    )


def find_top_ids(model, queries, texts, k):
    return np.argsort(-compute_all_scores(model, queries, texts), kind="stable")[:, :k].tolist()


def get_ids(results):
    return [[hit.id for hit in hits] for hits in results]
