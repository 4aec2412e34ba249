"""The kernel that computes `reference.predict_pair` for many pairs.

Every sum has a fixed order, so a pair's outputs depend neither on the other pairs nor on which of
its texts comes first.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from malstm.compute.int16_quantization import INT16_MAX
from malstm.compute.jit import kernel, subroutine
from malstm.compute.loops import (
    assign_row,
    compute_sum_of_squares,
    elementwise,
    find_max_absolute_value,
)
from malstm.compute.matrices import Floats
from malstm.compute.simd import Vector, get_view
from malstm.compute.tiles import multiply_tiled
from malstm.cross_encoder.buffers import (
    BAND_ROWS,
    GROUP_PAIRS,
    GROUP_TOKENS,
    Buffers,
    Layers,
    Linear,
)
from malstm.cross_encoder.reference import EPSILON
from malstm.cross_encoder.spelling import Bits
from malstm.cross_encoder.weights import FEATURE_COUNT
from malstm.lstm.tape import sigmoid, tanh

type Indexes = NDArray[np.int64]
type Bounds = tuple[int, int, int]  # a pair's first row, its second text's first row, and its end
type Scratch = tuple[NDArray[Any], Floats]  # `Buffers.rounded` and `Buffers.factors`

_ZERO = np.int64(0)  # a literal 0 would make Numba compile a second copy of the callee
_LINEAR, _RELU = -math.inf, 0.0  # activations, as the lowest output


def _type_count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.ctpop(*arguments)


_count_bits: Any = intrinsic(_type_count_bits)


@elementwise
def _add(left: Vector, right: Vector) -> Sequence[Vector]:
    return (left + right,)


@elementwise
def _scale(value: Vector, factor: Vector) -> Sequence[Vector]:
    return (value * factor,)


@elementwise
def _apply_gain(value: Vector, gain: Vector, factor: Vector) -> Sequence[Vector]:
    return (value * gain * factor,)


@elementwise
def _activate(value: Vector, factor: Vector, bias: Vector, minimum: Vector) -> Sequence[Vector]:
    return ((value * factor + bias).maximum(minimum),)


@elementwise
def _compare(left: Vector, right: Vector) -> Sequence[Vector]:
    return abs(left - right), left * right


@elementwise
def _accumulate(value: Vector, maximum: Vector, mean: Vector, share: Vector) -> Sequence[Vector]:
    return value.maximum(maximum), mean + value * share


@elementwise
def _advance_cell(cell: Vector, *terms: Vector) -> Sequence[Vector]:
    """`terms` is the four gates' recurrent terms, then their input terms."""
    zi, zf, zg, zo = (terms[gate] + terms[4 + gate] for gate in range(4))
    return sigmoid(zf) * cell + sigmoid(zi) * tanh(zg), sigmoid(zo)


@elementwise
def _emit_state(cell: Vector, output_gate: Vector, total: Vector) -> Sequence[Vector]:
    state = output_gate * tanh(cell)
    return state, total + state


@kernel
def predict_pairs(
    layers: Layers,
    buffers: Buffers,
    rows: NDArray[np.int32],
    signatures: Bits,
    offsets: NDArray[np.int64],
    pairs: NDArray[np.int64],
    out: Floats,
) -> None:
    """Write the outputs of `pairs`, (n, 2) text indexes, to `out`, (n, OUTPUT_COUNT).

    Text i is `offsets[i] : offsets[i + 1]` of `rows` and `signatures`, 1 to MAX_TOKENS tokens.
    """
    b, width, embedding_size = buffers, layers.norm_gain.shape[1], layers.embeddings.shape[1]
    starts, scratch, states = b.starts, (b.rounded, b.factors), b.comparisons
    first = _ZERO
    while first < len(pairs):
        pair_count = _select_group(offsets, pairs, first, starts, b.order, b.positions)
        text_count, token_count = 2 * pair_count, starts[2 * pair_count]
        for row in range(token_count):
            position = b.positions[row]
            embedding = (
                get_view(layers.embeddings, rows[position], 0),
                layers.scales[rows[position]],
            )
            _scale(embedding_size, (get_view(b.vectors, row, 0),), embedding)
            assign_row(states.shape[1], (get_view(states, row, 0),), (0.0,))
            for column in range(3):
                b.signatures[row, column] = signatures[position, column]
        shape = token_count, embedding_size
        _apply_linear(layers.projection, _ZERO, b.vectors, shape, b.inputs, _LINEAR, scratch)

        for row in range(token_count):
            vector = get_view(b.vectors, row, 0)
            norm = max(math.sqrt(compute_sum_of_squares(embedding_size, vector)), EPSILON)
            _scale(embedding_size, (vector,), (vector, 1 / norm))
        cell_index = _ZERO  # of the pair's first token pair in `feature_logits`
        for pair in range(pair_count):
            bounds = starts[2 * pair], starts[2 * pair + 1], starts[2 * pair + 2]
            _compute_dot_products(b.vectors, bounds, b.transposed, b.logits)
            results = b.feature_logits, cell_index, states, 4 * width
            cell_index = _match_tokens(
                b.logits, b.signatures, bounds, layers.feature_weights, results
            )

        for layer in range(len(layers.norm_gain)):
            if layer:
                shape = token_count, width
                _apply_linear(layers.key, layer - 1, states, shape, b.keys, _LINEAR, scratch)
                cell_index = _ZERO
                for pair in range(pair_count):
                    bounds = starts[2 * pair], starts[2 * pair + 1], starts[2 * pair + 2]
                    _compute_dot_products(b.keys, bounds, b.transposed, b.logits)
                    for i in range(bounds[1] - bounds[0]):
                        terms = (
                            get_view(b.logits, i, 0),
                            get_view(b.feature_logits, layer - 1, cell_index),
                        )
                        _add(bounds[2] - bounds[1], terms[:1], terms)
                        cell_index += bounds[2] - bounds[1]
                    _align_tokens(b.logits, bounds, b.attention, states, width)
                shape = token_count, 4 * width + FEATURE_COUNT
                _apply_linear(layers.compare, layer - 1, states, shape, b.inputs, _RELU, scratch)
            for direction in range(2):
                index, shape = 2 * layer + direction, (token_count, width)
                _apply_linear(layers.lstm_input, index, b.inputs, shape, b.gates, _LINEAR, scratch)
                group, step_buffers = (starts, b.order, text_count), (b.step_gates, b.step_states)
                _run_lstm(
                    layers.lstm_recurrent, index, group, b.gates, states, step_buffers, scratch
                )
            for row in range(token_count):
                state = get_view(states, row, 0)
                _add(width, (state,), (state, get_view(b.inputs, row, 0)))
                factor = 1 / math.sqrt(compute_sum_of_squares(width, state) / width + EPSILON)
                _apply_gain(width, (state,), (state, get_view(layers.norm_gain, layer, 0), factor))

        _pool_states(states, starts, pair_count, b.pooled, b.head_inputs)
        shape = pair_count, 6 * width
        _apply_linear(layers.hidden, _ZERO, b.head_inputs, shape, b.head_states, _RELU, scratch)
        shape = pair_count, b.head_states.shape[1]
        _apply_linear(layers.output, _ZERO, b.head_states, shape, b.head_inputs, _LINEAR, scratch)
        for pair in range(pair_count):
            assign_row(
                out.shape[1], (get_view(out, first + pair, 0),), (get_view(b.head_inputs, pair, 0),)
            )
        first += pair_count


@subroutine
def _select_group(
    offsets: Indexes,
    pairs: Indexes,
    first: int,
    starts: Indexes,
    order: Indexes,
    positions: Indexes,
) -> int:
    """Lay out as many pairs from `first` on as the buffers hold, and return their count."""
    text_count = token_count = starts[0] = 0
    for pair in range(first, min(first + GROUP_PAIRS, len(pairs))):
        a, b = pairs[pair, 0], pairs[pair, 1]
        if token_count + offsets[a + 1] - offsets[a] + offsets[b + 1] - offsets[b] > GROUP_TOKENS:
            break
        for side in range(2):
            start, stop = offsets[pairs[pair, side]], offsets[pairs[pair, side] + 1]
            for position in range(start, stop):
                positions[token_count] = position
                token_count += 1
            starts[text_count + 1], rank = token_count, text_count
            while rank and starts[order[rank - 1] + 1] - starts[order[rank - 1]] < stop - start:
                order[rank] = order[rank - 1]
                rank -= 1
            order[rank] = text_count
            text_count += 1
    return text_count // 2


@subroutine
def _apply_linear(
    linear: Linear,
    index: int,
    inputs: Floats,
    shape: tuple[int, int],
    out: Floats,
    minimum: float,
    scratch: Scratch,
) -> None:
    """Write map `index` of the top left `shape` of `inputs` to `out`, clipped below at `minimum`.

    Each row is scaled to fill the int16 range, so its result does not depend on the other rows.
    """
    (row_count, input_size), (rounded, factors) = shape, scratch
    depth, output_size = len(linear.matrices) // len(linear.biases), linear.biases.shape[1]
    matrix, bias = get_view(linear.matrices, index * depth, 0), get_view(linear.biases, index, 0)
    for top in range(0, row_count, BAND_ROWS):
        count = min(BAND_ROWS, row_count - top)
        for row in range(count):
            values = get_view(inputs, top + row, 0)
            unit = (find_max_absolute_value(input_size, values) + EPSILON) / INT16_MAX
            _scale(input_size, (get_view(rounded, row, 0),), (values, 1 / unit))
            factors[row] = unit * linear.step
        multiply_tiled(
            get_view(out, top, 0),
            get_view(rounded, 0, 0),
            matrix,
            (count, output_size, depth, _ZERO),
        )
        for row in range(count):
            result = get_view(out, top + row, 0)
            _activate(output_size, (result,), (result, factors[row], bias, minimum))


@subroutine
def _compute_dot_products(values: Floats, bounds: Bounds, transposed: Floats, out: Floats) -> None:
    """Write the products of one text's rows of `values` with the other's to `out`."""
    first, second, stop = bounds
    for row in range(second, stop):
        for column in range(values.shape[1]):
            transposed[column, row - second] = values[row, column]
    shape = second - first, stop - second, values.shape[1], _ZERO
    multiply_tiled(
        get_view(out, 0, 0), get_view(values, first, 0), get_view(transposed, 0, 0), shape
    )


@subroutine
def _match_tokens(
    cosines: Floats,
    words: Bits,
    bounds: Bounds,
    weights: Floats,
    results: tuple[Floats, int, Floats, int],
) -> int:
    """Compute the match features of one pair, and return the next pair's `cell_index`.

    `results` is the logits of each block with the index to write them from, and the tokens' best
    features with their first column.
    """
    (first, second, stop), (logits, cell_index, best, column) = bounds, results
    for i in range(first, second):
        for j in range(second, stop):
            equal = words[i, 0] == words[j, 0]
            left = equal and i > first and j > second and words[i - 1, 0] == words[j - 1, 0]
            right = equal and i + 1 < second and j + 1 < stop
            features = (
                max(cosines[i - first, j - second], np.float32(0)),
                np.float32(equal),
                _compute_dice_coefficient(words[i, 1], words[j, 1]),
                _compute_dice_coefficient(words[i, 2], words[j, 2]),
                np.float32(left),
                np.float32(right and words[i + 1, 0] == words[j + 1, 0]),
            )
            for block in range(len(weights)):
                logit = np.float32(0)
                for k in range(FEATURE_COUNT):
                    logit += features[k] * weights[block, k]
                logits[block, cell_index] = logit
            for k in range(FEATURE_COUNT):
                best[i, column + k] = max(best[i, column + k], features[k])
                best[j, column + k] = max(best[j, column + k], features[k])
            cell_index += 1
    return cell_index


@subroutine
def _compute_dice_coefficient(first: np.uint64, second: np.uint64) -> np.float32:
    total = max(_count_bits(first) + _count_bits(second), 1)
    return np.float32(2 * _count_bits(first & second)) / np.float32(total)


@subroutine
def _align_tokens(
    logits: Floats, bounds: Bounds, attention: Floats, states: Floats, width: int
) -> None:
    """Write each token's alignment beside its state, then their difference and their product."""
    for side in range(2):
        start, other_start = bounds[side], bounds[1 - side]
        count, other_count = bounds[side + 1] - start, bounds[2 - side] - other_start
        for i in range(count):
            maximum = np.float32(0)
            for j in range(other_count):
                attention[i, j] = logits[j, i] if side else logits[i, j]
                maximum = max(maximum, attention[i, j])
            total = math.exp(-maximum)
            for j in range(other_count):
                # The lower bound keeps subnormal numbers, which are slow, out of the products.
                attention[i, j] = math.exp(max(attention[i, j] - maximum, np.float32(-30)))
                total += attention[i, j]
            _scale(
                other_count, (get_view(attention, i, 0),), (get_view(attention, i, 0), 1 / total)
            )
        aligned, shape = get_view(states, start, width), (count, width, other_count, _ZERO)
        multiply_tiled(aligned, get_view(attention, 0, 0), get_view(states, other_start, 0), shape)
        for row in range(start, start + count):
            results = get_view(states, row, 2 * width), get_view(states, row, 3 * width)
            _compare(width, results, (get_view(states, row, 0), get_view(states, row, width)))


@subroutine
def _run_lstm(
    recurrent: Linear,
    index: int,
    group: tuple[Indexes, Indexes, int],
    gates: Floats,
    states: Floats,
    step_buffers: tuple[Floats, Floats],
    scratch: Scratch,
) -> None:
    """Add the outputs of one direction, backward for an odd `index`, to its half of `states`."""
    (starts, order, count), (step_gates, step_states) = group, step_buffers
    size, backward = step_states.shape[1] // 2, index & 1
    assign_row(count * 2 * size, (get_view(step_states, 0, 0),), (0.0,))
    assign_row(count * 4 * size, (get_view(step_gates, 0, 0),), (0.0,))
    for step in range(starts[order[0] + 1] - starts[order[0]]):
        while starts[order[count - 1] + 1] - starts[order[count - 1]] <= step:
            count -= 1
        if step:
            _apply_linear(
                recurrent, index, step_states, (count, size), step_gates, _LINEAR, scratch
            )
        for rank in range(count):
            row = starts[order[rank] + 1] - 1 - step if backward else starts[order[rank]] + step
            cell, terms = get_view(step_states, rank, size), _split_gates(step_gates, rank, size)
            _advance_cell(size, (cell, terms[3]), (cell, *terms, *_split_gates(gates, row, size)))
        for rank in range(count):
            row = starts[order[rank] + 1] - 1 - step if backward else starts[order[rank]] + step
            total, cell = get_view(states, row, backward * size), get_view(step_states, rank, size)
            output_gate = get_view(step_gates, rank, 3 * size)
            _emit_state(size, (get_view(step_states, rank, 0), total), (cell, output_gate, total))


@subroutine
def _split_gates(gates: Floats, row: int, size: int) -> tuple[Any, Any, Any, Any]:
    return (
        get_view(gates, row, 0),
        get_view(gates, row, size),
        get_view(gates, row, 2 * size),
        get_view(gates, row, 3 * size),
    )


@subroutine
def _pool_states(
    states: Floats, starts: Indexes, pair_count: int, pooled: Floats, out: Floats
) -> None:
    """Write the sum, difference and product of the two texts' maxima and means to `out`."""
    width = pooled.shape[1] // 2
    for text in range(2 * pair_count):
        maximum, mean = get_view(pooled, text, 0), get_view(pooled, text, width)
        assign_row(width, (maximum,), (-math.inf,))
        assign_row(width, (mean,), (0.0,))
        share = 1 / (starts[text + 1] - starts[text])
        for row in range(starts[text], starts[text + 1]):
            _accumulate(width, (maximum, mean), (get_view(states, row, 0), maximum, mean, share))
    for pair in range(pair_count):
        sides = get_view(pooled, 2 * pair, 0), get_view(pooled, 2 * pair + 1, 0)
        _add(2 * width, (get_view(out, pair, 0),), sides)
        _compare(2 * width, (get_view(out, pair, 2 * width), get_view(out, pair, 4 * width)), sides)
