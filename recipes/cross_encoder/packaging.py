"""The stages that need malstm: exporting its bi-encoder, and finishing the student's weights."""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import malstm
from malstm.cross_encoder.predictor import CrossEncoder, Prediction
from malstm.cross_encoder.weights import CrossEncoderWeights
from malstm.lstm.encoder import Encoder
from recipes.cross_encoder.files import write_arrays, write_json

GRID_STEP_COUNT = 10
THRESHOLDS = (0.5, 0.7, 0.8, 0.9, 0.95)


def find_canonical_ids(embeddings: np.ndarray) -> np.ndarray:
    """Map the trailing tokens that repeat an earlier embedding (Traditional Chinese) to its id."""
    first_ids: dict[bytes, int] = {}
    ids = np.array([first_ids.setdefault(row.tobytes(), i) for i, row in enumerate(embeddings)])
    row_count = ids.max() + 1
    return np.concatenate([np.arange(row_count), ids[row_count:]]).astype(np.int32)


def export_bi_encoder(model: malstm.Model, work_directory: Path) -> None:
    """Write the vocabulary and the weights of `model`, a quantized, gated bi-encoder."""
    (work_directory / "tokenizer.json").write_text(model.tokenizer.to_json(), encoding="utf-8")
    write_json(model.tokenizer.pieces, work_directory / "pieces.json")
    np.save(work_directory / "canonical_ids.npy", find_canonical_ids(model.weights.embeddings))
    write_arrays(model.weights.get_arrays(), work_directory / "bi_encoder.npz")


def select_validation_tasks(table: pa.Table) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return the rows and the labels of each task: booleans, or graded similarities."""
    targets = {name: table[f"target_{name}"].to_numpy() for name in ("duplicate", "similarity")}
    is_labeled = np.isfinite(targets["duplicate"] + targets["similarity"])
    tasks = {
        "graded, human labels": ("^stsb", table["similarity"].to_numpy()),
        "graded, mined": ("^mined/(near|keywords)", targets["similarity"]),
        "duplicates, mined": ("^mined/(near|keywords)", targets["duplicate"] > 0.5),
        "contrasts, written": ("^written/(?:[^s])", table["duplicate"].to_numpy() > 0.5),
    }
    selected = {}
    for name, (pattern, labels) in tasks.items():
        rows = np.flatnonzero(
            pc.match_substring_regex(table["kind"], pattern).to_numpy() & is_labeled
        )
        if len(np.unique(labels[rows])) > 1:
            selected[name] = rows, labels[rows]
    return selected


def compute_metric(labels: np.ndarray, scores: np.ndarray) -> float:
    """Return the ROC AUC for boolean `labels`, else Spearman's correlation."""
    return roc_auc_score(labels, scores) if labels.dtype == bool else spearmanr(labels, scores)[0]


def fit_combination(prediction: Prediction, table: pa.Table) -> np.ndarray:
    """Return the convex combination with the best mean metric over the validation tasks."""
    tasks = select_validation_tasks(table)

    def compute_metrics(combination: np.ndarray) -> dict[str, float]:
        scores = prediction.combine(combination)
        return {
            name: compute_metric(labels, scores[rows]) for name, (rows, labels) in tasks.items()
        }

    grid = [
        np.array([*steps, 0], np.float32) / GRID_STEP_COUNT
        for steps in product(range(GRID_STEP_COUNT + 1), repeat=3)
        if sum(steps) == GRID_STEP_COUNT
    ]
    best = max(grid, key=lambda combination: sum(compute_metrics(combination).values()))
    print("combination", best, {name: f"{x:.3f}" for name, x in compute_metrics(best).items()})
    return best


def print_threshold_metrics(prediction: Prediction, table: pa.Table) -> None:
    """Print the precision and the recall of the duplicate probability on the validation tasks."""
    for name, (rows, labels) in select_validation_tasks(table).items():
        for threshold in THRESHOLDS if labels.dtype == bool else ():
            is_merged = prediction.duplicate[rows] >= threshold
            correct_count = (is_merged & labels).sum()
            precision, recall = (correct_count / max(x.sum(), 1) for x in (is_merged, labels))
            print(f"{name}: {threshold=} {precision=:.3f} {recall=:.3f}")


def finish_weights(model: malstm.Model, work_directory: Path, name: str) -> CrossEncoderWeights:
    """Return the student `name`, quantized and with its combination fitted."""
    arrays = {**np.load(work_directory / f"{name}.npz"), "combination": np.zeros(4, np.float32)}
    weights = CrossEncoderWeights.from_arrays(arrays).quantize()
    table = pq.read_table(work_directory / "validation.parquet")
    table = table.filter(pc.match_substring_regex(table["kind"], "^(stsb|mined|written)"))
    cross_encoder = CrossEncoder(weights, model.tokenizer, Encoder(model.weights))
    prediction = cross_encoder.predict(table["a"].to_pylist(), table["b"].to_pylist())
    print_threshold_metrics(prediction, table)
    return replace(weights, combination=fit_combination(prediction, table))
