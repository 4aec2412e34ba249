"""Fitting how the cross-encoder and the embeddings combine into one score."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from malstm.data.pairs import Pairs
from malstm.heads.blend import Blend
from malstm.metrics.statistics import Values
from malstm.model import Model
from malstm.training.heads.calibration import fit_calibration

# In order of preference, which decides a tie. Both ends are included, so the result is never worse
# than either stage alone on the rows that select it.
BALANCED_WEIGHTS = (0.5, 0.6, 0.4, 0.7, 0.3, 0.8, 0.2, 0.9, 0.1, 1.0, 0.0)
DESCENDING_WEIGHTS = tuple(sorted(BALANCED_WEIGHTS, reverse=True))
_DUPLICATE_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)  # the rest goes to the similarity output


def select_blend(
    model: Model,
    a: list[str],
    b: list[str],
    compute_metric: Callable[[Values], float],
    embedding_weights: Sequence[float],
) -> Model:
    """Return `model` with the uncalibrated blend whose scores of `a`, `b` maximize the metric."""
    if model.cross_encoder is None:
        return model
    prediction = model.pair_predictor.predict(a, b)
    embedding_scores = _normalize_scores(model, model.score(a, b, cross_encoder=False))
    combinations = [
        model.cross_encoder.combination,
        *(np.array([1 - share, share, 0, 0], np.float32) for share in _DUPLICATE_SHARES),
    ]
    candidates = list(product(map(Blend, embedding_weights), combinations))
    metrics = [
        compute_metric(blend.compute_scores(prediction.combine(combination), embedding_scores))
        for blend, combination in candidates
    ]
    blend, combination = candidates[np.nan_to_num(metrics, nan=-np.inf).argmax()]
    cross_encoder = replace(model.cross_encoder, combination=combination)
    return replace(model, cross_encoder=cross_encoder, blend=blend)


def calibrate_blend(model: Model, pairs: Pairs) -> Model:
    """Fit the calibration of an uncalibrated blend. The embeddings' score must be calibrated."""
    if not model.uses_cross_encoder:
        return model
    scores, labels = model.score(pairs.a, pairs.b), np.asarray(pairs.scores)
    calibration = fit_calibration(
        _normalize_scores(model, scores), _normalize_scores(model, labels), (0, 1)
    )
    return replace(model, blend=replace(model.blend, calibration=calibration))


def _normalize_scores(model: Model, scores: Values) -> Values:
    return np.interp(scores, model.scale, (0, 1))
