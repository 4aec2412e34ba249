"""The LSTM's gates and states for one text, from the reference implementation."""

from dataclasses import fields

import numpy as np

from malstm.lstm import reference
from malstm.lstm.reference import Array, Trace
from malstm.lstm.weights import Weights


def compute_trace(weights: Weights, token_embeddings: Array) -> tuple[Trace, Array]:
    """Return both directions' traces, concatenated in text order, and each unit's final state."""
    arrays = {
        name: getattr(weights, name).astype(np.float64) for name in ("input", "recurrent", "bias")
    }
    traces = reference.compute_traces(arrays, token_embeddings)
    orders = [order for order, _, _ in reference.get_direction_slices(arrays)]
    directions = list(zip(traces, orders, strict=True))
    concatenated = [
        np.hstack([getattr(trace, field.name)[order] for trace, order in directions])
        for field in fields(Trace)
    ]
    # The sum of at most one row gives zeros for an empty text.
    final_states = np.concatenate([trace.state[-1:].sum(axis=0) for trace in traces])
    return Trace(*concatenated), final_states


def compute_unit_ablations(
    weights: Weights, token_embeddings: Array, states: Array, final_states: Array
) -> Array:
    """Return (1 + units, dimensions): the text's embedding, then the embedding without each unit.

    Before L2 normalization, gated pooling is a sum with one term per unit, so subtracting each
    term replaces one pooling pass per unit.
    """
    if weights.gate is None or weights.gate_bias is None or weights.projection is None:
        return np.vstack([final_states, final_states - np.diag(final_states)])
    token_count, width = max(len(token_embeddings), 1), token_embeddings.shape[1]
    repeats, scaled = width // len(weights.gate_bias), token_embeddings / np.sqrt(token_count)
    sum_projection, mean_projection, final_projection = np.split(
        weights.projection, [width, width + len(final_states)]
    )
    unit_terms = (
        (np.tile(weights.gate, repeats) * (states.T @ scaled)) @ sum_projection
        + states.sum(axis=0)[:, None] / token_count * mean_projection
        + final_states[:, None] * final_projection
    )
    bias_term = (np.tile(weights.gate_bias, repeats) * scaled.sum(axis=0)) @ sum_projection
    embedding = bias_term + unit_terms.sum(axis=0)
    embeddings = np.vstack([embedding, embedding - unit_terms]) + reference.EPSILON
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
