"""The metric of each kind of test set, and the means by family and by language."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

type TestSet = dict[str, Any]
type Ranking = list[tuple[int, float]]  # (corpus position, score), best first
type SetResult = dict[str, float]  # metric by family: the set's own, and possibly "scope"

LANGUAGE_FAMILIES = {
    "en": ("intent", "dup", "graded", "order", "passages", "records", "typos"),
    "zh": ("zh_intent", "zh_dup", "zh_passages"),
}
TOP_K = 10


class System(Protocol):
    """A text matcher under test."""

    def search(self, corpus: list[str], queries: list[str]) -> list[Ranking]:
        """Return up to TOP_K hits for each query."""

    def score(self, a: list[str], b: list[str]) -> np.ndarray:
        """Return the similarity of each pair."""


def load_test_sets(directory: Path) -> dict[str, TestSet]:
    return {path.stem: json.loads(path.read_bytes()) for path in sorted(directory.glob("*.json"))}


def evaluate_test_set(system: System, test_set: TestSet) -> SetResult:
    if test_set["kind"] == "classes":
        return _evaluate_classes(system, test_set)
    evaluate = {"search": _compute_mrr, "pairs": _evaluate_pairs, "triples": _evaluate_triples}
    return {test_set["family"]: float(evaluate[test_set["kind"]](system, test_set))}


def average_by_family(results: dict[str, SetResult]) -> dict[str, float]:
    """Return each family's mean, preceded by the mean of each language that is complete."""
    values = defaultdict(list)
    for result in results.values():
        for family, value in result.items():
            values[family].append(value)
    order = [*LANGUAGE_FAMILIES["en"], *LANGUAGE_FAMILIES["zh"], "scope"]
    means = {family: float(np.mean(values[family])) for family in order if family in values}
    return {
        language: float(np.mean([means[family] for family in families]))
        for language, families in LANGUAGE_FAMILIES.items()
        if means.keys() >= set(families)
    } | means


def rank_scores(scores: np.ndarray, k: int = TOP_K) -> list[Ranking]:
    """Convert a (query_count, corpus_size) matrix to rankings. Ties keep the corpus order."""
    order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    best = np.take_along_axis(scores, order, axis=1)
    return [list(zip(*row, strict=True)) for row in zip(order.tolist(), best.tolist(), strict=True)]


def _evaluate_classes(system: System, test_set: TestSet) -> SetResult:
    corpus, labels = zip(*test_set["train"], strict=True)
    queries, expected_labels = zip(*test_set["test"], strict=True)
    rankings = system.search(list(corpus), [*queries, *test_set["out_of_scope"]])
    correct = [
        bool(ranking) and labels[ranking[0][0]] == expected
        for ranking, expected in zip(rankings, expected_labels, strict=False)
    ]
    result = {test_set["family"]: float(np.mean(correct))}
    if test_set["out_of_scope"]:
        top_scores = [ranking[0][1] if ranking else 0.0 for ranking in rankings]
        result["scope"] = float(roc_auc_score(np.arange(len(rankings)) < len(queries), top_scores))
    return result


def _compute_mrr(system: System, test_set: TestSet) -> float:
    queries, relevant_positions = zip(*test_set["queries"], strict=True)
    rankings = system.search(test_set["corpus"], list(queries))
    reciprocal_ranks = [
        next((1 / rank for rank, (position, _) in enumerate(ranking, 1) if position in relevant), 0)
        for ranking, relevant in zip(rankings, relevant_positions, strict=True)
    ]
    return np.mean(reciprocal_ranks)


def _evaluate_pairs(system: System, test_set: TestSet) -> float:
    a, b, labels = map(list, zip(*test_set["pairs"], strict=True))
    scores = system.score(a, b)
    return roc_auc_score(labels, scores) if len(set(labels)) == 2 else spearmanr(labels, scores)[0]


def _evaluate_triples(system: System, test_set: TestSet) -> float:
    anchors, paraphrases, negatives = map(list, zip(*test_set["triples"], strict=True))
    positive, negative = np.split(system.score(anchors * 2, paraphrases + negatives), 2)
    return np.mean(positive > negative)
