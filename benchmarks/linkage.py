"""Record linkage beside RapidFuzz and TF-IDF.

python -m benchmarks.linkage DATA_DIR [quality | reviewed | speed] [--rows N]

The tasks come from DATA_DIR/real: a fifth of the queries lose their partner, and another fifth are
removed. malstm runs at its defaults. Each baseline is one-to-one, and gets the threshold that is
best for the task, which takes labels.
"""

import argparse
import json
import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz import fuzz, process, utils
from sklearn.feature_extraction.text import TfidfVectorizer

import malstm
from benchmarks.overlap import add_typo, drop_word

type BestMatches = tuple[np.ndarray, np.ndarray]  # each left row's best right row, and its score

TASK_NAMES = ("abt_buy", "dblp_acm")
SPEED_SOURCES = (
    "products_bestbuy",
    "products_amazon_in",
    "products_wands",
    "products_pricerunner",
    "company_names",
)
BASELINE_SAMPLE_SIZE = 1000
CHUNK_SIZE = 250


class Task(NamedTuple):
    left: list[str]
    right: list[str]
    partners: list[set[int]]


def load_task(data_directory: Path, name: str) -> Task:
    data = json.loads((data_directory / "real" / f"{name}.json").read_bytes())
    removed = {row for _, rows in data["queries"][::5] for row in rows}
    kept = [row for row in range(len(data["corpus"])) if row not in removed]
    positions = {row: position for position, row in enumerate(kept)}
    queries = [query for number, query in enumerate(data["queries"]) if number % 5 != 1]
    return Task(
        [text for text, _ in queries],
        [data["corpus"][row] for row in kept],
        [{positions[row] for row in rows if row in positions} for _, rows in queries],
    )


def compute_f1(predicted: Sequence[int | None], partners: list[set[int]]) -> float:
    correct_count = sum(row in rows for row, rows in zip(predicted, partners, strict=True))
    predicted_count = sum(row is not None for row in predicted)
    return 2 * correct_count / (predicted_count + sum(map(bool, partners)))


def compute_best_f1(best: BestMatches, partners: list[set[int]]) -> tuple[float, float]:
    """Return the highest F1 over all thresholds, and that threshold."""
    rows, scores = best
    order = np.argsort(-scores, kind="stable")
    order = order[np.sort(np.unique(rows[order], return_index=True)[1])]  # one-to-one
    correct_counts = np.cumsum([rows[row] in partners[row] for row in order])
    f1 = 2 * correct_counts / (np.arange(1, len(order) + 1) + sum(map(bool, partners)))
    return float(f1.max()), float(scores[order[f1.argmax()]])


def find_best_matches(score_chunk: Callable[[slice], np.ndarray], row_count: int) -> BestMatches:
    chunks = (score_chunk(slice(s, s + CHUNK_SIZE)) for s in range(0, row_count, CHUNK_SIZE))
    rows, scores = zip(*((c.argmax(axis=1), c.max(axis=1)) for c in chunks), strict=True)
    return np.concatenate(rows), np.concatenate(scores)


def prepare_tfidf(right: list[str]) -> Callable[[list[str]], np.ndarray]:
    vectorizer = TfidfVectorizer(
        analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True, dtype=np.float32
    )
    matrix = vectorizer.fit_transform(right).T.tocsr()
    return lambda left: (vectorizer.transform(left) @ matrix).toarray()


def prepare_rapidfuzz(scorer: Any, right: list[str]) -> Callable[[list[str]], np.ndarray]:
    options = {"scorer": scorer, "processor": utils.default_process, "workers": -1}
    return lambda left: process.cdist(left, right, **options) / 100


BASELINES = {
    "Character TF-IDF": prepare_tfidf,
    "RapidFuzz, token_set_ratio": partial(prepare_rapidfuzz, fuzz.token_set_ratio),
    "RapidFuzz, token_sort_ratio": partial(prepare_rapidfuzz, fuzz.token_sort_ratio),
}


def run_baseline(name: str, left: list[str], right: list[str]) -> tuple[BestMatches, float, float]:
    """Also return the seconds for indexing and for matching."""
    start = time.perf_counter()
    score_texts = BASELINES[name](right)
    middle = time.perf_counter()
    best = find_best_matches(lambda rows: score_texts(left[rows]), len(left))
    return best, middle - start, time.perf_counter() - middle


def print_quality(data_directory: Path) -> None:
    print("| Task | System | F1 | Seconds |\n|---|---|---|---|")
    for name in TASK_NAMES:
        left, right, partners = load_task(data_directory, name)
        malstm.link_records(left[:50], right[:50])
        for label, options in (("malstm", {}), ("malstm, one_to_one", {"one_to_one": True})):
            start = time.perf_counter()
            links = malstm.link_records(left, right, **options).links
            seconds = time.perf_counter() - start
            f1 = compute_f1([link.right for link in links], partners)
            errors = [k for k in links if k.right not in (partners[k.left] or {None})]
            note = (
                f"{np.mean([k.needs_review for k in links]):.0%} of rows marked, with "
                f"{sum(k.needs_review for k in errors)} of {len(errors)} errors"
            )
            print(f"| {name} | {label} | {f1:.3f} ({note}) | {seconds:.1f} |")
        for baseline in BASELINES:
            best, *seconds_by_stage = run_baseline(baseline, left, right)
            f1, threshold = compute_best_f1(best, partners)
            seconds = sum(seconds_by_stage)
            print(f"| {name} | {baseline} | {f1:.3f} (at {threshold:.2f}) | {seconds:.1f} |")


def print_reviewed(data_directory: Path) -> None:
    """F1 on a random half of the left rows, given answers from the other half."""
    print("| Task | No reviews | 100 matches | All matches | All answers |\n" + "|---" * 5 + "|")
    for name in TASK_NAMES:
        left, right, partners = load_task(data_directory, name)
        known_rows, test_rows = np.array_split(np.random.default_rng(0).permutation(len(left)), 2)
        answers = [(row, min(partners[row], default=None)) for row in known_rows]
        matches = [answer for answer in answers if answer[1] is not None]
        cells = []
        for reviewed in ([], matches[:100], matches, answers):
            links = malstm.link_records(left, right, reviewed=reviewed).links
            f1 = compute_f1([links[r].right for r in test_rows], [partners[r] for r in test_rows])
            cells.append(f"{f1:.3f} ({len(reviewed)})")
        print(f"| {name} |", " | ".join(cells), "|")


def print_speed(data_directory: Path, row_count: int) -> None:
    """Product and company names, of which four fifths recur with a typo and a dropped word."""
    import pyarrow.parquet

    filters = [("source", "in", SPEED_SOURCES), ("edited", "=", False)]
    table = pyarrow.parquet.read_table(data_directory / "broad/en_texts.parquet", filters=filters)
    rng, texts = random.Random(0), sorted({t for t in table["text"].to_pylist() if len(t) > 3})
    texts = rng.sample(texts, min(len(texts), row_count * 6 // 5))
    right, left = (
        texts[:row_count],
        [add_typo(drop_word(t, rng) or t, rng) for t in texts[-row_count:]],
    )
    offset = len(texts) - len(left)
    partners = [{row} if row < len(right) else set() for row in range(offset, len(texts))]
    malstm.link_records(left[:50], right[:50])
    start, cpu_start = time.perf_counter(), time.process_time()
    links = malstm.link_records(left, right).links
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    print(f"| {len(left):,} against {len(right):,} rows | Seconds |\n|---|---|")
    f1 = compute_f1([link.right for link in links], partners)
    print(f"| malstm | {seconds:.1f} ({cpu_seconds:.1f} of CPU; F1 {f1:.3f}) |")
    for baseline in BASELINES:
        sample = left[:BASELINE_SAMPLE_SIZE]
        _, index_seconds, match_seconds = run_baseline(baseline, sample, right)
        seconds = index_seconds + match_seconds * len(left) / len(sample)
        print(f"| {baseline} | {seconds:.0f}, extrapolated from {len(sample):,} rows |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "mode", nargs="?", default="quality", choices=["quality", "reviewed", "speed"]
    )
    parser.add_argument("--rows", type=int, default=100_000, help="of each table, for speed")
    arguments = parser.parse_args()
    if arguments.mode == "speed":
        print_speed(arguments.data, arguments.rows)
    else:
        {"quality": print_quality, "reviewed": print_reviewed}[arguments.mode](arguments.data)


if __name__ == "__main__":
    main()
