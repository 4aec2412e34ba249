"""Predicted scores against labels."""

from typing import Any

import numpy as np

from malstm.data.reading import read_pairs
from malstm.errors import InputError
from malstm.evaluation.evaluators.registry import get_evaluator
from malstm.evaluation.scales import rescale_to_labels
from malstm.explain.plots.figures import BLUE, GRAY, ORANGE, Figure, add_legend, create_figure
from malstm.explain.plots.sampling import sample_row_indices
from malstm.metrics.statistics import compute_pearson
from malstm.model import Model

_MAX_POINTS = 10_000


def predictions(model: Model, pairs: Any) -> Figure:
    """Plot predicted scores against labels, and the calibration curve over the same pairs."""
    pairs = read_pairs(pairs)
    evaluator = get_evaluator(pairs)
    if not evaluator.has_scores:
        raise InputError(f"expected pairs with graded or binary labels, got {pairs.shape} pairs")
    labels, indices = pairs.scores, sample_row_indices(len(pairs), _MAX_POINTS)
    scores = rescale_to_labels(model, model.score(pairs.a, pairs.b), labels)
    sample = pairs.take(indices)
    similarities = model.similarity_pairwise(
        model.encode_query(sample.a), model.encode_document(sample.b)
    )
    alpha = min(0.8, 15 / len(indices) ** 0.5)
    point_style = {"color": BLUE, "s": 7, "alpha": alpha, "linewidths": 0, "rasterized": True}
    figure, (score_axes, calibration_axes) = create_figure(9.6, 4.4, ncols=2)

    if evaluator.has_binary_labels:
        for label, name, color in ((0, "negative", ORANGE), (1, "positive", BLUE)):
            score_axes.hist(
                scores[labels == label], 30, range=(0, 1), color=color, alpha=0.6, label=name
            )
        score_axes.set(xlabel="predicted score", ylabel="pairs")
    else:
        score_axes.scatter(labels[indices], scores[indices], **point_style)
        label_range = [labels.min(), labels.max()]
        score_axes.plot(label_range, label_range, "--", color=GRAY, label="predicted = true")
        score_axes.set(xlabel="true score", ylabel="predicted score")
    score_axes.set_title(
        f"{len(labels):,} pairs: Pearson {compute_pearson(scores, labels):.3f}, "
        f"MSE {np.mean((scores - labels) ** 2):.3f}"
    )

    calibration_axes.scatter(similarities, labels[indices], **point_style)
    curve = (
        model.calibration.similarities,
        rescale_to_labels(model, model.calibration.scores, labels),
    )
    calibration_axes.plot(*curve, color=ORANGE, lw=2, label="calibration")
    bins = np.array_split(similarities.argsort(), min(15, 1 + len(indices) // 20))
    means = np.array([(similarities[rows].mean(), labels[indices[rows]].mean()) for rows in bins])
    calibration_axes.plot(*means.T, "o", color="black", ms=4, label="mean true score")
    calibration_axes.set(xlabel="similarity", ylabel="true score", title="Calibration")
    add_legend(score_axes)
    add_legend(calibration_axes)
    return figure
