"""Ranking texts that another retriever selected for one query."""

from dataclasses import dataclass

from malstm.model import Model
from malstm.search.corpus import MemoryCorpus, build_inverted_index
from malstm.search.keyword.analyzer import Hashes
from malstm.search.keyword.weighting import CorpusStatistics
from malstm.search.ranking import rank_queries
from malstm.search.records import Hit
from malstm.search.vector.flat_index import FlatIndex

_UNSEEN_TEXT_COUNT = 1000


@dataclass(frozen=True)
class _RetrievedCorpus(MemoryCorpus):
    def compute_statistics(self, terms: Hashes) -> CorpusStatistics:
        """The texts were selected for having the query's terms, which would give those terms an
        IDF near 0. Count them as part of a larger corpus whose other texts lack the terms.
        """
        statistics = super().compute_statistics(terms)
        text_count = statistics.text_count + _UNSEEN_TEXT_COUNT
        return statistics._replace(
            text_count=text_count, total_length=round(statistics.mean_length * text_count)
        )


def rerank_texts(model: Model, query: str, texts: list[str]) -> list[Hit]:
    """Return a hit for every text, best first. Its id is the text's position."""
    flat_index = FlatIndex(model.encode_document(texts))
    corpus = _RetrievedCorpus(
        flat_index.vectors,
        lambda queries, k, mask: flat_index.search(queries, k, mask=mask),
        build_inverted_index(texts),
        lambda row, score: Hit(row, texts[row], score, {}),
    )
    return rank_queries(model, corpus, [query], len(texts), "hybrid")[0].hits
