"""Combining a candidate's embedding distance and keyword scores.

The unit is a cost: the squared ratio of a distance to the model's typical distance between
unrelated texts. For embeddings of constant norm that approximates 1 - cosine, whatever the model's
scale, link function and calibration. The text itself costs 0.

Two costs answer two questions. The ranking cost orders the candidates, and there fewer shared
words are always worse. The match cost says how good a hit is, and there a paraphrase or a
translation that shares no word must keep the model's own score, so that its threshold applies.
"""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats, compute_manhattan_distances
from malstm.model import Model
from malstm.search.corpus import Candidates, Corpus
from malstm.search.keyword.analyzer import TermKind
from malstm.search.keyword.weighting import WeightedQueries, compute_unshared_rarities
from malstm.text.repair import repair_texts

CEILING_RATIO = 1.15  # of the cost of a substituted name to that of the model's threshold

_DEFAULT_THRESHOLD_COST = 0.5
_MIN_SUBSTITUTION_OVERLAP = 0.1
_IDEOGRAPH_KINDS = [TermKind.IDEOGRAPH, TermKind.IDEOGRAPH_PAIR]
_SENTENCE_LENGTH = 64  # terms
_WORD_LENGTH = 12
_UNRELATED_TEXTS = (
    "The river flooded the lower fields in spring.",
    "How do I install a printer driver?",
    "She sang the last verse without the piano.",
    "Interest rates rose for the third month.",
    "What is the dose of this medicine for a child?",
    "stainless steel kitchen knife with wooden handle",
    "The goalkeeper was sent off before half time.",
    "Can I bring a dog on the night train?",
    "A court rejected the appeal on Monday.",
    "Light from distant galaxies is shifted toward red.",
    "My parcel arrived with a broken lid.",
    "Who built the oldest temple in the valley?",
    "明天下午会不会下雪",
    "这家餐厅的鱼做得很好吃",
    "孩子不愿意写作业怎么办",
    "公司宣布收购一家电池工厂",
)
_reference_distances = WeakKeyDictionary[Model, float]()


@dataclass(frozen=True)
class RankingParameters:
    """Fitted by `python -m recipes.fusion`, as are `MatchParameters`."""

    # Of the logit of the keyword weight, by column of `compute_query_features`.
    weight_coefficients: tuple[float, ...] = (-0.16, 0.86, 0.14, 0.97, 1.04, 0.41, 0.48)
    similarity_exponent: float = 0.85
    missing_penalty: float = 0.13


@dataclass(frozen=True)
class MatchParameters:
    # Of the log of the keywords' discount exponent, by column of `compute_query_features`.
    discount_coefficients: tuple[float, ...] = (-0.96, 0.43, -0.01, -0.01, 0.0, -0.0, 0.01)
    similarity_exponent: float = 1.11
    overlap_exponent: float = 2.39
    log_substitution_penalty: float = 3.41
    ideograph_coefficient: float = -1.48


DEFAULT_RANKING, DEFAULT_MATCHING = RankingParameters(), MatchParameters()


def get_reference_distance(model: Model) -> float:
    """The median distance between unrelated texts."""
    if model not in _reference_distances:
        distances = compute_manhattan_distances(
            model.encode_query(_UNRELATED_TEXTS), model.encode_document(_UNRELATED_TEXTS)
        )
        median = float(np.median(distances[~np.eye(len(distances), dtype=bool)]))
        _reference_distances[model] = median or 1.0
    return _reference_distances[model]


def compute_query_features(queries: WeightedQueries) -> Floats:
    """(queries, 7): what the keyword weight depends on. The size of the corpus is not among it."""
    shares, text_length = queries.kind_shares, queries.mean_text_length
    features = np.empty((len(shares), 7), np.float32)
    features[:, 0] = 1
    features[:, 1] = np.log(np.clip(text_length / _SENTENCE_LENGTH, 0.25, 32))
    features[:, 2] = np.log((queries.lengths / _SENTENCE_LENGTH).clip(0.125, 8))
    features[:, 3] = min(_WORD_LENGTH / text_length, 1) ** 2  # 1 for a corpus of single words
    features[:, 4] = shares[:, [TermKind.NUMBER, TermKind.CODE, TermKind.CODE_TRIGRAM]].sum(axis=1)
    features[:, 5] = shares[:, _IDEOGRAPH_KINDS].sum(axis=1)
    features[:, 6] = queries.total_rarities
    return features


def compute_keyword_weights(
    queries: WeightedQueries, parameters: RankingParameters = DEFAULT_RANKING
) -> NDArray[Any]:
    """(queries, 1), in [0, 1). A query with no terms gets 0."""
    logits = _apply_linear_model(queries, parameters.weight_coefficients)
    return (queries.lengths[:, None] > 0) / (1 + np.exp(-logits))


def compute_ranking_costs(
    candidates: Candidates,
    vector_costs: NDArray[Any],
    keyword_weights: NDArray[Any],
    parameters: RankingParameters = DEFAULT_RANKING,
) -> NDArray[Any]:
    keyword_costs = 1 - candidates.similarities**parameters.similarity_exponent
    penalties = parameters.missing_penalty * candidates.missing_rarities
    return (1 - keyword_weights) * vector_costs + keyword_weights * keyword_costs + penalties


def compute_match_costs(
    hits: Candidates,
    vector_costs: NDArray[Any],
    hit_rarities: NDArray[Any],
    queries: WeightedQueries,
    ceiling: float,
    parameters: MatchParameters = DEFAULT_MATCHING,
) -> NDArray[Any]:
    """(queries, 1), for one hit of each query. Shared keywords discount the vector cost.

    If the texts are alike but each has a rare word that the other lacks, they usually name
    different things. That raises the cost, though not past `ceiling`: they still share a topic.
    """
    exponents = np.exp(_apply_linear_model(queries, parameters.discount_coefficients))
    costs = vector_costs * (1 - hits.similarities**parameters.similarity_exponent) ** exponents
    ideograph_shares = queries.kind_shares[:, _IDEOGRAPH_KINDS].sum(axis=1, keepdims=True)
    substitutions = (
        np.exp(
            parameters.log_substitution_penalty
            + parameters.ideograph_coefficient * ideograph_shares
        )
        * hits.missing_rarities**2
        * hit_rarities
        * hits.overlaps**parameters.overlap_exponent
    )
    return costs + np.minimum(substitutions, 1) * np.maximum(ceiling - costs, 0)


def compute_hit_rarities(corpus: Corpus, hits: Candidates, queries: list[str]) -> Floats:
    """(queries, 1): the rarity of the rarest word that each query's hit has and the query lacks.

    It is 0 where the texts overlap too little for it to matter, which skips long texts.
    """
    rarities = np.zeros(hits.rows.shape, np.float32)
    is_relevant = (hits.overlaps >= _MIN_SUBSTITUTION_OVERLAP) & (hits.missing_rarities > 0)
    if indices := np.flatnonzero(is_relevant).tolist():
        texts = repair_texts([corpus.build_hit(int(hits.rows[i, 0]), 0).text for i in indices])
        rarities[indices, 0] = compute_unshared_rarities(texts, [queries[i] for i in indices])
    return rarities


def compute_threshold_cost(model: Model) -> float:
    if model.threshold is None:
        return _DEFAULT_THRESHOLD_COST
    return min((model.score_to_distance(model.threshold) / get_reference_distance(model)) ** 2, 1)


def _apply_linear_model(queries: WeightedQueries, coefficients: tuple[float, ...]) -> NDArray[Any]:
    return (compute_query_features(queries) * coefficients).sum(axis=1, keepdims=True)
