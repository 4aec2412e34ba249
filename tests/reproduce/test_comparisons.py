import math

import numpy as np
import pytest

from malstm.data.pairs import Pairs
from malstm.heads.link import Link
from malstm.reproduce import baselines, long_range, similarities
from malstm.reproduce.rnn import TanhRNN
from malstm.training.core.losses import compute_mse_loss
from tests.support import make_ragged_tokens


def estimate_derivative(function, array, direction, step=1e-5):
    return (function(array + step * direction) - function(array - step * direction)) / (2 * step)


@pytest.mark.parametrize("name", ["input", "bias", "recurrent"])
def test_rnn_matches_reference_and_finite_differences(name):
    rng = np.random.default_rng(0)
    rnn, tokens = (
        TanhRNN(rng.standard_normal((40, 7), np.float32) * 5, 5, rng),
        make_ragged_tokens(9),
    )

    def encode_reference(array):
        parameters, states = {**rnn.parameters, name: array}, np.zeros((len(tokens), 5))
        for index, h in enumerate(states):
            for x in rnn.token_embeddings[tokens[index]].astype(float):
                h[:] = np.tanh(
                    x @ parameters["input"] + h @ parameters["recurrent"] + parameters["bias"]
                )
        return states

    vectors, backward = rnn.forward(tokens)
    array, d_embeddings = rnn.parameters[name], rng.standard_normal(vectors.shape, np.float32)
    assert vectors == pytest.approx(encode_reference(array), abs=1e-5)
    direction = rng.normal(size=array.shape)
    expected = estimate_derivative(
        lambda perturbed: (encode_reference(perturbed) * d_embeddings).sum(), array, direction
    )
    assert (backward(d_embeddings)[name].values * direction).sum() == pytest.approx(
        expected, rel=1e-3
    )


@pytest.mark.parametrize("name", similarities.SIMILARITY_FUNCTIONS)
def test_similarity_matches_scipy_and_finite_differences(name):
    spatial = pytest.importorskip("scipy.spatial.distance")
    formula = {
        "manhattan": lambda u, v: math.exp(-spatial.cityblock(u, v)),
        "euclidean": lambda u, v: math.exp(-spatial.euclidean(u, v)),
        "squared-euclidean": lambda u, v: math.exp(-spatial.sqeuclidean(u, v)),
        "cosine": lambda u, v: 1 - spatial.cosine(u, v),
    }[name]
    vectors, direction = np.random.default_rng(0).normal(0, 0.3, (2, 8, 5))
    targets = np.linspace(0, 1, 4)

    def compute_reference_loss(rows):
        return np.mean(
            (np.array(list(map(formula, rows[:4], rows[4:], strict=False))) - targets) ** 2
        )

    value, gradient = similarities.compute_similarity_mse_loss(
        similarities.SIMILARITY_FUNCTIONS[name], vectors, targets
    )
    assert value == pytest.approx(compute_reference_loss(vectors))
    assert (gradient * direction).sum() == pytest.approx(
        estimate_derivative(compute_reference_loss, vectors, direction), rel=1e-4
    )
    if name == "manhattan":
        assert gradient == pytest.approx(compute_mse_loss(vectors, targets, Link())[1])


def test_gradient_norm_at_small_distance_matches_analytic_value():
    u, v = np.random.default_rng(0).normal(size=(2, 5, 16))
    expected = {"manhattan": 2 * 16**0.5, "euclidean": 2, "squared-euclidean": 4e-4}
    for name, expected_norm in expected.items():
        norms = similarities.compute_gradient_norms(
            similarities.SIMILARITY_FUNCTIONS[name], u, v, np.array([1e-4])
        )
        assert norms == pytest.approx([expected_norm], rel=0.01)


def test_baselines_are_order_invariant_cosines():
    pairs = Pairs(["Dog bites man", "the dog", "zxqv the"], ["man bites dog", "the cat", "zxqv a"])
    assert baselines.score_bag_of_words(pairs) == pytest.approx([1, 0.5, 0.5])
    weighted = baselines.score_bag_of_words(
        pairs, Pairs(["the a b", "the a c"], ["the a", "the a d"])
    )
    assert weighted[1] < 0.5 < weighted[2]
    vectors = {" dog": np.array([1.0, 0]), " cat": np.array([1.0, 1])}
    assert baselines.score_mean_word_vectors(pairs, vectors) == pytest.approx([1, 0.5**0.5, 0])


def test_long_range_label_depends_only_on_first_token():
    tokens, is_match = long_range.generate_pairs(100, 20, np.random.default_rng(0))
    a, b = tokens.ids.reshape(2, 100, 21)
    assert ((a[:, 0] == b[:, 0]) == is_match).all()
    assert is_match.mean() == 0.5
    assert a[:, 1:].min() >= long_range.KEY_TOKEN_COUNT > a[:, 0].max()


def test_rnn_learns_short_gaps_and_only_lstm_learns_long_gaps():
    short_gap_accuracy, long_gap_accuracy = long_range.measure_accuracies(
        "tanh RNN", 0, curriculum=False, gaps=[2, 20]
    )
    assert short_gap_accuracy > 0.9
    assert long_gap_accuracy < 0.65
    assert long_range.measure_accuracies("LSTM", 0, curriculum=False, gaps=[20])[0] > 0.9
