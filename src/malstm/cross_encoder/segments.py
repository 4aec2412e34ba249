"""Split texts that are too long for the network into sentences, and pair those in linear time."""

from bisect import bisect_left
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats
from malstm.cross_encoder.buffers import MAX_TOKENS
from malstm.text.tokenizer import Tokenizer
from malstm.text.tokens import Tokens

_SENTENCE_ENDS = frozenset(".?!;。")
_MIN_SENTENCE_TOKENS = 4  # a shorter one, such as "Dr." or "1.", joins the next
_SEARCH_RADIUS = 16  # sentences on each side of the corresponding position in the other text


class SentenceSplitter:
    """Splits token ids of `tokenizer`."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        strings = tokenizer.get_token_strings()
        self._is_end = np.array([string in _SENTENCE_ENDS for string in strings])
        self._is_number = np.array([string.isdecimal() for string in strings])

    def split_sentences(self, ids: NDArray[np.int32]) -> Tokens:
        """Return the non-empty `ids` as consecutive segments of at most MAX_TOKENS tokens."""
        is_end, is_number = self._is_end[ids], self._is_number[ids]
        is_end[:-1] &= ~is_end[1:]  # "?!" and "..." end one sentence
        is_end[1:-1] &= ~(is_number[:-2] & is_number[2:])  # a decimal point
        offsets = [0]
        for stop in [*(np.flatnonzero(is_end[:-1]) + 1).tolist(), len(ids)]:
            while stop - offsets[-1] > MAX_TOKENS:
                # A cut that depends on content falls at the same words after an insertion.
                start = offsets[-1] + MAX_TOKENS // 4
                hashes = ids[start : start + MAX_TOKENS // 2].astype(np.int64) * 48271 % 65537
                offsets.append(start + int(hashes.argmax()))
            if stop - offsets[-1] >= _MIN_SENTENCE_TOKENS or stop == len(ids):
                offsets.append(stop)
        return Tokens(ids, np.array(offsets, np.int64))


def match_sentences(
    sentences: Tokens, others: Tokens, embeddings: Floats, other_embeddings: Floats
) -> NDArray[np.int64]:
    """Return, for each of `sentences`, the index of its counterpart in `others`.

    That is an identical sentence anywhere, or else the one with the nearest embedding around the
    corresponding position.
    """
    indexes_by_content = defaultdict(list)
    for index in range(len(others)):
        indexes_by_content[others[index].tobytes()].append(index)
    ratio = len(others) / len(sentences)
    radius = _SEARCH_RADIUS * max(1.0, ratio)
    matches, previous = np.empty(len(sentences), np.int64), -1
    for index in range(len(sentences)):
        if identical := indexes_by_content.get(sentences[index].tobytes()):
            previous = identical[min(bisect_left(identical, previous + 1), len(identical) - 1)]
        else:
            center = (index + 0.5) * ratio
            start = max(0, int(center - radius))
            window = other_embeddings[start : int(center + radius) + 1]
            previous = start + int((window * embeddings[index]).sum(axis=1).argmax())
        matches[index] = previous
    return matches
