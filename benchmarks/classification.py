"""`train_classifier` on the intent sets, beside nearest neighbor and logistic regression.

python -m benchmarks.classification DATA_DIR [--model DIR] [--no-minilm]

DATA_DIR holds the test sets as JSON files, directly or under `real`.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import malstm
from benchmarks import baselines
from benchmarks.quality.__main__ import print_table
from benchmarks.quality.systems import EmbeddingSystem, fit_tfidf_vectorizer
from benchmarks.quality.tasks import TestSet, load_test_sets

type Encode = Callable[[list[str]], np.ndarray]
type Predict = Callable[[list[str], list[str], list[str]], list[str]]  # texts, labels, queries

TIMED_EXAMPLE_COUNT = 1500


def predict_with_classifier(
    model: malstm.Model, texts: list[str], labels: list[str], queries: list[str]
) -> list[str]:
    return malstm.train_classifier(texts, labels, model).predict_labels(queries, threshold=0)


def predict_nearest_neighbor(
    encode: Encode, texts: list[str], labels: list[str], queries: list[str]
) -> list[str]:
    return [labels[row] for row in (encode(queries) @ encode(texts).T).argmax(axis=1)]


def predict_with_regression(
    encode: Encode, texts: list[str], labels: list[str], queries: list[str]
) -> list[str]:
    """Logistic regression on embeddings and character TF-IDF."""
    vectorizer = fit_tfidf_vectorizer(texts)
    training, test = (
        sparse.hstack([vectorizer.transform(part), encode(part)], "csr")
        for part in (texts, queries)
    )
    return list(LogisticRegression(alpha=0.1, max_iter=200).fit(training, labels).predict(test))


def split_rows(rows: list[list[str]]) -> tuple[list[str], list[str]]:
    return [text for text, _ in rows], [label for _, label in rows]


def measure_accuracy(predict: Predict, test_sets: dict[str, TestSet]) -> dict[str, float]:
    results = {}
    for name, test_set in test_sets.items():
        queries, expected = split_rows(test_set["test"])
        predicted = predict(*split_rows(test_set["train"]), queries)
        results[name] = float(np.mean(np.array(predicted) == np.array(expected)))
    english = [results[name] for name in results if test_sets[name]["family"] == "intent"]
    return {"mean of the English sets": float(np.mean(english))} | results


def measure_imbalance(predict: Predict, test_set: TestSet) -> dict[str, float]:
    """Every other class gets 30 more examples, taken from the test rows. The rest keep 3."""
    large_classes = set(sorted({label for _, label in test_set["train"]})[::2])
    training, test, counts = [], [], Counter[str]()
    for row in test_set["train"] + test_set["test"]:
        counts[label := row[1]] += 1
        is_training = counts[label] <= (40 if label in large_classes else 3)
        (training if is_training else test).append(row)
    queries, expected = split_rows(test)
    predicted = np.array(predict(*split_rows(training), queries))
    is_small, is_correct = ~np.isin(expected, list(large_classes)), predicted == np.array(expected)
    return {
        "small classes: accuracy": is_correct[is_small].mean(),
        "small classes: taken by a large one": np.isin(predicted, [*large_classes])[
            is_small
        ].mean(),
        "large classes: accuracy": is_correct[~is_small].mean(),
    }


def print_abstention(model: malstm.Model, test_sets: dict[str, TestSet]) -> None:
    print("| At the default threshold | coverage | precision | out-of-scope recall |")
    print("|---|---|---|---|")
    for name, test_set in test_sets.items():
        classifier = malstm.train_classifier(*split_rows(test_set["train"]), model)
        rows = [
            (text, label if label in classifier.classes else None)
            for text, label in test_set["test"] + [[t, None] for t in test_set["out_of_scope"]]
        ]
        metrics = classifier.evaluate(*zip(*rows, strict=True))
        keys = ("coverage", "precision", "out_of_scope_recall")
        cells = [f"{metrics[key]:.3f}" if key in metrics else "" for key in keys]
        print(f"| {name} |", " | ".join(cells), "|")
    print()


def print_timings(model: malstm.Model, test_set: TestSet) -> None:
    rows = test_set["train"] + test_set["test"]
    sample = np.random.default_rng(0).permutation(len(rows))[:TIMED_EXAMPLE_COUNT]
    texts, labels = split_rows([rows[row] for row in sample])
    train = partial(malstm.train_classifier, texts, labels, model)
    classifier, queries = train(), split_rows(test_set["test"])[0]
    jobs = {
        f"training on {len(texts):,} examples of {len(set(labels))} classes": train,
        f"labeling {len(queries):,} texts": partial(classifier.predict_labels, queries),
        "labeling one text": partial(classifier.predict_labels, queries[0]),
    }
    for name, job in jobs.items():
        print(f"{name}: {baselines.measure_min_seconds(job) * 1000:,.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", help="a model directory; default: the bundled model")
    parser.add_argument("--no-minilm", action="store_true")
    arguments = parser.parse_args()
    all_sets = load_test_sets(arguments.data / "real") or load_test_sets(arguments.data)
    test_sets = {name: s for name, s in all_sets.items() if s["family"].endswith("intent")}
    model = malstm.load(arguments.model)
    systems: dict[str, Predict] = {
        "`train_classifier`": partial(predict_with_classifier, model),
        "Nearest neighbor": partial(predict_nearest_neighbor, model.encode),
        "Regression": partial(predict_with_regression, model.encode),
    }
    if not arguments.no_minilm:
        minilm = EmbeddingSystem(baselines.load_minilm_int8())
        systems["Regression on MiniLM"] = partial(predict_with_regression, minilm.encode_texts)
    print_table({name: measure_accuracy(predict, test_sets) for name, predict in systems.items()})
    banking = test_sets["banking77"]
    print_table({name: measure_imbalance(predict, banking) for name, predict in systems.items()})
    print_abstention(model, test_sets)
    print_timings(model, banking)


if __name__ == "__main__":
    main()
