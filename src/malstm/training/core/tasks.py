"""Labeled pairs as training batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from malstm.compute.matrices import Floats
from malstm.heads.link import Link
from malstm.text.tokens import Tokens
from malstm.training.core.loop import TrainingBatch
from malstm.training.core.losses import Loss, compute_mse_loss


@dataclass(frozen=True)
class PairTask:
    """Shuffled pairs with `targets`. `tokens` holds all first texts, then all second texts."""

    tokens: Tokens
    targets: Floats
    loss: Callable[..., Loss]  # called as loss(embeddings, targets=...)
    batch_size: int

    @staticmethod
    def from_scores(tokens: Tokens, targets: Floats, link: Link, batch_size: int) -> PairTask:
        """Return a task whose loss is the mean squared error of the similarity."""
        return PairTask(tokens, targets, partial(compute_mse_loss, link=link), batch_size)

    @property
    def steps(self) -> int:
        return -(-len(self.targets) // self.batch_size)

    def iter_batches(self, rng: np.random.Generator) -> Iterator[TrainingBatch]:
        row_count = len(self.targets)
        for rows in np.array_split(rng.permutation(row_count), self.steps):
            tokens = self.tokens.take(np.concatenate([rows, rows + row_count]))
            yield TrainingBatch(tokens, len(rows), partial(self.loss, targets=self.targets[rows]))


def combine_batches(weighted_batches: Sequence[tuple[float, TrainingBatch]]) -> TrainingBatch:
    """Concatenate batches for a tied encoder. The loss is the weighted sum of their losses."""
    offsets = np.cumsum([len(batch.tokens) for _, batch in weighted_batches])

    def compute_loss(embeddings: Floats) -> Loss:
        total_loss, gradients = 0.0, []
        chunks = np.split(embeddings, offsets[:-1])
        for (weight, batch), batch_embeddings in zip(weighted_batches, chunks, strict=True):
            batch_loss, gradient = batch.loss(batch_embeddings)
            total_loss += weight * batch_loss
            gradients.append(weight * gradient)
        return total_loss, np.concatenate(gradients)

    return TrainingBatch(
        Tokens.concatenate([batch.tokens for _, batch in weighted_batches]),
        int(offsets[-1]),
        compute_loss,
    )
