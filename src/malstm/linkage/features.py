"""The features of each candidate pair, relative to its rivals and to the two tables."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats
from malstm.linkage.agreement import Agreement, Anchors, compute_agreement, estimate_reliabilities
from malstm.linkage.candidates import CANDIDATE_COUNT, retrieve_candidates
from malstm.linkage.terms import IndexedTerms, Integers, Record, index_terms
from malstm.model import Model
from malstm.progress import report_progress
from malstm.search.corpus import NO_ROW
from malstm.search.encoding import encode_in_batches
from malstm.search.fusion import get_reference_distance
from malstm.search.vector.flat_index import compute_row_distances

_ANCHOR_MARGIN = 0.15  # the lead in cosine over every rival at which an anchor has full weight
_CLEAR_MARGIN = 0.25
_PRIOR_MEAN, _PRIOR_DEVIATION, _PRIOR_WEIGHT = 0.7, 0.18, 5
_SIMILARITY_COUNT = 5


class CandidatePairs(NamedTuple):
    candidates: Integers  # (left records, width): right records, or NO_ROW
    features: Floats  # (left records, width, feature_count)


def build_candidate_pairs(
    model: Model,
    records: tuple[list[Record], list[Record]],
    blocks: tuple[Sequence[Hashable], Sequence[Hashable]],
    reviewed: dict[int, int],
) -> CandidatePairs:
    """`reviewed` maps left records to their known partners, which are always candidates."""
    left_texts, right_texts = ([" ".join(filter(None, r)) for r in side] for side in records)
    right_vectors = encode_in_batches(model, right_texts, "document", "right rows")
    candidates = retrieve_candidates(model, (left_texts, right_texts), blocks, right_vectors)
    terms = index_terms(*records)
    reliabilities = estimate_reliabilities(terms, None)
    if candidates.shape[1] > CANDIDATE_COUNT:
        candidates = _prune_candidates(terms, reliabilities, candidates)
    for record, partner in reviewed.items():
        if partner not in candidates[record]:
            candidates[record, -1] = partner

    cosines = plain_cosines = compute_agreement(terms, reliabilities, candidates).cosines
    for iteration in range(2):
        report_progress("comparisons", iteration + 1, 3)
        anchors = _select_anchors(cosines, candidates, reviewed)
        agreement = compute_agreement(terms, estimate_reliabilities(terms, anchors), candidates)
        cosines = agreement.cosines
    left_vectors = encode_in_batches(model, left_texts, "query", "left rows")
    distances = compute_row_distances(left_vectors, right_vectors, candidates)
    vector_costs = np.minimum(distances / get_reference_distance(model), 1.2) ** 2
    anchors = _select_anchors(cosines, candidates, reviewed)
    features = _stack_features(agreement, plain_cosines, vector_costs, candidates, anchors)
    return CandidatePairs(candidates, features)


def _prune_candidates(
    terms: IndexedTerms, reliabilities: tuple[Floats, Floats], candidates: Integers
) -> Integers:
    """Keep each record's CANDIDATE_COUNT candidates with the highest cosines."""
    parts = np.array_split(candidates, -(-candidates.shape[1] // CANDIDATE_COUNT), axis=1)
    cosines = np.hstack(
        [compute_agreement(terms, reliabilities, part.copy()).cosines for part in parts]
    )
    order = np.argsort(np.where(candidates == NO_ROW, 1, -cosines), axis=1, kind="stable")
    return np.take_along_axis(candidates, order[:, :CANDIDATE_COUNT], axis=1)


def _select_anchors(cosines: Floats, candidates: Integers, reviewed: dict[int, int]) -> Anchors:
    """Mutually best pairs, weighted by their lead over the rivals of both records."""
    left, slots = np.arange(len(candidates)), cosines.argmax(axis=1)
    right, best = candidates[left, slots], cosines[left, slots]
    margins = best - np.partition(cosines, -2, axis=1)[:, -2]
    other_cosines = cosines.copy()
    other_cosines[left, slots] = 0
    rivals = np.zeros(candidates.max() + 2, np.float32)  # the last item is for NO_ROW
    np.maximum.at(rivals, candidates, other_cosines)
    weights = (np.minimum(margins, best - rivals[right]) / _ANCHOR_MARGIN).clip(0, 1)
    # A clear lead over the left record's rivals suffices, since left records may share a partner.
    weights = np.maximum(weights, (margins / _CLEAR_MARGIN - 1).clip(0, 1))
    weights *= np.minimum(2 * best, 1) ** 2
    right[list(reviewed)], weights[list(reviewed)] = list(reviewed.values()), 1
    left = np.flatnonzero(weights > 0)
    return Anchors(left, right[left], weights[left])


def _stack_features(
    agreement: Agreement,
    plain_cosines: Floats,
    vector_costs: Floats,
    candidates: Integers,
    anchors: Anchors,
) -> Floats:
    """The overall similarities come first, then their margins, then all other features."""
    total_penalties = np.log1p(agreement.penalties.sum(axis=3))
    total_conflicts = np.log1p(agreement.conflicts.sum(axis=3))
    similarities = [
        agreement.cosines,
        1 - vector_costs,
        1 - total_penalties.min(axis=2) / 4,
        1 - total_penalties.max(axis=2) / 6,
        1 - total_conflicts.min(axis=2) / 4,
    ]
    columns = [*similarities, *similarities, plain_cosines]
    for by_side in (
        agreement.coverages,
        np.log1p(agreement.penalties),
        np.log1p(agreement.conflicts),
    ):
        for combine in (np.minimum, np.maximum):  # so that neither table has a special role
            columns += list(np.moveaxis(combine(by_side[:, :, 0], by_side[:, :, 1]), 2, 0))
    for by_group in (agreement.shared_weights, agreement.exclusivities):
        columns += list(np.moveaxis(np.log1p(by_group), 2, 0))

    slots = (candidates[anchors.left] == anchors.right[:, None]).argmax(axis=1)
    total_weight = anchors.weights.sum() + _PRIOR_WEIGHT
    for values in similarities:
        samples = values[anchors.left, slots]
        mean = (samples @ anchors.weights + _PRIOR_WEIGHT * _PRIOR_MEAN) / total_weight
        squares = (samples - mean) ** 2 @ anchors.weights + _PRIOR_WEIGHT * _PRIOR_DEVIATION**2
        z_scores = (values - mean) / np.sqrt(squares / total_weight + 0.002)
        columns += [z_scores.clip(-6, 2), np.broadcast_to(mean, candidates.shape)]
    columns.append(np.broadcast_to(_PRIOR_WEIGHT / total_weight, candidates.shape))
    features = np.stack(columns, axis=2, dtype=np.float32)
    _write_margins(features, candidates != NO_ROW)
    return features


def _write_margins(features: Floats, is_candidate: NDArray[np.bool_]) -> None:
    """Write each overall similarity's lead over the best other candidate into `features`."""
    for index in range(_SIMILARITY_COUNT):
        values = features[..., index] * is_candidate
        second, first = np.partition(values, -2, axis=1)[:, -2:].T
        rivals = np.where(values >= first[:, None], second[:, None], first[:, None])
        features[..., _SIMILARITY_COUNT + index] = (values - rivals).clip(-0.5, 0.5)
