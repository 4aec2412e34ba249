"""Initializing a student's weights and new tokens from the teachers' embeddings of tokens."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats, multiply_matrices, normalize_l2
from malstm.lstm.weights import Weights, initialize_weights
from malstm.model import Model
from malstm.text.tokens import Tokens
from malstm.training.datasets.subwords import extend_vocabulary
from malstm.training.distillation.projections import PCAProjection, sample_rotation

OUTPUT_DIMENSIONS = 256
TEACHER_DIMENSIONS = 192  # the output subspace that matches the teacher; the rest is unconstrained
_TOKEN_DIMENSIONS = 320
_GATE_GROUPS, _SEMANTIC_GATE_GROUPS = 64, 39
_CONTEXT_DIMENSIONS = 25
_CONTEXT_VOCABULARY_SIZE = 250  # the most frequent tokens, counted as left and right neighbors
_SIF_SMOOTHING = 2e-3  # the parameter `a` of smooth inverse frequency weighting


def initialize_student(
    teacher_embeddings: Floats, tokens: Tokens, axes: Floats, rng: np.random.Generator
) -> Weights:
    """Return a gated BiLSTM whose output starts as a weighted sum of `teacher_embeddings`.

    `teacher_embeddings` is (vocabulary, TEACHER_DIMENSIONS), in PCA axes. `tokens` is a corpus
    sample. `axes` is orthogonal; its first TEACHER_DIMENSIONS rows map the PCA axes to the output.
    """
    counts = np.bincount(tokens.ids, minlength=len(teacher_embeddings))
    sif_weights = (_SIF_SMOOTHING / (_SIF_SMOOTHING + counts / counts.sum()))[:, None] ** 0.5
    # The semantic gate groups scale the teacher's columns, and the others noisy copies of them.
    # The copies can change sign with a word's role or under negation, leaving the topic intact.
    columns = np.arange(_TOKEN_DIMENSIONS)
    is_semantic = columns % _GATE_GROUPS < _SEMANTIC_GATE_GROUPS
    semantic_columns = columns[is_semantic][:TEACHER_DIMENSIONS]
    context_columns, copy_columns = np.split(columns[~is_semantic], [_CONTEXT_DIMENSIONS])
    embeddings = rng.standard_normal((len(counts), _TOKEN_DIMENSIONS), np.float32) * 0.05
    embeddings[:, semantic_columns] = 4 * sif_weights * teacher_embeddings
    embeddings[:, context_columns] += 3 * _compute_context_features(tokens, counts)
    embeddings[:, copy_columns] = sif_weights * (
        3 * teacher_embeddings[:, : len(copy_columns)] + 4 * embeddings[:, copy_columns]
    )

    weights = initialize_weights(
        embeddings,
        rng,
        hidden=64,
        directions=2,
        inputs=96,
        groups=_GATE_GROUPS,
        dimensions=OUTPUT_DIMENSIONS,
        forget_bias=1,
    )
    arrays = weights.get_arrays()
    projection = rng.standard_normal(arrays["projection"].shape, np.float32) * 0.01
    projection[semantic_columns] += axes[:TEACHER_DIMENSIONS]
    free_axes = axes[TEACHER_DIMENSIONS:]
    copy_rotation = sample_rotation(len(copy_columns), rng)[:, : len(free_axes)]
    projection[copy_columns] += multiply_matrices(copy_rotation, free_axes)
    gate_bias = (np.arange(_GATE_GROUPS) < _SEMANTIC_GATE_GROUPS).astype(np.float32)
    gate = rng.standard_normal(arrays["gate"].shape, np.float32) * (0.15 - 0.13 * gate_bias)
    return replace(
        weights, input=weights.input * 2, gate=gate, gate_bias=gate_bias, projection=projection
    )


def add_tokens_from_teacher(
    model: Model, subwords: list[str], encode_tokens: Callable[[list[str]], Floats], axes: Floats
) -> Model:
    """Add the new `subwords`, each initialized so that alone it gives the teacher's embedding."""
    vocabulary = set(model.tokenizer.pieces)
    # A new word-internal ASCII subword would change the tokenization of known English words.
    new_subwords = [
        subword
        for subword in subwords
        if subword not in vocabulary and (subword[0] == " " or not subword.isascii())
    ]
    if not new_subwords:
        return model
    arrays, existing_sample = (
        model.weights.get_arrays(),
        model.weights.get_embeddings(slice(None, None, 16)),
    )
    gates = np.resize(arrays["gate_bias"], existing_sample.shape[1])[:, None]
    inverse_projection = np.linalg.pinv(gates * arrays["projection"][: len(gates)], rcond=0.05)
    targets = multiply_matrices(encode_tokens([subword.strip() for subword in new_subwords]), axes)
    new_embeddings = normalize_l2(multiply_matrices(targets, inverse_projection))
    new_embeddings *= np.median(np.linalg.norm(existing_sample, axis=1))
    return extend_vocabulary(model, new_subwords, lambda _: new_embeddings)


def _compute_context_features(tokens: Tokens, counts: NDArray[np.intp]) -> Floats:
    """Return a PCA of each token's left and right neighbor counts, a proxy for part of speech."""
    rare_id, boundary_id = _CONTEXT_VOCABULARY_SIZE, _CONTEXT_VOCABULARY_SIZE + 1
    frequency_ranks = np.argsort(np.argsort(-counts, kind="stable")).clip(max=rare_id)[tokens.ids]
    cooccurrences = np.zeros((len(counts), 2, boundary_id + 1), np.float32)
    is_nonempty = tokens.lengths > 0
    for side, shift, boundaries in ((0, 1, tokens.offsets[:-1]), (1, -1, tokens.offsets[1:] - 1)):
        neighbors = np.roll(frequency_ranks, shift)
        neighbors[boundaries[is_nonempty]] = boundary_id
        np.add.at(cooccurrences[:, side], (tokens.ids, neighbors), 1)
    features = normalize_l2(np.sqrt(cooccurrences)).reshape(len(counts), -1)
    min_count = min(10, np.sort(counts)[-2])  # PCA requires at least two rows
    return PCAProjection.fit(features[counts >= min_count], _CONTEXT_DIMENSIONS).transform(features)
