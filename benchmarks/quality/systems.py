"""malstm and its baselines behind the benchmark's `System` interface."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

import malstm
from benchmarks import baselines
from benchmarks.quality.tasks import TOP_K, Ranking, System, rank_scores

_HAN = re.compile("[\u3400-\u9fff]")


@dataclass
class MalstmSystem:
    """The public API. Empty options leave `Index.search` and `Model.score` at their defaults."""

    model: malstm.Model
    search_options: dict[str, object] = field(default_factory=dict)
    score_options: dict[str, object] = field(default_factory=dict)

    def search(self, corpus: list[str], queries: list[str]) -> list[Ranking]:
        index = malstm.Index(self.model)
        index.add(corpus)
        results = index.search(queries, k=TOP_K, **self.search_options)
        return [[(hit.id, hit.score) for hit in hits] for hits in results]

    def score(self, a: list[str], b: list[str]) -> np.ndarray:
        return self.model.score(a, b, **self.score_options)


class EmbeddingSystem:
    """Cosine similarity of unit-length embeddings, each computed once."""

    def __init__(self, encode: Callable[[list[str]], np.ndarray]) -> None:
        self._encode, self._embeddings = encode, {}

    def encode_texts(self, texts: list[str]) -> np.ndarray:
        if missing := [text for text in dict.fromkeys(texts) if text not in self._embeddings]:
            self._embeddings.update(zip(missing, self._encode(missing), strict=True))
        return np.array([self._embeddings[text] for text in texts])

    def compute_scores(self, corpus: list[str], queries: list[str]) -> np.ndarray:
        return self.encode_texts(queries) @ self.encode_texts(corpus).T

    def search(self, corpus: list[str], queries: list[str]) -> list[Ranking]:
        return rank_scores(self.compute_scores(corpus, queries))

    def score(self, a: list[str], b: list[str]) -> np.ndarray:
        return np.vecdot(self.encode_texts(a), self.encode_texts(b))


def fit_tfidf_vectorizer(texts: list[str]) -> TfidfVectorizer:
    is_chinese = np.mean([bool(_HAN.search(text)) for text in texts]) > 0.5
    ngram_range = (1, 2) if is_chinese else (2, 4)
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=ngram_range, sublinear_tf=True)
    return vectorizer.fit(texts)


class TfidfSystem:
    """Character 2- to 4-grams (1 and 2 for Chinese) with sublinear counts."""

    def compute_scores(self, corpus: list[str], queries: list[str]) -> np.ndarray:
        vectorizer = fit_tfidf_vectorizer(corpus)
        return (vectorizer.transform(queries) @ vectorizer.transform(corpus).T).toarray()

    def search(self, corpus: list[str], queries: list[str]) -> list[Ranking]:
        return rank_scores(self.compute_scores(corpus, queries))

    def score(self, a: list[str], b: list[str]) -> np.ndarray:
        vectorizer = fit_tfidf_vectorizer(a + b)
        return np.ravel(vectorizer.transform(a).multiply(vectorizer.transform(b)).sum(axis=1))


class Bm25System:
    """bm25s with English stop words and stemming; Chinese characters and bigrams are terms."""

    def compute_scores(self, corpus: list[str], queries: list[str]) -> np.ndarray:
        return np.array(list(self._iter_scores(corpus, queries)))

    def search(self, corpus: list[str], queries: list[str]) -> list[Ranking]:
        return rank_scores(self.compute_scores(corpus, queries))

    def score(self, a: list[str], b: list[str]) -> np.ndarray:
        return np.array([scores[row] for row, scores in enumerate(self._iter_scores(b, a))])

    def _iter_scores(self, corpus: list[str], queries: list[str]) -> Iterator[np.ndarray]:
        import bm25s

        retriever = bm25s.BM25()
        retriever.index(self._tokenize_texts(corpus), show_progress=False)
        for terms in self._tokenize_texts(queries):
            yield retriever.get_scores(terms) if terms else np.zeros(len(corpus))

    @staticmethod
    def _tokenize_texts(texts: list[str]) -> list[list[str]]:
        import bm25s
        import Stemmer

        words = bm25s.tokenize(
            [_HAN.sub(" ", text) for text in texts],
            stemmer=Stemmer.Stemmer("english"),
            return_ids=False,
            show_progress=False,
        )
        bigram = f"(?=({_HAN.pattern}{{2}}))"
        return [
            [*terms, *_HAN.findall(text), *re.findall(bigram, text)]
            for terms, text in zip(words, texts, strict=True)
        ]


@dataclass
class FusedSystem:
    """Search by the sum of the embedding and TF-IDF cosines; score pairs by the embeddings.

    Adding TF-IDF to a pair's score would lower this baseline's mean.
    """

    embeddings: EmbeddingSystem

    def search(self, corpus: list[str], queries: list[str]) -> list[Ranking]:
        parts = self.embeddings, TfidfSystem()
        return rank_scores(sum(part.compute_scores(corpus, queries) for part in parts))

    def score(self, a: list[str], b: list[str]) -> np.ndarray:
        return self.embeddings.score(a, b)


@cache
def _load_minilm() -> EmbeddingSystem:
    return EmbeddingSystem(baselines.load_minilm_int8())


BASELINES: dict[str, Callable[[], System]] = {
    "TF-IDF": TfidfSystem,
    "bm25s": Bm25System,
    "WordLlama": cache(lambda: EmbeddingSystem(baselines.load_wordllama())),
    "MiniLM": _load_minilm,
    "MiniLM + TF-IDF": lambda: FusedSystem(_load_minilm()),
}
