"""The metrics of a classifier that can abstain."""

import numpy as np
from numpy.typing import NDArray

from malstm.features.sparse import Integers

type Metrics = dict[str, int | float]


def compute_metrics(
    confidences: NDArray[np.float64], targets: Integers, threshold: float
) -> Metrics:
    """`confidences` is (rows, class_count), and the target `class_count` means out of scope.

    A metric that would be a mean over no rows is omitted.
    """
    is_in_scope = targets < confidences.shape[1]
    is_correct = confidences.argmax(axis=1) == targets
    is_answered = confidences.max(axis=1) >= threshold
    sizes = np.bincount(targets[is_in_scope])
    correct_counts = np.bincount(targets[is_in_scope], is_correct[is_in_scope])
    samples = {
        "accuracy": is_correct[is_in_scope],
        "balanced_accuracy": correct_counts[sizes > 0] / sizes[sizes > 0],
        "coverage": is_answered[is_in_scope],
        "precision": is_correct[is_answered],
        "out_of_scope_recall": ~is_answered[~is_in_scope],
    }
    means = {name: float(values.mean()) for name, values in samples.items() if len(values)}
    return {"rows": len(targets), "threshold": threshold} | means
