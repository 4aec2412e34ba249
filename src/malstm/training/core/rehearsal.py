"""Rehearsal against catastrophic forgetting of negation, word order and general meaning."""

import gzip
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from malstm.model import Model
from malstm.persistence.model_files import BUNDLED_DIRECTORY
from malstm.text.tokens import Tokens
from malstm.training.core.loop import Task, TrainingBatch
from malstm.training.core.losses import compute_all_pairs_mse_loss
from malstm.training.core.tasks import combine_batches

REHEARSAL_FILE = BUNDLED_DIRECTORY / "rehearsal.tsv.gz"
_TRIPLETS_PER_BATCH = 8
_WITHIN_TRIPLET_WEIGHT = 30  # added to the weight, 1, of every pair in the batch


@cache
def load_rehearsal_texts() -> list[str]:
    """Return generated (anchor, paraphrase, hard negative) triplets as one flat list."""
    return gzip.decompress(REHEARSAL_FILE.read_bytes()).decode().replace("\n", "\t").split("\t")


class RehearsalTask:
    """Adds triplets to each batch of `task`, with the similarities of `reference` as targets."""

    def __init__(
        self, task: Task, reference: Model, tokenize: Callable[[list[str]], Tokens], weight: float
    ) -> None:
        self.steps = task.steps
        self._task, self._reference, self._weight = task, reference, weight
        self._tokens = tokenize(load_rehearsal_texts())
        self._embeddings = reference.encode(load_rehearsal_texts())

    def iter_batches(self, rng: np.random.Generator) -> Iterator[TrainingBatch]:
        same_triplet = np.tile(np.eye(_TRIPLETS_PER_BATCH, dtype=np.float32), (3, 3))
        weights = 1 + _WITHIN_TRIPLET_WEIGHT * same_triplet
        for batch in self._task.iter_batches(rng):
            anchors = 3 * rng.integers(len(self._tokens) // 3, size=_TRIPLETS_PER_BATCH)
            rows = (anchors + np.arange(3)[:, None]).ravel()
            embeddings = self._embeddings[rows]
            loss = partial(
                compute_all_pairs_mse_loss,
                targets=self._reference.similarity(embeddings, embeddings),
                weights=weights,
                link=self._reference.link,
            )
            rehearsal_batch = TrainingBatch(self._tokens.take(rows), len(rows), loss)
            yield combine_batches([(1.0, batch), (self._weight, rehearsal_batch)])
