"""Deduplication by a model's scores: find candidate pairs, score them, and merge the rows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.fuzz import ratio

from malstm.compute.matrices import Floats, compute_paired_distances
from malstm.deduplication.candidates import iter_candidate_pairs
from malstm.deduplication.guards import Guards
from malstm.deduplication.merging import Edges, Rows, Scores, merge_groups, select_best_edges
from malstm.deduplication.placeholders import find_placeholders
from malstm.model import Model, resolve_model
from malstm.search.encoding import encode_in_batches
from malstm.search.fusion import get_reference_distance
from malstm.text.repair import repair_texts

# Fractions of the distance between unrelated texts. The cross-encoder reads pairs up to the first,
# and with the guards, beyond the second only if their spelling is similar.
_MAX_RELATIVE_DISTANCE, _NEAR_RELATIVE_DISTANCE = 0.7, 0.45
_MIN_SPELLING_RATIO, _MAX_SPELLING_LENGTH = 85, 1000  # percent, and characters compared
_MIN_VERIFIED_PROBABILITY = 0.5
_REJECTED = -np.inf


def assign_similar_representatives(
    model: Model,
    texts: list[str],
    exact_representatives: Rows,
    reference_count: int | None,
    threshold: float,
    *,
    cross_encoder: bool,
    guards: bool,
) -> tuple[Rows, Scores]:
    """Return each row's representative, or -1 if it is kept, and its score against that row.

    The arguments are those of `assign_exact_representatives`, with its result.
    """
    is_exact = exact_representatives >= 0
    repaired = repair_texts(texts)
    rows = np.flatnonzero(~is_exact & ~np.array(find_placeholders(repaired), np.bool_))
    distinct_texts = [texts[row] for row in rows.tolist()]
    # Repair discards details such as link targets, which only the guards compare.
    scored_texts = [repaired[row] for row in rows.tolist()] if guards else distinct_texts
    scorer = _PairScorer(
        model,
        scored_texts,
        encode_in_batches(model, scored_texts, "document", "texts"),
        Guards(distinct_texts) if guards else None,
        cross_encoder,
    )
    if reference_count is None:
        edges = scorer.find_edges(None, threshold)
        matches, match_scores = merge_groups(len(rows), edges, scorer.score_pairs, threshold)
    else:
        edges = scorer.find_edges(int((rows < reference_count).sum()), threshold)
        matches, match_scores = select_best_edges(len(rows), edges)

    representatives, scores = np.full(len(texts), -1), np.full(len(texts), model.scale[1])
    is_dropped = matches >= 0
    representatives[rows[is_dropped]] = rows[matches[is_dropped]]
    scores[rows[is_dropped]] = match_scores[is_dropped]
    # An exact duplicate of a dropped row joins that row's group.
    originals = np.where(is_exact, exact_representatives, np.arange(len(texts)))
    representatives, scores = representatives[originals], scores[originals]
    return np.where(representatives < 0, exact_representatives, representatives), scores


@dataclass(frozen=True)
class _PairScorer:
    """Scores pairs of positions in `texts`, on the model's scale."""

    model: Model
    texts: list[str]
    vectors: Floats
    guards: Guards | None
    uses_cross_encoder: bool

    def find_edges(self, reference_count: int | None, threshold: float) -> Edges:
        """Return the candidate pairs that reach `threshold`."""
        if self.uses_cross_encoder:
            radius = _MAX_RELATIVE_DISTANCE * get_reference_distance(self.model)
        else:  # with a margin for rounding, since the scores decide
            radius = self.model.score_to_distance(threshold) * (1 + 1e-4)
        blocks = [Edges(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
        for earlier, later in iter_candidate_pairs(self.vectors, reference_count, radius):
            edges = Edges(earlier, later, self.score_pairs(earlier, later))
            blocks.append(edges.select_edges(edges.scores >= threshold))
        return Edges(*map(np.concatenate, zip(*blocks, strict=True)))

    def score_pairs(self, earlier: Rows, later: Rows) -> Scores:
        """A pair that a guard rejects scores below every threshold."""
        scores = np.full(len(earlier), _REJECTED)
        distances = compute_paired_distances(self.vectors[earlier], self.vectors[later])
        pairs = np.arange(len(earlier))
        if self.guards:
            if self.uses_cross_encoder:
                pairs = pairs[self._find_plausible_pairs(earlier, later, distances)]
            pairs = pairs[self.guards.compare_rows(earlier[pairs], later[pairs])]
        a, b = self._get_texts(earlier[pairs]), self._get_texts(later[pairs])
        if self.uses_cross_encoder:
            scores[pairs] = np.interp(self.model.predict_duplicate(a, b), (0, 1), self.model.scale)
            return scores
        scores[pairs] = self.model.limit_scores(
            a, b, self.model.distance_to_score(distances[pairs])
        )
        if self.guards:  # one embedding hides a changed word, above all in a long text
            verifier = self.model if self.model.cross_encoder else resolve_model(None)
            scores[pairs[verifier.predict_duplicate(a, b) < _MIN_VERIFIED_PROBABILITY]] = _REJECTED
        return scores

    def _find_plausible_pairs(
        self, earlier: Rows, later: Rows, distances: Floats
    ) -> NDArray[np.bool_]:
        """Return which pairs are near by embedding or, as with a typo, by spelling.

        Among many pairs on one topic, the cross-encoder alone is sure of a few unrelated ones.
        """
        is_near = distances <= _NEAR_RELATIVE_DISTANCE * get_reference_distance(self.model)
        a, b = (
            [text[:_MAX_SPELLING_LENGTH].lower() for text in self._get_texts(rows[~is_near])]
            for rows in (earlier, later)
        )
        is_near[~is_near] = [ratio(*pair) >= _MIN_SPELLING_RATIO for pair in zip(a, b, strict=True)]
        return is_near

    def _get_texts(self, rows: Rows) -> list[str]:
        return [self.texts[row] for row in rows.tolist()]
