"""Write the background IDF table, and the pinyin table from it and from pypinyin (MIT).

python -m recipes.fusion.background DATA_DIR/broad
"""

import argparse
import json
import re
import unicodedata
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow.compute
import pyarrow.parquet
from pypinyin import pinyin

from malstm.search.keyword.analyzer import (
    ROW_SHIFT,
    TERM_SHIFT,
    TermKind,
    analyze_texts,
    hash_words,
    split_into_batches,
)
from malstm.search.keyword.pinyin import SYLLABLE_TABLE_PATH
from malstm.search.keyword.weighting import (
    BACKGROUND_PATH,
    IDF_STEP,
    MAX_BACKGROUND_IDF,
    get_background_idf,
)

SAMPLE_SIZES = {"en": 800_000, "zh": 400_000}
MAX_TEXT_LENGTH = 200
MIN_COUNT, MIN_PAIR_COUNT = 4, 16  # pairs are many, and would be most of the table
CHARACTERS_PER_SYLLABLE, READINGS_PER_CHARACTER = 24, 2


def sample_texts(directory: Path, language: str) -> list[str]:
    table = pyarrow.parquet.read_table(directory / f"{language}_texts.parquet")
    rows = np.flatnonzero(~table["edited"].to_numpy())
    rows = np.random.default_rng(0).choice(rows, SAMPLE_SIZES[language], replace=False)
    texts = table["text"].take(np.sort(rows))
    return pyarrow.compute.utf8_slice_codeunits(texts, 0, MAX_TEXT_LENGTH).to_pylist()


def compute_idf(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The 32-bit hashes of the frequent terms, and -log of the share of `texts` with each."""
    batch_keys, batch_counts = [], []
    for start, stop in split_into_batches(texts):
        occurrences = np.sort(analyze_texts(texts[start:stop]).occurrences)
        postings = occurrences >> ROW_SHIFT
        occurrences = occurrences[np.append(True, postings[1:] != postings[:-1])]
        kinds = occurrences.astype(np.uint8)
        is_pair = (kinds == TermKind.WORD_PAIR) | (kinds == TermKind.IDEOGRAPH_PAIR)
        keys = occurrences >> (TERM_SHIFT + np.uint64(8)) << np.uint64(1) | is_pair
        keys, counts = np.unique(keys, return_counts=True)
        batch_keys.append(keys)
        batch_counts.append(counts)
    keys, counts = np.concatenate(batch_keys), np.concatenate(batch_counts)
    hashes, indices = np.unique(keys >> np.uint64(1), return_inverse=True)
    totals = np.bincount(indices, counts)
    non_pair_totals = np.bincount(indices, counts * (keys & np.uint64(1) == 0))
    is_frequent = (non_pair_totals >= MIN_COUNT) | (totals >= MIN_PAIR_COUNT)
    return hashes[is_frequent], np.log(len(texts) / totals[is_frequent])


def write_syllable_table() -> None:
    characters = [chr(code_point) for code_point in range(0x4E00, 0xA000)]
    idf, table = get_background_idf(hash_words(characters)), defaultdict(str)
    for index in idf.argsort(kind="stable")[: np.count_nonzero(idf < MAX_BACKGROUND_IDF)]:
        readings = pinyin(characters[index], heteronym=True)[0][:READINGS_PER_CHARACTER]
        decomposed = unicodedata.normalize("NFD", " ".join(readings)).replace("u\u0308", "v")
        for syllable in set(decomposed.encode("ascii", "ignore").decode().split()):
            if re.search("[aeiouv]", syllable) and len(table[syllable]) < CHARACTERS_PER_SYLLABLE:
                table[syllable] += characters[index]
    table |= {"lue": table["lve"], "nue": table["nve"]}  # as they are usually typed
    text = json.dumps(table, ensure_ascii=False, indent=0, sort_keys=True)
    SYLLABLE_TABLE_PATH.write_text(text + "\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    parts = [compute_idf(sample_texts(directory, language)) for language in SAMPLE_SIZES]
    hashes, idf = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((idf, hashes))  # a term of both languages keeps its lower IDF
    hashes, first_indices = np.unique(hashes[order], return_index=True)
    table = np.empty(len(hashes), [("hash", "<u4"), ("idf", "u1")])
    table["hash"] = hashes
    table["idf"] = np.rint(idf[order][first_indices].clip(IDF_STEP, MAX_BACKGROUND_IDF) / IDF_STEP)
    np.save(BACKGROUND_PATH, table)
    print(f"wrote {len(table):,} terms to {BACKGROUND_PATH.name}")
    write_syllable_table()


if __name__ == "__main__":
    main()
