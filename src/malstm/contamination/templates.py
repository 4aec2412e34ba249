"""Removing a prompt template that every text of a test set shares."""

import re

from rapidfuzz.distance import Postfix, Prefix

_MIN_TEXT_COUNT = 10  # distinct texts; fewer may share a sentence by chance
_UP_TO_LAST_DELIMITER = re.compile(r".*(?:[.?!:]\s|[\n\t。？！：])", re.DOTALL)
_FROM_FIRST_DELIMITER = re.compile(r"(?:(?<=[.?!])\s|[\n\t]|(?<=[。？！])).*", re.DOTALL)


def strip_template(texts: list[str]) -> list[str]:
    """Remove the whole sentences, lines and labels with which all non-blank texts start or end.

    They would make any two texts in that template look like edited copies.
    """
    distinct = list({text for text in texts if text.strip()})
    if len(distinct) < _MIN_TEXT_COUNT:
        return texts
    first = distinct[0]
    prefix_length = min(Prefix.similarity(first, text) for text in distinct)
    prefix = _UP_TO_LAST_DELIMITER.match(first[:prefix_length])
    start = prefix.end() if prefix else 0
    shared_length = min(Postfix.similarity(first, text[start:]) for text in distinct)
    suffix = _FROM_FIRST_DELIMITER.search(first[len(first) - shared_length :])
    suffix_length = len(suffix[0]) if suffix else 0
    return [text[start : len(text) - suffix_length] for text in texts]
