"""Finding the words of a segment that are within a few edits of a given word."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import kernel
from malstm.search.keyword.analyzer import MAX_WORD_LENGTH


def get_max_edit_count(word: str) -> int:
    return 1 if len(word) < 6 else 2 if len(word) < 11 else 3


class Vocabulary:
    """Words sorted by length, each with a 32-bit signature of the letters that it contains."""

    def __init__(self, words: NDArray[np.uint16]) -> None:
        lengths = np.count_nonzero(words, axis=1)
        order = lengths.argsort(kind="stable")
        self._words, self._lengths = words[order], lengths[order]
        self._signatures = _compute_signatures(self._words)

    def find_similar_words(self, words: list[str]) -> list[dict[str, int]]:
        """For each of `words`, the words within its edit limit and their edit distances."""
        queries = np.array(words, f"U{MAX_WORD_LENGTH}").view(np.uint32).astype(np.uint16)
        queries = queries.reshape(len(words), MAX_WORD_LENGTH)
        matches = np.empty((2, len(self._words)), np.int32)
        table = np.empty((MAX_WORD_LENGTH + 1, MAX_WORD_LENGTH + 1), np.int64)
        results = []
        for word, query, signature in zip(
            words, queries, _compute_signatures(queries), strict=True
        ):
            limit = get_max_edit_count(word)
            start, stop = self._lengths.searchsorted([len(word) - limit, len(word) + limit + 1])
            count = _find_within_distance(
                (self._words, self._lengths, self._signatures),
                (start, stop),
                (query[: len(word)], signature, limit),
                table,
                matches,
            )
            rows, distances = matches[:, :count]
            similar = self._words[rows].astype(np.uint32).view(f"U{MAX_WORD_LENGTH}")[:, 0]
            results.append(dict(zip(similar.tolist(), distances.tolist(), strict=True)))
        return results


def _compute_signatures(words: NDArray[np.uint16]) -> NDArray[np.uint32]:
    bits = (words != 0).astype(np.uint32) << (words & 31)
    return np.bitwise_or.reduce(bits, axis=1)


@kernel
def _find_within_distance(
    vocabulary: tuple[NDArray[np.uint16], NDArray[np.int64], NDArray[np.uint32]],
    row_range: tuple[int, int],
    query: tuple[NDArray[np.uint16], Any, int],
    table: NDArray[np.int64],
    matches: NDArray[np.int32],
) -> int:
    """Write the rows and optimal string alignment distances of the matches, and count them."""
    words, lengths, signatures = vocabulary
    word, signature, limit = query
    # One edit removes at most one distinct letter and adds at most one.
    start, stop = np.uint64(row_range[0]), np.uint64(row_range[1])
    second, third = np.uint32(limit > 1), np.uint32(limit > 2)
    excess_letters = matches[1]
    for row in range(start, stop):  # vectorized
        removed, added = signature & ~signatures[row], signatures[row] & ~signature
        removed, added = removed & removed - np.uint32(1), added & added - np.uint32(1)
        removed, added = removed & removed - second, added & added - second
        removed, added = removed & removed - third, added & added - third
        excess_letters[row] = removed | added
    candidate_count = 0
    for row in range(start, stop):
        if excess_letters[row] == 0:
            matches[0, candidate_count] = row
            candidate_count += 1
    for index in range(len(table)):
        table[0, index] = table[index, 0] = index
    count = 0
    for candidate in range(candidate_count):
        row, row_minimum = matches[0, candidate], 0
        for i in range(1, len(word) + 1):
            row_minimum = i
            for j in range(1, lengths[row] + 1):
                substitution = table[i - 1, j - 1] + (word[i - 1] != words[row, j - 1])
                cost = min(substitution, min(table[i - 1, j], table[i, j - 1]) + 1)
                if (
                    min(i, j) > 1
                    and word[i - 1] == words[row, j - 2]
                    and word[i - 2] == words[row, j - 1]
                ):
                    cost = min(cost, table[i - 2, j - 2] + 1)
                table[i, j], row_minimum = cost, min(row_minimum, cost)
            if row_minimum > limit:
                break
        if row_minimum <= limit and table[len(word), lengths[row]] <= limit:
            matches[0, count], matches[1, count] = row, table[len(word), lengths[row]]
            count += 1
    return count
