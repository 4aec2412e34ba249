"""Metrics that the stages print. The benchmark is a check: no setting is chosen on it."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

VALIDATION_MODULUS = 40


def select_validation_rows(table: pa.Table) -> np.ndarray:
    """Return a mask of the held-out rows: 1 group in 40, and 1 in 10 of the graded pairs."""
    groups, is_graded = table["group"].to_numpy(), pc.equal(table["kind"], "stsb").to_numpy()
    return groups % np.where(is_graded, 10, VALIDATION_MODULUS) == 0


def read_benchmark(work_directory: Path, language: str | None = None) -> pa.Table:
    table = pq.read_table(work_directory / "benchmark.parquet")
    is_chinese = pc.starts_with(table["family"], "zh").to_numpy()
    return table if language is None else table.filter(is_chinese == (language == "zh"))


def format_benchmark_metrics(benchmark: pa.Table, scores: np.ndarray) -> str:
    """Return the metric of each set and each family's mean, given a score for each row."""
    names, values, families = benchmark["name"].to_numpy(), {}, defaultdict(list)
    for name in np.unique(names):
        rows = np.flatnonzero(names == name)
        labels, first = benchmark["label"].to_numpy()[rows], int(rows[0])
        if benchmark["kind"][first].as_py() == "triples":
            values[name] = np.mean(scores[rows[::2]] > scores[rows[1::2]])
        elif len(set(labels)) == 2:
            values[name] = roc_auc_score(labels, scores[rows])
        else:
            values[name] = spearmanr(labels, scores[rows]).statistic
        families[benchmark["family"][first].as_py().upper()].append(values[name])
    means = {family: np.mean(members) for family, members in families.items()}
    return " ".join(f"{name}={value:.3f}" for name, value in (means | values).items())
