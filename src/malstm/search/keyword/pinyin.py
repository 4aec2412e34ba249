"""Reading toneless pinyin in a query as the Chinese characters that the index contains.

Each syllable has many characters. The reading chosen is the one whose adjacent pairs are in the
most indexed texts, and a word is converted only if each of its characters is in such a pair.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from malstm.search.keyword.analyzer import IDEOGRAPH_MARKER, Hashes, hash_words
from malstm.search.keyword.kernels import Integers

type CountDocuments = Callable[[Hashes], Integers]

# Maps each toneless syllable to its most frequent characters.
SYLLABLE_TABLE_PATH = Path(__file__).with_name("pinyin_syllables.json")

_TOKEN_PATTERN = re.compile(r"[\u3400-\u9fff]|[a-z]+|[^\s']")
_HAN_PATTERN = re.compile(r"[\u3400-\u9fff]")
_LATIN_WORD_PATTERN = re.compile("[a-z]+")
_MAX_QUERY_LENGTH = 200
_MAX_SYLLABLE_LENGTH = 6
_UNSEEN_PAIR_SCORE = -2.0


class _Slot(NamedTuple):
    """One position of the decoded text."""

    token_index: int
    characters: str  # the alternatives; empty for a token that is not Chinese or pinyin
    is_pinyin: bool


def convert_pinyin(queries: list[str], count_documents: CountDocuments) -> dict[int, str]:
    """Return the converted queries by position, for those that change."""
    candidates = {
        position: query.lower()
        for position, query in enumerate(queries)
        if len(query) <= _MAX_QUERY_LENGTH
        and _LATIN_WORD_PATTERN.search(query.lower())
        and _may_contain_pinyin(query.lower())
    }
    if not candidates or not count_documents(np.array([IDEOGRAPH_MARKER], np.uint64))[0]:
        return {}
    tokens = {position: list(_TOKEN_PATTERN.finditer(q)) for position, q in candidates.items()}
    slots = {position: _build_slots(matches) for position, matches in tokens.items()}
    alternatives = {
        (left.characters, right.characters)
        for query_slots in slots.values()
        for left, right in pairwise(query_slots)
        if left.is_pinyin or right.is_pinyin
    }
    pairs = sorted({a + b for left, right in alternatives for a, b in product(left, right)})
    if not pairs:
        return {}
    counts = count_documents(hash_words(pairs)).tolist()
    pair_scores = {pair: math.log1p(n) for pair, n in zip(pairs, counts, strict=True) if n}
    conversions = {}
    for position, text in candidates.items():
        if words := _decode_slots(slots[position], pair_scores):
            for token_index in sorted(words, reverse=True):
                start, stop = tokens[position][token_index].span()
                text = text[:start] + words[token_index] + text[stop:]
            conversions[position] = text
    return conversions


def _may_contain_pinyin(query: str) -> bool:
    """Beside Chinese, one word of syllables is enough. Otherwise every word must be one."""
    words = (match[0] for match in _LATIN_WORD_PATTERN.finditer(query))
    if not query.isascii() and _HAN_PATTERN.search(query):
        return any(map(_split_syllables, words))
    return all(map(_split_syllables, words))


@cache
def _load_syllable_table() -> dict[str, str]:
    return json.loads(SYLLABLE_TABLE_PATH.read_bytes())


@lru_cache(4096)
def _split_syllables(word: str) -> list[str]:
    """Prefer few syllables, and syllables that start with a consonant. [] if there is no split."""
    table, best = _load_syllable_table(), {0: (0.0, list[str]())}
    for stop in range(1, len(word) + 1):
        options = [
            (best[start][0] + 1 + 0.5 * (syllable[0] in "aeo"), [*best[start][1], syllable])
            for start in range(max(stop - _MAX_SYLLABLE_LENGTH, 0), stop)
            if start in best and (syllable := word[start:stop]) in table
        ]
        if options:
            best[stop] = min(options)
    return best[len(word)][1] if len(word) in best else []


def _build_slots(tokens: list[re.Match[str]]) -> list[_Slot]:
    slots = []
    for index, token in enumerate(tokens):
        if _HAN_PATTERN.match(token[0]):
            slots.append(_Slot(index, token[0], False))
        else:
            table, syllables = _load_syllable_table(), _split_syllables(token[0])
            slots += [_Slot(index, table[s], True) for s in syllables] or [_Slot(index, "", False)]
    return slots


def _decode_slots(slots: list[_Slot], pair_scores: dict[str, float]) -> dict[int, str]:
    """Viterbi decoding. Return the characters of each converted word, by token index."""
    paths = {" ": (0.0, " ")}  # by last character
    for slot in slots:
        paths = {
            character: max(
                (score + pair_scores.get(last + character, _UNSEEN_PAIR_SCORE), path + character)
                for last, (score, path) in paths.items()
            )
            for character in slot.characters or " "
        }
    path = max(paths.values())[1] + " "
    words, unsupported = defaultdict[int, str](str), set()
    for index, slot in enumerate(slots, 1):
        if slot.is_pinyin:
            words[slot.token_index] += path[index]
            if pair_scores.keys().isdisjoint(
                (path[index - 1 : index + 1], path[index : index + 2])
            ):
                unsupported.add(slot.token_index)
    return {index: word for index, word in words.items() if index not in unsupported}
