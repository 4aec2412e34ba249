"""Buffers, batch layout and activation functions shared by the forward and backward kernels.

Sentences are sorted by decreasing length and processed in groups. Within a group, time step t of
the sentence of rank r occupies the slot `step_offsets[t] + r`, as in PyTorch's PackedSequence. The
active sentences of a step are therefore contiguous, a step is one matrix product, and there is no
padding.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import subroutine
from malstm.compute.matrices import Floats
from malstm.compute.simd import TILE_ROWS, Vector
from malstm.text.tokens import Tokens, compute_offsets

GROUP_SIZE = 4 * TILE_ROWS  # sentences that reuse each row of weights while it is in the CPU cache


class Layers(NamedTuple):
    """`Weights` in the layout of the kernels. Token ids index the first three fields.

    `recurrent`, `gate` and `projection` are all float32, or all `PackedMatrix.words`.
    """

    input_table: Floats  # (rows, directions * 4 * hidden): W x + b, precomputed per token
    embeddings: NDArray[Any]
    scales: Floats
    recurrent: NDArray[Any]
    gate: NDArray[Any]  # this field and the next two are empty with last-state pooling
    gate_bias: Floats  # (1, groups)
    projection: NDArray[Any]
    state_scale: float = 1.0  # stored state = state * state_scale; INT16_MAX if packed
    recurrent_step: float = 1.0  # dequantization factors of the two products' results
    gate_step: float = 1.0


class SortedBatch(NamedTuple):
    ids: NDArray[np.int32]
    offsets: NDArray[np.int64]
    order: NDArray[np.int64]  # sentence indices by decreasing length; a position here is a rank
    sorted_offsets: NDArray[np.int64]  # cumulative token count by rank

    @staticmethod
    def from_tokens(tokens: Tokens) -> SortedBatch:
        lengths = tokens.lengths
        order = (-lengths).argsort(kind="stable")
        return SortedBatch(tokens.ids, tokens.offsets, order, compute_offsets(lengths[order]))


class Tape(NamedTuple):
    """Forward-pass activations. Training retains them all; inference reuses them per group."""

    step_offsets: NDArray[np.int64]  # (max_length + 1,); each thread needs its own
    token_ids: NDArray[np.int32]  # (slots,)
    gates: Floats  # (retained slots, directions * 4 * hidden)
    cells: Floats  # (retained slots, directions * hidden)
    states: NDArray[Any]  # (slots, directions * hidden); int16 if the matrices are packed
    pooling_gates: Floats  # (retained slots, groups)
    features: Floats  # (sentences, width + 2 * directions * hidden), by rank
    quantized_features: NDArray[Any]  # int16 if the matrices are packed, else `features` itself
    projected: Floats  # (sentences, dimensions), by rank


def build_kernel_layers(arrays: Mapping[str, NDArray[Any]], input_table: Floats) -> Layers:
    """Build `Layers` from `arrays`, which are keyed by the field names of `Weights`."""
    embeddings, empty = arrays["embeddings"], arrays["recurrent"][:0, :0]
    return Layers(
        input_table,
        embeddings,
        arrays["scales"] if "scales" in arrays else np.ones(len(embeddings), np.float32),
        arrays["recurrent"],
        arrays.get("gate", empty),
        arrays["gate_bias"][None] if "gate" in arrays else input_table[:0, :0],
        arrays.get("projection", empty),
    )


def allocate_tape(
    layers: Layers,
    slot_count: int,
    retained_count: int,
    sentence_count: int,
    allocate: Callable[..., Any],
) -> Tape:
    """Build a `Tape` from the arrays that `allocate(name, shape, dtype)` returns.

    `retained_count` is `slot_count` in training, and at least GROUP_SIZE in inference.
    """
    state_size = layers.input_table.shape[1] // 4
    state_dtype = np.float32 if layers.state_scale == 1 else np.int16
    feature_size = 2 * state_size + (layers.embeddings.shape[1] if len(layers.projection) else 0)
    features = allocate("features", (sentence_count, feature_size), np.float32)
    return Tape(
        np.empty(slot_count + 1, np.int64),
        np.empty(slot_count, np.int32),
        allocate("gates", (retained_count, 4 * state_size), np.float32),
        allocate("cells", (retained_count, state_size), np.float32),
        allocate("states", (slot_count, state_size), state_dtype),
        allocate("pooling_gates", (retained_count, layers.gate.shape[1]), np.float32),
        features,
        features
        if layers.state_scale == 1
        else allocate("quantized_features", (sentence_count, feature_size), state_dtype),
        allocate("projected", (sentence_count, layers.projection.shape[1]), np.float32),
    )


@subroutine
def compute_step_offsets(
    sorted_offsets: NDArray[np.int64],
    step_offsets: NDArray[np.int64],
    first_rank: int,
    sentence_count: int,
    slot: int,
) -> int:
    """Fill `step_offsets` for one group, starting at `slot`. Return the group's maximum length."""
    max_length = sorted_offsets[first_rank + 1] - sorted_offsets[first_rank]
    for t in range(max_length):
        while (
            sorted_offsets[first_rank + sentence_count]
            - sorted_offsets[first_rank + sentence_count - 1]
            <= t
        ):
            sentence_count -= 1
        step_offsets[t] = slot
        slot += sentence_count
    step_offsets[max_length] = slot
    return max_length


# tanh(x) = x P(x^2) / Q(x^2) within 1e-8 for |x| <= 8, beyond which it is ±1 within 3e-7.
# The coefficients are a minimax fit, highest power first.
_TANH_NUMERATOR = (1.520910279e-08, 2.187964867e-05, 0.003570694878, 0.1344374022, 1.0)
_TANH_DENOMINATOR = (8.513847327e-07, 0.000340980941, 0.0261610146, 0.4677706807, 1.0)


def _define_scaled_tanh(output_scale: float, input_scale: float) -> Callable[[Vector], Vector]:
    """Return x -> output_scale * tanh(input_scale * x), with both folded into the coefficients."""

    def evaluate_polynomial(square: Vector, coefficients: Sequence[float], factor: float) -> Vector:
        scaled = [factor * c * input_scale ** (8 - 2 * k) for k, c in enumerate(coefficients)]
        total = square * scaled[0] + scaled[1]
        for coefficient in scaled[2:]:
            total = total * square + coefficient
        return total

    def apply_activation(x: Vector) -> Vector:
        x = x.clip(8 / input_scale)
        square = x * x
        return x * (
            evaluate_polynomial(square, _TANH_NUMERATOR, output_scale * input_scale)
            / evaluate_polynomial(square, _TANH_DENOMINATOR, 1)
        )

    return apply_activation


tanh = _define_scaled_tanh(1, 1)
_apply_centered_sigmoid = _define_scaled_tanh(0.5, 0.5)


def sigmoid(x: Vector) -> Vector:
    return _apply_centered_sigmoid(x) + 0.5
