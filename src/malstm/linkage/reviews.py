"""Reviewed pairs: validating them, enforcing them, and learning from them."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats
from malstm.errors import InputError
from malstm.linkage.inference import (
    MAX_LOGIT,
    Probabilities,
    estimate_match_odds,
    infer_probabilities,
)
from malstm.linkage.tables import DistinctRecords
from malstm.linkage.terms import Integers

_L2_PENALTY = 30.0
_UNREVIEWED_WEIGHT = 0.3  # of all unreviewed rows together, relative to all reviewed rows
_MIN_UNREVIEWED_WEIGHT = 20  # of all together, so that a few reviews change little
_MAX_UNREVIEWED_ROWS = 5000
_NEWTON_STEP_COUNT = 12


class Reviews(NamedTuple):
    partners: dict[int, int | None]  # by left row; None confirms that it has no partner
    rejected: set[tuple[int, int]]

    def map_to_records(self, left: DistinctRecords, right: DistinctRecords) -> Reviews:
        """Replace rows by their records, and omit blank rows."""
        if not self.partners and not self.rejected:
            return self
        lefts, rights = (
            {row: record for record, rows in enumerate(side.rows) for row in rows}
            for side in (left, right)
        )
        # A match outweighs "no partner" for an identical row, which one_to_one may have left over.
        items = sorted(self.partners.items(), key=lambda item: item[1] is not None)
        partners = {lefts[a]: None if b is None else rights.get(b) for a, b in items if a in lefts}
        rejected = {(lefts[a], rights[b]) for a, b in self.rejected if a in lefts and b in rights}
        return Reviews(partners, rejected - partners.items())

    def constrain_logits(self, logits: Floats, candidates: Integers) -> Floats:
        logits = logits.copy()
        for left, right in self.rejected:
            logits[left, candidates[left] == right] = -np.inf
        for left, partner in self.partners.items():
            logits[left] = np.where(candidates[left] == partner, MAX_LOGIT, -np.inf)
        return logits


def parse_reviews(
    reviewed: Iterable[Any], left_count: int, right_count: int, *, one_to_one: bool
) -> Reviews:
    """Each item is (left, right), (left, None), or (left, right, is_match)."""
    if isinstance(reviewed, str) or not isinstance(reviewed, Iterable):
        raise InputError(f"expected `reviewed` to be pairs of positions, got {reviewed!r:.60}")
    reviews, owners = Reviews({}, set()), dict[int, int]()
    for item in reviewed.items() if isinstance(reviewed, dict) else reviewed:
        values = [*item] if isinstance(item, Iterable) else []
        left, right, is_match, *_ = (
            [*values, None, None, None] if len(values) != 2 else [*values, True]
        )
        if (
            len(values) > 3
            or is_match not in (True, False)
            or not (isinstance(left, Integral) and 0 <= int(left) < left_count)
            or not (
                right is None or (isinstance(right, Integral) and 0 <= int(right) < right_count)
            )
        ):
            raise InputError(
                f"expected a reviewed pair of a left position below {left_count} and a right "
                f"position below {right_count}, both from 0, got {item!r:.60}"
            )
        left, right = int(left), None if right is None else int(right)
        if not is_match:
            if right is not None:
                reviews.rejected.add((left, right))
        elif reviews.partners.setdefault(left, right) != right:
            raise InputError(
                f"left position {left} is reviewed twice, with the partners "
                f"{reviews.partners[left]} and {right}"
            )
        elif one_to_one and right is not None and owners.setdefault(right, left) != left:
            raise InputError(
                f"right position {right} is the reviewed partner of the left positions "
                f"{owners[right]} and {left}, but the linkage is one-to-one"
            )
    if conflicts := reviews.rejected & reviews.partners.items():
        raise InputError(f"the pair {min(conflicts)} is reviewed both as a match and as none")
    return reviews


def adapt_logits(
    logits: Floats, features: Floats, candidates: Integers, reviews: Reviews
) -> Floats:
    """Add a linear function of the standardized `features`, fitted to the reviewed rows.

    Unreviewed rows keep their own probabilities as weak targets. Reviews are seldom a random
    sample: with confirmed matches alone, the fit would otherwise conclude that every row matches.
    """
    reviewed = sorted({*reviews.partners, *(left for left, _ in reviews.rejected)})
    if not reviewed:
        return logits
    others = np.setdiff1d(np.arange(len(logits)), reviewed)
    others = others[:: len(others) // _MAX_UNREVIEWED_ROWS + 1]
    total_weight = max(_UNREVIEWED_WEIGHT * len(reviewed), _MIN_UNREVIEWED_WEIGHT)
    other_weight = min(total_weight / max(len(others), 1), 1)
    rows = np.concatenate([reviewed, others])
    weights = np.where(np.arange(len(rows)) < len(reviewed), 1, other_weight)[:, None]

    match_count = infer_probabilities(logits, candidates, one_to_one=False).sum()
    offset = np.log(estimate_match_odds(match_count, len(logits)))
    targets = _compute_softmax(reviews.constrain_logits(logits, candidates)[rows] + offset)
    features = features - features[rows, logits[rows].argmax(axis=1)].mean(axis=0)
    inputs = np.pad(features[rows].astype(np.float64), [(0, 0), (0, 0), (0, 1)], constant_values=1)
    flat_inputs, coefficients = inputs.reshape(-1, inputs.shape[2]), np.zeros(inputs.shape[2])
    for _ in range(_NEWTON_STEP_COUNT):
        probabilities = _compute_softmax(logits[rows] + offset + inputs @ coefficients)
        gradient = (weights * (probabilities - targets)).ravel() @ flat_inputs
        means = np.einsum("rc,rcf->rf", probabilities, inputs)
        hessian = flat_inputs.T * (weights * probabilities).ravel() @ flat_inputs
        hessian += _L2_PENALTY * np.eye(len(coefficients)) - means.T @ (weights * means)
        step = np.linalg.solve(hessian, gradient + _L2_PENALTY * coefficients)
        coefficients -= step / max(np.linalg.norm(step) / 0.5, 1)  # a trust region
    return logits + (features @ coefficients[:-1].astype(np.float32) + np.float32(coefficients[-1]))


def _compute_softmax(logits: NDArray[np.floating]) -> Probabilities:
    """Over each row and an implicit logit of 0 for "no partner"."""
    weights = np.exp(np.minimum(logits, 2 * MAX_LOGIT), dtype=np.float64)
    return weights / (1 + weights.sum(axis=1, keepdims=True))
