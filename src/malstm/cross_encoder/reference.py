"""The cross-encoder in plain float64 NumPy, one pair at a time. It defines what the kernel does.

The design follows ESIM (Chen et al., 2017) and RE2 (Yang et al., 2019): encode each text with a
bidirectional LSTM; then, in each block, align every token with the other text, compare it with its
alignment, and compose the comparisons with another LSTM. The two texts are treated alike, so the
outputs are symmetric.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.cross_encoder.spelling import Bits
from malstm.cross_encoder.weights import CrossEncoderWeights
from malstm.lstm.reference import Array, run_lstm

EPSILON = 1e-6


class PairOutputs(NamedTuple):
    """`outputs` is the duplicate logit and the similarity, then the slope of each by the cosine.

    `attention` is each text's weights over the other's tokens, averaged over the blocks. A row
    sums to less than 1 where the token is unaligned.
    """

    outputs: Array
    attention: list[Array]


def compute_dice_coefficients(first: Bits, second: Bits) -> Array:
    """Return the overlap, in [0, 1], of each bit set of `first` with each of `second`."""
    totals = np.bitwise_count(first)[:, None] + np.bitwise_count(second)
    return 2.0 * np.bitwise_count(first[:, None] & second) / np.maximum(totals, 1)


def compute_match_features(vectors: Sequence[Array], signatures: Sequence[Bits]) -> Array:
    """Return (first tokens, second tokens, FEATURE_COUNT).

    The features are: the positive part of the embeddings' cosine; whether the words are equal; the
    overlap of their characters and of their character bigrams; and whether the words are equal
    also one token to the left, and one to the right.
    """
    u, v = (x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), EPSILON) for x in vectors)
    first, second = signatures
    equal = first[:, None, 0] == second[:, 0]
    padded = np.pad(equal, 1)
    overlaps = [compute_dice_coefficients(first[:, i], second[:, i]) for i in (1, 2)]
    neighbors = equal & padded[:-2, :-2], equal & padded[2:, 2:]
    return np.stack([np.maximum(u @ v.T, 0), equal, *overlaps, *neighbors], axis=2)


def predict_pair(
    weights: CrossEncoderWeights, rows: Sequence[NDArray[np.integer]], signatures: Sequence[Bits]
) -> PairOutputs:
    """Run the network on two non-empty texts, given as embedding `rows` and word `signatures`."""
    w = {n: x.astype(np.float64) for n, x in weights.get_arrays().items() if n != "embeddings"}

    def compose_tokens(layer: int, inputs: Array, residual: Array | float) -> Array:
        input_weights = np.split(w["lstm_input"][layer], 2, axis=1)
        recurrent, biases = (
            np.split(w["lstm_recurrent"][layer], 2),
            np.split(w["lstm_bias"][layer], 2),
        )
        forward = run_lstm(inputs, input_weights[0], recurrent[0], biases[0]).state
        backward = run_lstm(inputs[::-1], input_weights[1], recurrent[1], biases[1]).state[::-1]
        total = residual + inputs + np.hstack([forward, backward])
        return total / np.sqrt((total**2).mean(1, keepdims=True) + EPSILON) * w["norm_gain"][layer]

    vectors = [weights.embeddings[ids] * w["scales"][ids, None] for ids in rows]
    features = compute_match_features(vectors, signatures)
    best_features = features.max(axis=1), features.max(axis=0)
    states = [compose_tokens(0, x @ w["projection"] + w["projection_bias"], 0.0) for x in vectors]

    mean_attention = [np.zeros(features.shape[:2]), np.zeros(features.shape[1::-1])]
    for block, key in enumerate(w["key"]):
        logits = (states[0] @ key) @ (states[1] @ key).T + features @ w["feature_weights"][block]
        composed = []
        for side, own_logits in enumerate((logits, logits.T)):
            # A softmax with one more logit, 0, for "aligned to nothing".
            log_totals = np.logaddexp(0, np.logaddexp.reduce(own_logits, axis=1, keepdims=True))
            attention = np.exp(own_logits - log_totals)
            mean_attention[side] += attention / len(w["key"])
            own, aligned = states[side], attention @ states[1 - side]
            comparison = np.hstack(
                [own, aligned, abs(own - aligned), own * aligned, best_features[side]]
            )
            compared = np.maximum(comparison @ w["compare"][block] + w["compare_bias"][block], 0)
            composed.append(compose_tokens(block + 1, compared, own))
        states = composed

    u, v = (np.concatenate([x.max(axis=0), x.mean(axis=0)]) for x in states)
    hidden = np.maximum(
        np.concatenate([u + v, abs(u - v), u * v]) @ w["hidden"] + w["hidden_bias"], 0
    )
    return PairOutputs(hidden @ w["output"] + w["output_bias"], mean_attention)
