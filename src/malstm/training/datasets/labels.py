"""Normalizing labels on any scale to targets in [0, 1]."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats
from malstm.data.pairs import Pairs
from malstm.errors import InputError
from malstm.evaluation.scales import infer_label_range

type Scale = tuple[float, float]


def resolve_scale(datasets: Sequence[Pairs], explicit: Scale | None = None) -> Scale:
    """Return the `explicit` or inferred scale of graded or binary labels, after checking them."""
    labels = np.concatenate([np.asarray(pairs.scores) for pairs in datasets])
    if labels.min() == labels.max():
        raise InputError(f"every label is {labels[0]:g}, expected at least two distinct values")
    low, high = explicit or infer_label_range(labels)
    if not explicit:
        _check_outlier_label(np.unique(labels))
    if not low <= labels.min() <= labels.max() <= high:
        raise InputError(
            f"the labels range from {labels.min():g} to {labels.max():g}, "
            f"outside the scale {low:g} to {high:g}"
        )
    return float(low), float(high)


def compute_targets(pairs: Pairs, scale: Scale) -> Floats:
    return ((np.asarray(pairs.scores) - scale[0]) / (scale[1] - scale[0])).astype(np.float32)


def check_same_scale(pairs: Pairs, validation_pairs: Pairs) -> None:
    label_sets = [np.asarray(pairs.scores), np.asarray(validation_pairs.scores)]
    combined_range = np.ptp(np.concatenate(label_sets))
    if min(map(len, label_sets)) > 20 and 8 * min(map(np.ptp, label_sets)) < combined_range:
        ranges = " and ".join(f"{labels.min():g} to {labels.max():g}" for labels in label_sets)
        raise InputError(
            f"the training and validation labels seem to be on different scales: {ranges}. "
            "If they share one, give --scale"
        )


def _check_outlier_label(values: NDArray[np.float64]) -> None:
    """Reject a sentinel such as 999, which would compress the other sorted, distinct `values`."""
    if len(values) < 3 or 0 <= values[0] <= values[-1] <= 1:
        return
    for outlier, inliers in ((values[0], values[1:]), (values[-1], values[:-1])):
        # Two values define a range only if they are binary labels.
        has_range = len(inliers) > 2 or inliers.tolist() == [0, 1]
        if has_range and np.ptp(values) > 10 * np.ptp(inliers):
            raise InputError(
                f"the label {outlier:g} lies far from the others, {inliers[0]:g} to "
                f"{inliers[-1]:g}. Remove its rows or, if it is a valid grade, give --scale"
            )
