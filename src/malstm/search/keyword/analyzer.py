"""Text to hashed terms, with no dictionary, stemmer or stop word list.

"XR-500/B" gives the runs "xr", "500" and "b", the adjacent pairs "xr500" and "500b", the compound
"xr500b" and the compound's character trigrams. Runs, pairs and compounds share one hash function,
so "log in", "log-in" and "login" have a term in common. Chinese and Japanese give each character
and each pair of adjacent characters.

Saved indexes hold these hashes: any change to the terms needs a new index format version.
"""

import unicodedata
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import kernel, subroutine

type Hashes = NDArray[np.uint64]

# An occurrence is one uint64: 40 bits of term hash, 16 bits of row and 8 bits of `TermKind`.
TERM_SHIFT, ROW_SHIFT = np.uint64(24), np.uint64(8)
MAX_BATCH_ROWS = 1 << 16
MAX_BATCH_CHARACTERS = 1 << 23
MIN_WORD_LENGTH, MAX_WORD_LENGTH = 3, 20  # of the words that are kept for spelling correction
IDEOGRAPH_MARKER = 1  # the term of every text that has an ideograph

_PREFIX_LENGTH = 5
_SEPARATOR, _SPACE, _IGNORED, _LETTER, _DIGIT, _IDEOGRAPH = range(6)
_WORD_SEED = np.uint64(0xCBF29CE484222325)
_PREFIX_SEED = np.uint64(0x2545F4914F6CDD1D)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_CHARACTER_RANGES = (
    (_LETTER, ((0x61, 0x7A), (0xC0, 0x1FFF), (0x2C00, 0x2DFF), (0xA000, 0xABFF))),
    (_DIGIT, ((0x30, 0x39),)),
    # Pictographs count as ideographs, as does everything above the Basic Multilingual Plane.
    (_IDEOGRAPH, ((0x2600, 0x27BF), (0x3040, 0x30FA), (0x3400, 0x9FFF), (0xFFFF, 0xFFFF))),
    (_SPACE, ((0x09, 0x0D), (0x20, 0x20), (0x85, 0x85), (0x2028, 0x2029))),
    # Multiplication and division signs, and Arabic and Devanagari punctuation.
    (_SEPARATOR, ((0xD7, 0xD7), (0xF7, 0xF7), (0x60C, 0x60C), (0x61F, 0x61F), (0x964, 0x965))),
    # Soft hyphen, combining accents, zero-width characters and variation selectors.
    (_IGNORED, ((0xAD, 0xAD), (0x300, 0x36F), (0x200B, 0x200F), (0x2060, 0x2064))),
    (_IGNORED, ((0x3099, 0x309A), (0xFE00, 0xFE0F), (0xFEFF, 0xFEFF))),
)


class TermKind(IntEnum):
    WORD = 0
    NUMBER = 1
    PREFIX = 2  # the first five letters of a word, in place of a stem
    WORD_PAIR = 3  # also a compound of letters alone, such as "e-mail"
    CODE = 4  # a compound with a digit
    TRIGRAM = 5
    CODE_TRIGRAM = 6  # a trigram with a digit
    IDEOGRAPH = 7
    IDEOGRAPH_PAIR = 8
    MARKER = 9


class Analysis(NamedTuple):
    occurrences: Hashes  # in row order
    lengths: NDArray[np.int32]  # (rows,): the number of occurrences in each text
    words: NDArray[np.uint16]  # (distinct words, MAX_WORD_LENGTH): code points, zero-padded
    word_terms: Hashes  # (distinct words,)


def fold_text(text: str) -> str:
    """Fold case and width, and decompose accents, which the kernel then skips."""
    if text.isascii():
        return text.lower()
    # NFKD makes these replacements too, but is many times faster on text that it leaves unchanged.
    return unicodedata.normalize("NFKD", text.replace("，", ",").replace("？", "?")).casefold()


def split_into_batches(texts: list[str], max_rows: int = MAX_BATCH_ROWS) -> list[tuple[int, int]]:
    """Ranges of at most `max_rows` texts and, unless it is one text, MAX_BATCH_CHARACTERS."""
    ends = np.cumsum([0, *map(len, texts)])
    ranges, start = [], 0
    while start < len(texts):
        stop = int(ends.searchsorted(ends[start] + MAX_BATCH_CHARACTERS, "right")) - 1
        stop = min(max(stop, start + 1), start + max_rows)
        ranges.append((start, stop))
        start = stop
    return ranges


def analyze_texts(texts: list[str]) -> Analysis:
    """Extract the terms and the vocabulary of at most MAX_BATCH_ROWS texts."""
    if len(texts) > MAX_BATCH_ROWS:
        raise ValueError(f"expected at most {MAX_BATCH_ROWS} texts, got {len(texts)}")
    folded = list(map(fold_text, texts))
    characters = np.frombuffer("".join(folded).encode("utf-32-le", "surrogatepass"), np.uint32)
    lengths = np.fromiter(map(len, folded), np.int32, len(folded))
    # The buffers are sized for the worst case. Pages that are never written take no memory.
    occurrences = np.empty(4 * len(characters) + len(texts), np.uint64)
    max_word_count = len(characters) // MIN_WORD_LENGTH + 1
    words = np.empty((max_word_count, MAX_WORD_LENGTH), np.uint16)
    word_terms = np.empty(max_word_count, np.uint64)
    recent_words = np.zeros(1 << min(max_word_count.bit_length(), 17), np.uint64)
    occurrence_count, word_count = _extract_terms(
        characters, _build_class_table(), lengths, occurrences, (words, word_terms, recent_words)
    )
    word_terms, indices = np.unique(word_terms[:word_count], return_index=True)
    return Analysis(occurrences[:occurrence_count], lengths, words[indices], word_terms)


def hash_words(words: list[str]) -> Hashes:
    """The term of each folded word, ideograph or pair of ideographs."""
    terms = np.empty(len(words), np.uint64)
    if words:
        _hash_rows(np.array(words).view(np.uint32).reshape(len(words), -1), terms)
    return terms


@cache
def _build_class_table() -> NDArray[np.uint8]:
    """Explicit ranges keep the terms independent of the Unicode version."""
    classes = np.full(0x10000, _SEPARATOR, np.uint8)
    for character_class, ranges in _CHARACTER_RANGES:
        for first, last in ranges:
            classes[first : last + 1] = character_class
    return classes


@subroutine
def _update_hash(state: Any, character: Any) -> Any:
    state = (state ^ np.uint64(character)) * _MULTIPLIER
    return state ^ (state >> np.uint64(32))


@subroutine
def _append_term(occurrences: Hashes, count: int, state: Any, row: int, kind: TermKind) -> int:
    suffix = np.uint64(row) << ROW_SHIFT | np.uint64(kind.value)
    occurrences[np.uint64(count)] = state >> TERM_SHIFT << TERM_SHIFT | suffix
    return count + 1


@kernel
def _hash_rows(characters: NDArray[np.uint32], terms: Hashes) -> None:
    for row in range(len(terms)):
        state = _WORD_SEED
        for column in range(characters.shape[1]):
            if characters[row, column]:
                state = _update_hash(state, characters[row, column])
        terms[row] = state >> TERM_SHIFT


@kernel
def _extract_terms(
    characters: NDArray[np.uint32],
    classes: NDArray[np.uint8],
    lengths: NDArray[np.int32],
    occurrences: Hashes,
    vocabulary: tuple[NDArray[np.uint16], Hashes, Hashes],
) -> tuple[int, int]:
    """Return the counts of occurrences and of words. `lengths` goes from characters to terms.

    A run is a sequence of letters or of digits, and a compound is all the runs between two spaces.
    `recent_words` is a direct-mapped cache that keeps most repeated words out of `words`.
    """
    words, word_terms, recent_words = vocabulary
    cache_mask = np.uint64(len(recent_words) - 1)
    character: Any
    current_class: Any
    count, word_count, start = 0, 0, 0
    for row in range(len(lengths)):
        stop, first_count = start + lengths[row], count
        run = pair = compound = prefix = ideograph = _WORD_SEED
        run_class, run_length, compound_runs, compound_length = _SPACE, 0, 0, 0
        window, last_digit = np.uint64(0x20), -1
        has_previous_run = follows_ideograph = has_ideograph = False
        for position in range(start, stop + 1):
            character = np.int64(characters[np.uint64(position)]) if position < stop else 0x20
            current_class = np.int64(classes[np.uint64(min(character, 0xFFFF))])
            if current_class == _IGNORED:
                continue

            if run_length and current_class != run_class:
                is_word = run_class == _LETTER
                kind = TermKind.WORD if is_word else TermKind.NUMBER
                count = _append_term(occurrences, count, run, row, kind)
                if has_previous_run:
                    count = _append_term(occurrences, count, pair, row, TermKind.WORD_PAIR)
                if is_word and run_length >= _PREFIX_LENGTH:
                    count = _append_term(occurrences, count, prefix, row, TermKind.PREFIX)
                if (
                    is_word
                    and MIN_WORD_LENGTH <= run_length <= MAX_WORD_LENGTH
                    and recent_words[run & cache_mask] != run
                ):
                    recent_words[run & cache_mask] = run
                    for column in range(run_length, MAX_WORD_LENGTH):
                        words[word_count, column] = 0
                    word_terms[word_count] = run >> TERM_SHIFT
                    word_count += 1
                pair, run, run_length, has_previous_run = run, _WORD_SEED, 0, True
                compound_runs += 1
            run_class = current_class

            if current_class == _LETTER or current_class == _DIGIT:  # noqa: SIM109 (a tuple is slower)
                if run_length < MAX_WORD_LENGTH:
                    words[np.uint64(word_count), np.uint64(run_length)] = character
                run, pair = _update_hash(run, character), _update_hash(pair, character)
                compound = _update_hash(compound, character)
                window = (window << np.uint64(16) | np.uint64(character)) & np.uint64(2**48 - 1)
                run_length, compound_length = run_length + 1, compound_length + 1
                if run_length == _PREFIX_LENGTH:
                    prefix = _update_hash(run, _PREFIX_SEED)
                if current_class == _DIGIT:
                    last_digit = compound_length
                if compound_length > 1:
                    has_digit = last_digit > max(compound_length - 3, 0)
                    kind = TermKind.CODE_TRIGRAM if has_digit else TermKind.TRIGRAM
                    count = _append_term(occurrences, count, window * _MULTIPLIER, row, kind)
                follows_ideograph = False
                continue

            if compound_length and current_class != _SEPARATOR:
                if compound_length > 1:
                    window = (window << np.uint64(16) | np.uint64(0x20)) & np.uint64(2**48 - 1)
                    has_digit = last_digit > compound_length - 2
                    kind = TermKind.CODE_TRIGRAM if has_digit else TermKind.TRIGRAM
                    count = _append_term(occurrences, count, window * _MULTIPLIER, row, kind)
                if compound_runs > 1:
                    kind = TermKind.CODE if last_digit > 0 else TermKind.WORD_PAIR
                    count = _append_term(occurrences, count, compound, row, kind)
                compound, compound_runs, compound_length = _WORD_SEED, 0, 0
                window, last_digit = np.uint64(0x20), -1

            if current_class == _IDEOGRAPH:
                if follows_ideograph:
                    state = _update_hash(ideograph, character)
                    count = _append_term(occurrences, count, state, row, TermKind.IDEOGRAPH_PAIR)
                ideograph = _update_hash(_WORD_SEED, character)
                count = _append_term(occurrences, count, ideograph, row, TermKind.IDEOGRAPH)
                follows_ideograph, has_ideograph, has_previous_run = True, True, False
            elif current_class == _SEPARATOR:
                follows_ideograph = False
        lengths[row], start = count - first_count, stop
        if has_ideograph:
            marker = np.uint64(IDEOGRAPH_MARKER) << TERM_SHIFT
            count = _append_term(occurrences, count, marker, row, TermKind.MARKER)
    return count, word_count
