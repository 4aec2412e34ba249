"""Training batches for pairs with class names: the embeddings are fitted to a linear probe."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats, multiply_matrices
from malstm.data.pairs import Pairs
from malstm.errors import import_optional
from malstm.evaluation.nearest import TextEncoder
from malstm.heads.classifier import compute_pair_features
from malstm.training.core.loop import TrainingBatch
from malstm.training.core.losses import Loss, backpropagate_pair_features, compute_cross_entropy
from malstm.training.core.tasks import PairTask
from malstm.training.core.trainable_model import TrainableModel
from malstm.training.datasets.rows import sample_pairs

_MAX_PROBE_ROWS = 10_000
_RIDGE_PER_FEATURE = 2.0
_LOGIT_SCALE = 5.0  # converts least-squares outputs to logits


def encode_one_hot(classes: Sequence[str], class_names: Sequence[str]) -> Floats:
    return (np.array(classes, object)[:, None] == np.array(class_names, object)).astype(np.float32)


@dataclass(frozen=True)
class LinearProbe:
    """A ridge classifier over signed pair features.

    It has a closed-form solution, so it can also evaluate an encoder that was not trained with it.
    """

    class_names: list[str]
    weights: Floats  # (feature_count, class_count)
    intercepts: Floats

    @staticmethod
    def fit(encoder: TextEncoder, pairs: Pairs) -> LinearProbe:
        linear_model = import_optional("sklearn.linear_model", extra="sklearn")
        class_names = sorted(set(pairs.classes or ()))
        sample = sample_pairs(pairs, _MAX_PROBE_ROWS)
        features = _encode_pair_features(encoder, sample)
        deviations = features.std(axis=0) + 1e-6
        ridge = linear_model.Ridge(_RIDGE_PER_FEATURE * features.shape[1])
        ridge.fit(features / deviations, encode_one_hot(sample.classes or (), class_names))
        weights = np.atleast_2d(ridge.coef_ / deviations).T
        return LinearProbe(class_names, _LOGIT_SCALE * weights, _LOGIT_SCALE * ridge.intercept_)

    def predict_classes(self, encoder: TextEncoder, pairs: Pairs) -> NDArray[np.object_]:
        logits = self._compute_logits(_encode_pair_features(encoder, pairs))
        return np.array(self.class_names, object)[logits.argmax(axis=1)]

    def compute_loss(self, embeddings: Floats, targets: Floats) -> Loss:
        """Return the mean cross-entropy against one-hot `targets`, and its gradient."""
        u, v = np.split(embeddings, 2)
        logits = self._compute_logits(compute_pair_features(u, v, signed=True))
        loss, d_logits = compute_cross_entropy(logits, targets)
        d_features = multiply_matrices(d_logits, self.weights.T)
        return loss, np.vstack(backpropagate_pair_features(u, v, d_features))

    def _compute_logits(self, features: Floats) -> Floats:
        return multiply_matrices(features, self.weights) + self.intercepts


class ClassTask:
    """Refits the probe at the start of each epoch."""

    def __init__(self, student: TrainableModel, pairs: Pairs, batch_size: int) -> None:
        self._student, self._pairs, self._batch_size = student, pairs, batch_size
        self._targets = encode_one_hot(pairs.classes or (), sorted(set(pairs.classes or ())))
        self._tokens = student.tokenize_texts(pairs.a + pairs.b)
        self.steps = -(-len(pairs) // batch_size)

    def iter_batches(self, rng: np.random.Generator) -> Iterator[TrainingBatch]:
        probe = LinearProbe.fit(self._student, self._pairs)
        task = PairTask(self._tokens, self._targets, probe.compute_loss, self._batch_size)
        return task.iter_batches(rng)


def _encode_pair_features(encoder: TextEncoder, pairs: Pairs) -> Floats:
    u, v = encoder.encode_query(pairs.a), encoder.encode_document(pairs.b)
    return compute_pair_features(u, v, signed=True)
