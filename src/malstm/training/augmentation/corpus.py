"""The corpus that teachers encode: labeled texts, unlabeled texts, and augmentations of both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np
from numpy.typing import NDArray

from malstm.text.rules import compute_text_key
from malstm.training.augmentation.grammar import Words
from malstm.training.augmentation.text_edits import TextAugmenter, join_words, split_words
from malstm.training.datasets.indexed_pairs import IndexedPairs
from malstm.training.datasets.leakage import LeakageFilter

_MAX_ATTEMPTS_PER_TEXT = 5  # a small corpus has a limited number of distinct edits
_EXTRA_EDIT_PROBABILITY = 0.35  # after each edit
_LABELED_PARENT_PROBABILITY = 0.75  # otherwise the parent is any original pair
_MAX_AUGMENTER_PAIRS = 50_000  # pairs from which `TextAugmenter` learns its edits


@dataclass(frozen=True, eq=False)
class AugmentedCorpus:
    """`pairs` (n, 2) are indices into `texts`.

    The first `original_count` are the labeled rows in order, then each other text paired with
    itself. The rest are augmented. `parent_indices[i]` is the original pair that pair i came from.
    """

    texts: list[str]
    pairs: NDArray[np.intp]
    parent_indices: NDArray[np.intp]
    original_count: int

    @property
    def original_text_count(self) -> int:
        """The number of texts that precede the augmented ones."""
        return int(self.pairs[: self.original_count].max()) + 1

    def find_source_indices(self) -> NDArray[np.intp]:
        """Return for each text the index of the text it was first edited from, or its own."""
        source_indices = np.arange(len(self.texts))
        text_indices, first_occurrences = np.unique(self.pairs, return_index=True)
        source_indices[text_indices] = self.pairs[self.parent_indices].ravel()[first_occurrences]
        return source_indices


def build_augmented_corpus(
    examples: IndexedPairs,
    unlabeled_texts: Sequence[str],
    similar_words: Mapping[str, list[str]],
    leakage_filter: LeakageFilter,
    augmented_count: int,
    seed: int,
) -> AugmentedCorpus:
    """Add up to `augmented_count` edited texts. A text that is only held out is never included."""
    texts, rng = list(examples.texts), Random(seed)
    index_by_key = {compute_text_key(text): index for index, text in enumerate(texts)}

    def add_text(text: str) -> int | None:
        if (key := compute_text_key(text)) not in index_by_key:
            if not key or leakage_filter.contains_text(text):
                return None
            index_by_key[key] = len(texts)
            texts.append(text)
        return index_by_key[key]

    for text in unlabeled_texts:
        add_text(text)
    pairs = [(int(first), int(second)) for first, second in examples.text_indices[:, :2]]
    labeled_count, paired_indices = len(pairs), {index for pair in pairs for index in pair}
    pairs += [(index, index) for index in range(len(texts)) if index not in paired_indices]
    original_count, max_text_count = len(pairs), len(texts) + augmented_count
    parent_indices = list(range(original_count))

    def split_pair(pair: tuple[int, int]) -> tuple[Words, Words]:
        return split_words(texts[pair[0]]), split_words(texts[pair[1]])

    word_pairs = [split_pair(pair) for pair in pairs[:_MAX_AUGMENTER_PAIRS]]
    augmenter = TextAugmenter(word_pairs, similar_words, rng)
    for _ in range(_MAX_ATTEMPTS_PER_TEXT * augmented_count):
        if len(texts) >= max_text_count:
            break
        is_labeled = rng.random() < _LABELED_PARENT_PROBABILITY
        parent = rng.randrange(labeled_count if is_labeled else original_count)
        original = split_pair(pairs[parent])
        edited = augmenter.edit_pair(*original)
        while rng.random() < _EXTRA_EDIT_PROBABILITY:
            edited = augmenter.edit_pair(*edited)
        first, second = (
            index if new_words == old_words else add_text(join_words(new_words))
            for index, old_words, new_words in zip(pairs[parent], original, edited, strict=True)
        )
        if first is not None and second is not None and edited != original:
            pairs.append((first, second))
            parent_indices.append(parent)
    return AugmentedCorpus(
        texts, np.array(pairs, np.intp), np.array(parent_indices, np.intp), original_count
    )
