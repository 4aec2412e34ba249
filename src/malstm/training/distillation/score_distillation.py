"""The score distillation task: match the teachers' scores of all pairs in a batch of neighbors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats, compute_manhattan_distances
from malstm.heads.link import Link
from malstm.text.tokens import Tokens
from malstm.training.augmentation.corpus import AugmentedCorpus
from malstm.training.core.loop import TrainingBatch
from malstm.training.core.losses import Loss, compute_all_pairs_mse_loss
from malstm.training.core.neighbors import find_nearest_neighbors
from malstm.training.datasets.indexed_pairs import IndexedPairs
from malstm.training.datasets.leakage import LeakageFilter
from malstm.training.distillation.classification_head import ClassificationHead

type Indices = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class TeacherOutputs:
    """One fine-tuned teacher's `embeddings` (texts, dimensions), `link` and optional `head`."""

    embeddings: NDArray[np.float16]
    link: Link
    head: ClassificationHead | None


@dataclass(frozen=True, eq=False)
class DistillationDataset:
    """The labeled `examples` and the augmented `corpus`. Targets are averaged over the teachers."""

    examples: IndexedPairs
    corpus: AugmentedCorpus
    teacher_outputs: Sequence[TeacherOutputs]
    leakage_filter: LeakageFilter

    def compute_similarities(self, text_indices: Indices) -> Floats:
        """Return the (n, n) similarities of all pairs of these texts."""
        similarities = []
        for outputs in self.teacher_outputs:
            embeddings = outputs.embeddings[text_indices].astype(np.float32)
            distances = compute_manhattan_distances(embeddings, embeddings)
            similarities.append(outputs.link.compute_similarity(distances))
        return np.mean(similarities, axis=0)

    def compute_class_probabilities(self, first: Indices, second: Indices) -> Floats:
        """Return the (n, classes) probabilities of the text pairs (`first[i]`, `second[i]`)."""
        probabilities = [
            outputs.head.predict_probabilities(*outputs.embeddings[[first, second]].astype("f4"))
            for outputs in self.teacher_outputs
            if outputs.head
        ]
        return np.mean(probabilities, axis=0)


@dataclass(frozen=True)
class BatchComposition:
    """The sizes and loss weights of a batch of `group_count` groups of neighboring pairs."""

    group_count: int = 12
    pairs_per_group: int = 5
    neighbor_count: int = 12  # a group is sampled from this many nearest original pairs
    original_fraction: float = 0.2  # of pairs that are not augmented
    max_unlabeled_fraction: float = 0.2  # of groups
    cross_group_weight: float = 0.02  # two texts of the same group have weight 1
    pair_weight: float = 4.0  # for the two texts of a corpus pair
    label_weight: float = 2.0  # for a labeled pair, whose label replaces the teachers' score
    class_weight: float = 0.01

    @property
    def text_count(self) -> int:
        return 2 * self.group_count * self.pairs_per_group


class ScoreDistillationTask:
    """A `Task` over `tokens`, the corpus's texts. A `head` requires an `EncoderWithHead`.

    A batch has the first texts of its corpus pairs, followed by their second texts.
    """

    def __init__(
        self,
        dataset: DistillationDataset,
        tokens: Tokens,
        link: Link,
        head: ClassificationHead | None,
        composition: BatchComposition,
        steps: int,
    ) -> None:
        self.steps = steps
        self._dataset, self._tokens, self._link, self._head = dataset, tokens, link, head
        self._composition = composition
        corpus, embeddings = dataset.corpus, dataset.teacher_outputs[0].embeddings
        self._held_out_ids = dataset.leakage_filter.get_text_ids(corpus.texts)
        original_pairs = corpus.pairs[: corpus.original_count]
        self._neighbors = find_nearest_neighbors(
            embeddings[original_pairs[:, 0]] + embeddings[original_pairs[:, 1]],
            composition.neighbor_count,
        )
        # In CSR layout: each original pair's variants, which are itself and its augmentations.
        self._variants = np.argsort(corpus.parent_indices, kind="stable")
        self._variant_counts = np.bincount(corpus.parent_indices)
        self._variant_offsets = np.cumsum(self._variant_counts) - self._variant_counts
        group_ids = np.tile(
            np.arange(composition.group_count).repeat(composition.pairs_per_group), 2
        )
        in_same_group = group_ids[:, None] == group_ids
        self._base_weights = np.where(in_same_group, 1, composition.cross_group_weight).astype("f4")
        self._group_rows = np.argsort(group_ids, kind="stable").reshape(composition.group_count, -1)

    def iter_batches(self, rng: np.random.Generator) -> Iterator[TrainingBatch]:
        for pair_indices in self._sample_pairs(rng):
            text_indices = self._dataset.corpus.pairs[pair_indices].T.ravel()
            group_rows = rng.permuted(self._group_rows, axis=1)
            loss = partial(self._compute_loss, pair_indices, text_indices, group_rows)
            yield TrainingBatch(self._tokens.take(text_indices), len(text_indices), loss)

    def _sample_pairs(self, rng: np.random.Generator) -> Indices:
        """Return one epoch's pair indices, (steps, group_count * pairs_per_group)."""
        composition, labeled_count = self._composition, len(self._dataset.examples.text_indices)
        original_count = self._dataset.corpus.original_count
        anchors = rng.integers(labeled_count, size=(self.steps, composition.group_count, 1))
        if original_count > labeled_count:
            fraction = min(composition.max_unlabeled_fraction, 1 - labeled_count / original_count)
            is_unlabeled = rng.random(anchors.shape) < fraction
            anchors[is_unlabeled] = rng.integers(labeled_count, original_count, is_unlabeled.sum())
        shape = self.steps, composition.group_count, composition.pairs_per_group
        ranks = rng.random(shape) ** 2 * self._neighbors.shape[1]  # biased toward the nearest
        originals = self._neighbors[anchors, ranks.astype(np.intp)]
        originals[..., :1] = anchors
        offsets = self._variant_offsets[originals] + rng.integers(self._variant_counts[originals])
        keep_original = rng.random(shape) < composition.original_fraction
        return np.where(keep_original, originals, self._variants[offsets]).reshape(self.steps, -1)

    def _compute_loss(
        self, pair_indices: Indices, text_indices: Indices, group_rows: Indices, embeddings: Floats
    ) -> Loss:
        dataset, composition = self._dataset, self._composition
        examples, pair_count = dataset.examples, len(pair_indices)
        first_rows, second_rows = np.arange(2 * pair_count).reshape(2, -1)
        targets, weights = dataset.compute_similarities(text_indices), self._base_weights.copy()
        # A corpus pair counts in one order only, with twice its weight.
        weights[first_rows, second_rows] = 2 * composition.pair_weight
        weights[second_rows, first_rows] = 0
        labeled = np.flatnonzero(pair_indices < len(examples.text_indices))
        if examples.targets is not None:
            targets[labeled, second_rows[labeled]] = examples.targets[pair_indices[labeled]]
            weights[labeled, second_rows[labeled]] = 2 * composition.label_weight
        ids = self._held_out_ids[text_indices]
        is_held_out = dataset.leakage_filter.contains_pairs(ids[:, None], ids)
        weights[is_held_out | (text_indices[:, None] == text_indices)] = 0
        loss, gradient = 0.0, np.zeros_like(embeddings)
        if weights.any():
            loss, gradient = compute_all_pairs_mse_loss(embeddings, targets, weights, self._link)
        if self._head is None or examples.classes is None:
            return loss, gradient

        # The head classifies each corpus pair, and as many random pairs within the groups.
        left = np.concatenate([first_rows, group_rows[:, ::2].ravel()])
        right = np.concatenate([second_rows, group_rows[:, 1::2].ravel()])
        class_targets = dataset.compute_class_probabilities(text_indices[left], text_indices[right])
        class_targets[labeled] = self._head.encode_one_hot(examples.classes[pair_indices[labeled]])
        class_weights = (weights[left, right] > 0) * np.float32(
            composition.class_weight / len(left)
        )
        class_loss, d_left, d_right = self._head.compute_loss(
            embeddings[left], embeddings[right], class_targets, class_weights
        )
        for half in (slice(pair_count), slice(pair_count, None)):  # rows are unique within a half
            gradient[left[half]] += d_left[half]
            gradient[right[half]] += d_right[half]
        return loss + class_loss, gradient
