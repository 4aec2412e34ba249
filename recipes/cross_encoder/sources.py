"""Read the public corpus: labeled pairs, texts to mine, and the benchmark's pairs."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recipes.cross_encoder import pairs
from recipes.cross_encoder.pairs import Label, Pair, build_table, hash_text, read_data_lines

# (Origin prefix, source label): the label and the share of pairs used. The first match wins.
ORIGIN_LABELS = {
    ("written/support", "same_intent"): (Label(1, 0.15, 0.75), 1.0),
    ("pairs/paraphrase_comqa", "same"): (Label(1, 0.5, 0.9), 1.0),
    ("pairs/rewrites_stackexchange", "same"): (Label(1, 0.4), 1.0),
    ("pairs/paraphrase_paranmt", "same"): (Label(1, 0.4), 1.0),
    ("pairs/sku", "same"): (Label(1, 0.6, 0.9), 1.0),
    ("pairs/products", "same"): (Label(1, 0.4), 0.7),
    ("", "same"): (Label(1, 0.15), 1.0),
    ("pairs/products", "different"): (pairs.CHANGED_DETAIL, 0.6),
    ("", "different"): (pairs.CONTRAST, 1.0),
    ("pairs/nli_syntactic_swaps", "neutral"): (pairs.CONTRAST, 1.0),
    ("cannot", "contradicts"): (pairs.CONTRAST, 1.0),
    ("pairs/cnli", "entails"): (pairs.UNKNOWN, 1.0),
    ("", "contradicts"): (Label(0, 0.9), 1.0),
    ("", "neutral"): (Label(0, 0.6), 1.0),
    ("", "entails"): (pairs.UNKNOWN, 1.0),
    ("", "same_intent"): (pairs.UNKNOWN, 1.0),
    ("", "answer"): (pairs.UNRELATED, 0.12),
    ("edit/word", ""): (pairs.UNKNOWN, 0.4),
    ("edit/antonym", ""): (pairs.LIKELY_CONTRAST, 0.4),
    ("edit/negate", ""): (pairs.LIKELY_CONTRAST, 0.8),
    ("edit/delete", ""): (pairs.UNKNOWN, 0.4),
    ("edit/swap", ""): (pairs.LIKELY_CONTRAST, 0.15),
}
TEST_FILES = (
    "stsb/sts-dev.csv",
    "stsb/sts-test.csv",
    "sick/SICK_test_annotated.txt",
    "zh/stsb_zh_cnsd/STS-B.valid.data",
    "zh/stsb_zh_cnsd/STS-B.test.data",
)
CONTRAST_SLOT = re.compile(r"\[([^\[\]/]*)/([^\[\]/]*)\]")
MAX_MINED_CHARACTERS = {"en": 240, "zh": 70}
SHORT_TEXT_CHARACTERS = {"en": 70, "zh": 22}  # a longer text is kept with less probability


def compute_word_set(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z0-9]+|[\u3400-\u9fff]", text.lower()))


def read_tsv(path: Path) -> list[list[str]]:
    return [line.split("\t") for line in path.read_text("utf-8-sig").split("\n") if line]


def read_benchmark_pairs(data_directory: Path) -> pa.Table:
    """Return the benchmark's pair sets. A triple becomes a row with label 1, then one with 0."""
    rows = []
    for path in sorted((data_directory / "real").glob("*.json")):
        test_set = json.loads(path.read_bytes())
        triples = test_set.get("triples", ())
        found = [(a, b, 1 - i) for a, *others in triples for i, b in enumerate(others)]
        columns = {"name": path.stem, "family": test_set["family"], "kind": test_set["kind"]}
        for a, b, label in test_set.get("pairs", found):
            rows.append({"a": a, "b": b, "label": float(label), **columns})
    return pa.Table.from_pylist(rows)


def read_test_word_sets(data_directory: Path) -> set[frozenset[str]]:
    """Return the word sets of the test texts, to filter the sources outside the broad corpus."""
    benchmark = read_benchmark_pairs(data_directory)
    texts = benchmark["a"].to_pylist() + benchmark["b"].to_pylist()
    texts += [
        cell for name in TEST_FILES for row in read_tsv(data_directory / name) for cell in row
    ]
    return set(map(compute_word_set, texts))


def read_broad_pairs(data_directory: Path, language: str, fraction: float) -> Iterator[Pair]:
    texts = pq.read_table(data_directory / "broad" / f"{language}_texts.parquet")["text"]
    table = pq.read_table(data_directory / "broad" / f"{language}_pairs.parquet")
    origins, labels = (table[name].cast(pa.string()).fill_null("") for name in ("origin", "label"))
    draws = np.random.default_rng(0).random(len(table))
    is_unclaimed = np.ones(len(table), bool)
    for (prefix, source_label), (label, share) in ORIGIN_LABELS.items():
        matches = pc.and_(
            pc.starts_with(origins, prefix), pc.equal(labels, source_label)
        ).to_numpy()
        selected = table.filter(matches & is_unclaimed & (draws < share * fraction))
        is_unclaimed &= ~matches
        columns = texts.take(selected["a"]), texts.take(selected["b"]), selected["origin"]
        for a, b, origin in zip(*(column.to_pylist() for column in columns), strict=True):
            yield Pair(a, b, f"{origin}/{source_label}", hash_text(a), label)


def read_graded_pairs(data_directory: Path, language: str) -> Iterator[Pair]:
    """Yield the training split of the STS Benchmark, or of its Chinese translation."""
    if language == "en":
        rows = [(*row[5:7], row[4]) for row in read_tsv(data_directory / "stsb/sts-train.csv")]
    else:
        rows = read_tsv(data_directory / "zh/stsb_zh_cnsd/STS-B.train.data")
    for a, b, score in rows:
        duplicate = min(max((float(score) - 3.6) / 1.3, 0), 1)
        yield Pair(a, b, "stsb", hash_text(a), Label(duplicate, 0.6, float(score) / 5))


def read_labeled_pairs(data_directory: Path, language: str, fraction: float) -> pa.Table:
    """Return `fraction` of the pairs of ORIGIN_LABELS and of the graded pairs."""
    excluded = read_test_word_sets(data_directory)
    graded = [
        pair
        for pair in read_graded_pairs(data_directory, language)
        if not {compute_word_set(pair.a), compute_word_set(pair.b)} & excluded
    ]
    broad = read_broad_pairs(data_directory, language, fraction)
    return build_table([*broad, *graded[: round(len(graded) * fraction)]])


def read_translations(data_directory: Path) -> pa.Table:
    """Return Tatoeba's English and Chinese sentences, as columns `en` and `zh`."""
    excluded = read_test_word_sets(data_directory)
    rows = read_tsv(data_directory / "parallel" / "tatoeba_manythings_cmn.txt")
    kept = [row for row in rows if not set(map(compute_word_set, row[:2])) & excluded]
    return pa.Table.from_pylist([{"en": row[0], "zh": row[1]} for row in kept])


def sample_texts(data_directory: Path, language: str, count: int) -> pa.Table:
    """Return about `count` natural texts, mostly short ones, grouped by source."""
    table = pq.read_table(data_directory / "broad" / f"{language}_texts.parquet")
    lengths = pc.utf8_length(table["text"]).to_numpy()
    sources = table["source"].cast(pa.string())
    weights = np.minimum(1, SHORT_TEXT_CHARACTERS[language] / np.maximum(lengths, 1))
    weights *= ~table["edited"].to_numpy() & (lengths <= MAX_MINED_CHARACTERS[language])
    weights *= ~pc.match_substring_regex(sources, "^written/|^pairs/translation").to_numpy()
    is_question = pc.match_substring_regex(sources, "question|stack|^qa_|health|medic|queries")
    weights *= np.where(is_question.to_numpy(), 1, 0.55)
    is_kept = np.random.default_rng(0).random(len(table)) < weights * count / weights.sum()
    return pa.table({"text": table["text"], "source": sources}).filter(is_kept).sort_by("source")


def read_written_rows(data_directory: Path, language: str) -> list[list[str]]:
    """Return [kind, *templates] of each written row that passed the corpus's test-set filter."""
    table = pq.read_table(data_directory / "broad" / f"{language}_texts.parquet")
    is_written = pc.equal(table["source"].cast(pa.string()), "written/contrasts")
    kept = set(table["text"].filter(is_written).to_pylist())
    rows = [line.split(" | ") for line in read_data_lines(f"{language}/written")]
    rows = [[kind, *(t for t in rest if set(expand_template(t)) <= kept)] for kind, *rest in rows]
    return [row for row in rows if len(row) > 1]


def expand_template(template: str) -> list[str]:
    """Return the two meanings of `template`, in which [a/b] reads a in one and b in the other."""
    return [" ".join(CONTRAST_SLOT.sub(group, template).split()) for group in (r"\1", r"\2")]


def read_misspellings(data_directory: Path) -> dict[str, list[str]]:
    table = pq.read_table(data_directory / "broad" / "en_misspellings.parquet")
    misspellings: dict[str, list[str]] = {}
    for row in table.to_pylist():
        if row["misspelling"].isalpha() and row["misspelling"][0] == row["correction"][0]:
            misspellings.setdefault(row["correction"], []).append(row["misspelling"])
    return {word: forms[:6] for word, forms in misspellings.items()}
