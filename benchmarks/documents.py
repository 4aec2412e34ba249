"""Document search, threshold calibration and incremental indexing.

    python -m benchmarks.documents DATA_DIR [--model DIR] [--baselines NAME ...] [--speed]

DATA_DIR holds the test sets of `benchmarks.quality`.
"""

import argparse
import json
import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import malstm
from benchmarks.quality.systems import BASELINES, MalstmSystem
from benchmarks.quality.tasks import System, TestSet

PARAGRAPHS_PER_DOCUMENT = 5
DOCUMENT_SETS = ("xquad_en", "xquad_zh", "drcd")
# Whether the paragraphs are shuffled, and what joins them. XQuAD's order keeps an article together.
LAYOUTS = {
    "consecutive": (False, "\n\n"),
    "unrelated": (True, "\n\n"),
    "unrelated, no breaks": (True, " "),
}
HALF_SPLIT_COUNT, TARGET_PRECISION = 100, 0.8
SPEED_FILE_COUNT = 5000


def measure_document_search(
    model: malstm.Model, test_set: TestSet, layout: str, baselines: dict[str, System]
) -> dict[str, float]:
    """Return each system's share of queries whose top hit is in the correct document."""
    paragraphs, (is_shuffled, separator) = test_set["corpus"], LAYOUTS[layout]
    order = np.arange(len(paragraphs))
    if is_shuffled:
        np.random.default_rng(0).shuffle(order)
    groups = order.reshape(-1, PARAGRAPHS_PER_DOCUMENT).tolist()
    documents = [separator.join(paragraphs[i] for i in group) for group in groups]
    queries, relevant_positions = map(list, zip(*test_set["queries"], strict=True))

    def compute_accuracy(top_documents: list[int]) -> float:
        pairs = zip(top_documents, relevant_positions, strict=True)
        return np.mean([not set(groups[top]).isdisjoint(relevant) for top, relevant in pairs])

    def search_texts(system: System, texts: list[str]) -> list[int]:
        return [ranking[0][0] for ranking in system.search(texts, queries)]

    index = malstm.Index(model)
    with tempfile.TemporaryDirectory() as directory:
        write_documents(Path(directory), documents, ".txt")
        index.add_documents(directory)
    passages = list(index.get_rows())
    owners = {passage.id: int(Path(passage.metadata["path"]).stem) for passage in passages}
    accuracies = {
        "add_documents": compute_accuracy([owners[hit.id] for [hit] in index.search(queries, 1)]),
        "unsplit": compute_accuracy(search_texts(MalstmSystem(model), documents)),
    }
    for name, system in baselines.items():
        rows = search_texts(system, [passage.text for passage in passages])
        accuracies[name] = compute_accuracy([owners[passages[row].id] for row in rows])
    return accuracies


def measure_calibration(
    model: malstm.Model, test_set: TestSet, has_labels: bool
) -> dict[str, float]:
    """Calibrate on a random half of the queries, and return the means on the other half.

    Without `has_labels`, the index does not know which of its texts share an answer.
    """
    texts, labels = zip(*test_set["train"], strict=True)
    index = malstm.Index(model)
    index.add(texts, metadata=[{"label": label} for label in labels] if has_labels else None)
    rows = [*test_set["test"], *((text, None) for text in test_set["out_of_scope"])]
    queries = np.array([query for query, _ in rows], object)
    ids = np.array([{i for i, other in enumerate(labels) if other == label} for _, label in rows])
    rng, results = np.random.default_rng(0), []
    for _ in range(HALF_SPLIT_COUNT):
        first, second = np.array_split(rng.permutation(len(rows)), 2)
        index.calibrate_threshold(queries[first], ids[first], TARGET_PRECISION)
        outcomes = list(zip(index.match(queries[second]), ids[second], strict=True))
        precision = np.mean([hit.id in expected for hit, expected in outcomes if hit])
        coverage = np.mean([hit is not None for hit, expected in outcomes if expected])
        results.append((precision, coverage))
    precisions, coverages = np.array(results).T
    return {
        "precision": precisions.mean(),
        "its standard deviation": precisions.std(),
        "in-scope answered": coverages.mean(),
    }


def measure_speed(model: malstm.Model, paragraphs: list[str], suffix: str) -> dict[str, float]:
    """Return the seconds of a first run, of a rerun, and of a rerun with one file changed."""
    picks = np.random.default_rng(0).choice(paragraphs, (SPEED_FILE_COUNT, PARAGRAPHS_PER_DOCUMENT))
    separator = "\n<p>" if suffix == ".html" else "\n\n"
    index = malstm.Index(model)
    malstm.Index(model).add(paragraphs)  # loads the kernels
    with tempfile.TemporaryDirectory() as directory:
        write_documents(Path(directory), list(map(separator.join, picks)), suffix)
        seconds = {name: time_call(index.add_documents, directory) for name in ("first", "rerun")}
        write_documents(Path(directory), ["A changed file."], suffix)
        return seconds | {"one changed": time_call(index.add_documents, directory)}


def write_documents(directory: Path, documents: list[str], suffix: str) -> None:
    for position, document in enumerate(documents):
        (directory / f"{position}{suffix}").write_text(document, "utf-8")


def time_call(function: Callable[[str], object], argument: str) -> float:
    start_time = time.perf_counter()
    function(argument)
    return time.perf_counter() - start_time


def print_row(title: str, values: dict[str, float]) -> None:
    cells = "  ".join(f"{name} {value:.3f}" for name, value in values.items())
    print(f"{title:<36}{cells}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--model", help="a saved model (default: the bundled one)")
    parser.add_argument(
        "--baselines", nargs="*", choices=BASELINES, default=["TF-IDF"], help="on the same passages"
    )
    parser.add_argument("--speed", action="store_true", help="also time indexing")
    arguments = parser.parse_args()
    logging.getLogger("malstm").setLevel(logging.ERROR)
    model = malstm.load(arguments.model)
    baselines = {name: BASELINES[name]() for name in arguments.baselines}

    def load_test_set(name: str) -> TestSet:
        return json.loads((arguments.data_directory / f"{name}.json").read_bytes())

    print(f"Top-1 document, with {PARAGRAPHS_PER_DOCUMENT} paragraphs in each")
    for name in DOCUMENT_SETS:
        for layout in LAYOUTS:
            accuracies = measure_document_search(model, load_test_set(name), layout, baselines)
            print_row(f"{name}, {layout}", accuracies)
    print(f"\nHeld-out half at precision {TARGET_PRECISION}, mean of {HALF_SPLIT_COUNT} splits")
    for title, has_labels in (("labels in metadata", True), ("no metadata", False)):
        results = measure_calibration(model, load_test_set("hint3_curekart"), has_labels)
        print_row(f"hint3_curekart, {title}", results)
    if arguments.speed:
        print(f"\nSeconds to index {SPEED_FILE_COUNT:,} files")
        for suffix in (".txt", ".md", ".html"):
            print_row(suffix, measure_speed(model, load_test_set("xquad_en")["corpus"], suffix))


if __name__ == "__main__":
    main()
