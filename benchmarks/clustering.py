"""`cluster_texts` beside k-means with the true k and HDBSCAN, by adjusted mutual information.

python -m benchmarks.clustering DATA_DIR [--model DIR] [--no-minilm] [--timed-texts N]

DATA_DIR holds the test sets as JSON files, directly or under `real`. All outliers count as one
cluster. The timed texts each join two test texts of one class.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.metrics import adjusted_mutual_info_score

import malstm
from benchmarks import baselines
from benchmarks.quality.tasks import TestSet, load_test_sets

SET_NAMES = ("banking77", "stackoverflow_titles", "hwu64", "smp2019")


def format_result(expected: tuple[str, ...], labels: np.ndarray) -> str:
    ami = adjusted_mutual_info_score(expected, labels)
    return f"{ami:.3f} ({labels.max() + 1}; {np.mean(labels < 0):.0%})"


def create_timed_rows(test_sets: list[TestSet], count: int) -> tuple[list[str], tuple[str, ...]]:
    texts_by_label, rng = defaultdict(list), np.random.default_rng(0)
    rows = [row for test_set in test_sets for row in test_set["test"]]
    for text, label in rows:
        texts_by_label[label].append(text)
    sample = [rows[index] for index in rng.integers(len(rows), size=count)]
    texts = [
        f"{text} {texts_by_label[label][rng.integers(len(texts_by_label[label]))]}"
        for text, label in sample
    ]
    return texts, tuple(label for _, label in sample)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", help="a model directory; default: the bundled model")
    parser.add_argument("--no-minilm", action="store_true")
    parser.add_argument("--timed-texts", type=int, default=100_000, help="0 skips the timing")
    arguments = parser.parse_args()
    test_sets = load_test_sets(arguments.data / "real") or load_test_sets(arguments.data)
    model = malstm.load(arguments.model)
    encoders = {"k-means, true k": model.encode}
    if not arguments.no_minilm:
        encoders["k-means on MiniLM, true k"] = baselines.load_minilm_int8()

    columns = ["AMI (clusters; outliers)", "`cluster_texts`", *encoders, "HDBSCAN"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for name in SET_NAMES:
        texts, expected = zip(*test_sets[name]["test"], strict=True)
        k_means = KMeans(len(set(expected)), n_init=3, random_state=0)
        results = [
            malstm.cluster_texts(texts, model).labels,
            *(k_means.fit_predict(encode(list(texts))) for encode in encoders.values()),
            HDBSCAN(algorithm="brute", copy=True).fit_predict(model.encode(texts)),
        ]
        cells = [format_result(expected, labels) for labels in results]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)

    if arguments.timed_texts:
        sources = [test_sets[name] for name in SET_NAMES[:2]]
        texts, expected = create_timed_rows(sources, arguments.timed_texts)
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        labels = malstm.cluster_texts(texts, model).labels
        seconds = time.perf_counter() - start_time
        cpu_seconds = time.process_time() - start_cpu_time
        print(
            f"\n{len(texts):,} texts ({len(set(texts)):,} distinct): {seconds:.1f} s, "
            f"{cpu_seconds:.1f} s of CPU time; AMI {format_result(expected, labels)}"
        )


if __name__ == "__main__":
    main()
