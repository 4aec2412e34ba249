"""Test-set contamination: recall of planted leaks, and the share of clean rows that are flagged.

python -m benchmarks.overlap DATA_DIR [quality | development | speed]

Each set of distinct texts is split at random into 1,000 test rows and the other side. Then 400 test
rows are planted in the other side, each with one of `PLANTERS`. The other 600 count as clean, so
a near copy that the data set already had counts as a false positive. `development` uses the
training corpus in DATA_DIR/broad, on which the criteria were chosen.
"""

import argparse
import json
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import malstm
from benchmarks.inputs import splice_sentences

type Planter = Callable[[str, list[str], random.Random], tuple[str, str]]

TEST_COUNT, PLANTED_COUNT, MAX_SOURCE_COUNT = 1000, 400, 10_000
TEST_SETS = (
    "quora",
    "stackoverflow_titles",
    "banking77",
    "medical_pairs",
    "xquad_en",
    "lcqmc",
    "drcd",
)
DEVELOPMENT_SOURCES = {
    "en": (
        "reddit_questions",
        "stackoverflow_hse",
        "support_acid_insurance",
        "questions_trivia",
        "reviews_food",
    ),
    "zh": ("questions_zhihu", "cs_ecommerce_jd"),
}
WORD = re.compile(r"[\u4e00-\u9fff]|[^\s\u4e00-\u9fff]+\s*")


def add_typo(text: str, rng: random.Random) -> str:
    letters = [index for index, character in enumerate(text[:-1]) if character.isalpha()] or [0]
    index, letter = rng.choice(letters), text[rng.choice(letters)]
    pair = text[index : index + 2]
    return (
        text[:index]
        + rng.choice([pair[1:], pair[::-1], letter + pair, letter + pair[1:]])
        + text[index + 2 :]
    )


def drop_word(text: str, rng: random.Random) -> str:
    words = WORD.findall(text)
    del words[rng.randrange(len(words))]
    return "".join(words)


def embed_text(text: str, fillers: list[str], rng: random.Random) -> str:
    return " ".join([*rng.sample(fillers, 3), text, *rng.sample(fillers, 3)])


# Each returns the test row and its leak.
PLANTERS: dict[str, Planter] = {
    "copy": lambda text, fillers, rng: (text, f" {text.lower()}"),
    "typo": lambda text, fillers, rng: (text, add_typo(text, rng)),
    "dropped word": lambda text, fillers, rng: (text, drop_word(text, rng)),
    "prefix": lambda text, fillers, rng: (text, f"Question: {text}"),
    "prefix in test": lambda text, fillers, rng: (f"Question: {text}", text),
    "in a paragraph": lambda text, fillers, rng: (text, embed_text(text, fillers, rng)),
}


def load_texts(data_directory: Path, mode: str) -> Iterator[tuple[str, list[str]]]:
    if mode == "development":
        import pyarrow.parquet

        for language, sources in DEVELOPMENT_SOURCES.items():
            for source in sources:
                path = data_directory / "broad" / f"{language}_texts.parquet"
                table = pyarrow.parquet.read_table(
                    path, filters=[("source", "=", source), ("edited", "=", False)]
                )
                yield source, table["text"].to_pylist()
        return
    for name in TEST_SETS:
        data = json.loads((data_directory / "real" / f"{name}.json").read_bytes())
        rows = [row for key in ("pairs", "train", "test", "queries") for row in data.get(key, [])]
        yield name, [row[0] for row in rows]


def plant_leaks(texts: list[str]) -> tuple[list[str], list[str], list[str]]:
    """Return the test rows, the other side, and the planter of each of the first test rows."""
    rng = random.Random(0)
    texts = [texts[row] for row in malstm.deduplicate(texts).kept]
    texts = [text for text in texts if len(WORD.findall(text)) >= 5]
    rng.shuffle(texts)
    test_count = min(TEST_COUNT, len(texts) // 2)
    tests, sources = texts[:test_count], texts[test_count:][:MAX_SOURCE_COUNT]
    names = [
        [*PLANTERS][row % len(PLANTERS)] for row in range(test_count * PLANTED_COUNT // TEST_COUNT)
    ]
    fillers = sources.copy()
    for row, name in enumerate(names):
        tests[row], leak = PLANTERS[name](tests[row], fillers, rng)
        sources.append(leak)
    rng.shuffle(sources)
    return tests, sources, names


def flag_shared_ngrams(tests: list[str], sources: list[str], length: int = 8) -> set[int]:
    """The usual baseline: a row is flagged if it shares `length` consecutive words."""

    def list_ngrams(text: str) -> list[tuple[str, ...]]:
        words = re.findall(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+", text.lower())
        return [tuple(words[i : i + length]) for i in range(max(len(words) - length + 1, 1))]

    ngrams = {ngram for source in sources for ngram in list_ngrams(source)}
    return {row for row, text in enumerate(tests) if not ngrams.isdisjoint(list_ngrams(text))}


def print_quality(data_directory: Path, mode: str) -> None:
    print(
        "| Set | Found | Clean flagged | Clean, as paraphrase | `dedup --against` | Shared 8-gram |"
    )
    print("|---" * 6 + "|")
    planted_counts, found_counts = Counter[str](), Counter[str]()
    for name, texts in load_texts(data_directory, mode):
        tests, sources, planters = plant_leaks(texts)
        matches = malstm.find_overlap(tests, sources).matches
        flagged = {match.position for match in matches if match.kind != "paraphrase"}
        planted_counts.update(planters)
        found_counts.update(planter for row, planter in enumerate(planters) if row in flagged)
        cells = []
        for rows in (
            flagged,
            {match.position for match in matches} - flagged,
            set(malstm.deduplicate(tests, against=sources).dropped),
            flag_shared_ngrams(tests, sources),
        ):
            found_count = sum(row < len(planters) for row in rows)
            clean_share = (len(rows) - found_count) / (len(tests) - len(planters))
            cells.append((f"{found_count / len(planters):.1%}", f"{clean_share:.1%}"))
        print(f"| {name} |", " | ".join([*cells[0], cells[1][1], *map(" / ".join, cells[2:])]), "|")
    print("\n| Planted as | Found |\n|---|---|")
    for planter, count in planted_counts.items():
        print(f"| {planter} | {found_counts[planter] / count:.1%} |")


def print_speed(data_directory: Path, source_count: int) -> None:
    texts = splice_sentences(data_directory, "en", 10_000 + source_count)
    tests, sources = texts[:10_000], texts[10_000:]
    malstm.find_overlap(tests[:100], tests[:100])
    print(f"| 10,000 against {source_count:,} sentences | Seconds | CPU seconds |\n|---|---|---|")
    for name, run in {
        "malstm": lambda: malstm.find_overlap(tests, sources),
        "malstm, no paraphrases": lambda: malstm.find_overlap(tests, sources, paraphrases=False),
        "Shared 8-gram": lambda: flag_shared_ngrams(tests, sources),
    }.items():
        start, cpu_start = time.perf_counter(), time.process_time()
        run()
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        print(f"| {name} | {seconds:.1f} | {cpu_seconds:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "mode", nargs="?", default="quality", choices=["quality", "development", "speed"]
    )
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the other side, for speed")
    arguments = parser.parse_args()
    if arguments.mode == "speed":
        print_speed(arguments.data, arguments.rows)
    else:
        print_quality(arguments.data, arguments.mode)


if __name__ == "__main__":
    main()
