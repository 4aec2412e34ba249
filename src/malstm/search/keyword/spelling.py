"""Correcting the query words that neither the model nor the index knows."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from malstm.search.keyword.analyzer import MAX_WORD_LENGTH, MIN_WORD_LENGTH, fold_text, hash_words
from malstm.search.keyword.inverted_index import SimilarWord
from malstm.search.keyword.weighting import MAX_BACKGROUND_IDF, get_background_idf
from malstm.text.tokenizer import Tokenizer

type FindSimilarWords = Callable[[list[str]], list[dict[str, SimilarWord]]]

_LETTER = r"a-zA-Z\xc0-\xd6\xd8-\xf6\xf8-\u052f"  # Latin, Greek and Cyrillic
# Letters next to a digit are part of a code, where one edit gives another valid code.
_WORD_PATTERN = re.compile(
    rf"(?<![{_LETTER}0-9])([{_LETTER}]{{{MIN_WORD_LENGTH},{MAX_WORD_LENGTH}}}+)(?![{_LETTER}0-9])"
)
_ACCENTS = dict.fromkeys(range(0x300, 0x370))
_MAX_KNOWN_WORD_IDF = 10.0  # a word in 1 of 22,000 general texts is taken to be spelled correctly
_MAX_UNKNOWN_WORDS = 32  # per query: each costs a scan of the vocabulary


class Correction(NamedTuple):
    text: str
    edit_rate: float  # edits per character of the query


def correct_spelling(
    queries: list[str], tokenizer: Tokenizer, find_similar_words: FindSimilarWords
) -> dict[int, Correction]:
    """Return the corrected queries by position, for those that change."""
    parts = list(map(_WORD_PATTERN.split, queries))  # the words are at the odd indices
    unknown = _select_unknown_words({word for query in parts for word in query[1::2]}, tokenizer)
    suspects = {
        position: [word for word in dict.fromkeys(query[1::2]) if word in unknown][
            :_MAX_UNKNOWN_WORDS
        ]
        for position, query in enumerate(parts)
        if not unknown.keys().isdisjoint(query[1::2])
    }
    folded_words = sorted({unknown[word] for words in suspects.values() for word in words})
    if not folded_words:
        return {}
    replacements = {
        word: _select_replacement(word, similar)
        for word, similar in zip(folded_words, find_similar_words(folded_words), strict=True)
        if similar and word not in similar
    }
    corrections = {}
    for position, words in suspects.items():
        query, edit_count = parts[position], 0
        if changes := {w: replacements[unknown[w]] for w in words if unknown[w] in replacements}:
            for index in range(1, len(query), 2):
                query[index], word_edit_count = changes.get(query[index], (query[index], 0))
                edit_count += word_edit_count
            corrections[position] = Correction("".join(query), edit_count / len(queries[position]))
    return corrections


def _select_unknown_words(words: set[str], tokenizer: Tokenizer) -> dict[str, str]:
    """Map each unknown word to its folded form.

    A word is known if it is frequent in general text, or occurs there and is one token of the
    model. A token alone proves nothing, since it may be only the start of a word.
    """
    folded = {w: w.lower() if w.isascii() else fold_text(w).translate(_ACCENTS) for w in words}
    all_idf = get_background_idf(hash_words(list(folded.values()))).tolist()
    rare = {w: idf for w, idf in zip(folded, all_idf, strict=True) if idf > _MAX_KNOWN_WORD_IDF}
    if not rare:
        return {}
    token_counts = tokenizer.encode(list(rare)).lengths.tolist()
    return {
        word: folded[word]
        for (word, idf), token_count in zip(rare.items(), token_counts, strict=True)
        if (token_count > 1 or idf == MAX_BACKGROUND_IDF)
        and MIN_WORD_LENGTH <= len(folded[word]) <= MAX_WORD_LENGTH
    }


def _select_replacement(word: str, similar: dict[str, SimilarWord]) -> tuple[str, int]:
    """Choose by edit count. Typos tend to keep the first letter and the set of letters."""
    letters = set(word)

    def compute_cost(other: str) -> tuple[float, str]:
        edit_count, document_frequency = similar[other]
        cost = edit_count + 0.4 * (other[0] != word[0]) + 0.1 * (len(other) < len(word))
        return cost + 0.2 * len(letters - set(other)) - 0.05 * math.log(document_frequency), other

    best = min(similar, key=compute_cost)
    return best, similar[best].edit_count
