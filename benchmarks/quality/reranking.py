"""MRR@10 of BM25, and of its top 50 after the server's reranking, on each passage set.

python -m benchmarks.quality.reranking DATA_DIR/real
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import malstm
from benchmarks.quality.systems import Bm25System
from benchmarks.quality.tasks import TOP_K, Ranking, evaluate_test_set, load_test_sets, rank_scores
from malstm.search.reranking import rerank_texts

CANDIDATE_COUNT = 50


@dataclass
class RerankedBm25System(Bm25System):
    model: malstm.Model

    def search(self, corpus: list[str], queries: list[str]) -> list[Ranking]:
        candidates = rank_scores(self.compute_scores(corpus, queries), CANDIDATE_COUNT)
        rankings = []
        for query, ranking in zip(queries, candidates, strict=True):
            hits = rerank_texts(self.model, query, [corpus[position] for position, _ in ranking])
            rankings.append([(ranking[hit.id][0], hit.score) for hit in hits[:TOP_K]])
        return rankings


def main(directory: Path) -> None:
    systems = Bm25System(), RerankedBm25System(malstm.load())
    print("| | bm25s | reranked |\n|---|---|---|")
    for name, test_set in load_test_sets(directory).items():
        if "passages" in name + test_set["family"]:
            metrics = [evaluate_test_set(each, test_set)[test_set["family"]] for each in systems]
            print(f"| {name} | {metrics[0]:.3f} | {metrics[1]:.3f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
