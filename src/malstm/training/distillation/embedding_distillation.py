"""The embedding distillation task: match the teachers' embeddings and their pairwise cosines."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from malstm.compute.matrices import Floats, multiply_matrices, normalize_l2
from malstm.training.core.loop import TrainingBatch
from malstm.training.core.losses import Loss
from malstm.training.core.neighbors import order_by_neighborhood
from malstm.training.core.trainable_model import TrainableModel
from malstm.training.distillation.projections import PCAProjection
from malstm.training.distillation.sharded_corpus import ShardedCorpus

_RELATIONAL_WEIGHT, _RESIDUAL_WEIGHT = 16.0, 2.0
_SHARDS_IN_MEMORY = 8
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 16, 256


@dataclass(frozen=True)
class EmbeddingDistillationTask:
    """A `Task` whose batches consist of small groups of neighbors in the teachers' space."""

    corpus: ShardedCorpus
    student: TrainableModel
    pca: PCAProjection
    axes: Floats  # (PCA components, student dimensions), with orthonormal rows

    @property
    def steps(self) -> int:
        return sum(map(self._count_batches, self.corpus.shard_sizes))

    def iter_batches(self, rng: np.random.Generator) -> Iterator[TrainingBatch]:
        order = rng.permutation(len(self.corpus.shard_sizes))
        for window in np.array_split(order, math.ceil(len(order) / _SHARDS_IN_MEMORY)):
            shards = [self.corpus.read_shard(index) for index in window]
            tokens = self.student.tokenize_texts(itertools.chain(*shards))
            targets = np.vstack([self.pca.transform(self.corpus.encode_shard(s)) for s in shards])
            batch_count = sum(self._count_batches(len(shard)) for shard in shards)
            for rows in np.array_split(order_by_neighborhood(targets, rng), batch_count):
                loss = partial(
                    compute_embedding_loss, targets=normalize_l2(targets[rows]), axes=self.axes
                )
                yield TrainingBatch(tokens.take(rows), len(rows), loss)

    def _count_batches(self, text_count: int) -> int:
        # A small corpus uses smaller batches, so that an epoch has enough optimizer steps.
        batch_size = np.clip(len(self.corpus) // 64, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE)
        return math.ceil(text_count / batch_size)


def compute_embedding_loss(embeddings: Floats, targets: Floats, axes: Floats) -> Loss:
    """Return the loss of unit `embeddings` against unit `targets` (n, k), and its gradient.

    It has three terms: the cosine distance in the subspace of `axes` (k, dimensions); a quadratic
    penalty on the residual outside it, which may encode what the teacher misses; and the squared
    error of all pairwise cosines, weighted toward similar pairs.
    """
    projected = multiply_matrices(embeddings, axes.T)
    norms = np.sqrt(np.vecdot(projected, projected))[:, None].clip(1e-6)
    cosines, residuals = np.vecdot(projected, targets)[:, None] / norms, 1 - norms**2
    d_projected = (projected * (cosines / norms) - targets) / norms
    d_projected -= 4 * _RESIDUAL_WEIGHT * residuals * projected
    gradient = multiply_matrices(d_projected / len(embeddings), axes)

    target_cosines = multiply_matrices(targets, targets.T)
    errors = multiply_matrices(embeddings, embeddings.T) - target_cosines
    weights = np.exp(5 * target_cosines)
    np.fill_diagonal(weights, 0)
    weights *= _RELATIONAL_WEIGHT / max(weights.sum(), 1e-9)
    gradient += multiply_matrices(4 * weights * errors, embeddings)
    residual_loss, relational_loss = (residuals**2).mean(), (weights * errors**2).sum()
    return float(1 - cosines.mean() + _RESIDUAL_WEIGHT * residual_loss + relational_loss), gradient
