"""A synthetic test of long-range dependencies.

A text is one key token followed by `gap` filler tokens. Two texts match if their key tokens are
equal, so an encoder must carry the key through the filler to its final state.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats
from malstm.heads.link import Link
from malstm.lstm.trainable import Differentiable, TrainableEncoder
from malstm.lstm.weights import initialize_weights
from malstm.reproduce.rnn import TanhRNN
from malstm.text.tokens import Tokens, compute_offsets
from malstm.training.core.loop import Schedule, TrainingBatch, encode_tokens, fit_encoders
from malstm.training.core.losses import compute_mse_loss
from malstm.training.core.optimizers import OptimizerSettings
from malstm.training.paper.components import compute_manhattan_similarity

GAPS = (5, 10, 20, 50, 100, 200)
KEY_TOKEN_COUNT, VOCABULARY_SIZE = 8, 208  # the other tokens are filler
STEPS_PER_GAP, TEST_PAIR_COUNT = 600, 500
_EMBEDDING_SIZE, _HIDDEN_SIZE, _BATCH_SIZE = 32, 32, 16


class EncoderConfig(NamedTuple):
    forget_bias: float | None  # None selects the tanh RNN
    learning_rate: float  # of Adam, tuned for each encoder


ENCODER_CONFIGS = {
    "tanh RNN": EncoderConfig(None, 0.002),
    "LSTM": EncoderConfig(2.5, 0.01),
    "LSTM, forget bias 6": EncoderConfig(6.0, 0.01),
}


def generate_pairs(
    count: int, gap: int, rng: np.random.Generator
) -> tuple[Tokens, NDArray[np.bool_]]:
    """Return all first texts followed by all second texts, and which pairs match: half do."""
    is_match = np.arange(count) % 2 == 0
    first_keys = rng.integers(KEY_TOKEN_COUNT, size=count)
    second_keys = (
        first_keys + ~is_match * rng.integers(1, KEY_TOKEN_COUNT, count)
    ) % KEY_TOKEN_COUNT
    offsets = compute_offsets(np.full(2 * count, gap + 1))
    token_ids = rng.integers(KEY_TOKEN_COUNT, VOCABULARY_SIZE, offsets[-1], np.int32)
    token_ids[offsets[:-1]] = np.concatenate([first_keys, second_keys])
    return Tokens(token_ids, offsets), is_match


@dataclass(frozen=True)
class _LongRangeTask:
    """Generates new pairs for every batch."""

    gap: int
    steps: int

    def iter_batches(self, rng: np.random.Generator) -> Iterator[TrainingBatch]:
        for _ in range(self.steps):
            tokens, is_match = generate_pairs(_BATCH_SIZE, self.gap, rng)
            loss = partial(compute_mse_loss, targets=is_match.astype(np.float32), link=Link())
            yield TrainingBatch(tokens, _BATCH_SIZE, loss)


def measure_accuracies(
    encoder_name: str, seed: int, *, curriculum: bool, gaps: Sequence[int]
) -> list[float]:
    """Return the accuracy at each of `gaps` with a similarity threshold of 0.5. Chance is 0.5.

    A new encoder is trained for each gap. With `curriculum`, one is trained on each gap in turn.
    """
    forget_bias, learning_rate = ENCODER_CONFIGS[encoder_name]
    rng, accuracies = np.random.default_rng(seed), list[float]()
    embeddings = rng.standard_normal((VOCABULARY_SIZE, _EMBEDDING_SIZE), np.float32) / np.float32(2)
    schedule = Schedule(
        1, optimizer=OptimizerSettings("adam", learning_rate), decay=True, seed=seed
    )
    for gap in gaps:
        if not (curriculum and accuracies):
            encoder = _create_encoder(embeddings, forget_bias, rng)
        task = _LongRangeTask(gap, STEPS_PER_GAP)
        fit_encoders([encoder], task, schedule, stage=f"{encoder_name}, gap {gap}")
        tokens, is_match = generate_pairs(TEST_PAIR_COUNT, gap, rng)
        similarities = compute_manhattan_similarity(
            *np.split(encode_tokens(encoder, tokens, 128), 2)
        )
        accuracies.append(float(((similarities > 0.5) == is_match).mean()))
    return accuracies


def _create_encoder(
    embeddings: Floats, forget_bias: float | None, rng: np.random.Generator
) -> Differentiable:
    if forget_bias is None:
        return TanhRNN(embeddings, _HIDDEN_SIZE, rng)
    weights = initialize_weights(embeddings, rng, hidden=_HIDDEN_SIZE, forget_bias=forget_bias)
    return TrainableEncoder(replace(weights, input=weights.input * 0.1), train_embeddings=False)
