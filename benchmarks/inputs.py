"""Benchmark inputs, as lists and files, from data sets that no kernel was tuned on."""

import csv
import pickle
import random
from pathlib import Path

import malstm

SOURCE_FILES = {
    "en": (
        "wikiqa/WikiQA-train.tsv.gz",
        "quora/mini_quora_duplicate_questions.tsv",
        "paws/dev.tsv",
    ),
    "zh": ("zh/afqmc/train.txt", "zh/chinese_snli/dev.txt", "zh/paws_x/dev_2k.tsv"),
}
SENTENCES_PER_PARAGRAPH = 10


def splice_sentences(data_directory: Path, language: str, count: int) -> list[str]:
    """Join the first half of one real sentence to the second half of another, so few repeat."""
    datasets = [malstm.read_pairs(data_directory / name) for name in SOURCE_FILES[language]]
    sentences = list(dict.fromkeys(text for pairs in datasets for text in pairs.a + pairs.b))
    separator = " " if language == "en" else ""
    split_sentences = [text.split() if separator else "".join(text.split()) for text in sentences]
    heads = [separator.join(tokens[: len(tokens) // 2]) for tokens in split_sentences]
    tails = [separator.join(tokens[len(tokens) // 2 :]) for tokens in split_sentences]
    rng = random.Random(0)
    return [f"{rng.choice(heads)}{separator}{rng.choice(tails)}".strip() for _ in range(count)]


def write_inputs(data_directory: Path, output_directory: Path, text_count: int) -> None:
    """Write each data set as lines (.txt), labeled pairs (.csv) and a list (.pickle)."""
    english, chinese = (
        splice_sentences(data_directory, "en", text_count + 1000),
        splice_sentences(data_directory, "zh", text_count),
    )
    step = SENTENCES_PER_PARAGRAPH
    paragraphs = [" ".join(english[start : start + step]) for start in range(0, text_count, step)]
    datasets = {"en": english[:text_count], "zh": chinese, "long": paragraphs}
    datasets |= {f"{name}-tenth": texts[: len(texts) // 10] for name, texts in datasets.items()}
    datasets |= {
        "queries": english[text_count:],
        "one": english[-1:],
        "page": [" ".join(english[:5000])],
    }
    for name, texts in datasets.items():
        (output_directory / f"{name}.pickle").write_bytes(pickle.dumps(texts))
        (output_directory / f"{name}.txt").write_text("\n".join(texts) + "\n", encoding="utf-8")
        with (output_directory / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            rows = zip(texts[0::2], texts[1::2], create_dummy_labels(len(texts) // 2), strict=False)
            csv.writer(file).writerows([("a", "b", "label"), *rows])


def create_dummy_labels(count: int) -> list[int]:
    """Return alternating labels. Evaluation time does not depend on their values."""
    return [row % 2 for row in range(count)]
