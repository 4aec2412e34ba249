"""A t-SNE plot of the result of `cluster_texts`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from malstm.errors import InputError, import_optional
from malstm.explain.plots.embedding_map import MAX_POINTS, annotate_points, project_texts
from malstm.explain.plots.figures import GRAY, Figure, create_figure
from malstm.explain.plots.sampling import sample_distinct_texts
from malstm.model import Model

if TYPE_CHECKING:
    from malstm.clustering.clusters import Clustering

_MAX_LABELS, _KEYWORDS_PER_LABEL = 40, 3


def plot_clusters(
    model: Model, texts: Sequence[str], clustering: Clustering, *, seed: int = 0
) -> Figure:
    """Plot up to 2,000 texts, colored by cluster, and label the clusters with their keywords."""
    if len(texts) != len(clustering.labels):
        raise InputError(f"expected {len(clustering.labels)} `texts`, got {len(texts)}")
    label_by_text = dict(zip(texts, clustering.labels.tolist(), strict=True))
    sample = sample_distinct_texts(label_by_text, MAX_POINTS, seed)
    points = project_texts(model, sample, seed)
    labels = np.array([label_by_text[text] for text in sample])

    figure, (axes,) = create_figure(11, 8)
    palette = np.array(import_optional("matplotlib", extra="plot").colormaps["tab20"].colors)
    palette = np.concatenate([palette[::2], palette[1::2]])  # the saturated colors first
    size, is_outlier = float(np.clip(600 / len(sample) ** 0.5, 10, 40)), labels < 0
    axes.scatter(*points[is_outlier].T, s=size, color=GRAY, marker="x", linewidths=0.6)
    axes.scatter(
        *points[~is_outlier].T, s=size, c=palette[labels[~is_outlier] % len(palette)], lw=0
    )
    axes.set(xticks=[], yticks=[])
    axes.set_title(
        f"{len(clustering.clusters):,} clusters by t-SNE, with outliers as crosses: "
        "only local distances are meaningful"
    )
    clusters = [clustering.clusters[label] for label in np.unique(labels[~is_outlier])]
    centers = np.array([np.median(points[labels == c.label], axis=0) for c in clusters])
    names = [f"{c.label}: {', '.join(c.keywords[:_KEYWORDS_PER_LABEL])}" for c in clusters]
    annotate_points(figure, axes, centers, names, _MAX_LABELS)
    return figure
