"""The training corpus: texts, labelled pairs and the validation split."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

VALIDATION_PERIOD = 100  # every row whose number is a multiple of this is a validation row
MEANING_CHANGING_EDITS = ("edit/swap", "edit/negate", "edit/antonym", "edit/number")
MEANING_PRESERVING_EDITS = ("edit/move", "edit/filler")
_WORD = re.compile(r"[a-z0-9]+|[\u3400-\u9fff]")
_HAN = re.compile(r"[\u3400-\u9fff]")
_SYMMETRIC_CONNECTOR = re.compile(r" (and|or|vs) |[和与或跟]")


@dataclass(frozen=True)
class Corpus:
    """`pairs` has the columns `a` and `b` (positions in `texts`), `origin` and `label`.

    `has_target` marks the texts that the teachers embed. It excludes the edits that serve as hard
    negatives or positives, since the teachers barely distinguish those from their source.
    """

    texts: list[str]
    is_chinese: np.ndarray
    is_edited: np.ndarray
    has_target: np.ndarray
    pairs: pd.DataFrame
    misspellings: dict[str, list[str]]

    @property
    def is_validation(self) -> np.ndarray:
        return np.arange(len(self.texts)) % VALIDATION_PERIOD == 0

    def get_texts(self, rows: np.ndarray) -> list[str]:
        return [self.texts[row] for row in rows.tolist()]


def load_corpus(data_directory: Path) -> Corpus:
    """Read `broad`, which is filtered against the test sets, and the translations in `parallel`."""
    texts, pairs, offset = [], [], 0
    for language in ("en", "zh"):
        texts.append(pd.read_parquet(data_directory / f"broad/{language}_texts.parquet"))
        table = pd.read_parquet(data_directory / f"broad/{language}_pairs.parquet")
        pairs.append(table.assign(a=table.a + offset, b=table.b + offset))
        offset += len(texts[-1])
    translations = _read_translations(data_directory)
    texts.append(
        pd.DataFrame({"text": [text for pair in translations for text in pair], "edited": False})
    )
    first = offset + 2 * np.arange(len(translations))
    pairs.append(
        pd.DataFrame({"a": first, "b": first + 1, "origin": "parallel", "label": "translation"})
    )
    all_texts = pd.concat(texts, ignore_index=True)
    all_pairs = pd.concat(pairs, ignore_index=True).astype({"origin": object, "label": object})
    text_list, is_edited = all_texts.text.tolist(), all_texts.edited.to_numpy(bool)

    has_target = np.ones(len(text_list), bool)
    is_contrast = all_pairs.origin.isin([*MEANING_CHANGING_EDITS, *MEANING_PRESERVING_EDITS])
    has_target[all_pairs.b[is_contrast]] = False
    # Swapping the operands of "and" is harmless, so such a swap is not a reliable negative.
    swaps = all_pairs[all_pairs.origin == "edit/swap"]
    ambiguous = [bool(_SYMMETRIC_CONNECTOR.search(text_list[row])) for row in swaps.b]
    misspellings = pd.read_parquet(data_directory / "broad/en_misspellings.parquet")
    return Corpus(
        text_list,
        np.array([not text.isascii() and bool(_HAN.search(text)) for text in text_list]),
        is_edited,
        has_target | ~is_edited,
        all_pairs.drop(swaps.index[np.array(ambiguous, bool)]),
        misspellings.groupby("correction").misspelling.agg(list).to_dict(),
    )


def _read_translations(data_directory: Path) -> list[tuple[str, str]]:
    """Return (English, Chinese) pairs, without those that share a word set with a test text."""

    def read_lines(name: str) -> list[str]:
        return (data_directory / "parallel" / name).read_text("utf-8").strip().split("\n")

    def compute_word_set(text: str) -> frozenset[str]:
        return frozenset(_WORD.findall(text.casefold()))

    test_word_sets = {
        compute_word_set(cell)
        for path in data_directory.glob("real/*.json")
        for rows in json.loads(path.read_bytes()).values()
        if isinstance(rows, list)
        for row in rows
        for cell in (row if isinstance(row, list) else [row])
        if isinstance(cell, str)
    }
    pairs = [tuple(line.split("\t")[:2]) for line in read_lines("tatoeba_manythings_cmn.txt")]
    pairs += zip(
        read_lines("ntrex/newstest2019-src.eng.txt"),
        read_lines("ntrex/newstest2019-ref.zho-CN.txt"),
        strict=True,
    )
    return [pair for pair in pairs if test_word_sets.isdisjoint(map(compute_word_set, pair))]
