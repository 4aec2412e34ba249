"""Exact deduplication: a hash table over the keys, in linear time and with no model."""

import re
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import kernel, subroutine
from malstm.deduplication.keys import (
    ENDS_AS_QUESTION,
    ENDS_AS_STATEMENT,
    SENTENCE_TYPE,
    SIGNATURE_COUNT,
    SOURCE,
    Keys,
    compute_keys,
    update_hash,
)
from malstm.deduplication.placeholders import find_placeholders
from malstm.text.chinese import extract_traditional_characters
from malstm.text.markup import extract_hidden_content
from malstm.text.repair import find_repairs, replace_texts

# Kept rows with one key that a row is compared with. Further ones match on equal signatures only,
# which keeps the time linear when thousands of rows differ only in case.
_MAX_VARIANTS = 16
_MAX_PLACEHOLDER_KEY_BYTES = 24
_CONFLICTING, _COMPATIBLE, _IDENTICAL = range(3)
# A text worded as a question is one whatever its end punctuation.
_INTERROGATIVE = re.compile(
    r"(?:^|[,.:!] )\W{0,4}(?:how|wh(?:at|y|ere|en|o|ich|ose)|(?:is|are|was|were|do|does|did|has"
    r"|have|could|would|should)(?:n['’]?t)?|can(?:['’]?t)?|will|am|may)\b"
    r"|[吗嗎呢哪谁誰]|怎|如何|什[么麼]|多[少久]|是否|请问",
    re.IGNORECASE,
)


def assign_exact_representatives(
    texts: list[str], reference_count: int | None = None
) -> NDArray[np.int64]:
    """Return, for each text, the position of the earlier kept text that it duplicates, or -1.

    With `reference_count`, the first so many texts are all kept, and the rest are compared with
    those only. Blank texts and placeholders are always kept.
    """
    repairs = find_repairs(texts)
    repaired = replace_texts(texts, repairs)
    keys = compute_keys(repaired)
    for position in repairs:
        if removed := _extract_removed_content(texts[position]):
            keys.signatures[position, SOURCE] = hash(removed)
    representatives = _group_by_sentence_type(keys, repaired, reference_count)
    is_short = np.diff(keys.offsets) <= _MAX_PLACEHOLDER_KEY_BYTES
    rows = np.flatnonzero(is_short & (representatives >= 0)).tolist()
    representatives[list(compress(rows, find_placeholders([repaired[row] for row in rows])))] = -1
    return representatives


def _group_by_sentence_type(
    keys: Keys, texts: list[str], reference_count: int | None
) -> NDArray[np.int64]:
    """Group by key, then separate "It works?" from "It works." in groups that have both."""
    sentence_types = keys.signatures[:, SENTENCE_TYPE].copy()
    keys.signatures[:, SENTENCE_TYPE] = 0
    representatives = _group_keys(keys, reference_count)
    groups = np.where(representatives < 0, np.arange(len(texts)), representatives)
    has_question, has_statement = np.zeros((2, len(texts)), np.bool_)
    has_question[groups[sentence_types == ENDS_AS_QUESTION]] = True
    has_statement[groups[sentence_types == ENDS_AS_STATEMENT]] = True
    mixed = np.flatnonzero((has_question & has_statement)[groups]).tolist()
    questions = [row for row in mixed if _INTERROGATIVE.search(texts[row])]
    if len(questions) == len(mixed):
        return representatives
    sentence_types[questions] = 0
    keys.signatures[:, SENTENCE_TYPE] = sentence_types
    return _group_keys(keys, reference_count)


def _extract_removed_content(text: str) -> str:
    """Return what the repairs discard but two texts can differ in, such as link targets."""
    hidden = "\0".join(extract_hidden_content(text)) if "<" in text else ""
    return hidden if text.isascii() else hidden + extract_traditional_characters(text)


def _group_keys(keys: Keys, reference_count: int | None) -> NDArray[np.int64]:
    representatives = np.full(len(keys.hashes), -1)
    slots = np.full(1 << (2 * len(representatives)).bit_length(), -1, np.int32)
    _assign_rows(keys, -1 if reference_count is None else reference_count, slots, representatives)
    return representatives


@kernel
def _assign_rows(
    keys: Keys, reference_count: int, slots: NDArray[np.int32], representatives: NDArray[np.int64]
) -> None:
    """`slots` is an open-addressing hash table of kept rows. `reference_count` is -1 if unused."""
    for row in range(len(representatives)):
        slot_hash = keys.hashes[row]
        slot, match, relation, variant_count = _probe_slots(keys, row, slots, slot_hash)
        if relation != _IDENTICAL and variant_count >= _MAX_VARIANTS:
            for column in range(SIGNATURE_COUNT):
                slot_hash = update_hash(slot_hash, keys.signatures[row, column])
            slot, other_match, other_relation, _ = _probe_slots(keys, row, slots, slot_hash)
            if other_relation > relation:
                match, relation = other_match, other_relation
        if row < reference_count:
            if relation != _IDENTICAL:
                slots[slot] = row
        elif relation != _CONFLICTING:
            representatives[row] = match
        elif reference_count < 0:
            slots[slot] = row


@subroutine
def _probe_slots(
    keys: Keys, row: int, slots: NDArray[np.int32], slot_hash: int
) -> tuple[int, int, int, int]:
    """Return the free slot, the best match, its relation and the number of rows with this key."""
    slot = slot_hash & len(slots) - 1
    match, best_relation, variant_count = -1, _CONFLICTING, 0
    while slots[slot] >= 0:
        other = slots[slot]
        if keys.hashes[other] == keys.hashes[row] and _has_equal_key(keys, row, other):
            variant_count += 1
            relation = _compare_signatures(keys.signatures, row, other)
            if relation > best_relation:
                match, best_relation = other, relation
        slot = slot + 1 & len(slots) - 1
    return slot, match, best_relation, variant_count


@subroutine
def _has_equal_key(keys: Keys, row: int, other: int) -> bool:
    start, other_start = keys.offsets[row], keys.offsets[other]
    length = keys.offsets[row + 1] - start
    if length != keys.offsets[other + 1] - other_start:
        return False
    difference = 0
    for offset in range(length):
        difference |= keys.data[start + offset] ^ keys.data[other_start + offset]
    return not difference


@subroutine
def _compare_signatures(signatures: NDArray[np.int64], row: int, other: int) -> int:
    relation = _IDENTICAL
    for column in range(SIGNATURE_COUNT):
        if signatures[row, column] != signatures[other, column]:
            if signatures[row, column] and signatures[other, column]:
                return _CONFLICTING
            relation = _COMPATIBLE
    return relation
