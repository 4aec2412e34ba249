"""Small random edits of texts. An edit need not preserve the meaning, since a teacher scores it.

Most edits are learned from the texts themselves, so they apply to any domain in either language.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from random import Random

import numpy as np

from malstm.compute.matrices import multiply_matrices, normalize_l2
from malstm.model import Model
from malstm.text import rules
from malstm.text.tokenizer import BYTE_TOKEN_COUNT
from malstm.training.augmentation.grammar import Words, convert_to_passive, toggle_negation

type Replacement = tuple[Words, Words]  # a span and its substitute

_MAX_WORDS = 60  # longer texts are not edited, which bounds the cost of the super-linear patterns
_MAX_SPAN_WORDS = 4
_MAX_SIMILAR_WORDS, _MIN_SIMILAR_COSINE = 24, 0.4
_MIN_PAIR_OVERLAP = 0.6  # `SequenceMatcher.ratio` of a pair from which rewrites are learned
_BOTH_TEXTS_PROBABILITY = 0.6  # of applying a replacement to the pair's other text too


def split_words(text: str) -> Words:
    """Split `text` into lowercase words and single Chinese characters."""
    words = rules.split_words(text)
    return tuple(part for word in words for part in (word if rules.is_han(word) else [word]))


def join_words(words: Words) -> str:
    text = re.sub(rules.SPACE_WITHIN_HAN, "", " ".join(words))
    return re.sub(r" (?=[,.?!;:。])", "", text).capitalize()


def find_similar_words(model: Model, texts: Iterable[str]) -> dict[str, list[str]]:
    """Return the nearest words by token embedding, for each single-token word of `texts`."""
    token_ids = {
        token[1:]: token_id
        for token_id, token in enumerate(model.tokenizer.pieces, BYTE_TOKEN_COUNT)
        if token[0] == " " and token[1:].isalpha()
    }
    words, used_words = (
        list(token_ids),
        {word for text in texts for word in rules.split_words(text)},
    )
    embeddings = normalize_l2(
        model.weights.get_embeddings(np.array(list(token_ids.values()), np.intp))
    )
    used_rows, transposed = (
        np.flatnonzero([word in used_words for word in words]),
        embeddings.T.copy(),
    )
    similar_words = {}
    for rows in np.array_split(used_rows, 1 + len(used_rows) // 256):
        for row, cosines in zip(rows, multiply_matrices(embeddings[rows], transposed), strict=True):
            candidates = np.flatnonzero(cosines >= _MIN_SIMILAR_COSINE)
            order = np.argsort(-cosines[candidates], kind="stable")[: _MAX_SIMILAR_WORDS + 1]
            similar_words[words[row]] = [
                words[index] for index in candidates[order] if index != row
            ]
    return similar_words


class TextAugmenter:
    """Learns from `pairs` which spans are interchangeable and which words occur in each context."""

    def __init__(
        self,
        pairs: Sequence[tuple[Words, Words]],
        similar_words: Mapping[str, list[str]],
        rng: Random,
    ) -> None:
        self._similar_words, self._rng = similar_words, rng
        self._word_counts: Counter[str] = Counter()
        self._texts_by_word: dict[str, list[Words]] = defaultdict(list)
        self._words_by_context: dict[tuple[Words, Words], list[str]] = defaultdict(list)
        self._rewrites: dict[Words, list[Words]] = defaultdict(list)
        for words in dict.fromkeys(words for pair in pairs for words in pair):
            self._word_counts.update(words)
            for index, word in enumerate(words):
                self._texts_by_word[word].append(words)
                self._words_by_context[_get_context(words, index)].append(word)
        for pair in pairs:
            for old, new in _iter_differing_spans(*pair):
                self._rewrites[old].append(new)
                self._rewrites[new].append(old)
        self._edit_weights: dict[Callable[[Words], Replacement], float] = {
            self._rewrite_span: 5,
            self._substitute_similar_word: 5,
            self._substitute_by_context: 2,
            self._splice_texts: 1.5,
            self._swap_words: 1,
            self._delete_span: 1,
            lambda words: (words, toggle_negation(words, rng)): 1.5,
            lambda words: (words, convert_to_passive(words)): 1.5,
        }

    def edit_pair(self, first: Words, second: Words) -> tuple[Words, Words]:
        """Apply one random edit to one text or to both. The result may equal the input."""
        texts, side = [first, second], self._rng.randrange(2)
        if 0 < len(texts[side]) <= _MAX_WORDS:
            [edit] = self._rng.choices(list(self._edit_weights), list(self._edit_weights.values()))
            replacement = edit(texts[side])
            texts[side] = self._replace_span(texts[side], *replacement)
            if self._rng.random() < _BOTH_TEXTS_PROBABILITY:
                texts[1 - side] = self._replace_span(texts[1 - side], *replacement)
        return texts[0], texts[1]

    def _replace_span(self, words: Words, old: Words, new: Words) -> Words:
        """Replace one random occurrence of `old`, unless the text would become empty."""
        starts = [start for start in range(len(words)) if words[start : start + len(old)] == old]
        if not starts:
            return words
        start = self._rng.choice(starts)
        return words[:start] + new + words[start + len(old) :] or words

    def _sample_word_index(self, words: Words) -> int:
        """Sample an index into `words`, weighted by smoothed inverse frequency."""
        smoothing = len(self._word_counts) / 10
        weights = [(self._word_counts[word] + smoothing + 1) ** -1 for word in words]
        return self._rng.choices(range(len(words)), weights)[0]

    def _rewrite_span(self, words: Words) -> Replacement:
        spans = (
            words[start : start + length]
            for length in range(1, _MAX_SPAN_WORDS + 2)
            for start in range(len(words) - length + 1)
        )
        if not (rewritable := [span for span in spans if span in self._rewrites]):
            return words, words
        old = self._rng.choice(rewritable)
        return old, self._rng.choice(self._rewrites[old])

    def _substitute_similar_word(self, words: Words) -> Replacement:
        word = words[self._sample_word_index(words)]
        candidates = self._similar_words.get(word) or [word]
        return (word,), (candidates[int(len(candidates) * self._rng.random() ** 2)],)

    def _substitute_by_context(self, words: Words) -> Replacement:
        index = self._sample_word_index(words)
        candidates = self._words_by_context.get(_get_context(words, index)) or words
        return (words[index],), (self._rng.choice(candidates),)

    def _splice_texts(self, words: Words) -> Replacement:
        """Replace the prefix or suffix at a word with that of another text containing the word."""
        index = self._rng.randrange(len(words))
        other = self._rng.choice(self._texts_by_word.get(words[index]) or [words])
        other_index = other.index(words[index])
        if self._rng.random() < 0.5:
            return words[index:], other[other_index:]
        return words[: index + 1], other[: other_index + 1]

    def _swap_words(self, words: Words) -> Replacement:
        swapped, i, j = list(words), self._sample_word_index(words), self._sample_word_index(words)
        swapped[i], swapped[j] = words[j], words[i]
        return words, tuple(swapped)

    def _delete_span(self, words: Words) -> Replacement:
        start = self._rng.randrange(len(words))
        return words[start : start + self._rng.choice([1, 1, 2, 3, 4])], ()


def _get_context(words: Words, index: int) -> tuple[Words, Words]:
    return words[max(index - 1, 0) : index], words[index + 1 : index + 2]


def _iter_differing_spans(first: Words, second: Words) -> Iterator[Replacement]:
    """Yield the short spans in which two mostly identical texts differ."""
    if max(len(first), len(second)) > _MAX_WORDS:
        return
    matcher = SequenceMatcher(None, first, second)
    if matcher.ratio() < _MIN_PAIR_OVERLAP:
        return
    for tag, start, stop, other_start, other_stop in matcher.get_opcodes():
        if tag == "equal" or max(stop - start, other_stop - other_start) > _MAX_SPAN_WORDS:
            continue
        if tag != "replace":  # anchor an insertion or deletion to the next word, or the previous
            before, after = (0, 1) if stop < len(first) else (1, 0)
            start, other_start = start - before, other_start - before
            stop, other_stop = stop + after, other_stop + after
        yield first[start:stop], second[other_start:other_stop]
