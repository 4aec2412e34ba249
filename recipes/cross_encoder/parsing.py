"""Parse a sample of the corpus, so that edits can follow the syntax.

The result is a Parquet table of plain lists. The later stages need neither spaCy nor jieba.
"""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

# Source prefix: the number of sentences to parse.
SENTENCE_COUNTS = {
    "en": {
        "unlabelled/wikipedia": 22_000,
        "unlabelled/simple_wikipedia": 18_000,
        "unlabelled/flickr30k": 18_000,
        "unlabelled/tatoeba": 16_000,
        "unlabelled/comve": 14_000,
        "unlabelled/wordnet_examples": 12_000,
        "unlabelled/common_voice": 5_000,
        "unlabelled/squad": 4_000,
        "pairs/nli_snli": 14_000,
        "pairs/nli_new": 8_000,
        "pairs/nli_multinli": 5_000,
        "news_": 10_000,
        "stack": 16_000,
        "reddit_questions": 4_000,
        "support_": 10_000,
        "written/": 10_000,
    },
    "zh": {
        "unlabelled/": 70_000,
        "pairs/cnli": 10_000,
        "questions_": 20_000,
        "qa_": 25_000,
        "cs_": 15_000,
        "reviews_": 20_000,
        "assistant_": 6_000,
        "written/": 14_000,
    },
}
CHARACTER_RANGES = {"en": (18, 170), "zh": (6, 45)}


def sample_sentences(data_directory: Path, language: str, fraction: float) -> list[str]:
    table = pq.read_table(data_directory / "broad" / f"{language}_texts.parquet")
    lengths, (shortest, longest) = pc.utf8_length(table["text"]), CHARACTER_RANGES[language]
    in_range = pc.and_(pc.greater_equal(lengths, shortest), pc.less_equal(lengths, longest))
    table = table.filter(pc.and_not(in_range, table["edited"]))
    sources, rng, sentences = table["source"].cast(pa.string()), random.Random(0), []
    for prefix, count in SENTENCE_COUNTS[language].items():
        texts = table["text"].filter(pc.starts_with(sources, prefix)).to_pylist()
        sentences += rng.sample(texts, min(len(texts), round(count * fraction)))
    rng.shuffle(sentences)
    return sentences


def parse_english(sentences: list[str]) -> Iterator[dict[str, Any]]:
    """Yield words with their trailing space, Penn tags, dependency labels and head indexes."""
    import spacy

    pipeline = spacy.load("en_core_web_sm", exclude=["ner", "lemmatizer", "attribute_ruler"])
    for document in pipeline.pipe(sentences, batch_size=128):
        yield {
            "words": [token.text_with_ws for token in document],
            "tags": [token.tag_ for token in document],
            "relations": [token.dep_ for token in document],
            "heads": [token.head.i for token in document],
        }


def parse_chinese(sentences: list[str]) -> Iterator[dict[str, Any]]:
    """Yield words and their jieba part-of-speech tags."""
    import jieba.posseg

    for sentence in sentences:
        tagged = list(jieba.posseg.cut(sentence, HMM=False))
        yield {"words": [item.word for item in tagged], "tags": [item.flag for item in tagged]}


def parse_corpus(data_directory: Path, language: str, fraction: float = 1.0) -> pa.Table:
    """Parse `fraction` of SENTENCE_COUNTS."""
    parse = parse_english if language == "en" else parse_chinese
    return pa.Table.from_pylist(list(parse(sample_sentences(data_directory, language, fraction))))
