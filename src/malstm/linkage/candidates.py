"""Retrieving each left record's candidates through the ranking pipeline of `Index.search`."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from malstm.compute.matrices import Floats
from malstm.linkage.terms import Integers
from malstm.model import Model
from malstm.progress import report_progress
from malstm.search.corpus import NO_ROW, MemoryCorpus, build_inverted_index
from malstm.search.keyword.analyzer import split_into_batches
from malstm.search.keyword.inverted_index import SimilarWord
from malstm.search.ranking import Mode, rank_in_parallel
from malstm.search.records import Hit
from malstm.search.vector.flat_index import FlatIndex

CANDIDATE_COUNT = 10
# All records of a block up to this size are candidates, which costs less than indexing them.
_MAX_UNINDEXED_BLOCK_SIZE = 32
# The scan of all embeddings takes quadratic time, so larger blocks retrieve by keywords alone.
_MAX_HYBRID_PAIRS = 400_000_000
_QUERY_BATCH_SIZE = 2048


def retrieve_candidates(
    model: Model,
    texts: tuple[list[str], list[str]],
    blocks: tuple[Sequence[Hashable], Sequence[Hashable]],
    right_vectors: Floats,
) -> Integers:
    """Return (left records, width): right records of the same block, padded with NO_ROW."""
    if model.cross_encoder is not None:  # the order of the candidates does not matter
        model = replace(model, cross_encoder=None)
    members = defaultdict[Hashable, tuple[list[int], list[int]]](lambda: ([], []))
    for side in (0, 1):
        for record, block in enumerate(blocks[side]):
            members[block][side].append(record)
    sizes = [len(right) for left, right in members.values() if left]
    width = max(size if size <= _MAX_UNINDEXED_BLOCK_SIZE else CANDIDATE_COUNT for size in sizes)
    candidates, done_count = np.full((len(texts[0]), max(width, 2)), NO_ROW), 0
    for left, right in members.values():
        if len(right) <= _MAX_UNINDEXED_BLOCK_SIZE or not left:
            if left:
                candidates[left, : len(right)] = right
            done_count += len(left)
            continue
        mode: Mode = "hybrid" if len(left) * len(right) <= _MAX_HYBRID_PAIRS else "keyword"
        corpus = _build_corpus(
            [texts[1][record] for record in right], right, right_vectors[right], mode
        )
        queries = [texts[0][record] for record in left]
        for start, stop in split_into_batches(queries, _QUERY_BATCH_SIZE):
            rankings = rank_in_parallel(model, corpus, queries[start:stop], CANDIDATE_COUNT, mode)
            for record, ranking in zip(left[start:stop], rankings, strict=True):
                candidates[record, : len(ranking.hits)] = [hit.id for hit in ranking.hits]
            report_progress("candidates", done_count := done_count + stop - start, len(candidates))
    return candidates


class _UncorrectedCorpus(MemoryCorpus):
    """Suggests no spelling corrections, which more than double the time for a large block.

    Character trigrams still retrieve a misspelled record.
    """

    def find_similar_words(self, words: list[str]) -> list[dict[str, SimilarWord]]:
        return [{} for _ in words]


def _build_corpus(
    texts: list[str], records: list[int], vectors: Floats, mode: Mode
) -> MemoryCorpus:
    flat_index = FlatIndex(vectors)
    corpus_type = MemoryCorpus if mode == "hybrid" else _UncorrectedCorpus
    return corpus_type(
        flat_index.vectors,
        lambda queries, k, mask: flat_index.search(queries, k, mask=mask),
        build_inverted_index(texts),
        lambda row, score: Hit(id=records[row], text=texts[row], score=score, metadata={}),
    )
