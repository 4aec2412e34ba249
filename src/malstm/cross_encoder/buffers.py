"""The arrays that the kernel reads and the scratch memory that it writes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.int16_quantization import INT16_MAX, pack_matrix, quantize_matrix
from malstm.compute.matrices import Floats, allocate_aligned, copy_aligned
from malstm.compute.simd import INT16_MULTIPLY_ADD
from malstm.cross_encoder.weights import FEATURE_COUNT, CrossEncoderWeights, Halves

MAX_TOKENS = 128  # in one text; also the longest that the network was trained on
GROUP_TOKENS = 384  # in the pairs that are processed together, whose buffers fit the L2 cache
GROUP_PAIRS = 24
BAND_ROWS = 48


class Linear(NamedTuple):
    """Affine maps of one shape, such as one for each layer. Map `i` has the bias `biases[i]`.

    `matrices` stacks their rows: packed int16 where the host multiplies those, else float32.
    """

    matrices: NDArray[np.int32] | Floats
    biases: Floats
    step: float  # the weight that 1 stands for in `matrices`


class Layers(NamedTuple):
    """`CrossEncoderWeights` for the kernel. The LSTM has a map for each layer and direction."""

    embeddings: NDArray[np.int8]
    scales: Floats
    norm_gain: Floats
    feature_weights: Floats
    projection: Linear
    lstm_input: Linear
    lstm_recurrent: Linear
    key: Linear
    compare: Linear
    hidden: Linear
    output: Linear


class Buffers(NamedTuple):
    """Scratch memory for one group. Its texts 2p and 2p + 1 are pair p.

    A buffer has one row per token, unless a comment says otherwise.
    """

    starts: NDArray[np.int64]  # each text's first row, then the row count
    order: NDArray[np.int64]  # texts by decreasing length
    positions: NDArray[np.int64]  # of the token in the caller's arrays
    signatures: NDArray[np.uint64]
    rounded: NDArray[np.int16] | Floats  # the left operand of a product, BAND_ROWS at a time
    factors: Floats  # what 1 stands for in each row of `rounded`
    vectors: Floats
    comparisons: Floats  # the state, its alignment, their difference and product, best features
    inputs: Floats  # of the current LSTM layer
    gates: Floats  # the inputs' share, in one direction
    keys: Floats
    step_gates: Floats  # one row per text, in `order`: the recurrent share of the gates
    step_states: Floats  # likewise: the hidden state, then the cell
    feature_logits: Floats  # one row per block: the token pairs of every pair
    transposed: Floats  # one text's vectors or keys, one column per token
    logits: Floats  # (first tokens, second tokens) of one pair
    attention: Floats  # (own tokens, other tokens) of one text
    pooled: Floats  # one row per text
    head_inputs: Floats  # one row per pair
    head_states: Floats  # one row per pair


def build_layers(weights: CrossEncoderWeights) -> Layers:
    width = weights.key.shape[1]
    lstm_input = weights.lstm_input.reshape(-1, width, 2, 2 * width).swapaxes(1, 2)
    return Layers(
        np.require(weights.embeddings, requirements=("C", "W")),
        copy_aligned(weights.scales),
        copy_aligned(weights.norm_gain),
        copy_aligned(weights.feature_weights),
        _build_linear(weights.projection, weights.projection_bias),
        _build_linear(lstm_input, weights.lstm_bias),
        _build_linear(weights.lstm_recurrent.reshape(-1, width // 2, 2 * width)),
        _build_linear(weights.key),
        _build_linear(weights.compare, weights.compare_bias),
        _build_linear(weights.hidden, weights.hidden_bias),
        _build_linear(weights.output, weights.output_bias),
    )


def _build_linear(matrices: Halves, biases: Halves | None = None) -> Linear:
    """Quantize `matrices`, (..., inputs, outputs), on every host, so that all hosts agree."""
    stack = matrices.reshape(-1, *matrices.shape[-2:]).astype(np.float32)
    stack, shape = quantize_matrix(stack, INT16_MAX), (len(stack), stack.shape[2])
    bias_rows = copy_aligned(np.zeros(shape) if biases is None else biases.reshape(shape))
    if INT16_MULTIPLY_ADD and (packed := pack_matrix(stack, INT16_MAX)):
        return Linear(copy_aligned(packed.words, np.int32), bias_rows, packed.step)
    return Linear(copy_aligned(stack.reshape(-1, shape[1])), bias_rows, 1.0)


def allocate_buffers(weights: CrossEncoderWeights) -> Buffers:
    block_count, width, key_size = weights.key.shape
    embedding_size, text_count = weights.embeddings.shape[1], 2 * GROUP_PAIRS
    shapes = {
        "vectors": (GROUP_TOKENS, embedding_size),
        "comparisons": (GROUP_TOKENS, 4 * width + FEATURE_COUNT + 10),  # rows start cache lines
        "inputs": (GROUP_TOKENS, width),
        "gates": (GROUP_TOKENS, 2 * width),
        "keys": (GROUP_TOKENS, key_size),
        "step_gates": (text_count, 2 * width),
        "step_states": (text_count, width),
        "feature_logits": (block_count, GROUP_TOKENS * MAX_TOKENS // 2),
        "transposed": (max(embedding_size, key_size), MAX_TOKENS + 16),
        "logits": (MAX_TOKENS, MAX_TOKENS + 16),
        "attention": (MAX_TOKENS, MAX_TOKENS + 16),
        "pooled": (text_count, 2 * width),
        "head_inputs": (GROUP_PAIRS, 6 * width),
        "head_states": (GROUP_PAIRS, len(weights.hidden_bias)),
    }
    rounded_shape = BAND_ROWS, max(6 * width, embedding_size, len(weights.hidden_bias)) + 16
    return Buffers(
        rounded=allocate_aligned(rounded_shape, np.int16 if INT16_MULTIPLY_ADD else np.float32),
        factors=np.empty(BAND_ROWS, np.float32),
        starts=np.empty(text_count + 1, np.int64),
        order=np.empty(text_count, np.int64),
        positions=np.empty(GROUP_TOKENS, np.int64),
        signatures=np.empty((GROUP_TOKENS, 3), np.uint64),
        **{name: allocate_aligned(shape) for name, shape in shapes.items()},
    )
