"""Data augmentation by synonym replacement, which keeps each pair's labels."""

import os
import re
from collections.abc import Iterable, Mapping
from itertools import compress
from pathlib import Path

import numpy as np

from malstm.compute.matrices import Floats
from malstm.data.formats.decoding import TextFile
from malstm.data.formats.decompression import open_bytes
from malstm.data.pairs import Pairs
from malstm.errors import InputError
from malstm.text import rules
from malstm.text.tokenizer import to_word_piece
from malstm.training.augmentation.wordnet import find_wordnet_synonyms, locate_wordnet

type Synonyms = Mapping[str, list[str]]  # from a normalized word or phrase to its replacements
type Span = tuple[int, int]

_MIN_SYNONYM_COSINE = 0.6  # the threshold of the paper's authors
_REPLACEMENT_PROBABILITY = 0.3
_MAX_PHRASE_LENGTH = 8  # words, or Chinese characters
_MAX_ATTEMPTS_PER_PAIR = 5  # few rows or few synonyms produce duplicates
_TRAILING_ARTICLE = re.compile(r"(?<!\S)an? $")


def is_wordnet(source: str | os.PathLike[str]) -> bool:
    return source == "wordnet" or Path(source).is_dir()


def find_synonyms(
    source: str | os.PathLike[str], texts: Iterable[str], *, max_senses: int = 1
) -> Synonyms:
    """Return the synonyms of the words of `texts`. `max_senses` applies to WordNet only."""
    if is_wordnet(source):
        words = {word for text in texts for word in rules.split_words(text)}
        return find_wordnet_synonyms(words, locate_wordnet(source), max_senses)
    synonyms = read_synonyms(source)
    phrases = {
        text[start:stop]
        for text in set(map(rules.normalize_text, texts))
        for start, stop in _find_replaceable_spans(text, synonyms)
    }
    return {phrase: synonyms[phrase] for phrase in sorted(phrases)}


def read_synonyms(path: str | os.PathLike[str]) -> Synonyms:
    """Read one synonym group per line, delimited by commas, tabs or semicolons, or else spaces."""
    synonyms: dict[str, set[str]] = {}
    with open_bytes(name := os.fspath(path)) as file:
        lines = "".join(TextFile(file, name).iter_blocks()).splitlines()
    for line in map(rules.normalize_text, lines):
        if line.lstrip().startswith("#"):
            continue
        cells = re.split(r"[,\t;、]", line)
        cells = cells if len(cells) > 1 else line.split()
        group = {" ".join(cell.split()).strip('"') for cell in cells} - {""}
        for phrase in group:
            synonyms.setdefault(phrase, set()).update(group - {phrase})
    if not any(synonyms.values()):
        raise InputError(f"{name} contains no synonyms. Expected lines such as: car, automobile")
    return {phrase: sorted(others) for phrase, others in sorted(synonyms.items()) if others}


def list_replacements(synonyms: Synonyms) -> list[str]:
    return [replacement for replacements in synonyms.values() for replacement in replacements]


def filter_by_cosine(synonyms: Synonyms, word_vectors: Mapping[str, Floats]) -> Synonyms:
    """Keep the synonyms whose vector has a cosine above `_MIN_SYNONYM_COSINE` with the word's."""

    def is_similar(word: str, synonym: str) -> bool:
        u, v = word_vectors.get(to_word_piece(word)), word_vectors.get(to_word_piece(synonym))
        if u is None or v is None:
            return False
        return bool(u @ v > _MIN_SYNONYM_COSINE * np.linalg.norm(u) * np.linalg.norm(v))

    return {
        word: similar
        for word, candidates in synonyms.items()
        if (similar := [candidate for candidate in candidates if is_similar(word, candidate)])
    }


def augment_pairs(pairs: Pairs, synonyms: Synonyms, count: int, rng: np.random.Generator) -> Pairs:
    """Return up to `count` distinct new pairs, each with the labels of its source row."""
    normalized = [
        tuple(map(rules.normalize_text, row)) for row in zip(pairs.a, pairs.b, strict=True)
    ]
    distinct_texts = {text for pair in normalized for text in pair}
    spans = {text: _find_replaceable_spans(text, synonyms) for text in distinct_texts}
    eligible_rows = [row for row, (a, b) in enumerate(normalized) if spans[a] or spans[b]]
    seen, new_pairs, source_rows = set(normalized), list[tuple[str, ...]](), list[int]()
    max_attempts = _MAX_ATTEMPTS_PER_PAIR * count if eligible_rows else 0
    for row in np.resize(rng.permutation(eligible_rows), max_attempts):
        if len(new_pairs) == count:
            break
        phrases = sorted({text[slice(*span)] for text in normalized[row] for span in spans[text]})
        is_selected = rng.random(len(phrases)) < _REPLACEMENT_PROBABILITY
        is_selected[rng.integers(len(phrases))] = True
        replacements = {
            phrase: synonyms[phrase][rng.integers(len(synonyms[phrase]))]
            for phrase in compress(phrases, is_selected)
        }
        # A phrase that both texts share is replaced in both, since labels depend on word overlap.
        pair = tuple(_replace_spans(text, spans[text], replacements) for text in normalized[row])
        # Two identical texts would contradict any label but the maximum.
        if pair not in seen and pair[0] != pair[1]:
            seen.add(pair)
            new_pairs.append(pair)
            source_rows.append(row)
    sources = pairs.take(source_rows)
    return Pairs(
        [a for a, _ in new_pairs], [b for _, b in new_pairs], sources.scores, sources.classes
    )


def _find_replaceable_spans(text: str, synonyms: Synonyms) -> list[Span]:
    """Return the leftmost-longest matches. In Chinese, a match may start at any character."""
    segments: list[tuple[int, int, bool]] = []  # start, stop, and whether it is a whole word
    for word in re.finditer(rules.WORD, text):
        if rules.is_han(word[0]) and len(word[0]) > 1:
            # A single character is too often part of a longer word to be replaced.
            segments += [(index, index + 1, False) for index in range(*word.span())]
        else:
            segments.append((*word.span(), True))
    spans: list[Span] = []
    for index, (start, _, is_whole_word) in enumerate(segments):
        if spans and start < spans[-1][1]:
            continue
        last_segments = segments[index + (not is_whole_word) : index + _MAX_PHRASE_LENGTH]
        if stops := [stop for _, stop, _ in last_segments if text[start:stop] in synonyms]:
            spans.append((start, stops[-1]))
    return spans


def _replace_spans(text: str, spans: list[Span], replacements: Mapping[str, str]) -> str:
    """Apply `replacements` at `spans`, and make a preceding "a" or "an" agree."""
    parts, offset = [], 0
    for start, stop in spans:
        if not (replacement := replacements.get(text[start:stop])):
            continue
        prefix = text[offset:start]
        # Only if it agreed with the old word, since "a" is a word in other languages too.
        article = _TRAILING_ARTICLE.search(text, max(offset, start - len("an ")), start)
        if article and article[0] == _choose_article(text[start]):
            prefix = text[offset : article.start()] + _choose_article(replacement[0])
        parts += [prefix, replacement]
        offset = stop
    return "".join([*parts, text[offset:]])


def _choose_article(first_letter: str) -> str:
    return "an " if first_letter in "aeiou" else "a "
