"""Zero-shot quality of the embeddings alone on the classic similarity sets, beside baselines.

python -m benchmarks.similarity DATA_DIR [--split dev] [--model DIR] [--no-baselines]
"""

import argparse
import csv
from pathlib import Path

import numpy as np

import malstm
from benchmarks import baselines
from malstm.compute.matrices import (
    compute_manhattan_distances,
    compute_paired_distances,
    normalize_l2,
)
from malstm.metrics.statistics import compute_roc_auc, compute_spearman

GRADED_FILES = {  # (test split, development split)
    "STS-B": ("stsb/sts-test.csv", "stsb/sts-dev.csv"),
    "SICK": ("sick/SICK_test_annotated.txt", "sick/SICK_train.txt"),
    "STS-B zh": ("zh/stsb_zh_cnsd/STS-B.test.data", "zh/stsb_zh_cnsd/STS-B.valid.data"),
    "LCQMC": ("zh/lcqmc/test.txt", "zh/lcqmc/dev.txt"),
}
CONTRASTS = Path(__file__).with_name("contrasts_dev.tsv")


def read_triples(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def compute_metrics(
    encode: baselines.EncodeFunction, data_directory: Path, *, cosine: bool, dev: bool
) -> dict[str, float]:
    """`encode` returns unit-length embeddings. With `dev`, no test split is opened."""

    def score_pairs(a: list[str], b: list[str]) -> np.ndarray:
        u, v = encode(a), encode(b)
        return np.vecdot(u, v) if cosine else -compute_paired_distances(u, v)

    def compute_triple_accuracy(path: Path) -> float:
        rows = read_triples(path)
        anchors, positives, negatives = (
            [row[name] for row in rows] for name in ("anchor", "same_meaning", "other_meaning")
        )
        return float(np.mean(score_pairs(anchors, positives) > score_pairs(anchors, negatives)))

    metrics = {}
    for name, files in GRADED_FILES.items():
        pairs = malstm.read_pairs(data_directory / files[dev])
        metrics[name] = compute_spearman(score_pairs(pairs.a, pairs.b), pairs.scores)

    examples = malstm.read_pairs(data_directory / "banking77/train.csv")
    if dev:
        is_query = np.arange(len(examples)) % 8 == 0
        queries, examples = (examples.take(np.flatnonzero(mask)) for mask in (is_query, ~is_query))
    else:
        queries = malstm.read_pairs(data_directory / "banking77/test.csv")
    u, v = encode(queries.a), encode(examples.a)
    nearest = (-(u @ v.T) if cosine else compute_manhattan_distances(u, v)).argmin(axis=1)
    metrics["Banking77"] = float(np.mean(np.array(examples.b)[nearest] == np.array(queries.b)))

    if not dev:  # these have no development split
        pairs = malstm.read_pairs(data_directory / "paws/dev.tsv")
        metrics["PAWS"] = compute_roc_auc(score_pairs(pairs.a, pairs.b), pairs.scores)
        metrics["30 triples"] = compute_triple_accuracy(data_directory / "../cases/contrasts.tsv")
    metrics["600 triples"] = compute_triple_accuracy(CONTRASTS)
    return metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["test", "dev"], default="test")
    parser.add_argument("--model")
    parser.add_argument("--no-baselines", action="store_true")
    arguments = parser.parse_args()
    model = malstm.load(arguments.model)
    encoders = {"malstm": model.encode, "malstm, by cosine": model.encode}
    if not arguments.no_baselines:
        model2vec = baselines.load_model2vec()
        encoders |= {
            "model2vec": lambda texts: normalize_l2(model2vec.encode(texts)),
            "WordLlama": baselines.load_wordllama(),
            "all-MiniLM-L6-v2": baselines.load_cached_transformer(baselines.MINILM),
            "multilingual MiniLM-L12": baselines.load_cached_transformer(baselines.MULTILINGUAL),
        }
    for name, encode in encoders.items():
        metrics = compute_metrics(
            encode, arguments.data, cosine=name != "malstm", dev=arguments.split == "dev"
        )
        if name == "malstm":
            print("| |", " | ".join(metrics), "|\n" + "|---" * (len(metrics) + 1) + "|")
        cells = (f"{value:.3f}" for value in metrics.values())
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
