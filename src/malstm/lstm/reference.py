"""The reference encoder in float64 NumPy, one sentence at a time. The kernels must match it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Arrays = Mapping[str, NDArray[Any]]  # as from `Weights.get_arrays`, with float embeddings
# Added to each component before L2 normalization, so that an empty text gets a unit vector too.
# The zero vector would be nearer to every text than texts are to each other.
EPSILON = 1e-9


@dataclass(frozen=True)
class Trace:
    """One direction's activations after each token, in processing order: each (tokens, hidden)."""

    input: Array
    forget: Array
    candidate: Array
    output: Array
    cell: Array
    state: Array


def sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(x / 2)


def run_lstm(x: Array, w: Array, u: Array, b: Array) -> Trace:
    """Run the LSTM over inputs `x` (tokens, inputs)."""
    h = c = np.zeros(len(u))
    activations = np.zeros((6, len(x), len(u)))
    for t in range(len(x)):
        zi, zf, zg, zo = (x[t] @ w + h @ u + b).reshape(4, -1)
        i, f, g, o = sigmoid(zi), sigmoid(zf), np.tanh(zg), sigmoid(zo)
        c = f * c + i * g
        h = o * np.tanh(c)
        activations[:, t] = i, f, g, o, c, h
    return Trace(*activations)


def backpropagate_lstm(trace: Trace, u: Array, d_states: Array) -> Array:
    """Return the gradient of the gate pre-activations, (tokens, 4 * hidden), through time."""
    dh = dc = np.zeros(len(u))
    dz = np.zeros((len(d_states), 4 * len(u)))
    for t in reversed(range(len(d_states))):
        i, f, g, o = trace.input[t], trace.forget[t], trace.candidate[t], trace.output[t]
        previous_c = trace.cell[t - 1] if t else 0
        tanh_c = np.tanh(trace.cell[t])
        dh = dh + d_states[t]
        dc = dc + dh * o * (1 - tanh_c**2)
        dzi, dzf = dc * g * i * (1 - i), dc * previous_c * f * (1 - f)
        dzg, dzo = dc * i * (1 - g**2), dh * tanh_c * o * (1 - o)
        dz[t] = np.concatenate([dzi, dzf, dzg, dzo])
        dh, dc = u @ dz[t], dc * f
    return dz


def get_direction_slices(weights: Arrays) -> list[tuple[slice, slice, slice]]:
    """Return for each direction the slices of its token order, hidden units and gate columns."""
    hidden_size = weights["recurrent"].shape[1] // 4
    return [
        (
            slice(None, None, -1 if direction else 1),
            slice(direction * hidden_size, (direction + 1) * hidden_size),
            slice(4 * direction * hidden_size, 4 * (direction + 1) * hidden_size),
        )
        for direction in range(len(weights["recurrent"]) // hidden_size)
    ]


def compute_traces(weights: Arrays, embedded: Array) -> list[Trace]:
    """Return each direction's trace over a sentence's token embeddings."""
    x = embedded[:, : len(weights["input"])]
    w, u, b = weights["input"], weights["recurrent"], weights["bias"]
    return [
        run_lstm(x[order], w[:, gates], u[units], b[gates])
        for order, units, gates in get_direction_slices(weights)
    ]


def encode_sentence(
    weights: Arrays, ids: NDArray[np.integer]
) -> tuple[Array, Callable[[Array], dict[str, Array]]]:
    """Return a sentence's embedding, and a function from its gradient to every weight's."""
    embedded = weights["embeddings"][ids].astype(np.float64)
    directions = list(
        zip(compute_traces(weights, embedded), get_direction_slices(weights), strict=True)
    )
    states = np.hstack([trace.state[order] for trace, (order, _, _) in directions])
    last_state = np.concatenate([trace.state[-1:].sum(axis=0) for trace, _ in directions])
    vector, backpropagate_pooling = _pool_states(weights, embedded, states, last_state)

    def backward(d_vector: Array) -> dict[str, Array]:
        gradients = {name: np.zeros(array.shape) for name, array in weights.items()}
        d_embedded, d_states, d_last = backpropagate_pooling(d_vector, gradients)
        input_size = len(weights["input"])
        for trace, (order, units, gates) in directions:
            d_trace = d_states[order, units].copy()
            d_trace[-1:] += d_last[units]
            dz = backpropagate_lstm(trace, weights["recurrent"][units], d_trace)
            gradients["recurrent"][units] = trace.state[:-1].T @ dz[1:]
            gradients["input"][:, gates] = embedded[order, :input_size].T @ dz
            gradients["bias"][gates] = dz.sum(axis=0)
            d_embedded[order, :input_size] += dz @ weights["input"][:, gates].T
        np.add.at(gradients["embeddings"], ids, d_embedded)
        return gradients

    return vector, backward


def _pool_states(
    weights: Arrays, embedded: Array, states: Array, last_state: Array
) -> tuple[Array, Callable[[Array, dict[str, Array]], tuple[Array, Array, Array]]]:
    """Return the embedding, and a function for the gradients of the three array arguments."""
    if "projection" not in weights:
        return last_state, lambda d_last, _: (
            np.zeros_like(embedded),
            np.zeros_like(states),
            d_last,
        )
    token_count = max(len(embedded), 1)
    width = embedded.shape[1]
    gate_count = len(weights["gate_bias"])
    gates = np.tile(states @ weights["gate"] + weights["gate_bias"], width // gate_count)
    total = (gates * embedded).sum(axis=0) / np.sqrt(token_count)
    features = np.concatenate([total, states.sum(axis=0) / token_count, last_state])
    projected = features @ weights["projection"] + EPSILON
    norm = np.sqrt(projected @ projected)
    vector = projected / norm

    def backward(d_vector: Array, gradients: dict[str, Array]) -> tuple[Array, Array, Array]:
        d_projected = (d_vector - vector * (vector @ d_vector)) / norm
        gradients["projection"] = np.outer(features, d_projected)
        d_features = weights["projection"] @ d_projected
        d_total, d_mean, d_last = np.split(d_features, [width, width + len(last_state)])
        d_total = d_total / np.sqrt(token_count)
        d_gates = (d_total * embedded).reshape(-1, width // gate_count, gate_count).sum(axis=1)
        gradients["gate"], gradients["gate_bias"] = states.T @ d_gates, d_gates.sum(axis=0)
        return d_total * gates, d_gates @ weights["gate"].T + d_mean / token_count, d_last

    return vector, backward
