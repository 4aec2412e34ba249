"""Fit the parameters of hybrid search, and print them for weighting.py and fusion.py.

python -m recipes.fusion DATA_DIR/broad [--model DIR]

The term weights and the ranking cost minimize the cross-entropy of the relevant candidates. The
match cost minimizes the logistic loss of accepting the best hit at the model's threshold. Missed
and false matches are weighted so that this threshold is the best one for the embeddings alone,
which keeps its meaning for the fused scores.
"""

import argparse
from collections.abc import Callable
from dataclasses import astuple, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

import malstm
from malstm.search import fusion
from malstm.search.corpus import (
    NO_ROW,
    Candidates,
    MemoryCorpus,
    RetrievalRequest,
    build_inverted_index,
)
from malstm.search.fusion import MatchParameters, RankingParameters
from malstm.search.keyword.weighting import (
    WeightedQueries,
    WeightingParameters,
    extract_query_terms,
    weight_queries,
)
from malstm.search.query_variants import build_query_variants
from malstm.search.ranking import KEYWORD_DEPTH, VECTOR_DEPTH
from malstm.search.records import Hit
from malstm.search.vector.flat_index import FlatIndex
from recipes.fusion.tasks import Task, build_tasks

INVERSE_TEMPERATURES = np.geomspace(8, 90, 8).tolist()
MATCH_INVERSE_TEMPERATURE = 12
LABEL_NOISE = 0.03  # bounds the loss of one query
ABSENT_COST = 4.0
# The tasks are few and their queries often quote the text, so the fit is shrunk toward priors:
# conventional BM25 settings, and equal weights for sentences.
RANKING_RIDGE, MATCH_RIDGE = 1.0, 4.0
WEIGHTING_PRIOR = WeightingParameters(
    (1, 1, 0.7, 0.2, 1, 0.25, 0.3, 1, 0.7), 0.9, 0.9, 1.2, 0.75, 0.05, 0.3
)
RANKING_PRIOR = RankingParameters((0, 0.8, 0, 1, 1, 0.5, 0.5), 0.7, 0.1)
MATCH_PRIOR = MatchParameters((-0.9, 0.4, 0, 0, 0, 0, 0), 1, 2.5, 3.2, -1.5)
DEFAULT_BOUNDS = (0.01, 4.0)
BOUNDS = {
    "kind_weights": (0.1, 4.0),  # every kind of term must be able to find a text
    "ideograph_coefficient": (-4.0, 4.0),
    "b": (0.01, 0.95),
    "weight_coefficients": (-4.0, 4.0),
    "discount_coefficients": (-4.0, 4.0),
}


class Hits(NamedTuple):
    """One hit for each query of a task."""

    candidates: Candidates
    vector_costs: np.ndarray
    rarities: np.ndarray
    keywords: WeightedQueries
    is_present: np.ndarray


class PreparedTask:
    """A task with its candidates, which stay fixed while the parameters change."""

    def __init__(self, task: Task, model: malstm.Model) -> None:
        self.name, self.kind = task.name, task.kind
        flat_index = FlatIndex(model.encode_document(task.texts))
        self.inverted_index = build_inverted_index(task.texts)
        self.corpus = corpus = MemoryCorpus(
            flat_index.vectors,
            lambda queries, k, _: flat_index.search(queries, k),
            self.inverted_index,
            lambda row, score: Hit(row, task.texts[row], score, {}),
        )
        variants = build_query_variants(task.queries, model.tokenizer, corpus)
        last_variants = {variant.query_index: variant for variant in variants}.values()
        self.queries = [variant.keyword_text for variant in last_variants]
        self.terms = extract_query_terms(self.queries)
        self.statistics = corpus.compute_statistics(self.terms.terms)
        vectors = model.encode_query([variant.encoder_text for variant in last_variants])
        keywords = weight_queries(self.terms, self.statistics)
        self.candidates = corpus.retrieve_candidates(
            RetrievalRequest(len(vectors), vectors, keywords, VECTOR_DEPTH, KEYWORD_DEPTH // 2)
        )
        self.is_row = self.candidates.rows != NO_ROW
        ratios = self.candidates.distances / fusion.get_reference_distance(model)
        self.vector_costs = np.where(self.is_row, ratios**2, ABSENT_COST)
        labels = np.array(task.text_labels)[self.candidates.rows]
        self.is_relevant = self.is_row & (labels == np.array(task.query_labels)[:, None])
        self.has_answer = self.is_relevant.any(axis=1)
        self.score_keywords = lru_cache(2)(self._score_keywords)

    def _score_keywords(self, weighting: WeightingParameters) -> tuple[WeightedQueries, Candidates]:
        keywords = weight_queries(self.terms, self.statistics, weighting)
        scores = self.inverted_index.score(keywords, self.candidates.rows)
        return keywords, self.candidates._replace(**scores._asdict())

    def compute_ranking_costs(
        self, ranking: RankingParameters, weighting: WeightingParameters
    ) -> np.ndarray:
        keywords, candidates = self.score_keywords(weighting)
        weights = fusion.compute_keyword_weights(keywords, ranking)
        costs = fusion.compute_ranking_costs(candidates, self.vector_costs, weights, ranking)
        return np.where(self.is_row, costs, ABSENT_COST)

    def compute_ranking_loss(self, costs: np.ndarray, inverse_temperature: float) -> float:
        masses = np.exp(-inverse_temperature * costs[self.has_answer].astype(np.float64))
        shares = (masses * self.is_relevant[self.has_answer]).sum(axis=1) / masses.sum(axis=1)
        return compute_log_loss(shares)

    def select_hits(self, ranking_costs: np.ndarray, weighting: WeightingParameters) -> list[Hits]:
        """Each query's best relevant text, and its best other text."""
        keywords, candidates = self.score_keywords(weighting)
        selections = []
        for is_allowed in (self.is_relevant, self.is_row & ~self.is_relevant):
            columns = np.where(is_allowed, ranking_costs, np.inf).argmin(axis=1, keepdims=True)
            hits = candidates.take_columns(columns)
            vector_costs = np.take_along_axis(self.vector_costs, columns, axis=1)
            rarities = fusion.compute_hit_rarities(self.corpus, hits, self.queries)
            selections.append(Hits(hits, vector_costs, rarities, keywords, is_allowed.any(axis=1)))
        return selections

    def compute_accuracy(self, costs: np.ndarray) -> float:
        return self.is_relevant[np.arange(len(costs)), costs.argmin(axis=1)].mean()


def compute_log_loss(probabilities: np.ndarray) -> float:
    return -np.log((1 - LABEL_NOISE) * probabilities + LABEL_NOISE).mean()


def minimize_loss(
    compute_loss: Callable[..., float], initial: list[Any], iteration_count: int, ridge: float
) -> list[Any]:
    """L-BFGS with finite differences over the fields of the dataclasses in `initial`.

    `ridge` weights the squared distance from `initial`.
    """

    def unpack_values(values: np.ndarray) -> list[Any]:
        remaining = iter(values.tolist())
        return [
            replace(
                template,
                **{
                    name: tuple(next(remaining) for _ in value)
                    if isinstance(value, tuple)
                    else next(remaining)
                    for name, value in vars(template).items()
                },
            )
            for template in initial
        ]

    bounds = [
        BOUNDS.get(field.name, DEFAULT_BOUNDS)
        for template in initial
        for field in fields(template)
        for _ in np.atleast_1d(getattr(template, field.name))
    ]
    prior = np.hstack([value for template in initial for value in astuple(template)])
    result = minimize(
        lambda values: compute_loss(*unpack_values(values)) + ridge * ((values - prior) ** 2).sum(),
        prior,
        method="L-BFGS-B",
        bounds=bounds,
        options={"maxiter": iteration_count, "eps": 2e-3},
    )
    print(f"loss {result.fun:.3f}", flush=True)
    return unpack_values(result.x.round(2))


def fit_ranking(tasks: list[PreparedTask], initial: list[Any], iteration_count: int) -> list[Any]:
    """Each task has its own softmax temperature, which is the best one for `initial`."""
    inverse_temperatures = []
    for task in tasks:
        costs = task.compute_ranking_costs(*initial)
        losses = [task.compute_ranking_loss(costs, value) for value in INVERSE_TEMPERATURES]
        inverse_temperatures.append(INVERSE_TEMPERATURES[np.argmin(losses)])

    def compute_loss(ranking: RankingParameters, weighting: WeightingParameters) -> float:
        return sum(
            task.compute_ranking_loss(task.compute_ranking_costs(ranking, weighting), value)
            for task, value in zip(tasks, inverse_temperatures, strict=True)
        )

    return minimize_loss(compute_loss, initial, iteration_count, RANKING_RIDGE)


def fit_matching(
    tasks: list[PreparedTask],
    ranking: RankingParameters,
    weighting: WeightingParameters,
    threshold: float,
) -> MatchParameters:
    selections = [
        task.select_hits(task.compute_ranking_costs(ranking, weighting), weighting)
        for task in tasks
    ]

    def compute_losses(compute_costs: Callable[[Hits], np.ndarray]) -> np.ndarray:
        """(tasks, 2): the losses of missing a relevant text, and of accepting another."""
        losses = np.empty((len(tasks), 2))
        for row, column in np.ndindex(losses.shape):
            hits = selections[row][column]
            margins = (compute_costs(hits)[hits.is_present] - threshold) * (-1) ** column
            losses[row, column] = compute_log_loss(expit(-MATCH_INVERSE_TEMPERATURE * margins))
        return losses

    slopes = compute_losses(lambda hits: hits.vector_costs + 0.01)
    slopes -= compute_losses(lambda hits: hits.vector_costs - 0.01)
    is_sentence_task = [task.kind in ("intent", "paraphrases", "short") for task in tasks]
    miss_slope, false_match_slope = slopes[is_sentence_task].sum(axis=0)
    loss_weights = np.array([-false_match_slope / miss_slope, 1])
    print(f"at the cost {threshold:.2f}, a miss weighs {loss_weights[0]:.1f} false matches")
    ceiling = fusion.CEILING_RATIO * threshold

    def compute_loss(matching: MatchParameters) -> float:
        losses = compute_losses(
            lambda hits: fusion.compute_match_costs(*hits[:4], ceiling, matching)
        )
        return (losses @ loss_weights).sum()

    return minimize_loss(compute_loss, [MATCH_PRIOR], 40, MATCH_RIDGE)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--iterations", type=int, default=8, help="0 fits only the match cost")
    arguments = parser.parse_args()
    model = malstm.load(arguments.model)
    tasks = [PreparedTask(task, model) for task in build_tasks(arguments.directory)]
    ranking, weighting = RankingParameters(), WeightingParameters()
    ranking_tasks = [task for task in tasks if task.kind not in ("equivalent", "lookup")]
    if arguments.iterations:
        ranking, weighting = fit_ranking(
            ranking_tasks, [RANKING_PRIOR, WEIGHTING_PRIOR], arguments.iterations
        )
    matching = fit_matching(tasks, ranking, weighting, fusion.compute_threshold_cost(model))
    print(f"{'top-1 accuracy':<48} vector  keyword hybrid  keyword weight")
    for task in tasks:
        keywords, candidates = task.score_keywords(weighting)
        hybrid_costs = task.compute_ranking_costs(ranking, weighting)
        all_costs = (task.vector_costs, -candidates.similarities, hybrid_costs)
        mean_weight = fusion.compute_keyword_weights(keywords, ranking).mean()
        values = [*map(task.compute_accuracy, all_costs), mean_weight]
        print(f"{task.name:<48}", *(f"{value:.3f}  " for value in values))
    print(weighting, ranking, matching, sep="\n")


if __name__ == "__main__":
    main()
