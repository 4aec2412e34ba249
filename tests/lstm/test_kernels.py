import os
import platform
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from malstm.compute.int16_quantization import INT16_MAX, pack_matrix, quantize_matrix
from malstm.compute.matrices import compute_manhattan_distances, multiply_matrices, multiply_packed
from malstm.compute.simd import INT16_MULTIPLY_ADD
from malstm.lstm import reference
from malstm.lstm.encoder import Encoder
from malstm.lstm.trainable import Gradient, TrainableEncoder
from malstm.text.tokens import Tokens
from tests.support import CONFIGURATIONS, make_ragged_tokens, make_random_weights

parametrize_configurations = pytest.mark.parametrize(
    "shape", CONFIGURATIONS.values(), ids=CONFIGURATIONS
)


class ReferenceEncoder:
    """The reference implementation behind the `Differentiable` interface."""

    def __init__(self, weights):
        self.parameters = {name: array.copy() for name, array in weights.get_arrays().items()}

    def forward(self, tokens):
        results = [
            reference.encode_sentence(self.parameters, tokens[i]) for i in range(len(tokens))
        ]

        def backward(d_vectors):
            gradients = [
                backpropagate(d) for (_, backpropagate), d in zip(results, d_vectors, strict=True)
            ]
            return {n: Gradient(sum(d[n] for d in gradients).astype("f4")) for n in self.parameters}

        return np.array([vector for vector, _ in results]), backward


def encode_tokens(weights, tokens):
    out = np.full((len(tokens), weights.dimensions), np.nan, np.float32)
    Encoder(weights).encode(tokens, out)
    return out


@parametrize_configurations
def test_embeddings_match_reference(shape):
    weights, tokens = make_random_weights(**shape), make_ragged_tokens(61, longest=200)
    expected, _ = ReferenceEncoder(weights).forward(tokens)
    np.testing.assert_allclose(encode_tokens(weights, tokens), expected, atol=1e-5)


@parametrize_configurations
def test_gradients_match_reference(shape):
    weights, tokens = make_random_weights(**shape), make_ragged_tokens(53)
    d_vectors = np.random.default_rng(0).normal(size=(53, weights.dimensions))
    vectors, backward = TrainableEncoder(weights, train_embeddings=True).forward(tokens)
    np.testing.assert_array_equal(vectors, encode_tokens(weights, tokens))
    expected = ReferenceEncoder(weights).forward(tokens)[1](d_vectors)
    gradients = backward(d_vectors)
    assert gradients.keys() == expected.keys()
    for name, (values, rows) in gradients.items():
        dense = np.zeros_like(expected[name].values)
        dense[slice(None) if rows is None else rows] = values
        tolerance = 2e-5 * np.abs(expected[name].values).max()
        np.testing.assert_allclose(dense, expected[name].values, atol=tolerance, err_msg=name)


@parametrize_configurations
def test_ten_training_steps_match_reference(shape):
    from malstm.training.core.optimizers import Optimizer, OptimizerSettings

    weights, rng = make_random_weights(**shape), np.random.default_rng(1)
    targets = rng.normal(size=(9, weights.dimensions)).astype("f4")
    # Every token is in every batch, since the kernels update only the rows that a batch holds.
    batches = [
        Tokens.concatenate([make_ragged_tokens(8, seed=s), Tokens.from_sequences([range(40)])])
        for s in range(10)
    ]
    encoders = TrainableEncoder(weights, train_embeddings=True), ReferenceEncoder(weights)
    for encoder in encoders:
        optimizer = Optimizer([encoder.parameters], OptimizerSettings("adadelta"))
        for tokens in batches:
            vectors, backward = encoder.forward(tokens)
            optimizer.step([backward(vectors - targets)])
    for name, initial in weights.get_arrays().items():
        actual, expected = (encoder.parameters[name] for encoder in encoders)
        assert np.abs(expected - initial).max() > 1e-3
        np.testing.assert_allclose(actual, expected, atol=2e-5, err_msg=name)


@parametrize_configurations
def test_quantized_weights_match_dequantized_reference(shape):
    original, tokens = make_random_weights(**shape), make_ragged_tokens(61, longest=200)
    weights = original.quantize()
    float_weights = TrainableEncoder(weights, train_embeddings=False).export_weights()
    assert weights.embeddings.dtype == np.int8
    assert bool(Encoder(weights)._packed_matrices) == bool(INT16_MULTIPLY_ADD)
    vectors = encode_tokens(weights, tokens)
    # L2 normalization in only three dimensions can magnify the rounding error.
    tolerance = 3e-4 if shape.get("dimensions") == 3 else 5e-5
    np.testing.assert_allclose(
        vectors, ReferenceEncoder(float_weights).forward(tokens)[0], atol=tolerance
    )
    single_row_vectors = [
        encode_tokens(weights, tokens.take(np.array([row])))[0] for row in range(len(tokens))
    ]
    np.testing.assert_array_equal(vectors, single_row_vectors)
    for name in original.get_arrays().keys() - {"embeddings"}:
        np.testing.assert_allclose(getattr(weights, name), getattr(original, name), atol=5e-4)


def test_encoder_does_not_round_unquantized_matrices():
    weights, tokens = (
        make_random_weights(**CONFIGURATIONS["gated"]).quantize(),
        make_ragged_tokens(30),
    )
    weights = replace(weights, gate=weights.gate * np.float32(1.001))
    float_weights = TrainableEncoder(weights, train_embeddings=False).export_weights()
    np.testing.assert_allclose(
        encode_tokens(weights, tokens), encode_tokens(float_weights, tokens), atol=1e-6
    )


@pytest.mark.skipif(not INT16_MULTIPLY_ADD, reason="no int16 multiply-add instruction")
def test_int16_products_do_not_overflow():
    rng = np.random.default_rng(0)
    for row_count, column_count in [(1, 1), (256, 3), (1025, 70), *rng.integers(1, 300, (30, 2))]:
        max_left_value = int(rng.choice([128, INT16_MAX]))
        standard_deviation = 10 ** rng.uniform(-6, 5) * rng.random((row_count, 1)) ** rng.integers(
            9
        )
        matrix = quantize_matrix(
            (rng.normal(size=(row_count, column_count)) * standard_deviation).astype("f4"),
            max_left_value,
        )
        worst_case = np.sign(matrix.T).astype(np.int16) * max_left_value  # maximizes each sum
        expected = worst_case.astype("f8") @ matrix
        multiply_packed(
            worst_case,
            pack_matrix(matrix, max_left_value),
            actual := np.empty(expected.shape, "f4"),
        )
        np.testing.assert_allclose(actual, expected, atol=1e-6 * expected.max(), rtol=0)


def test_text_longer_than_tape_is_not_truncated(monkeypatch):
    monkeypatch.setattr("malstm.lstm.encoder._TAPE_SLOTS", 4096)
    weights = make_random_weights(**CONFIGURATIONS["gated"])
    tokens = Tokens.from_sequences([np.arange(length) % 40 for length in (5000, 3, 4000, 3000)])
    expected, _ = ReferenceEncoder(weights).forward(tokens)
    np.testing.assert_allclose(encode_tokens(weights, tokens), expected, atol=1e-4)


def test_out_of_range_ids_raise_index_error():
    weights = make_random_weights(hidden=3)
    with pytest.raises(IndexError):
        encode_tokens(weights, Tokens.from_sequences([[40]]))
    with pytest.raises(IndexError):
        TrainableEncoder(weights, train_embeddings=True).forward(Tokens.from_sequences([[40]]))


def test_products_and_distances_match_numpy_and_scipy():
    cdist = pytest.importorskip("scipy.spatial.distance").cdist
    rng = np.random.default_rng(0)
    for m, n, k in [(0, 3, 2), (2, 3, 0), (300, 257, 400), *rng.integers(1, 90, (40, 3))]:
        left, right = rng.normal(size=(m, k)).astype("f4"), rng.normal(size=(k, n)).astype("f4")
        np.testing.assert_allclose(multiply_matrices(left, right), left @ right, atol=2e-4)
        np.testing.assert_array_equal(
            multiply_matrices(np.asfortranarray(left), right), multiply_matrices(left, right)
        )
        if k:
            expected = cdist(left, right.T, "cityblock")
            np.testing.assert_allclose(
                compute_manhattan_distances(left, right.T), expected, rtol=1e-5
            )


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="compiles for x86")
@pytest.mark.parametrize(
    ("processor", "features", "lanes"), [("haswell", "+avx,+avx2,+fma", 8), ("x86-64", "+sse2", 4)]
)
def test_kernels_pass_with_narrower_simd_registers(processor, features, lanes):
    script = (
        f"import sys, pytest, malstm.compute.simd as simd; assert simd.LANES == {lanes}; "
        f"sys.exit(pytest.main([{__file__!r}, '-k', 'not narrower and not cached']))"
    )
    environment = {**os.environ, "NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": features}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert result.returncode == 0, result.stdout.decode() + result.stderr.decode()


def test_kernels_cached_by_different_processes_link_correctly(tmp_path):
    setup = "from malstm.compute.matrices import *; x = np.full((1, 2), 3, 'f4'); "
    product_check = "assert multiply_matrices(x, x.T) == 18; "
    distance_check = "assert compute_manhattan_distances(x, x) == 0; "
    for script in (
        product_check,
        distance_check,
        product_check + distance_check,
        distance_check + product_check,
    ):
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
        assert subprocess.call([sys.executable, "-c", setup + script], env=environment) == 0
