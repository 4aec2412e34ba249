"""From the probabilities of distinct records to a decision for each left row."""

from collections import deque

import numpy as np

from malstm.linkage.inference import Probabilities
from malstm.linkage.results import RecordLink
from malstm.linkage.reviews import Reviews
from malstm.linkage.tables import DistinctRecords
from malstm.linkage.terms import Integers

# A decision needs review if it is wrong with at least this probability.
_REVIEW_PROBABILITY = 0.15


def assign_rows(
    probabilities: Probabilities,
    candidates: Integers,
    left: DistinctRecords,
    right: DistinctRecords,
    reviews: Reviews,
    threshold: float,
    *,
    one_to_one: bool,
) -> dict[int, RecordLink]:
    """Match the most probable pairs first. Identical rows are paired in order.

    Returns the link of each left row that is not blank, except the rows in `reviews.partners`.
    """
    taken_rows = set(reviews.partners.values()) if one_to_one else set()
    free_left = [deque(r for r in rows if r not in reviews.partners) for rows in left.rows]
    free_right = [deque(r for r in rows if r not in taken_rows) for rows in right.rows]
    matches: dict[int, tuple[int, int]] = {}  # the right row and the slot, by left row
    pairs = np.argwhere((probabilities >= threshold) & (probabilities > 0))
    for record, slot in pairs[np.argsort(-probabilities[*pairs.T], kind="stable")].tolist():
        left_rows, right_rows = free_left[record], free_right[candidates[record, slot]]
        for _ in range(len(left_rows) if right_rows else 0):
            row = left_rows.popleft()
            partner = next((r for r in right_rows if (row, r) not in reviews.rejected), None)
            if partner is None:
                left_rows.append(row)
                continue
            matches[row] = partner, slot
            if one_to_one:
                right_rows.remove(partner)

    links = {}
    best_slots = np.argsort(-probabilities, axis=1, kind="stable")[:, :2].tolist()
    for rows, scores, records, slots in zip(
        left.rows, probabilities.tolist(), candidates.tolist(), best_slots, strict=True
    ):
        # The first two rows of a record suffice, since at most one is the match.
        options = [(r, scores[s]) for s in slots if scores[s] for r in right.rows[records[s]][:2]]
        for row in rows:
            partner, slot = matches.get(row, (None, 0))
            score = 0.0 if partner is None else scores[slot]
            runner_up, runner_up_score = next((o for o in options if o[0] != partner), (None, 0.0))
            error = sum(scores) if partner is None else max(1 - score, runner_up_score)
            needs_review = error >= _REVIEW_PROBABILITY
            links[row] = RecordLink(row, partner, score, runner_up, runner_up_score, needs_review)
    return links
