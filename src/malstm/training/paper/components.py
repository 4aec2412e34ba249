"""Initial weights, schedule, task and validation metric of the paper's LSTM."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from malstm.compute.matrices import Floats, compute_paired_distances
from malstm.data.pairs import Pairs
from malstm.heads.link import Link
from malstm.lstm.trainable import Differentiable
from malstm.lstm.weights import Weights, initialize_weights
from malstm.metrics.statistics import compute_pearson
from malstm.text.tokenizer import Tokenizer
from malstm.training.core.long_texts import ChunkedEncoder
from malstm.training.core.loop import Schedule, Validation, encode_tokens
from malstm.training.core.optimizers import OptimizerSettings
from malstm.training.core.tasks import PairTask
from malstm.training.datasets.labels import Scale, compute_targets
from malstm.training.settings import Settings

HIDDEN_SIZE, BATCH_SIZE, MAX_EPOCHS = 50, 32, 375
_EARLY_STOPPING_EPOCHS = 40  # without an improvement of the validation metric


def initialize_paper_weights(
    embeddings: Floats, settings: Settings, rng: np.random.Generator
) -> Weights:
    """Pretrained vectors and their LSTM's weights are scaled down, which reduces overfitting."""
    hidden = settings.hidden or HIDDEN_SIZE
    if settings.vectors is None:
        return initialize_weights(embeddings, rng, hidden=hidden).quantize()
    weights = initialize_weights(embeddings * 0.4, rng, hidden=hidden)
    return replace(weights, input=weights.input * 0.1, recurrent=weights.recurrent * 0.2).quantize()


def create_trainable_encoder(weights: Weights, settings: Settings) -> ChunkedEncoder:
    train_embeddings = settings.vectors is None or settings.train_embeddings
    return ChunkedEncoder(weights, train_embeddings=train_embeddings)


def create_schedule(settings: Settings) -> Schedule:
    return Schedule(
        epochs=settings.epochs or MAX_EPOCHS,
        early_stopping_epochs=None if settings.epochs else _EARLY_STOPPING_EPOCHS,
        optimizer=OptimizerSettings(settings.optimiser or "adadelta", settings.learning_rate),
        seed=settings.seed,
    )


def create_pair_task(
    tokenizer: Tokenizer, pairs: Pairs, scale: Scale, settings: Settings
) -> PairTask:
    tokens, batch_size = tokenizer.encode(pairs.a + pairs.b), settings.batch_size or BATCH_SIZE
    return PairTask.from_scores(tokens, compute_targets(pairs, scale), Link(), batch_size)


def compute_manhattan_similarity(u: Floats, v: Floats) -> Floats:
    """Return exp(-L1 distance) for each pair of rows."""
    return Link().compute_similarity(compute_paired_distances(u, v))


def create_validation(
    encoders: Sequence[Differentiable],
    tokenizer: Tokenizer,
    validation_pairs: Pairs,
    compute_similarity: Callable[[Floats, Floats], Floats] = compute_manhattan_similarity,
) -> Validation:
    """The metric is the Pearson correlation of the similarities with the labels."""
    tokens_a, tokens_b = tokenizer.encode(validation_pairs.a), tokenizer.encode(validation_pairs.b)
    labels = np.asarray(validation_pairs.scores)

    def compute_metric() -> float:
        u, v = encode_tokens(encoders[0], tokens_a), encode_tokens(encoders[-1], tokens_b)
        return compute_pearson(compute_similarity(u, v), labels)

    return Validation("Pearson", compute_metric)
