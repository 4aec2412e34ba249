"""Fine-tuning a teacher as a Siamese network with Manhattan distance, in the LSTM's loop."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats, compute_paired_distances
from malstm.heads.link import Link
from malstm.text.tokens import Tokens
from malstm.training.core.checkpoints import Checkpoint
from malstm.training.core.loop import Schedule, TrainingBatch, fit_encoders
from malstm.training.core.losses import Loss, compute_mse_loss, compute_ranking_loss
from malstm.training.core.optimizers import OptimizerSettings
from malstm.training.datasets.indexed_pairs import IndexedPairs
from malstm.training.datasets.leakage import LeakageFilter, encode_id_pairs
from malstm.training.distillation.classification_head import ClassificationHead, EncoderWithHead
from malstm.training.distillation.teacher import Teacher
from malstm.training.distillation.trainable_teacher import TrainableTeacher
from malstm.training.heads.link import fit_link

_LINK_SAMPLE_SIZE = 256  # rows
_MAX_SEQUENCE_LENGTH = 128  # tokens
_REFERENCE_DIMENSIONS = 384  # a wider teacher's learning rate is reduced in proportion
_HEAD_LEARNING_RATE = 1e-3


@dataclass(frozen=True)
class FineTuningConfig:
    epochs: int = 3
    learning_rate: float = 1e-4  # at `_REFERENCE_DIMENSIONS`
    batch_size: int = 32
    class_weight: float = 0.03
    seed: int = 0


@dataclass(frozen=True, eq=False)
class FineTunedTeacher:
    """`link` maps the teacher's distances to similarities, and `head` its embeddings to classes."""

    teacher: Teacher
    link: Link
    head: ClassificationHead | None


@dataclass(frozen=True, eq=False)
class TeacherFineTuningTask:
    """Squared error and cross-entropy for labeled rows; in-batch ranking for positive pairs."""

    examples: IndexedPairs
    link: Link
    head: ClassificationHead | None
    leakage_filter: LeakageFilter
    config: FineTuningConfig

    @property
    def steps(self) -> int:
        return math.ceil(len(self.examples.text_indices) / self.config.batch_size)

    def iter_batches(self, rng: np.random.Generator) -> Iterator[TrainingBatch]:
        text_indices, is_labeled = self.examples.text_indices, self.examples.is_labeled
        sort_keys = rng.random(len(text_indices))
        if is_labeled:
            # A batch encodes each text once, so rows that share a text are kept together.
            text_keys = np.ones(len(self.examples.texts))
            np.minimum.at(text_keys, text_indices, sort_keys[:, None])
            group_ids = np.unique(text_keys[text_indices].min(axis=1), return_inverse=True)[1]
            sort_keys = rng.random(len(text_indices))[group_ids]
        compute_loss = self._compute_label_loss if is_labeled else self._compute_ranking_loss
        for rows in np.array_split(np.argsort(sort_keys, kind="stable"), self.steps):
            tokens = Tokens.from_sequences(text_indices[rows].T.reshape(-1, 1).tolist())
            yield TrainingBatch(tokens, len(rows), partial(compute_loss, rows=rows))

    def _compute_label_loss(self, embeddings: Floats, rows: NDArray[np.intp]) -> Loss:
        targets, class_ids = self.examples.targets, self.examples.classes
        loss, gradient = 0.0, np.zeros_like(embeddings)
        if targets is not None:
            loss, gradient = compute_mse_loss(embeddings, targets[rows], self.link)
        if self.head and class_ids is not None:
            weights = np.full(len(rows), self.config.class_weight / len(rows), np.float32)
            u, v = embeddings[: len(rows)], embeddings[len(rows) :]
            class_targets = self.head.encode_one_hot(class_ids[rows])
            class_loss, d_u, d_v = self.head.compute_loss(u, v, class_targets, weights)
            loss, gradient = loss + class_loss, gradient + np.concatenate([d_u, d_v])
        return loss, gradient

    def _compute_ranking_loss(self, embeddings: Floats, rows: NDArray[np.intp]) -> Loss:
        text_indices, category_ids = self.examples.text_indices, self.examples.categories
        queries, candidates = text_indices[rows, 0], text_indices[rows, 1:].T.ravel()
        if category_ids is None:
            positive_codes = encode_id_pairs(text_indices[:, 0], text_indices[:, 1])
            is_positive = np.isin(encode_id_pairs(queries[:, None], candidates), positive_codes)
        else:
            is_positive = category_ids[queries, None] == category_ids[candidates]
        query_ids, candidate_ids = (
            self.leakage_filter.get_text_ids(self.examples.texts[index] for index in indices)
            for indices in (queries, candidates)
        )
        is_held_out = self.leakage_filter.contains_pairs(query_ids[:, None], candidate_ids)
        is_allowed = ~is_held_out & (queries[:, None] != candidates)
        is_own_row = np.eye(len(queries), len(candidates), dtype=np.bool_)
        temperature = self.link.scale / 25
        return compute_ranking_loss(
            embeddings, is_positive & is_allowed | is_own_row, is_allowed, temperature
        )


def fine_tune_teacher(
    teacher: Teacher,
    examples: IndexedPairs,
    leakage_filter: LeakageFilter,
    config: FineTuningConfig,
    checkpoint: Checkpoint,
) -> FineTunedTeacher:
    """Fine-tune `teacher.network` in place."""
    rng, network = np.random.default_rng(config.seed), teacher.network
    network.max_seq_length = min(network.max_seq_length or math.inf, _MAX_SEQUENCE_LENGTH)
    trainable = TrainableTeacher(teacher, examples.texts)
    sample_rows = rng.permutation(len(examples.text_indices))[:_LINK_SAMPLE_SIZE]
    u, v = (
        teacher.encode(
            [examples.texts[index] for index in examples.text_indices[sample_rows, side]]
        )
        for side in (0, 1)
    )
    dimensions = u.shape[1]
    if examples.targets is None:  # gives orthogonal unit vectors a similarity of about 0.1
        link = Link(0.75 * dimensions**0.5, 2.0)
    else:
        link = fit_link(compute_paired_distances(u, v), examples.targets[sample_rows])
    learning_rate, head = config.learning_rate * min(1, _REFERENCE_DIMENSIONS / dimensions), None
    if examples.classes is not None:
        head = ClassificationHead(
            dimensions,
            class_count=int(examples.classes.max()) + 1,
            input_scale=dimensions**-0.5,
            rate_multiplier=_HEAD_LEARNING_RATE / learning_rate,
            rng=rng,
        )
    encoder = EncoderWithHead(trainable, head) if head else trainable
    task = TeacherFineTuningTask(examples, link, head, leakage_filter, config)
    optimizer = OptimizerSettings(learning_rate=learning_rate)
    schedule = Schedule(config.epochs, optimizer=optimizer, decay=True, seed=config.seed)
    fit_encoders([encoder], task, schedule, None, checkpoint, "teacher fine-tuning")
    trainable.sync_parameters()
    return FineTunedTeacher(teacher, link, head)
