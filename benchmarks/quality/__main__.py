"""Quality on real jobs, by family and by set, beside the baselines.

python -m benchmarks.quality DATA_DIR [--model DIR] [--family NAME ...] [--no-baselines]

DATA_DIR holds the test sets as JSON files, directly or under `real`. The baselines' results are
cached by the content of each set.
"""

import argparse
import hashlib
import json
from pathlib import Path

import malstm
from benchmarks.quality.systems import BASELINES, MalstmSystem
from benchmarks.quality.tasks import (
    SetResult,
    TestSet,
    average_by_family,
    evaluate_test_set,
    load_test_sets,
)
from malstm.filesystem.atomic_writes import open_atomic_file
from malstm.filesystem.cache import get_cache_directory


def evaluate_baseline(name: str, test_set: TestSet) -> SetResult:
    digest = hashlib.sha256(json.dumps([name, test_set]).encode()).hexdigest()
    path = get_cache_directory("benchmarks") / "quality" / f"{digest}.json"
    if not path.exists():
        result = evaluate_test_set(BASELINES[name](), test_set)
        with open_atomic_file(path) as file:
            file.write(json.dumps(result).encode())
    return json.loads(path.read_bytes())


def print_table(columns: dict[str, dict[str, float]]) -> None:
    """Print Markdown with one column for each system."""
    print("| |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 1) + "|")
    for row in next(iter(columns.values())):
        print(f"| {row} |", " | ".join(f"{values[row]:.3f}" for values in columns.values()), "|")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", help="a model directory; default: the bundled model")
    parser.add_argument("--family", nargs="+", help="evaluate only these families")
    parser.add_argument("--no-baselines", action="store_true")
    parser.add_argument(
        "--embeddings", action="store_true", help="also evaluate the embeddings alone"
    )
    arguments = parser.parse_args()
    test_sets = {
        name: test_set
        for name, test_set in (
            load_test_sets(arguments.data / "real") or load_test_sets(arguments.data)
        ).items()
        if not arguments.family or test_set["family"] in arguments.family
    }
    if not test_sets:
        parser.error(f"found no matching test sets in {arguments.data}")

    model = malstm.load(arguments.model)
    systems = {"malstm": MalstmSystem(model)}
    if arguments.embeddings:
        systems["malstm, embeddings"] = MalstmSystem(
            model, {"mode": "vector"}, {"cross_encoder": False}
        )
    results = {
        system_name: {name: evaluate_test_set(system, each) for name, each in test_sets.items()}
        for system_name, system in systems.items()
    }
    for baseline in () if arguments.no_baselines else BASELINES:
        results[baseline] = {
            name: evaluate_baseline(baseline, test_set) for name, test_set in test_sets.items()
        }
    print_table({system: average_by_family(by_set) for system, by_set in results.items()})
    print_table(
        {
            system: {
                f"{family}: {name}": value
                for name, result in by_set.items()
                for family, value in result.items()
            }
            for system, by_set in results.items()
        }
    )


if __name__ == "__main__":
    main()
