"""Fitting the maps from a trained encoder's distances to scores in label units."""

from dataclasses import replace

import numpy as np

from malstm.data.pairs import Pairs
from malstm.evaluation.nearest import compute_pair_distances
from malstm.model import Model
from malstm.training.datasets.labels import Scale, compute_targets
from malstm.training.heads.calibration import fit_calibration
from malstm.training.heads.link import fit_link

_MIN_THRESHOLD_SIMILARITY = 1e-9  # a lower one rounds to the lowest score, which matches any text


def attach_calibration(model: Model, validation_pairs: Pairs, scale: Scale) -> Model:
    """Fit the calibration only. Training rows would make it overconfident."""
    distances = compute_pair_distances(model, validation_pairs.a, validation_pairs.b)
    labels = np.asarray(validation_pairs.scores)
    calibration = fit_calibration(model.link.compute_similarity(distances), labels, scale)
    return replace(model, calibration=calibration)


def calibrate_model(model: Model, validation_pairs: Pairs, scale: Scale) -> Model:
    """Fit the link and the calibration, so that the model scores on `scale`.

    Each threshold is converted to the new scale at an unchanged distance.
    """
    distances = compute_pair_distances(model, validation_pairs.a, validation_pairs.b)
    link = fit_link(distances, compute_targets(validation_pairs, scale))
    thresholds = filter(None, (model.threshold, model.duplicate_threshold))
    radii = np.array([model.score_to_distance(threshold) for threshold in thresholds])
    if (link.compute_similarity(radii) < _MIN_THRESHOLD_SIMILARITY).any():
        link = model.link
    labels = np.asarray(validation_pairs.scores)
    calibration = fit_calibration(link.compute_similarity(distances), labels, scale)

    def convert_threshold(threshold: float | None) -> float | None:
        if threshold is None:
            return None
        radius = np.array(model.score_to_distance(threshold))
        return float(calibration.compute_scores(link.compute_similarity(radius)))

    return replace(
        model,
        link=link,
        calibration=calibration,
        threshold=convert_threshold(model.threshold),
        duplicate_threshold=convert_threshold(model.duplicate_threshold),
    )
