"""Relating a model's score scale to the scale of a data set's labels."""

import math

import numpy as np
from numpy.typing import NDArray

from malstm.model import Model


def infer_label_range(labels: NDArray[np.float64]) -> tuple[float, float]:
    """Infer the label scale: 1.1 to 4.8 gives (1, 5), and 21 to 97 gives (0, 100)."""
    low, high = float(labels.min()), float(labels.max())
    if low >= 0 and high <= 1:
        return 0.0, 1.0
    if low >= 0 and 50 < high <= 100:
        return 0.0, 100.0
    return float(math.floor(low)), float(math.ceil(high))


def rescale_to_labels(
    model: Model, scores: NDArray[np.float64], labels: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Map `scores` linearly to the scale of `labels`, unless that is already `model.scale`."""
    (label_low, label_high), (model_low, model_high) = infer_label_range(labels), model.scale
    label_span, model_span = label_high - label_low, model_high - model_low
    is_contained = model_low <= label_low and label_high <= model_high
    if not label_span or (is_contained and 4 * label_span >= model_span):
        return scores
    return label_low + (scores - model_low) * label_span / model_span


def get_decision_threshold(model: Model) -> float:
    """Return `model.threshold`, or the midpoint of `model.scale` if it is None."""
    return sum(model.scale) / 2 if model.threshold is None else model.threshold
