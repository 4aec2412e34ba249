"""Deduplication beside MinHash (rensa) and semhash.

python -m benchmarks.dedup DATA_DIR [exact | quality | cases | speed] [--texts N] [--model DIR]

`exact` times the default level beside rensa (pip install rensa). The other parts measure
the semantic level. semhash runs with `baselines.load_model2vec`, which has the shape of its
own potion-base-8M, and for quality also with WordLlama, a trained static model.
"""

import argparse
import csv
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import malstm
from benchmarks import baselines
from benchmarks.search import print_duration, sample_sentences

PAIR_SETS = ("quora", "medical_pairs", "paws")
SEMHASH_THRESHOLD = 0.9
THRESHOLDS = (0.7, 0.5)
DUPLICATE_FRACTION = 0.2


def find_dropped_pairs(a: Sequence[str], b: Sequence[str], **options: object) -> np.ndarray:
    """Return, for each pair, whether `deduplicate` drops its second text."""
    pairs = zip(a, b, strict=True)
    return np.array([bool(malstm.deduplicate(pair, **options).groups) for pair in pairs])


def compute_cosines(
    encode: baselines.EncodeFunction, a: Sequence[str], b: Sequence[str]
) -> np.ndarray:
    u, v = encode(a), encode(b)
    return np.vecdot(u, v) / np.sqrt(np.vecdot(u, u) * np.vecdot(v, v)).clip(1e-12)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    print(lines[0], "|---" * len(header) + "|", *lines[1:], "", sep="\n")


def benchmark_exact(model: malstm.Model, data_directory: Path, text_count: int) -> None:
    """Time both tools from a list of texts, of which a fifth are copies, to the duplicate flags."""
    from rensa import RMinHash, RMinHashLSH

    text_count = text_count or 1_000_000
    copy_count = int(DUPLICATE_FRACTION * text_count)
    texts = sample_sentences(data_directory, text_count - copy_count)
    edits = (str, str.lower, lambda text: f" {text}  ", lambda text: text.rstrip(".?!"))
    texts += [edits[row % len(edits)](texts[row]) for row in range(copy_count)]
    malstm.deduplicate(texts[:100])  # compiles or loads the kernels
    with print_duration(f"malstm, {text_count:,} texts"):
        result = malstm.deduplicate(texts)
    print(f"  {result}")
    with print_duration("rensa, 128 permutations of lowercase words"):
        words = [text.lower().split() for text in texts]
        digests = RMinHash.digest_matrix_from_token_sets_rho(words, 128, 0)
        flags = RMinHashLSH(0.8, 128, 8).query_duplicate_flags_matrix_one_shot(digests)
    print(f"  {sum(flags):,} rows have a duplicate, originals included")


def benchmark_quality(model: malstm.Model, data_directory: Path, text_count: int) -> None:
    """Print the semantic level's precision and recall on labeled pairs, beside semhash's."""
    settings = {"malstm, semantic": {"model": model, "level": "semantic"}}
    for threshold in THRESHOLDS:
        settings[f"malstm, threshold {threshold}"] = {"model": model, "threshold": threshold}
    settings["malstm, exact"] = {}
    encoders = {
        "semhash": baselines.load_model2vec().encode,
        "semhash, WordLlama": baselines.load_wordllama(),
    }
    cells: dict[str, list[str]] = {name: [] for name in (*settings, *encoders)}
    for name in PAIR_SETS:
        test_set = json.loads((data_directory / "real" / f"{name}.json").read_bytes())
        a, b, labels = zip(*test_set["pairs"], strict=True)
        is_duplicate = np.array(labels) == 1
        predictions = {tool: find_dropped_pairs(a, b, **each) for tool, each in settings.items()}
        for tool, encode in encoders.items():
            predictions[tool] = compute_cosines(encode, a, b) >= SEMHASH_THRESHOLD
        for tool, dropped in predictions.items():
            precision = f"{is_duplicate[dropped].mean():.2f}" if dropped.any() else "none"
            cells[tool].append(f"{precision} at {dropped[is_duplicate].mean():.2f}")
    print_table(["Precision at recall", *PAIR_SETS], [[tool, *row] for tool, row in cells.items()])


def benchmark_cases(model: malstm.Model, data_directory: Path, text_count: int) -> None:
    """Print how often the semantic level is right on each kind of ../cases/pairs.tsv."""
    with (data_directory.parent / "cases" / "pairs.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    a, b, kinds, labels = ([row[key] for row in rows] for key in ("a", "b", "kind", "same"))
    is_same = np.array(labels) == "1"
    is_correct = find_dropped_pairs(a, b, model=model, level="semantic") == is_same
    groups = {"Distinct pairs kept": ~is_same, "Duplicates merged": is_same}
    groups |= {kind: np.array(kinds) == kind for kind in kinds}
    cells = [[name, f"{is_correct[mask].sum()} of {mask.sum()}"] for name, mask in groups.items()]
    print_table(["Pairs", "Correct"], cells)


def benchmark_speed(model: malstm.Model, data_directory: Path, text_count: int) -> None:
    """Time deduplication with a model from a list of texts, with the models loaded."""
    from semhash import SemHash

    static_model = baselines.load_model2vec()
    texts = sample_sentences(data_directory, text_count or 100_000)
    settings = {"semantic": {"level": "semantic"}, "embeddings alone": {"cross_encoder": False}}
    for name, options in settings.items():
        malstm.deduplicate(texts[:10_000], model, **options)
        with print_duration(f"malstm, {name}"):
            result = malstm.deduplicate(texts, model, **options)
        print(f"  {result}")
    with print_duration("semhash, default"):
        kept = SemHash.from_records(texts, model=static_model).self_deduplicate().selected
    print(f"  {len(kept):,} kept")


def main() -> None:
    parts = {
        "exact": benchmark_exact,
        "quality": benchmark_quality,
        "cases": benchmark_cases,
        "speed": benchmark_speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("part", nargs="?", choices=parts, default="exact")
    parser.add_argument("--texts", type=int, default=0)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    parts[arguments.part](malstm.load(arguments.model), arguments.data_directory, arguments.texts)


if __name__ == "__main__":
    main()
