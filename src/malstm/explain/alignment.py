"""The cross-encoder's attention between tokens, as correspondences between words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from malstm.cross_encoder.predictor import Alignment
from malstm.lstm.reference import Array

type Relation = Literal["same", "moved", "replaced", "unmatched"]

_MIN_WEIGHT = 0.15
_DISPLACEMENT_PENALTY = 0.1  # decides between repeated words, and which words count as moved


@dataclass(frozen=True)
class WordLink:
    """Indices into the words of the two texts. One is None if the word has no counterpart.

    `weight` is the mean attention between the two words, from 0 to 1.
    """

    a: int | None
    b: int | None
    relation: Relation
    weight: float


def link_words(
    a_words: Sequence[bytes], b_words: Sequence[bytes], alignments: Sequence[Alignment]
) -> list[WordLink]:
    """Return one link for each word of `a`, in order, with the unmatched words of `b` in between.

    A word is given as its concatenated tokens.
    """
    weights = _sum_attention_by_word(a_words, b_words, alignments)
    a_positions, b_positions = ((np.arange(n) + 0.5) / max(n, 1) for n in weights.shape)
    displacements = np.abs(a_positions[:, None] - b_positions)
    candidates = np.argwhere(weights >= _MIN_WEIGHT)
    priorities = (weights - _DISPLACEMENT_PENALTY * displacements)[*candidates.T]
    b_by_a: dict[int, int] = {}
    unmatched_b = set(range(len(b_words)))
    for a, b in candidates[np.argsort(-priorities, kind="stable")].tolist():
        if a not in b_by_a and b in unmatched_b:
            b_by_a[a] = b
            unmatched_b.remove(b)
    pairs = np.array(sorted(b_by_a.items()), np.intp).reshape(-1, 2)
    gains = 1 - _DISPLACEMENT_PENALTY * displacements[*pairs.T]
    in_order = set(_find_increasing_subsequence(pairs[:, 1], gains))

    links: list[WordLink] = []

    def append_unmatched_words(b: int) -> None:
        while b in unmatched_b:
            links.append(WordLink(None, b, "unmatched", 0.0))
            b += 1

    append_unmatched_words(0)
    for a, word in enumerate(a_words):
        if (b := b_by_a.get(a)) is None:
            links.append(WordLink(a, None, "unmatched", 0.0))
            continue
        relation: Relation = "same" if b in in_order else "moved"
        if word.strip() != b_words[b].strip():
            relation = "replaced"
        links.append(WordLink(a, b, relation, round(float(weights[a, b]), 5)))
        append_unmatched_words(b + 1)
    return links


def _sum_attention_by_word(
    a_words: Sequence[bytes], b_words: Sequence[bytes], alignments: Sequence[Alignment]
) -> Array:
    """Return (len(a_words), len(b_words)). Byte offsets relate the words to the tokens, since a
    fine-tuned model has tokens that its cross-encoder lacks.
    """
    weights, b_text = np.zeros((len(a_words), len(b_words))), b"".join(b_words)
    a_start = b_stop = 0
    for alignment in alignments:
        sentence = b"".join(alignment.b_tokens)
        if (b_start := b_text.find(sentence, b_stop)) < 0:
            b_start = b_text.rfind(sentence)
        a_indices, a_shares = _locate_tokens(a_words, alignment.a_tokens, a_start)
        b_indices, b_shares = _locate_tokens(b_words, alignment.b_tokens, b_start)
        attention = a_shares[:, None] * alignment.a_to_b + b_shares * alignment.b_to_a.T
        np.add.at(weights, np.ix_(a_indices, b_indices), attention / 2)
        a_start, b_stop = a_start + sum(map(len, alignment.a_tokens)), b_start + len(sentence)
    return weights


def _locate_tokens(
    words: Sequence[bytes], tokens: list[bytes], start: int
) -> tuple[NDArray[np.intp], Array]:
    """Return each token's word index and its share of that word. `start` is a byte offset."""
    word_stops = np.cumsum(list(map(len, words)))
    indices = np.searchsorted(word_stops, start + np.cumsum(list(map(len, tokens))))
    return indices, 1 / np.bincount(indices)[indices]


def _find_increasing_subsequence(values: NDArray[np.intp], gains: Array) -> list[int]:
    """Return the increasing subsequence of `values` with the largest sum of `gains`."""
    totals, previous = gains.copy(), np.full(len(values), -1)
    for index, value in enumerate(values):
        if len(lower := np.flatnonzero(values[:index] < value)):
            previous[index] = lower[totals[lower].argmax()]
            totals[index] += totals[previous[index]]
    subsequence, index = [], int(totals.argmax()) if len(values) else -1
    while index >= 0:
        subsequence.append(int(values[index]))
        index = previous[index]
    return subsequence
