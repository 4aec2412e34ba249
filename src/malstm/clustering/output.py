"""The tables that describe a `Clustering`."""

from typing import Any

from malstm.clustering.clusters import Cluster, Clustering

SUMMARY_COLUMNS = ("cluster", "size", "keywords", "exemplar", "exemplar_position")


def build_summary_rows(result: Clustering) -> list[tuple[int, int, str, str, int]]:
    """Return one row of SUMMARY_COLUMNS for each cluster."""
    return [
        (c.label, c.size, _join_keywords(c), c.exemplar, c.exemplar_position)
        for c in result.clusters
    ]


def build_cluster_columns(result: Clustering) -> dict[str, list[Any]]:
    """Return the columns to append to the input, with one value for each text."""
    labels = result.labels.tolist()
    keywords = [*map(_join_keywords, result.clusters), ""]  # the outliers' -1 selects the last
    return {"cluster": labels, "cluster_keywords": [keywords[label] for label in labels]}


def _join_keywords(cluster: Cluster) -> str:
    return ", ".join(cluster.keywords)
