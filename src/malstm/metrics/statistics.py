"""Correlation, classification and ranking metrics in NumPy. An undefined metric is NaN."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Values = NDArray[Any]


def compute_pearson(x: Values, y: Values) -> float:
    if len(x) < 2 or x.min() == x.max() or y.min() == y.max():
        return math.nan
    x, y = x - x.mean(dtype=np.float64), y - y.mean(dtype=np.float64)
    return float((x * y).sum() / math.sqrt((x * x).sum() * (y * y).sum()))


def compute_ranks(values: Values) -> NDArray[np.float64]:
    """Return the 1-based rank of each value. Ties get their mean rank."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[inverse]


def compute_spearman(x: Values, y: Values) -> float:
    return compute_pearson(compute_ranks(x), compute_ranks(y))


def compute_roc_auc(scores: Values, labels: Values) -> float:
    """Return the probability that a positive (nonzero label) outscores a negative."""
    positive_count = int(np.count_nonzero(labels))
    negative_count = len(labels) - positive_count
    if not positive_count or not negative_count:
        return math.nan
    rank_sum = compute_ranks(scores)[labels != 0].sum()
    u_statistic = rank_sum - positive_count * (positive_count + 1) / 2
    return float(u_statistic / (positive_count * negative_count))


def compute_decision_curve(scores: Values, labels: Values) -> dict[str, NDArray[np.float64]]:
    """Return threshold, precision, recall, f1 and accuracy at each distinct score, descending.

    Each threshold is the midpoint of the lowest accepted score and the highest rejected one.
    """
    negated_scores, inverse, counts = np.unique(-scores, return_inverse=True, return_counts=True)
    predicted_positives = counts.cumsum()
    true_positives = np.bincount(inverse, labels != 0).cumsum()
    true_negatives = len(scores) - true_positives[-1] - (predicted_positives - true_positives)
    positive_count = max(true_positives[-1], 1)
    return {
        "threshold": -(negated_scores + np.append(negated_scores[1:], negated_scores[-1])) / 2,
        "precision": true_positives / predicted_positives,
        "recall": true_positives / positive_count,
        "f1": 2 * true_positives / (predicted_positives + positive_count),
        "accuracy": (true_positives + true_negatives) / len(scores),
    }


def compute_ranking_metrics(
    queries: Sequence[str], scores: Values, is_relevant: NDArray[np.bool_]
) -> dict[str, float]:
    """Return MAP and MRR over the queries with a relevant row. In a tie, that row ranks last."""
    relevance_by_query: dict[str, list[bool]] = {}
    for row in np.lexsort((is_relevant, -scores)):
        relevance_by_query.setdefault(queries[row], []).append(is_relevant[row])
    query_ranks = [np.flatnonzero(hits) + 1 for hits in relevance_by_query.values() if any(hits)]
    average_precisions = [(np.arange(1, len(ranks) + 1) / ranks).mean() for ranks in query_ranks]
    return {
        "map": float(np.mean(average_precisions)),
        "mrr": float(np.mean([1 / ranks[0] for ranks in query_ranks])),
    }


def compute_rate(numerator: float | np.integer, denominator: float | np.integer) -> float:
    return float(numerator / denominator) if denominator else math.nan
