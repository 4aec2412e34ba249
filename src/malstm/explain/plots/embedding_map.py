"""A t-SNE plot of text embeddings."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from malstm.errors import InputError, import_optional
from malstm.explain.plots.figures import (
    Axes,
    Figure,
    add_legend,
    create_figure,
    format_label,
    get_text_style,
)
from malstm.explain.plots.sampling import sample_distinct_texts
from malstm.model import Model

MAX_POINTS = 2000  # more points slow t-SNE down without making the plot clearer


def sentence_map(
    model: Model,
    texts: Sequence[str],
    groups: Sequence[str] | None = None,
    *,
    max_labels: int = 40,
    max_points: int = MAX_POINTS,
    seed: int = 0,
) -> Figure:
    """Plot up to `max_points` texts by t-SNE on Manhattan distance, labeling up to `max_labels`.

    `groups` has a group name for each text. The ten largest groups are colored.
    """
    if groups is not None and len(groups) != len(texts):
        raise InputError(f"expected `groups` of length {len(texts)}, got {len(groups)}")
    group_by_text = dict(zip(texts, [""] * len(texts) if groups is None else groups, strict=True))
    texts = sample_distinct_texts(group_by_text, max_points, seed)
    points = project_texts(model, texts, seed)

    figure, (axes,) = create_figure(11, 8)
    point_groups = np.array([group_by_text[text] for text in texts], object)
    colored_groups = [group for group, _ in Counter(point_groups).most_common(10)]
    marker_size = float(np.clip(600 / len(texts) ** 0.5, 10, 40))
    uncolored_points = points[~np.isin(point_groups, colored_groups)]
    axes.scatter(*uncolored_points.T, s=marker_size, color="#d1d5db", linewidths=0)
    for group in colored_groups:
        label = f" {format_label(str(group), 30)}"  # a legend omits a label that starts with "_"
        axes.scatter(*points[point_groups == group].T, s=marker_size, alpha=0.6, lw=0, label=label)
    axes.set(title=f"{len(texts):,} texts by t-SNE: only local distances are meaningful")
    axes.set(xticks=[], yticks=[])
    if groups is not None:
        add_legend(axes, loc="upper left", bbox_to_anchor=(1, 1))
    annotate_points(figure, axes, points, texts, max_labels)
    return figure


def project_texts(model: Model, texts: list[str], seed: int) -> NDArray[Any]:
    """Return the (n, 2) t-SNE coordinates of the embeddings of `texts`."""
    manifold = import_optional("sklearn.manifold", extra="plot")
    embeddings = model.encode(texts)
    if (distinct_count := len(np.unique(embeddings, axis=0))) < 4:
        raise InputError(f"a map requires at least 4 distinct texts, got {distinct_count}")
    return manifold.TSNE(
        perplexity=min(30, (len(texts) - 1) / 3),
        metric="manhattan",
        init="pca" if model.dimensions > 1 else "random",
        max_iter=500,
        random_state=seed,
    ).fit_transform(embeddings)


def annotate_points(
    figure: Figure, axes: Axes, points: NDArray[Any], texts: list[str], max_labels: int
) -> None:
    """Label up to `max_labels` points with their texts, skipping labels that would overlap."""
    figure.draw_without_rendering()
    label_boxes: list[Any] = []
    center_x = np.mean(axes.get_xlim())
    for point, text in zip(points[: 8 * max_labels], texts, strict=False):
        direction = 1 if point[0] < center_x else -1  # toward the center
        annotation = axes.annotate(
            format_label(text, 44),
            point,
            (5 * direction, 0),
            textcoords="offset points",
            ha="left" if direction > 0 else "right",
            va="center",
            size=8,
            bbox={"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none", "alpha": 0.8},
            in_layout=False,
            **get_text_style(),
        )
        box = annotation.get_window_extent().padded(5)
        if len(label_boxes) == max_labels or box.count_overlaps(label_boxes):
            annotation.remove()
        else:
            label_boxes.append(box)
            axes.plot(*point, "o", color="black", ms=3)
