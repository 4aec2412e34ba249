"""The comparison rows: other similarity functions, a tanh RNN, and the baselines."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats
from malstm.data.pairs import Pairs
from malstm.heads.calibration import Calibration
from malstm.lstm.trainable import Differentiable, TrainableEncoder
from malstm.model import Model
from malstm.reproduce.baselines import score_bag_of_words, score_mean_word_vectors
from malstm.reproduce.experiment import ComparisonModel, Experiment, RunMetrics, RunResult
from malstm.reproduce.rnn import TanhRNN
from malstm.reproduce.similarities import (
    SIMILARITY_FUNCTIONS,
    compute_gradient_norms,
    compute_similarity_mse_loss,
    differentiate_manhattan,
)
from malstm.reproduce.sources import SICK_SCALE
from malstm.training.core.loop import encode_tokens, fit_encoders
from malstm.training.datasets.words import build_word_vocabulary
from malstm.training.heads.calibration import fit_calibration
from malstm.training.paper import components
from malstm.training.settings import Settings

type PairScorer = Callable[[Pairs], NDArray[Any]]

EPOCHS = 80
PROBE_DISTANCES = np.geomspace(1e-3, 3, 15, dtype=np.float32)  # for `compute_gradient_norms`
GRADIENT_NORMS_KEY = "pushes"  # in results.json


def run_variant(experiment: Experiment, name: str) -> RunResult:
    """Train and calibrate the plain recipe with the similarity function or encoder `name`."""
    sources, (pairs, validation_pairs) = experiment.sources, experiment.split_sick()
    seed, texts = experiment.seed, sources.sick.a + sources.sick.b
    settings = Settings(recipe="paper", vectors=sources.vector_path, seed=seed, epochs=EPOCHS)
    rng = np.random.default_rng(seed)
    tokenizer, embeddings = build_word_vocabulary(texts, sources.word_vectors, rng)
    weights = components.initialize_paper_weights(embeddings, settings, rng)
    encoder: Differentiable = TrainableEncoder(weights, train_embeddings=False)
    if name == "rnn":
        encoder = TanhRNN(weights.get_embeddings(), weights.hidden_size, rng)
    similarity = SIMILARITY_FUNCTIONS.get(name, differentiate_manhattan)
    task = components.create_pair_task(tokenizer, pairs, SICK_SCALE, settings)
    task = replace(task, loss=partial(compute_similarity_mse_loss, similarity))
    validation = components.create_validation(
        [encoder], tokenizer, validation_pairs, lambda u, v: similarity(u, v)[0]
    )
    history = fit_encoders(
        [encoder], task, components.create_schedule(settings), validation, stage=name
    )

    def encode_pairs(pairs: Pairs) -> tuple[Floats, Floats]:
        u, v = (encode_tokens(encoder, tokenizer.encode(texts)) for texts in (pairs.a, pairs.b))
        return u, v

    metrics, calibration = _calibrate_and_evaluate(
        experiment, lambda pairs: similarity(*encode_pairs(pairs))[0].clip(0, 1)
    )
    norms = compute_gradient_norms(similarity, *encode_pairs(validation_pairs), PROBE_DISTANCES)
    metrics |= {"history": history, GRADIENT_NORMS_KEY: norms}
    if isinstance(encoder, TrainableEncoder) and name == "manhattan":
        weights, record = encoder.export_weights().quantize(), {"history": history}
        return metrics, Model(tokenizer, weights, calibration=calibration, training=record)
    arrays = {"embeddings": weights.embeddings, "scales": np.asarray(weights.scales)}
    arrays |= encoder.parameters | _get_calibration_arrays(calibration)
    return metrics, ComparisonModel(arrays, tokenizer.to_json())


def run_baseline(experiment: Experiment, name: str) -> RunResult:
    sources = experiment.sources
    score_pairs: PairScorer
    if name == "averaged-vectors":
        score_pairs = partial(score_mean_word_vectors, word_vectors=sources.word_vectors)
    else:
        score_pairs = partial(
            score_bag_of_words, idf_corpus=sources.sick if name == "tf-idf" else None
        )
    metrics, calibration = _calibrate_and_evaluate(experiment, score_pairs)
    return metrics, ComparisonModel(_get_calibration_arrays(calibration))


def _calibrate_and_evaluate(
    experiment: Experiment, score_pairs: PairScorer
) -> tuple[RunMetrics, Calibration]:
    _, validation_pairs = experiment.split_sick()
    labels = np.asarray(validation_pairs.scores)
    calibration = fit_calibration(score_pairs(validation_pairs), labels, SICK_SCALE)
    test_scores = calibration.compute_scores(score_pairs(experiment.sources.test))
    return experiment.compute_test_metrics(test_scores), calibration


def _get_calibration_arrays(calibration: Calibration) -> dict[str, NDArray[Any]]:
    return {
        "calibration.similarities": calibration.similarities,
        "calibration.scores": calibration.scores,
    }
