"""Weighting the terms of queries by their frequency in the corpus and in general text.

The background frequencies keep scores comparable between corpora: three texts alone cannot show
that "the" is common and a surname is rare.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats
from malstm.search.keyword.analyzer import (
    ROW_SHIFT,
    TERM_SHIFT,
    Hashes,
    TermKind,
    analyze_texts,
    split_into_batches,
)
from malstm.search.keyword.kernels import MAX_TERM_FREQUENCY, Integers, QueryEntries
from malstm.text.tokens import compute_offsets

BACKGROUND_PATH = Path(__file__).with_name("background_idf.npy")
MAX_BACKGROUND_IDF = 13.0  # of a term that the background table lacks
IDF_STEP = 1 / 16  # the quantization step of the table

_MIN_POSTING_BUDGET = 8192
_TERMS_PER_BUDGET = 96
_RARE_IDF = 4.5  # background IDF from which the absence of a word is penalized
_IS_WORD = np.isin(list(TermKind), [TermKind.WORD, TermKind.NUMBER, TermKind.IDEOGRAPH])
_HAS_RARITY = np.isin(
    list(TermKind),
    [TermKind.WORD, TermKind.NUMBER, TermKind.PREFIX, TermKind.CODE, TermKind.IDEOGRAPH_PAIR],
)


@dataclass(frozen=True)
class WeightingParameters:
    """Fitted by `python -m recipes.fusion`."""

    # By `TermKind`, without the marker.
    kind_weights: tuple[float, ...] = (0.88, 1.06, 0.62, 0.36, 1.02, 0.22, 0.35, 1.01, 0.67)
    corpus_idf_exponent: float = 1.02
    background_idf_exponent: float = 1.0
    k1: float = 1.15
    b: float = 0.55
    longer_text_exponent: float = 0.01
    shorter_text_exponent: float = 0.44


DEFAULT_WEIGHTING = WeightingParameters()


class CorpusStatistics(NamedTuple):
    """Each field is a sum over texts, so the statistics of shards add up."""

    text_count: int
    total_length: int
    document_frequencies: Integers

    @property
    def mean_length(self) -> float:
        return max(self.total_length / max(self.text_count, 1), 1.0)


class QueryTerms(NamedTuple):
    """One entry for each distinct (query, term, kind), in query order."""

    terms: Hashes  # distinct and sorted
    background_idf: Floats  # of `terms`
    query_indices: Integers
    term_indices: Integers
    kinds: NDArray[np.uint8]
    frequencies: Floats
    lengths: NDArray[np.int32]  # (queries,)


class WeightedQueries(NamedTuple):
    terms: Hashes
    entries: QueryEntries
    lengths: NDArray[np.int32]  # (queries,)
    total_rarities: Floats  # (queries,)
    kind_shares: Floats  # (queries, kinds): each kind's share of the query's weight
    mean_text_length: float
    parameters: WeightingParameters


@cache
def _load_background_table() -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
    table = np.load(BACKGROUND_PATH)
    return np.ascontiguousarray(table["hash"]), np.ascontiguousarray(table["idf"])


def get_background_idf(terms: Hashes) -> Floats:
    """-log of the share of general texts with each term. The table has 32 of a term's 40 bits."""
    hashes, idf = _load_background_table()
    keys = (terms >> np.uint64(8)).astype(np.uint32)
    indices = np.minimum(hashes.searchsorted(keys), len(hashes) - 1)
    return np.where(
        hashes[indices] == keys, idf[indices] * np.float32(IDF_STEP), MAX_BACKGROUND_IDF
    )


def extract_query_terms(texts: list[str]) -> QueryTerms:
    """`texts` must not be empty."""
    parts = []
    for start, stop in split_into_batches(texts):
        occurrences, lengths, _, _ = analyze_texts(texts[start:stop])
        occurrences = occurrences[occurrences.astype(np.uint8) != TermKind.MARKER]
        occurrences, frequencies = np.unique(occurrences, return_counts=True)
        rows = (occurrences >> ROW_SHIFT).astype(np.uint16)
        parts.append((occurrences, frequencies, rows, start, lengths))
    # Each part is sorted by term, so this stable sort only merges runs.
    all_terms = np.concatenate([part[0] for part in parts]) >> TERM_SHIFT
    terms = np.sort(all_terms, kind="stable")
    terms = terms[np.append(True, terms[1:] != terms[:-1])[: len(terms)]]
    columns = []
    for occurrences, frequencies, rows, start, lengths in parts:
        order = rows.argsort(kind="stable")
        columns.append(
            (
                rows[order] + np.int64(start),
                terms.searchsorted(occurrences >> TERM_SHIFT)[order],
                occurrences.astype(np.uint8)[order],
                np.minimum(frequencies, MAX_TERM_FREQUENCY).astype(np.float32)[order],
                lengths,
            )
        )
    return QueryTerms(
        terms, get_background_idf(terms), *map(np.concatenate, zip(*columns, strict=True))
    )


def compute_length_normalization(
    parameters: WeightingParameters, mean_length: float
) -> tuple[float, float]:
    """The intercept and the slope of BM25's k1 * (1 - b + b * length / mean_length)."""
    return parameters.k1 * (1 - parameters.b), parameters.k1 * parameters.b / mean_length


def weight_queries(
    queries: QueryTerms,
    statistics: CorpusStatistics,
    parameters: WeightingParameters = DEFAULT_WEIGHTING,
) -> WeightedQueries:
    query_count, kind_count = len(queries.lengths), len(TermKind)
    query_indices, term_indices = queries.query_indices, queries.term_indices
    counts = np.maximum(statistics.document_frequencies, 1).astype(np.float32)
    corpus_idf = np.log((statistics.text_count + 2) / (counts + 0.5))
    idf = corpus_idf**parameters.corpus_idf_exponent * (
        queries.background_idf**parameters.background_idf_exponent
    )
    intercept, slope = compute_length_normalization(parameters, statistics.mean_length)
    normalizers = (intercept + slope * queries.lengths).astype(np.float32)[query_indices]
    saturations = queries.frequencies / (queries.frequencies + normalizers)

    kind_weights = np.array(parameters.kind_weights, np.float32)
    weights = idf[term_indices] * kind_weights[queries.kinds] * saturations
    kind_totals = np.bincount(
        query_indices * kind_count + queries.kinds, weights, query_count * kind_count
    ).reshape(query_count, kind_count)
    totals = np.maximum(kind_totals.sum(axis=1), 1e-30)
    weights /= totals.astype(np.float32)[query_indices]
    kind_shares = (kind_totals / totals[:, None]).astype(np.float32)

    # A word's rarity is its share of the query's words, scaled by how rare it is in general text.
    word_weights = np.maximum(kind_shares[:, _HAS_RARITY].sum(axis=1), 1e-30)
    rarities = (
        _compute_rarities(queries.background_idf)[term_indices]
        * _HAS_RARITY[queries.kinds]
        * weights
    )
    rarities /= word_weights[query_indices]
    word_counts = queries.frequencies * _IS_WORD[queries.kinds]
    total_word_counts = np.maximum(np.bincount(query_indices, word_counts, query_count), 1)

    term_counts = np.bincount(query_indices, minlength=query_count)
    is_selected = _select_retrieval_terms(queries, statistics, term_counts)
    entries = QueryEntries(
        compute_offsets(term_counts),
        term_indices,
        weights,
        weights * is_selected,
        rarities,
        (word_counts / total_word_counts[query_indices]).astype(np.float32),
        saturations,
    )
    total_rarities = np.bincount(query_indices, rarities, query_count).astype(np.float32)
    return WeightedQueries(
        queries.terms,
        entries,
        queries.lengths,
        total_rarities,
        kind_shares,
        statistics.mean_length,
        parameters,
    )


def _select_retrieval_terms(
    queries: QueryTerms, statistics: CorpusStatistics, term_counts: Integers
) -> NDArray[np.bool_]:
    """Mark each query's least frequent terms, by powers of two, until their postings pass a budget.

    Frequent terms have most of the postings and little of the weight. They do not propose
    candidates, but do count in each candidate's score.
    """
    frequencies = statistics.document_frequencies[queries.term_indices]
    bin_count = max(statistics.text_count.bit_length() + 1, 2)
    bins = queries.query_indices * bin_count + np.frexp(frequencies)[1].clip(max=bin_count - 1)
    postings = np.bincount(bins, frequencies, len(term_counts) * bin_count).reshape(-1, bin_count)
    budget = max(_MIN_POSTING_BUDGET, statistics.text_count // 16)
    budgets = budget * np.maximum(term_counts / _TERMS_PER_BUDGET, 1)
    cumulative = postings.cumsum(axis=1)
    return ((cumulative <= budgets[:, None]) | (cumulative == postings)).ravel()[bins]


def compute_unshared_rarities(texts: list[str], others: list[str]) -> Floats:
    """(pairs,) in [0, 1]: the rarity of the rarest word of each text that its other text lacks."""
    terms, pair_count = extract_query_terms(texts + others), len(texts)
    keys = terms.query_indices % pair_count * len(terms.terms) + terms.term_indices
    is_first = terms.query_indices < pair_count
    entries = np.flatnonzero(is_first & _HAS_RARITY[terms.kinds])
    entries = entries[~np.isin(keys[entries], keys[~is_first])]
    rarities = np.zeros(pair_count, np.float32)
    idf = terms.background_idf[terms.term_indices[entries]]
    np.maximum.at(rarities, terms.query_indices[entries], _compute_rarities(idf))
    return rarities


def _compute_rarities(background_idf: Floats) -> Floats:
    return np.maximum(background_idf - _RARE_IDF, 0) / (MAX_BACKGROUND_IDF - _RARE_IDF)
