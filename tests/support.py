"""Small random weights, batches and models for tests."""

from dataclasses import replace

import numpy as np

from malstm.heads.link import Link
from malstm.lstm.weights import initialize_weights
from malstm.model import Model
from malstm.text.tokenizer import Tokenizer, to_word_piece
from malstm.text.tokens import Tokens
from tests.cross_encoder.support import create_random_weights

CONFIGURATIONS = {
    "one unit": {"hidden": 1},
    "paper": {"hidden": 50},
    "both ways": {"hidden": 17, "directions": 2, "inputs": 5},
    "gated one way": {"hidden": 67, "groups": 1, "dimensions": 3},
    "gated": {"hidden": 16, "directions": 2, "inputs": 9, "groups": 19, "dimensions": 70},
}


def make_random_weights(vocabulary=40, seed=0, **shape):
    rng = np.random.default_rng(seed)
    embeddings = rng.normal(size=(vocabulary, 38)).astype(np.float32)
    weights = initialize_weights(embeddings, rng, forget_bias=1, **shape)
    perturbed = {
        name: array + rng.normal(0, 0.05, array.shape).astype(np.float32)
        for name, array in weights.get_arrays().items()
    }
    return replace(weights, **perturbed)


def make_ragged_tokens(count, longest=30, seed=0):
    rng = np.random.default_rng(seed)
    lengths = rng.permutation([0, 1, longest, *rng.integers(0, 20, count - 3)])
    return Tokens.from_sequences([rng.integers(0, 40, length) for length in lengths])


def make_random_model(*, tied=True, **shape):
    words = "the a man woman dog is not hi word service approved denied can't vip 会员 怎么"
    tokenizer = Tokenizer(map(to_word_piece, words.split()))
    encoders = [
        make_random_weights(len(tokenizer), seed, **(shape or {"hidden": 50})) for seed in (0, 1)
    ]
    return Model(tokenizer, encoders[0], None if tied else encoders[1], Link(8.0, 2.0))


def add_cross_encoder(model):
    return replace(model, cross_encoder=create_random_weights(len(model.tokenizer)))
