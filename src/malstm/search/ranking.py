"""The ranking pipeline: build query variants, retrieve, fuse, select the top k, rerank.

`Index`, the Parquet shards and the server's rerank route differ only in their `Corpus`. The last
step, the threshold, is in `matching`.
"""

from dataclasses import replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from malstm.compute.threads import get_thread_count, run_parallel, split_range
from malstm.errors import InputError
from malstm.model import Model
from malstm.search import fusion
from malstm.search.corpus import NO_ROW, Corpus, MemoryCorpus, RetrievalRequest
from malstm.search.keyword.kernels import Integers
from malstm.search.keyword.weighting import extract_query_terms, weight_queries
from malstm.search.pair_reranking import compute_pair_penalties
from malstm.search.query_variants import QueryVariant, build_query_variants
from malstm.search.records import Hit

Mode = Literal["hybrid", "vector", "keyword"]

# Candidates from each retriever, or k if that is larger.
VECTOR_DEPTH, KEYWORD_DEPTH = 16, 24
# A runner-up ties with the best hit within this ratio of costs. The wider ratio applies if both
# contain every word of the query, which then gives no reason to prefer either.
_TIE_RATIO, _COVERED_TIE_RATIO = 1.002, 1.5
_TIE_COVERAGE = 0.85
_TIE_DEPTH = 5
_MIN_PARALLEL_QUERIES = 256
_EDIT_PENALTY = 0.5  # the cost of correcting every character of a query


class Ranking(NamedTuple):
    query: str
    hits: list[Hit]  # the top k, best first
    tied_hits: list[Hit]  # the runners-up that tie with the best hit, even if beyond the top k


class _ScoredRows(NamedTuple):
    """Each is (queries, candidates), best first. The costs are those of `fusion`."""

    rows: Integers
    ranking_costs: NDArray[Any]
    match_costs: NDArray[Any]  # read only for the best row
    coverages: NDArray[Any]


def validate_mode(mode: str) -> Mode:
    for valid_mode in get_args(Mode):
        if mode == valid_mode:
            return valid_mode
    raise InputError(f"expected mode to be 'hybrid', 'vector' or 'keyword', got {mode!r:.60}")


def rank_queries(
    model: Model, corpus: Corpus, queries: list[str], k: int, mode: Mode
) -> list[Ranking]:
    """Rank `corpus` for each of `queries`, which must have passed `validate_texts`."""
    if not queries:
        return []
    if mode == "vector":
        request = RetrievalRequest(len(queries), model.encode_query(queries), None, k, 0)
        candidates = corpus.retrieve_candidates(request)
        columns = _find_top_columns(candidates.rows, candidates.distances, k)
        rows, distances, *_ = candidates.take_columns(columns)
        is_tied = np.zeros(rows.shape, np.bool_)
    else:
        variants = build_query_variants(queries, model.tokenizer, corpus)
        scored = _retrieve_and_fuse(model, corpus, variants, k, mode)
        scored = _merge_variants(scored, variants, len(queries))
        if mode == "hybrid" and model.uses_cross_encoder and scored.rows.size:
            scored = _apply_cross_encoder(model, corpus, scored, variants)
        rows, distances, is_tied = (
            scored.rows,
            _compute_distances(model, scored),
            _find_ties(scored),
        )
    rankings = _build_rankings(
        corpus, queries, rows, model.distance_to_score(distances), is_tied, k
    )
    return rankings if mode == "keyword" else _rerank_hits(model, rankings)


def rank_in_parallel(
    model: Model, corpus: MemoryCorpus, queries: list[str], k: int, mode: Mode
) -> list[Ranking]:
    """Split `queries` in two, so that the Python steps of one half overlap the other's kernels."""
    is_split = get_thread_count() > 1 and len(queries) >= _MIN_PARALLEL_QUERIES
    ranges, rankings = split_range(len(queries), 2 if is_split else 1), {}

    def rank_range(start: int, stop: int) -> None:
        rankings[start] = rank_queries(model, corpus, queries[start:stop], k, mode)

    run_parallel(rank_range, ranges)
    return [ranking for start, _ in ranges for ranking in rankings[start]]


def _retrieve_and_fuse(
    model: Model, corpus: Corpus, variants: list[QueryVariant], k: int, mode: Mode
) -> _ScoredRows:
    _, encoder_texts, keyword_texts, edit_rates = map(list, zip(*variants, strict=True))
    terms = extract_query_terms(keyword_texts)
    keywords = weight_queries(terms, corpus.compute_statistics(terms.terms))
    vectors = None if mode == "keyword" else model.encode_query(encoder_texts)
    depths = (max(k, VECTOR_DEPTH), max(k, KEYWORD_DEPTH))
    candidates = corpus.retrieve_candidates(
        RetrievalRequest(len(variants), vectors, keywords, *depths)
    )
    is_row, reference_distance = candidates.rows != NO_ROW, fusion.get_reference_distance(model)
    vector_costs = np.where(is_row, (candidates.distances / reference_distance) ** 2, 0)
    weights = np.ones(1) if mode == "keyword" else fusion.compute_keyword_weights(keywords)
    ranking_costs = fusion.compute_ranking_costs(candidates, vector_costs, weights)
    penalties = _EDIT_PENALTY * np.array(edit_rates)[:, None]
    ranking_costs += penalties
    columns = _find_top_columns(candidates.rows, ranking_costs, max(k, _TIE_DEPTH))
    top = candidates.take_columns(columns)
    ranking_costs = match_costs = np.take_along_axis(ranking_costs, columns, axis=1)
    if mode == "hybrid" and columns.size:
        best = candidates.take_columns(columns[:, :1])
        best_costs = penalties + fusion.compute_match_costs(
            best,
            np.take_along_axis(vector_costs, columns[:, :1], axis=1),
            fusion.compute_hit_rarities(corpus, best, keyword_texts),
            keywords,
            fusion.CEILING_RATIO * _compute_threshold_cost(model),
        )
        match_costs = best_costs.repeat(columns.shape[1], axis=1)
    return _ScoredRows(top.rows, ranking_costs, match_costs, top.coverages)


def _find_top_columns(rows: Integers, costs: NDArray[Any], width: int) -> Integers:
    """Sort by cost and then by row. Scores would tie where the model's calibration is flat."""
    return np.lexsort((rows, np.where(rows == NO_ROW, np.inf, costs)))[:, :width]


def _merge_variants(
    scored: _ScoredRows, variants: list[QueryVariant], query_count: int
) -> _ScoredRows:
    """Keep each row under the variant of its query that ranks it best."""
    query_indices = np.array([variant.query_index for variant in variants])
    pending = np.arange(query_count, len(variants))
    while len(pending):  # each round merges at most one variant into each query
        targets, first_indices = np.unique(query_indices[pending], return_index=True)
        sources, pending = pending[first_indices], np.delete(pending, first_indices)
        both = _ScoredRows(*(np.hstack([array[targets], array[sources]]) for array in scored))
        by_row = np.lexsort((both.ranking_costs, both.rows))
        both = _ScoredRows(*(np.take_along_axis(array, by_row, 1) for array in both))
        both.rows[:, 1:][both.rows[:, 1:] == both.rows[:, :-1]] = NO_ROW
        columns = _find_top_columns(both.rows, both.ranking_costs, scored.rows.shape[1])
        for array, values in zip(scored, both, strict=True):
            array[targets] = np.take_along_axis(values, columns, axis=1)
    return _ScoredRows(*(array[:query_count] for array in scored))


def _apply_cross_encoder(
    model: Model, corpus: Corpus, scored: _ScoredRows, variants: list[QueryVariant]
) -> _ScoredRows:
    """Reorder close candidates. The best one inherits the match cost, which they nearly share."""
    # A query's last variant is its cleanest.
    queries = list({variant.query_index: variant.keyword_text for variant in variants}.values())
    is_match = scored.match_costs[:, 0] <= _compute_threshold_cost(model)
    costs = scored.ranking_costs + compute_pair_penalties(
        model, corpus, queries, scored.rows, scored.ranking_costs, is_match
    )
    columns = np.where(scored.rows == NO_ROW, np.inf, costs).argsort(axis=1, kind="stable")
    rows, costs, coverages = (
        np.take_along_axis(array, columns, 1) for array in (scored.rows, costs, scored.coverages)
    )
    return _ScoredRows(rows, costs, scored.match_costs, coverages)


def _compute_threshold_cost(model: Model) -> float:
    """The match cost whose score is the model's threshold."""
    return fusion.compute_threshold_cost(model) / model.hybrid_distance_factor**2


def _compute_distances(model: Model, scored: _ScoredRows) -> NDArray[Any]:
    """The best hit gets its match cost, and each other hit trails it by their ranking gap."""
    ranking_costs = np.where(scored.rows == NO_ROW, 0, scored.ranking_costs)
    costs = scored.match_costs[:, :1] + np.maximum(ranking_costs - ranking_costs[:, :1], 0)
    return model.hybrid_distance_factor * fusion.get_reference_distance(model) * np.sqrt(costs)


def _find_ties(scored: _ScoredRows) -> NDArray[np.bool_]:
    rows, costs, _, coverages = (array[:, :_TIE_DEPTH] for array in scored)
    is_covered = np.minimum(coverages, coverages[:, :1]) >= _TIE_COVERAGE
    limits = costs[:, :1] * np.where(is_covered, _COVERED_TIE_RATIO, _TIE_RATIO)
    is_tied = (costs <= limits) & (rows != NO_ROW)
    is_tied[:, :1] = False
    return is_tied


def _build_rankings(
    corpus: Corpus,
    queries: list[str],
    rows: Integers,
    scores: NDArray[np.float64],
    is_tied: NDArray[np.bool_],
    k: int,
) -> list[Ranking]:
    all_rows, all_scores = rows.tolist(), scores.tolist()
    hit_counts = (rows[:, :k] != NO_ROW).sum(axis=1).tolist()
    rankings = [
        Ranking(
            query, list(map(corpus.build_hit, hit_rows[:hit_count], hit_scores, strict=False)), []
        )
        for query, hit_rows, hit_scores, hit_count in zip(
            queries, all_rows, all_scores, hit_counts, strict=True
        )
    ]
    for query, column in np.argwhere(is_tied).tolist():
        hit = corpus.build_hit(all_rows[query][column], all_scores[query][column])
        rankings[query].tied_hits.append(hit)
    return rankings


def _rerank_hits(model: Model, rankings: list[Ranking]) -> list[Ranking]:
    """Rescore from the texts of each pair: a script that the model lacks scores by spelling."""
    hits = [hit for ranking in rankings for hit in ranking.hits]
    queries = [ranking.query for ranking in rankings for _ in ranking.hits]
    scores = np.array([hit.score for hit in hits])
    new_scores = model.limit_scores(queries, [hit.text for hit in hits], scores)
    if (new_scores != scores).any():
        remaining_scores = iter(new_scores.tolist())
        for ranking in rankings:
            rescored = [replace(hit, score=next(remaining_scores)) for hit in ranking.hits]
            ranking.hits[:] = sorted(rescored, key=lambda hit: -hit.score)
    return rankings
