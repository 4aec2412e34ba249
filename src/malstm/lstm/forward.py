"""The forward kernel: from token ids to sentence embeddings."""

import math
from collections.abc import Sequence

from malstm.compute.jit import kernel, subroutine
from malstm.compute.loops import (
    add_product,
    add_scaled_product,
    assign_row,
    compute_sum_of_squares,
    elementwise,
    find_max_absolute_value,
)
from malstm.compute.matrices import Floats
from malstm.compute.simd import Vector, get_view, prefetch_row
from malstm.compute.tiles import multiply_tiled
from malstm.lstm.reference import EPSILON
from malstm.lstm.tape import (
    GROUP_SIZE,
    Layers,
    SortedBatch,
    Tape,
    compute_step_offsets,
    sigmoid,
    tanh,
)


@elementwise
def _update_cell(c: Vector, step: Vector, *z: Vector) -> Sequence[Vector]:
    """Return the four gate activations and the new cell state.

    `z` holds the gates' four recurrent inputs, to be multiplied by `step`, then their token inputs.
    """
    zi, zf, zg, zo = (z[gate] * step + z[4 + gate] for gate in range(4))
    i, f, g, o = sigmoid(zi), sigmoid(zf), tanh(zg), sigmoid(zo)
    return i, f, g, o, f * c + i * g


@elementwise
def _compute_hidden_state(
    o: Vector, c: Vector, state_sum: Vector, state_scale: Vector
) -> Sequence[Vector]:
    h = o * tanh(c)
    return h * state_scale, state_sum + h, h


@elementwise
def _scale_row(value: Vector, factor: Vector) -> Sequence[Vector]:
    return (value * factor,)


@kernel
def forward(
    layers: Layers,
    batch: SortedBatch,
    tape: Tape,
    first_rank: int,
    stop_rank: int,
    is_training: bool,
    out: Floats,
) -> None:
    """Write the embeddings of the ranks [first_rank, stop_rank) to their original rows of `out`."""
    ids, offsets, order, sorted_offsets = batch
    step_offsets = tape.step_offsets
    state_size = tape.states.shape[1]
    hidden_size = layers.recurrent.shape[1] // 4
    while first_rank < stop_rank:
        remaining_count, token_offset = stop_rank - first_rank, sorted_offsets[first_rank]
        sentence_count = remaining_count if remaining_count <= GROUP_SIZE else GROUP_SIZE
        while sorted_offsets[first_rank + sentence_count] - token_offset > len(tape.states):
            sentence_count -= 1
        first_slot = token_offset if is_training else 0
        max_length = compute_step_offsets(
            sorted_offsets, step_offsets, first_rank, sentence_count, first_slot
        )
        for t in range(max_length):
            for r in range(step_offsets[t + 1] - step_offsets[t]):
                tape.token_ids[step_offsets[t] + r] = ids[offsets[order[first_rank + r]] + t]
        feature_row, feature_size = first_rank if is_training else 0, tape.features.shape[1]
        assign_row(
            sentence_count * feature_size, (get_view(tape.features, feature_row, 0),), (0.0,)
        )
        for direction in range(state_size // hidden_size):
            _run_direction(layers, tape, direction, max_length, feature_row, is_training)
        if len(layers.projection):
            _pool_embeddings(
                layers, batch, tape, first_rank, sentence_count, feature_row, is_training
            )
            _project_features(layers, batch, tape, first_rank, sentence_count, feature_row, out)
        else:
            for r in range(sentence_count):
                last_state = get_view(tape.features, feature_row + r, feature_size - state_size)
                assign_row(state_size, (get_view(out, order[first_rank + r], 0),), (last_state,))
        first_rank += sentence_count


@subroutine
def _run_direction(
    layers: Layers, tape: Tape, direction: int, max_length: int, feature_row: int, is_training: bool
) -> None:
    """Run one LSTM direction over one group, whose features start at `feature_row`.

    Writes each sentence's sum of hidden states and last hidden state to its features.
    """
    input_table = layers.input_table
    step_offsets = tape.step_offsets
    gates = tape.gates
    cells = tape.cells
    hidden_size = layers.recurrent.shape[1] // 4
    depth = len(layers.recurrent) * hidden_size // cells.shape[1]
    weights, first_unit = get_view(layers.recurrent, direction * depth, 0), direction * hidden_size
    i = 4 * first_unit
    f, g, o = i + hidden_size, i + 2 * hidden_size, i + 3 * hidden_size
    last_state_column = tape.features.shape[1] - cells.shape[1] + first_unit
    previous_slot, previous_count = 0, 0
    for step in range(max_length):
        t = max_length - 1 - step if direction else step
        slot, active_count = step_offsets[t], step_offsets[t + 1] - step_offsets[t]
        next_slot, next_count = 0, 0
        if step + 1 < max_length:
            t += -1 if direction else 1
            next_slot, next_count = step_offsets[t], step_offsets[t + 1] - step_offsets[t]
        continuing_count = active_count if active_count < previous_count else previous_count
        first_row, previous_row = (slot, previous_slot) if is_training else (0, 0)
        states = get_view(tape.states, previous_slot, first_unit)
        multiply_tiled(
            get_view(gates, first_row, i),
            states,
            weights,
            (continuing_count, 4 * hidden_size, depth, 0),
        )
        for r in range(active_count):
            row, token = first_row + r, tape.token_ids[slot + r]
            if r < next_count:  # one row per iteration; a burst of prefetches would stall
                prefetch_row(
                    4 * hidden_size, get_view(input_table, tape.token_ids[next_slot + r], i)
                )
            cell = get_view(cells, previous_row + r if r < continuing_count else row, first_unit)
            if r >= continuing_count:
                assign_row(4 * hidden_size, (get_view(gates, row, i),), (0.0,))
                assign_row(hidden_size, (cell,), (0.0,))
            z = (
                get_view(gates, row, i),
                get_view(gates, row, f),
                get_view(gates, row, g),
                get_view(gates, row, o),
            )
            x = (
                get_view(input_table, token, i),
                get_view(input_table, token, f),
                get_view(input_table, token, g),
                get_view(input_table, token, o),
            )
            _update_cell(
                hidden_size,
                (*z, get_view(cells, row, first_unit)),
                (cell, layers.recurrent_step, *z, *x),
            )
        for r in range(active_count):
            state_sum = get_view(tape.features, feature_row + r, last_state_column - cells.shape[1])
            outputs = (
                get_view(tape.states, slot + r, first_unit),
                state_sum,
                get_view(tape.features, feature_row + r, last_state_column),
            )
            output_gate, cell = (
                get_view(gates, first_row + r, o),
                get_view(cells, first_row + r, first_unit),
            )
            inputs = output_gate, cell, state_sum, layers.state_scale
            _compute_hidden_state(hidden_size, outputs, inputs)
        previous_slot, previous_count = slot, active_count


@subroutine
def _pool_embeddings(
    layers: Layers,
    batch: SortedBatch,
    tape: Tape,
    first_rank: int,
    sentence_count: int,
    feature_row: int,
    is_training: bool,
) -> None:
    """Sum one group's gated token embeddings into its features, in chunks of time steps."""
    step_offsets = tape.step_offsets
    sorted_offsets = batch.sorted_offsets
    embeddings = layers.embeddings
    width, gate_count = embeddings.shape[1], layers.gate.shape[1]
    start, max_length = 0, sorted_offsets[first_rank + 1] - sorted_offsets[first_rank]
    while start < max_length:
        stop = start + 1
        max_slot = step_offsets[start] + len(tape.pooling_gates)
        while stop < max_length and step_offsets[stop + 1] <= max_slot:
            stop += 1
        base_slot = 0 if is_training else step_offsets[start]
        pooling_gates = get_view(tape.pooling_gates, step_offsets[start] - base_slot, 0)
        states = get_view(tape.states, step_offsets[start], 0)
        shape = (step_offsets[stop] - step_offsets[start], gate_count, len(layers.gate), 0)
        multiply_tiled(pooling_gates, states, get_view(layers.gate, 0, 0), shape)
        for r in range(sentence_count):
            length = sorted_offsets[first_rank + r + 1] - sorted_offsets[first_rank + r]
            normalizer = 1 / math.sqrt(length)
            for t in range(start, stop if stop < length else length):
                slot = step_offsets[t] + r
                if slot + 1 < step_offsets[max_length]:
                    prefetch_row(width, get_view(embeddings, tape.token_ids[slot + 1], 0))
                token, gates = (
                    tape.token_ids[slot],
                    get_view(tape.pooling_gates, slot - base_slot, 0),
                )
                add_product(
                    gate_count,
                    (gates,),
                    (get_view(layers.gate_bias, 0, 0), gates, layers.gate_step),
                )
                scale = layers.scales[token] * normalizer
                for column in range(0, width, gate_count):
                    total = get_view(tape.features, feature_row + r, column)
                    inputs = total, get_view(embeddings, token, column), gates, scale
                    add_scaled_product(gate_count, (total,), inputs)
        start = stop


@subroutine
def _project_features(
    layers: Layers,
    batch: SortedBatch,
    tape: Tape,
    first_rank: int,
    sentence_count: int,
    feature_row: int,
    out: Floats,
) -> None:
    """Project one group's features and write the L2-normalized embeddings to `out`."""
    features, feature_size = tape.features, tape.features.shape[1]
    for r in range(sentence_count):
        length = batch.sorted_offsets[first_rank + r + 1] - batch.sorted_offsets[first_rank + r]
        if length:
            mean = get_view(features, feature_row + r, layers.embeddings.shape[1])
            _scale_row(tape.states.shape[1], (mean,), (mean, 1 / length))
        if layers.state_scale > 1:  # the scale cancels in the L2 normalization
            row = get_view(features, feature_row + r, 0)
            scale = layers.state_scale / (find_max_absolute_value(feature_size, row) + EPSILON)
            quantized_row = get_view(tape.quantized_features, feature_row + r, 0)
            _scale_row(feature_size, (quantized_row,), (row, scale))
    shape = (sentence_count, out.shape[1], len(layers.projection), 0)
    left, right = (
        get_view(tape.quantized_features, feature_row, 0),
        get_view(layers.projection, 0, 0),
    )
    multiply_tiled(get_view(tape.projected, feature_row, 0), left, right, shape)
    for r in range(sentence_count):
        row = get_view(tape.projected, feature_row + r, 0)
        add_product(out.shape[1], (row,), (row, EPSILON, 1.0))
        inverse_norm = 1 / math.sqrt(compute_sum_of_squares(out.shape[1], row))
        _scale_row(
            out.shape[1], (get_view(out, batch.order[first_rank + r], 0),), (row, inverse_norm)
        )
