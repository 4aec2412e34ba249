"""From each candidate's logit to its probability, given all other rows of the two tables.

Two properties of the tables are estimated without labels: the share of left records that have a
partner, which in effect sets the threshold, and how often left records share a partner.
"""

import numpy as np
from numpy.typing import NDArray

from malstm.linkage.terms import Integers

type Probabilities = NDArray[np.float64]

MAX_LOGIT = 20.0
_PRIOR_MATCH_SHARE, _PRIOR_ROW_COUNT = 0.6, 6
_PRIOR_SHARING, _PRIOR_COLLISION_COUNT = 0.5, 2
_CONFIDENT_PROBABILITY = 0.95
_ITERATION_COUNT = 30


def infer_probabilities(
    logits: NDArray[np.floating],
    candidates: Integers,
    row_counts: Integers | None = None,
    *,
    one_to_one: bool,
) -> Probabilities:
    """Return (left records, width). A row's remainder is the probability of no partner.

    `logits` is -inf where there is no candidate. Left records do not compete for a right record
    that stands for several identical rows, as counted by `row_counts`.
    """
    sharing = 0.0 if one_to_one else _estimate_sharing(logits, candidates)
    is_repeated = False if row_counts is None else row_counts[candidates] > 1
    return _propagate_beliefs(logits, candidates, np.where(is_repeated, 1.0, sharing))


def estimate_match_odds(match_count: float, row_count: int) -> float:
    share = (match_count + _PRIOR_MATCH_SHARE * _PRIOR_ROW_COUNT) / (row_count + _PRIOR_ROW_COUNT)
    return share / (1 - share)


def _propagate_beliefs(
    logits: NDArray[np.floating], candidates: Integers, sharing: Probabilities
) -> Probabilities:
    """Belief propagation on the matching graph, with an EM step for the prior odds of a match.

    `sharing` multiplies the odds of a right record that another left record has taken.
    """
    ratios = np.exp(np.minimum(logits, MAX_LOGIT), dtype=np.float64)
    columns = candidates + 1  # so that NO_ROW is a valid bin
    availabilities, odds = np.ones_like(ratios), estimate_match_odds(0, 0)
    for _ in range(_ITERATION_COUNT):
        weights = odds * ratios * availabilities
        totals = 1 + weights.sum(axis=1, keepdims=True)
        if sharing.min() < 1:
            claims = odds * ratios / np.maximum(totals - weights, 1)
            rival_claims = np.bincount(columns.ravel(), claims.ravel())[columns] - claims
            updated = sharing + (1 - sharing) / (1 + np.maximum(rival_claims, 0))
            availabilities = np.sqrt(availabilities * updated)  # damped, against oscillation
        odds = estimate_match_odds(float((1 - 1 / totals).sum()), len(ratios))
    return weights / totals


def _estimate_sharing(logits: NDArray[np.floating], candidates: Integers) -> float:
    """Compare how often confident matches share a right record with how often chance would."""
    probabilities = _propagate_beliefs(logits, candidates, np.ones(1))
    columns = candidates + 1
    chosen = columns[probabilities >= _CONFIDENT_PROBABILITY]
    right_count = max(int(np.count_nonzero(np.bincount(columns.ravel())[1:])), 1)
    expected = len(chosen) - right_count * (1 - (1 - 1 / right_count) ** len(chosen))
    observed = len(chosen) - len(np.unique(chosen))
    prior = _PRIOR_SHARING * _PRIOR_COLLISION_COUNT
    return min((observed + prior) / (expected + _PRIOR_COLLISION_COUNT), 1.0)
