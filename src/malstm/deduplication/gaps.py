"""Whether the characters between two words, a gap, carry meaning.

Punctuation is ignored only where prose puts it: at the edge of a word, and not as part of a
number, a formula, an emoticon or code. Every other gap is literal, so doubt keeps both rows.
"""

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import subroutine
from malstm.deduplication.characters import (
    BASE_SHIFT,
    CLASS_BITS,
    CLOSING,
    COLON,
    COMMA,
    DASH,
    DIGIT,
    DOT,
    ENCLOSING,
    EXCLAMATION,
    FULL_WIDTH,
    HAN,
    LETTER,
    OPENING,
    OPERATOR,
    PAUSE,
    QUOTE,
    SPACE,
    SYMBOL,
)

type Entries = NDArray[np.int64]  # the character table entries of one text, then two zeros

# SEPARATOR equals a space. OPTIONAL equals a space too, but differs from other punctuation at the
# same position. JOINER equals nothing. LITERAL is part of the key.
SEPARATOR, OPTIONAL, JOINER, LITERAL = range(4)


@subroutine
def classify_gap(entries: Entries, start: int, stop: int, word_length: int, is_code: bool) -> int:
    """Classify `entries[start:stop]`, which follows a word of `word_length` characters.

    `is_code` says that the text contains an operator.
    """
    left = entries[start - 1] & CLASS_BITS if start else 0
    right = entries[stop] & CLASS_BITS
    # Classes attached to the left word, surrounded by spaces, and attached to the right word.
    trailing = detached = leading = mark_count = 0
    has_space = not left
    for position in range(start, stop):
        bits = entries[position] & (CLASS_BITS | FULL_WIDTH)
        if bits & SPACE:
            has_space, detached, leading = True, detached | leading, 0
        elif has_space:
            leading, mark_count = leading | bits, mark_count + 1
        else:
            trailing, mark_count = trailing | bits, mark_count + 1
    if not right:
        has_space, detached, leading = True, detached | leading, 0
    is_full_width = (trailing | detached | leading) & FULL_WIDTH != 0
    trailing, detached, leading = trailing & CLASS_BITS, detached & CLASS_BITS, leading & CLASS_BITS
    marks = trailing | detached | leading
    if not marks:
        return SEPARATOR

    if (
        marks & (SYMBOL | OPERATOR)
        or (not left and (not right or marks & ~ENCLOSING))
        or (marks & ENCLOSING and (left | right) & DIGIT)  # 5", (500)
        or (left == DIGIT and trailing & EXCLAMATION and not is_full_width)  # a factorial
        or (marks & COLON and marks & CLOSING and entries[start] & COLON)  # an emoticon
        or (marks & PAUSE and right and _is_negation(entries, start, word_length))
    ):
        return LITERAL
    if not has_space and mark_count == 1 and left == right == LETTER:
        following = entries[stop] >> BASE_SHIFT
        is_apostrophe = entries[start] >> BASE_SHIFT == ord("'")
        # "can't" equals "cant", but "we're" and "I'll" differ from "were" and "ill".
        if is_apostrophe and following in (ord("m"), ord("s"), ord("t"), ord("v")):
            return JOINER
    if is_code and marks & ENCLOSING:
        return LITERAL

    if left and right and ((left | right) & HAN or is_full_width):  # no spaces are expected
        if marks & DASH or left == right == DIGIT or (right == DIGIT and entries[stop - 1] & DOT):
            return LITERAL
        is_prose = is_full_width or not marks & PAUSE & ~COMMA
        return SEPARATOR if is_prose and mark_count <= 2 and not is_code else OPTIONAL
    if not has_space:
        if is_code or left != LETTER or not right & entries[stop + 1] & LETTER:
            return LITERAL
        if marks == DASH and mark_count == 1:  # "well-known", "e-mail"
            return SEPARATOR if word_length > 1 else JOINER
        is_pause = marks == DOT if mark_count == 3 else not marks & (DOT | COLON | ~PAUSE)
        return SEPARATOR if is_pause and word_length > 1 else LITERAL
    if (
        trailing & (DASH | OPENING)
        or leading & ~(QUOTE | OPENING)
        or (trailing & QUOTE and left == LETTER and word_length == 1)  # a prime
    ):
        return LITERAL
    if detached:
        is_argument = detached & DOT and mark_count < 3  # "git add ."
        is_minus = detached & DASH and (not right or (left | right) & DIGIT)
        if is_argument or is_minus or detached & ENCLOSING or left == right == DIGIT:
            return LITERAL
        return OPTIONAL
    return OPTIONAL if is_code and right else SEPARATOR


@subroutine
def _is_negation(entries: Entries, stop: int, word_length: int) -> bool:
    """Return whether the word ending at `stop` is "no": "No, more tea" is not "No more tea"."""
    last = entries[stop - 1] >> BASE_SHIFT
    return last == ord("不") or (
        word_length == 2 and last == ord("o") and entries[stop - 2] >> BASE_SHIFT == ord("n")
    )
