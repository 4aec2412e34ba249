"""The backward kernels: from the gradient of a batch's features to that of its tokens."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from malstm.compute.jit import kernel, subroutine
from malstm.compute.loops import add_product, add_scaled_product, assign_row, elementwise
from malstm.compute.matrices import Floats
from malstm.compute.simd import Vector, get_view
from malstm.compute.tiles import multiply_tiled
from malstm.lstm.tape import GROUP_SIZE, Layers, SortedBatch, Tape, compute_step_offsets, tanh


class BackwardBuffers(NamedTuple):
    """Arrays of the backward pass, which also overwrites `Tape.gates` with their gradients."""

    recurrent_transposed: Floats  # (directions * 4 * hidden, hidden), transposed per direction
    gate_transposed: Floats  # (groups, directions * hidden)
    d_features: Floats  # (sentences, features): the upstream gradient, by rank
    d_cells: Floats  # (sentences, directions * hidden)
    d_states: Floats  # (slots, directions * hidden)
    d_pooling_gates: Floats  # (slots, groups)
    previous_states: Floats  # (directions * slots, hidden): the hidden state before each slot


@elementwise
def _backpropagate_cell(
    i: Vector,
    f: Vector,
    g: Vector,
    o: Vector,
    c: Vector,
    previous_c: Vector,
    dh: Vector,
    dc: Vector,
) -> Sequence[Vector]:
    tanh_c = tanh(c)
    dc = dc + dh * o * (1 - tanh_c * tanh_c)
    dzi, dzf = dc * g * i * (1 - i), dc * previous_c * f * (1 - f)
    dzg, dzo = dc * i * (1 - g * g), dh * tanh_c * o * (1 - o)
    return dzi, dzf, dzg, dzo, dc * f


@kernel
def backward(
    layers: Layers,
    batch: SortedBatch,
    tape: Tape,
    buffers: BackwardBuffers,
    start_rank: int,
    stop_rank: int,
) -> None:
    """Backpropagate the ranks [start_rank, stop_rank). `start_rank` must start a group."""
    sorted_offsets, step_offsets = batch.sorted_offsets, tape.step_offsets
    state_size, hidden_size = len(layers.recurrent), layers.recurrent.shape[1] // 4
    width, gate_count = layers.embeddings.shape[1], layers.gate.shape[1]
    last_state_column = buffers.d_features.shape[1] - state_size
    for first_rank in range(start_rank, stop_rank, GROUP_SIZE):
        sentence_count = min(GROUP_SIZE, stop_rank - first_rank)
        first_slot = sorted_offsets[first_rank]
        slot_count = sorted_offsets[first_rank + sentence_count] - first_slot
        max_length = compute_step_offsets(
            sorted_offsets, step_offsets, first_rank, sentence_count, first_slot
        )
        assign_row(slot_count * state_size, (get_view(buffers.d_states, first_slot, 0),), (0.0,))
        assign_row(
            slot_count * gate_count, (get_view(buffers.d_pooling_gates, first_slot, 0),), (0.0,)
        )
        assign_row(sentence_count * state_size, (get_view(buffers.d_cells, first_rank, 0),), (0.0,))
        for r in range(sentence_count):
            row = first_rank + r
            length = sorted_offsets[first_rank + r + 1] - sorted_offsets[first_rank + r]
            for first_unit in range(0, state_size if length else 0, hidden_size):
                d_last_state = get_view(buffers.d_features, row, last_state_column + first_unit)
                last_slot = step_offsets[0 if first_unit else length - 1] + r
                assign_row(
                    hidden_size,
                    (get_view(buffers.d_states, last_slot, first_unit),),
                    (d_last_state,),
                )
            for t in range(length if gate_count else 0):
                slot, scale = step_offsets[t] + r, 1 / math.sqrt(length)
                d_state = get_view(buffers.d_states, slot, 0)
                d_gate = get_view(buffers.d_pooling_gates, slot, 0)
                d_mean_state = get_view(buffers.d_features, row, width)
                add_product(state_size, (d_state,), (d_state, d_mean_state, 1 / length))
                for column in range(0, width, gate_count):
                    embedding = get_view(layers.embeddings, tape.token_ids[slot], column)
                    inputs = d_gate, get_view(buffers.d_features, row, column), embedding, scale
                    add_scaled_product(gate_count, (d_gate,), inputs)
        d_states = get_view(buffers.d_states, first_slot, 0)
        d_gates = get_view(buffers.d_pooling_gates, first_slot, 0)
        shape = (slot_count, state_size, gate_count, 1)
        multiply_tiled(d_states, d_gates, get_view(buffers.gate_transposed, 0, 0), shape)
        for direction in range(state_size // hidden_size):
            _backpropagate_direction(tape, buffers, direction, max_length, first_rank)


@subroutine
def _backpropagate_direction(
    tape: Tape, buffers: BackwardBuffers, direction: int, max_length: int, first_rank: int
) -> None:
    """Run backpropagation through time for one LSTM direction over one group."""
    step_offsets = tape.step_offsets
    gates = tape.gates
    hidden_size = buffers.recurrent_transposed.shape[1]
    first_unit = direction * hidden_size
    i = 4 * first_unit
    f, g, o = i + hidden_size, i + 2 * hidden_size, i + 3 * hidden_size
    for step in range(max_length):
        t = step if direction else max_length - 1 - step
        slot, active_count = step_offsets[t], step_offsets[t + 1] - step_offsets[t]
        previous_slot, continuing_count = 0, 0
        if step < max_length - 1:
            previous_t = t + 1 if direction else t - 1
            previous_slot = step_offsets[previous_t]
            continuing_count = min(
                active_count, step_offsets[previous_t + 1] - step_offsets[previous_t]
            )
        for r in range(active_count):
            row = slot + r
            previous_h = get_view(buffers.previous_states, direction * len(gates) + row, 0)
            if r < continuing_count:
                source = get_view(tape.states, previous_slot + r, first_unit)
                assign_row(hidden_size, (previous_h,), (source,))
                previous_c = get_view(tape.cells, previous_slot + r, first_unit)
            else:
                assign_row(hidden_size, (previous_h,), (0.0,))
                previous_c = previous_h  # also zeros
            z = (
                get_view(gates, row, i),
                get_view(gates, row, f),
                get_view(gates, row, g),
                get_view(gates, row, o),
            )
            dh = get_view(buffers.d_states, row, first_unit)
            dc = get_view(buffers.d_cells, first_rank + r, first_unit)
            _backpropagate_cell(
                hidden_size,
                (*z, dc),
                (*z, get_view(tape.cells, row, first_unit), previous_c, dh, dc),
            )
        dz, weights = get_view(gates, slot, i), get_view(buffers.recurrent_transposed, i, 0)
        shape = (continuing_count, hidden_size, 4 * hidden_size, 1)
        multiply_tiled(get_view(buffers.d_states, previous_slot, first_unit), dz, weights, shape)


@kernel
def accumulate_token_gradients(
    layers: Layers,
    batch: SortedBatch,
    tape: Tape,
    buffers: BackwardBuffers,
    d_table: Floats,
    d_embeddings: Floats,
    start_token: int,
    stop_token: int,
) -> None:
    """Sum the gradients of all slots by token id, for the ids [start_token, stop_token)."""
    sorted_offsets = batch.sorted_offsets
    step_offsets = tape.step_offsets
    sentence_count = len(batch.order)
    width, gate_count = d_embeddings.shape[1], layers.gate.shape[1]
    assign_row(
        (stop_token - start_token) * d_table.shape[1], (get_view(d_table, start_token, 0),), (0.0,)
    )
    assign_row(
        (stop_token - start_token) * width, (get_view(d_embeddings, start_token, 0),), (0.0,)
    )
    for first_rank in range(0, sentence_count, GROUP_SIZE):
        max_length = compute_step_offsets(
            sorted_offsets,
            step_offsets,
            first_rank,
            min(GROUP_SIZE, sentence_count - first_rank),
            sorted_offsets[first_rank],
        )
        for t in range(max_length):
            for slot in range(step_offsets[t], step_offsets[t + 1]):
                token, rank = tape.token_ids[slot], first_rank + slot - step_offsets[t]
                if not start_token <= token < stop_token:
                    continue
                total = get_view(d_table, token, 0)
                add_product(d_table.shape[1], (total,), (total, get_view(tape.gates, slot, 0), 1.0))
                if gate_count:
                    gates = get_view(tape.pooling_gates, slot, 0)
                    scale = 1 / math.sqrt(sorted_offsets[rank + 1] - sorted_offsets[rank])
                    for column in range(0, width, gate_count):
                        total = get_view(d_embeddings, token, column)
                        inputs = total, get_view(buffers.d_features, rank, column), gates, scale
                        add_scaled_product(gate_count, (total,), inputs)
