"""Choosing a decision threshold."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from malstm.evaluation.nearest import reduce_distance_chunks
from malstm.metrics.statistics import Values, compute_decision_curve
from malstm.model import Model
from malstm.progress import log
from malstm.search.index import Index
from malstm.training.datasets.groups import GroupIds

_SEARCH_DEPTH = 100
_NOISE_TEXT_COUNT, _NOISE_QUANTILE = 2000, 0.1
_MAX_IGNORED_CONTRACTION = 0.02  # a smaller one is within sampling error


def choose_threshold(
    scores: Values,
    labels: Values,
    precision: float | None,
    metric: Literal["f1", "accuracy"] = "f1",
) -> float:
    """Return the lowest threshold that reaches `precision`, or else the best one by `metric`."""
    curve = compute_decision_curve(scores, labels)
    if precision is None:
        return float(curve["threshold"][curve[metric].argmax()])
    if (max_precision := curve["precision"].max()) < precision:
        log.warning(
            "No threshold gives a precision of %g on the validation rows; using the best, %.3f.",
            precision,
            max_precision,
        )
    return float(curve["threshold"][curve["precision"] >= min(precision, max_precision)][-1])


def compute_hybrid_distance_factor(model: Model, threshold: float) -> float:
    """Return the factor with which `threshold` accepts the hits that `model.threshold` does now."""
    if model.threshold is None:
        return model.hybrid_distance_factor
    old_radius, new_radius = map(model.score_to_distance, (model.threshold, threshold))
    if not all(0 < radius < np.inf for radius in (old_radius, new_radius)):
        return model.hybrid_distance_factor
    return model.hybrid_distance_factor * new_radius / old_radius


def score_positives_and_hard_negatives(
    model: Model,
    queries: Sequence[str],
    query_groups: GroupIds,
    candidates: Sequence[str],
    candidate_groups: GroupIds,
) -> tuple[Values, Values]:
    """Return (scores, labels): each query's top score inside its group (1) and outside it (0).

    The scores are those of `Index.search`, to which `Index.match` applies the threshold.
    """
    group_by_text = dict(zip(candidates, candidate_groups.tolist(), strict=True))
    index = Index(model)
    index.add(list(group_by_text))
    scores = np.full((len(queries), 2), model.scale[0])
    for row, hits in enumerate(index.search(queries, _SEARCH_DEPTH)):
        if len(hits) == _SEARCH_DEPTH:
            scores[row, 1] = hits[-1].score  # an upper bound, if no negative is among the hits
        for hit in reversed(hits):
            scores[row, int(group_by_text[hit.text] != query_groups[row])] = hit.score
    return scores.ravel(), np.tile([1, 0], len(queries))


def compensate_contraction(initial_model: Model, model: Model, documents: Sequence[str]) -> Model:
    """Raise `model.threshold` by as much as training moved unrelated queries toward `documents`.

    Long training in one domain attracts off-topic texts too, which the initial threshold would then
    accept. Random sequences of tokens stand in for them: the rehearsal texts would not show it.
    """
    pieces = np.array(initial_model.tokenizer.pieces, object)
    if model.threshold is None or not len(pieces):
        return model
    rng = np.random.default_rng(0)
    lengths = rng.integers(3, 8, _NOISE_TEXT_COUNT)
    noise_texts = ["".join(rng.choice(pieces, length)) for length in lengths]

    def compute_noise_distance(encoder: Model) -> float:
        distances = reduce_distance_chunks(
            encoder.encode_query(noise_texts),
            encoder.encode_document(documents),
            lambda chunk, _: chunk.min(axis=1),
        )
        return float(np.quantile(distances, _NOISE_QUANTILE))

    before, after = compute_noise_distance(initial_model), compute_noise_distance(model)
    if after >= (1 - _MAX_IGNORED_CONTRACTION) * before:
        return model
    radius = model.score_to_distance(model.threshold) * after / before
    return replace(model, threshold=float(model.distance_to_score(radius)))
