"""Write all that the later stages read into the work directory.

Only this stage reads the corpus, so the work directory can be copied to a machine without it.
"""

from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from recipes.cross_encoder import lexicon, parsing, sources
from recipes.cross_encoder.files import write_json, write_table

TEXT_COUNTS = {"en": 1_100_000, "zh": 520_000}
NAME_TAGS = {"NNP", "nr", "ns", "nz", "nrt"}


def build_lexicon(data_directory: Path, parses: pa.Table, language: str) -> dict[str, Any]:
    words, tags = (
        parses[name].combine_chunks().flatten().to_pylist() for name in ("words", "tags")
    )
    counts = Counter(w.strip() for w, tag in zip(words, tags, strict=True) if tag in NAME_TAGS)
    common = {
        "names": [name for name in counts if name.isalpha() and len(name) > 1],
        "written_rows": sources.read_written_rows(data_directory, language),
    }
    if language == "zh":
        return common | lexicon.build_chinese_lexicon(parses)
    misspellings = {"misspellings": sources.read_misspellings(data_directory)}
    return common | misspellings | lexicon.build_english_lexicon(parses, lexicon.WORDNET_DIRECTORY)


def prepare_corpus(data_directory: Path, work_directory: Path, fraction: float) -> None:
    """Write `fraction` of the full corpus. Files that exist are kept."""
    builders = {
        "benchmark.parquet": lambda: sources.read_benchmark_pairs(data_directory),
        "translations.parquet": lambda: sources.read_translations(data_directory),
    }
    for name, build in builders.items():
        if not (work_directory / name).exists():
            write_table(build(), work_directory / name)
    for language, text_count in TEXT_COUNTS.items():
        if not (path := work_directory / f"{language}_parses.parquet").exists():
            write_table(parsing.parse_corpus(data_directory, language, fraction), path)
        parses = pq.read_table(path)
        if not (path := work_directory / f"{language}_lexicon.json").exists():
            write_json(build_lexicon(data_directory, parses, language), path)
        if not (path := work_directory / f"{language}_labeled.parquet").exists():
            write_table(sources.read_labeled_pairs(data_directory, language, fraction), path)
        if not (path := work_directory / f"{language}_texts.parquet").exists():
            count = round(text_count * fraction)
            write_table(sources.sample_texts(data_directory, language, count), path)
