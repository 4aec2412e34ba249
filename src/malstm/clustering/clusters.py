"""`cluster_texts`: clusters of texts, with their sizes, exemplars and keywords."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from malstm.clustering import communities
from malstm.clustering.keywords import extract_keywords
from malstm.clustering.neighbors import Neighbors, Sample
from malstm.errors import InputError
from malstm.features.extraction import extract_dense_features
from malstm.features.sparse import Integers
from malstm.model import Model, resolve_model
from malstm.progress import report_progress
from malstm.search.encoding import validate_texts
from malstm.text.cleanup import clean_texts
from malstm.text.rules import compute_text_key

OUTLIER = -1
MAX_SAMPLE_SIZE = 12_288  # distinct texts in the graph; the others are assigned to its communities
MAX_GRANULARITY = 100
_MAX_DESCRIBED_TEXTS = 200  # per cluster, for its exemplar and keywords
_TEXTS_PER_MIN_SIZE, _MIN_SIZE_RANGE = 20, (2, 5)


@dataclass(frozen=True)
class Cluster:
    """`exemplar` is the most central text, which is at `exemplar_position` in the input."""

    label: int
    size: int
    exemplar: str
    exemplar_position: int
    keywords: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Clustering:
    """`labels[i]` is the index in `clusters` of text i, or -1. The largest cluster is first."""

    labels: Integers
    clusters: tuple[Cluster, ...]

    @property
    def outliers(self) -> Integers:
        """The positions of the texts that are in no cluster."""
        return np.flatnonzero(self.labels == OUTLIER)

    def __repr__(self) -> str:
        return (
            f"Clustering({len(self.labels):,} texts, {len(self.clusters):,} clusters, "
            f"{len(self.outliers):,} outliers)"
        )


def cluster_texts(
    texts: Iterable[str],
    model: Model | None = None,
    *,
    granularity: float = 1.0,
    min_cluster_size: int | None = None,
) -> Clustering:
    """Cluster `texts` by meaning and wording. The result is deterministic.

    A higher `granularity` gives more and smaller clusters. The texts of a cluster below
    `min_cluster_size` (default: 5, or fewer for under 100 texts) are outliers, as are blank texts.
    """
    if isinstance(texts, str):
        raise InputError("expected a sequence of `texts`, got one string")
    validate_options(granularity, min_cluster_size)
    model, items = resolve_model(model), validate_texts(texts)
    if min_cluster_size is None:
        min_cluster_size = int(np.clip(len(items) // _TEXTS_PER_MIN_SIZE, *_MIN_SIZE_RANGE))

    report_progress("normalizing", 0)
    cleaned = clean_texts(items)
    positions, distinct_indices = _find_distinct_texts(cleaned)
    distinct_texts = [cleaned[position] for position in positions.tolist()]
    counts = np.bincount(distinct_indices[distinct_indices >= 0], minlength=len(positions))
    distinct_labels = _label_distinct_texts(model, distinct_texts, counts, granularity)
    distinct_labels = _rank_clusters(distinct_labels, counts, min_cluster_size)
    labels = np.append(distinct_labels, OUTLIER)[distinct_indices]

    sizes = np.bincount(labels[labels != OUTLIER]).tolist()
    members = _select_members(distinct_labels, counts)
    groups = [[distinct_texts[index] for index in indices] for indices in members]
    clusters = []
    for label, keywords in enumerate(extract_keywords(groups, model.tokenizer)):
        features = extract_dense_features(model, groups[label])
        centroid = counts[members[label]].astype(np.float32) @ features
        position = int(positions[members[label][(features @ centroid).argmax()]])
        clusters.append(Cluster(label, sizes[label], items[position], position, keywords))
        report_progress("describing", len(clusters), len(groups))
    return Clustering(labels, tuple(clusters))


def validate_options(granularity: float = 1.0, min_cluster_size: int | None = None) -> None:
    if not isinstance(granularity, Real) or not 0 < float(granularity) <= MAX_GRANULARITY:
        raise InputError(
            f"expected a `granularity` above 0 and up to {MAX_GRANULARITY}, got {granularity!r:.60}"
        )
    if min_cluster_size is not None and (
        not isinstance(min_cluster_size, Integral) or min_cluster_size < 1
    ):
        raise InputError(
            f"expected `min_cluster_size` to be an integer from 1 up, got {min_cluster_size!r:.60}"
        )


def _find_distinct_texts(texts: list[str]) -> tuple[Integers, Integers]:
    """Return each distinct text's first position, and each text's index among them (-1 if blank).

    Copies of a text would be its only neighbors, and disconnect it from the graph. The distinct
    texts are sorted, so that the order of the rows has no effect.
    """
    keys = list(map(compute_text_key, texts))
    first_positions = dict(zip(reversed(keys), range(len(keys) - 1, -1, -1), strict=True))
    first_positions.pop("", None)
    index_by_key = {key: index for index, key in enumerate(sorted(first_positions))}
    return (
        np.array([first_positions[key] for key in index_by_key], np.int64),
        np.array([index_by_key.get(key, -1) for key in keys], np.int64),
    )


def _label_distinct_texts(
    model: Model, texts: list[str], counts: Integers, granularity: float
) -> Integers:
    """Return non-negative labels. A text that is far from all others gets a label of its own."""
    if len(texts) < 2:
        return np.zeros(len(texts), np.int64)
    order = _shuffle_by_count(counts)
    sampled, remaining = np.sort(order[:MAX_SAMPLE_SIZE]), order[MAX_SAMPLE_SIZE:]
    sample = Sample(model, [texts[index] for index in sampled.tolist()])
    neighbor_count = communities.choose_neighbor_count(len(sampled))
    neighbors = sample.find_own_neighbors(neighbor_count)
    report_progress("clustering", 0)
    sample_labels = communities.detect_communities(neighbors, granularity)
    if len(remaining):
        others = sample.find_neighbors([texts[i] for i in remaining.tolist()], neighbor_count)
        neighbors = Neighbors.concatenate([neighbors, others])
    voted = communities.assign_by_vote(neighbors, sample_labels)
    is_outlier = communities.find_outliers(neighbors)
    voted[is_outlier] = len(sampled) + np.arange(np.count_nonzero(is_outlier))
    labels = np.empty_like(voted)
    labels[np.concatenate([sampled, remaining])] = voted
    return labels


def _shuffle_by_count(counts: Integers) -> Integers:
    """Return a seeded permutation in which a text's chance to be next is proportional to count."""
    return (np.random.default_rng(0).exponential(size=len(counts)) / counts).argsort()


def _rank_clusters(labels: Integers, counts: Integers, min_cluster_size: int) -> Integers:
    """Number the clusters by descending size, and label the small ones as outliers."""
    sizes = np.bincount(labels, counts)
    ranks = (-sizes).argsort(kind="stable").argsort()
    return np.where(sizes >= min_cluster_size, ranks, OUTLIER)[labels]


def _select_members(labels: Integers, counts: Integers) -> list[Integers]:
    """Return the indices of a sample of each cluster's distinct texts."""
    order = _shuffle_by_count(counts)
    order = order[labels[order].argsort(kind="stable")]
    starts = labels[order].searchsorted(np.arange(labels.max(initial=OUTLIER) + 1))
    return [np.sort(part[:_MAX_DESCRIBED_TEXTS]) for part in np.split(order, starts)[1:]]
