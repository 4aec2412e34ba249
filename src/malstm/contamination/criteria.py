"""When two texts count as edited copies, as one inside the other, or as paraphrases.

Sizes are in letters; see `NormalizedTexts.sizes`.
"""

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import OSA, Levenshtein

from malstm.contamination.normalization import (
    FOLLOWS_DELIMITER,
    IS_UPPERCASE,
    STARTS_WORD,
    NormalizedTexts,
)
from malstm.contamination.occurrences import MAX_BLOCK_LENGTH, Occurrence
from malstm.deduplication.guards import Guards
from malstm.model import Model

MIN_SIZE = 10  # a shorter text recurs by chance, so only its exact copies count
SPECIFIC_SIZE = 60  # about 13 words: a longer text does not recur by chance, even in mid-sentence
# Lower than deduplication's, since a match is only reported, and a missed leak costs more.
_MIN_DUPLICATE_PROBABILITY = 0.5
_MAX_EDIT_RATE = 0.1
_MIN_WORDS_FOR_WORD_EDIT = 5
_MIN_UNDELIMITED_SIZE = 16
_MIN_EDITED_OCCURRENCE_SIZE = 25


def score_edited_copy(
    texts: NormalizedTexts, row: int, others: NormalizedTexts, other_row: int, length: int
) -> float:
    """Return 1 minus the share of edited characters, or 0 if the edits are not light.

    `length` is that of the part of the text that is its own, without a shared template.
    """
    max_edits = max(int(_MAX_EDIT_RATE * length), 1)
    if abs(texts.get_length(row) - others.get_length(other_row)) > max(max_edits, length // 3):
        return 0.0
    string, other = texts.get_string(row), others.get_string(other_row)
    if length > 4 * MAX_BLOCK_LENGTH:  # only this metric has a banded, subquadratic implementation
        edit_count = Levenshtein.distance(string, other, score_cutoff=max_edits, score_hint=31)
        is_light = edit_count <= max_edits
    else:
        edit_count = OSA.distance(string, other)
        is_light = edit_count <= max_edits or (
            3 * edit_count <= length
            and _is_one_word_edit(texts.get_words(row), others.get_words(other_row))
        )
    return 1 - edit_count / max(len(string), len(other)) if is_light else 0.0


def _is_one_word_edit(words: list[str], other_words: list[str]) -> bool:
    """Return whether one word was inserted or deleted, or two adjacent words were swapped."""
    return (
        max(len(words), len(other_words)) >= _MIN_WORDS_FOR_WORD_EDIT
        and (len(words) != len(other_words) or sorted(words) == sorted(other_words))
        and OSA.distance(words, other_words, score_cutoff=1) == 1
    )


def score_containment(
    patterns: NormalizedTexts, hosts: NormalizedTexts, occurrence: Occurrence
) -> float:
    """Return the share of the pattern that the host has, or 0 if it does not contain the pattern.

    A short pattern must not be a mere part of another sentence: "How do I pay?" is contained in
    "Question: How do I pay?", but not in "How do I pay my rent?"
    """
    pattern, host, edit_count, stop = occurrence
    length, size = patterns.get_length(pattern), patterns.sizes[pattern]
    flags = hosts.get_flags(host)
    max_edits = max(_MAX_EDIT_RATE * length * min(size / SPECIFIC_SIZE, 1), 1)
    if len(flags) <= length or edit_count > max_edits * (size >= _MIN_EDITED_OCCURRENCE_SIZE):
        return 0.0
    if size >= SPECIFIC_SIZE:
        return 1 - edit_count / length

    string = patterns.get_string(pattern)
    starts, stops = (
        [
            index
            for index in range(max(center - radius, 0), min(center + radius, len(flags)) + 1)
            if index == len(flags) or flags[index] & STARTS_WORD
        ]
        for center, radius in ((stop - length, edit_count), (stop, edit_count))
    )
    spans = [
        (OSA.distance(string, hosts.get_string(host, a, b)), a, b) for a in starts for b in stops
    ]
    if not spans or min(spans)[0] > edit_count:
        return 0.0
    _, start, stop = min(spans)
    boundary = FOLLOWS_DELIMITER | IS_UPPERCASE
    is_opened = start == len(flags) or flags[start] & boundary
    is_closed = stop == len(flags) or flags[stop] & FOLLOWS_DELIMITER
    # Without delimiters, the host must be too long to be one sentence, and must not continue a
    # sentence that the pattern ends.
    is_contained = (is_opened and is_closed) or (
        size >= _MIN_UNDELIMITED_SIZE
        and not edit_count
        and hosts.sizes[host] >= size + _MIN_UNDELIMITED_SIZE * (2 - bool(is_closed))
        and (is_closed or flags[stop] & IS_UPPERCASE or not patterns.is_terminated[pattern])
    )
    return 1 - edit_count / length if is_contained else 0.0


def score_paraphrases(
    model: Model, texts: list[str], sources: list[str], threshold: float
) -> NDArray[np.float64]:
    """Return each pair's score in [0, 1], or 0 if the two texts are not paraphrases.

    `threshold` applies to the embeddings' score. A cross-encoder, if the model has one, must agree.
    """
    scores, (min_score, max_score) = model.score(texts, sources, cross_encoder=False), model.scale
    rows = np.flatnonzero(is_paraphrase := scores >= threshold)
    is_paraphrase[rows] = Guards(texts + sources).compare_rows(rows, rows + len(texts))
    if model.cross_encoder is not None:
        rows = np.flatnonzero(is_paraphrase)
        probabilities = model.predict_duplicate(
            [texts[i] for i in rows], [sources[i] for i in rows]
        )
        is_paraphrase[rows] = probabilities >= _MIN_DUPLICATE_PROBABILITY
    return is_paraphrase * (scores - min_score) / (max_score - min_score)
