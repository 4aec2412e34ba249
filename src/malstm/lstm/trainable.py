"""Training: token ids to sentence embeddings, and their gradients back to the weights."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from malstm.compute.jit import kernel
from malstm.compute.matrices import (
    Floats,
    allocate_aligned,
    choose_thread_count,
    copy_aligned,
    multiply_matrices,
)
from malstm.compute.threads import run_parallel, split_range
from malstm.lstm.backward import BackwardBuffers, accumulate_token_gradients, backward
from malstm.lstm.forward import forward
from malstm.lstm.tape import (
    GROUP_SIZE,
    Layers,
    SortedBatch,
    Tape,
    allocate_tape,
    build_kernel_layers,
)
from malstm.lstm.weights import Weights
from malstm.text.tokens import Tokens


class Gradient(NamedTuple):
    """A dense gradient or, with `rows`, a sparse one that is zero in all other rows."""

    values: Floats
    rows: NDArray[np.int32] | None = None


Gradients = dict[str, Gradient]


class Differentiable(Protocol):
    """The encoder interface that the training loop requires."""

    parameters: dict[str, Floats]  # the trainable arrays, updated in place

    def forward(self, tokens: Tokens) -> tuple[Floats, Callable[[Floats], Gradients]]:
        """Return the embeddings and a backward function, valid once until the next `forward`."""
        ...


class TrainableEncoder:
    """A trainable copy of `weights`. Its results do not depend on the number of threads."""

    def __init__(self, weights: Weights, *, train_embeddings: bool) -> None:
        self._arrays = {
            name: copy_aligned(weights.get_embeddings() if name == "embeddings" else array)
            for name, array in weights.get_arrays().items()
            if name != "scales"
        }
        self.parameters = dict(self._arrays)
        if not train_embeddings:
            del self.parameters["embeddings"]
        self._hidden_size = weights.hidden_size
        self._index_by_token = np.full(len(weights.embeddings), -1, np.int32)
        self._buffers: dict[str, Floats] = {}

    def export_weights(self) -> Weights:
        """Return a copy of the current weights."""
        return Weights(**{name: array.copy() for name, array in self._arrays.items()})

    def forward(self, tokens: Tokens) -> tuple[Floats, Callable[[Floats], Gradients]]:
        arrays, slot_count = self._arrays, len(tokens.ids)
        # Only the batch's unique tokens are projected, and the kernels index them from 0.
        unique_ids, ids = np.empty((2, slot_count), np.int32)
        unique_count = _find_unique_ids(tokens.ids, self._index_by_token, unique_ids, ids)
        if unique_count < 0:
            raise IndexError("a token id is outside the vocabulary")
        unique_ids = unique_ids[:unique_count]
        embedded = self._get_buffer("embedded", unique_count, arrays["embeddings"].shape[1])
        arrays["embeddings"].take(unique_ids, 0, embedded, "clip")
        inputs = np.ascontiguousarray(embedded[:, : len(arrays["input"])])
        input_table = self._get_buffer("input_table", unique_count, len(arrays["bias"]))
        multiply_matrices(inputs, arrays["input"], input_table)
        input_table += arrays["bias"]

        layers = build_kernel_layers({**arrays, "embeddings": embedded}, input_table)
        batch = SortedBatch.from_tokens(Tokens(ids, tokens.offsets))
        tape = allocate_tape(
            layers,
            slot_count,
            slot_count,
            len(tokens),
            lambda name, shape, _: self._get_buffer(name, *shape),
        )
        vectors = np.empty((len(tokens), layers.projection.shape[1] or len(layers.recurrent)), "f4")
        # Long sentences come first, so more ranges than threads are needed to balance the load.
        thread_count = choose_thread_count(slot_count * layers.recurrent.size)
        rank_ranges = split_range(len(tokens), 4 * thread_count - 3, GROUP_SIZE)

        def run_kernel(function: Any, calls: list[tuple[Any, ...]]) -> None:
            run_parallel(
                function,
                [(layers, batch, _copy_tape_for_thread(tape, batch), *call) for call in calls],
            )

        run_kernel(forward, [(*ranks, True, vectors) for ranks in rank_ranges])

        def backpropagate(d_vectors: Floats) -> Gradients:
            gradients: Gradients = {}
            buffers = self._prepare_backward_buffers(
                layers, tape, np.asarray(d_vectors, "f4")[batch.order], gradients
            )
            run_kernel(backward, [(buffers, *ranks) for ranks in rank_ranges])
            d_table = self._get_buffer("d_table", *input_table.shape)
            trains_embeddings = "embeddings" in self.parameters
            d_embedded = self._get_buffer(
                "d_embedded", unique_count, embedded.shape[1] if trains_embeddings else 0
            )
            token_ranges = split_range(unique_count, thread_count)
            calls = [(buffers, d_table, d_embedded, *token_range) for token_range in token_ranges]
            run_kernel(accumulate_token_gradients, calls)
            self._compute_weight_gradients(tape, buffers, inputs, d_table, gradients)
            if trains_embeddings:
                d_embedded[:, : inputs.shape[1]] += multiply_matrices(d_table, arrays["input"].T)
                gradients["embeddings"] = Gradient(d_embedded, unique_ids)
            return gradients

        return vectors, backpropagate

    def _prepare_backward_buffers(
        self, layers: Layers, tape: Tape, d_sorted: Floats, gradients: Gradients
    ) -> BackwardBuffers:
        """Backpropagate through the projection, if any, and allocate the kernel's buffers."""
        if len(layers.projection):
            norms = np.sqrt(np.vecdot(tape.projected, tape.projected))[:, None]
            vectors = tape.projected / norms
            d_projected = (d_sorted - vectors * np.vecdot(vectors, d_sorted)[:, None]) / norms
            gradients["projection"] = Gradient(multiply_matrices(tape.features.T, d_projected))
            d_sorted = multiply_matrices(d_projected, layers.projection.T)
        hidden_size, (slot_count, state_size) = self._hidden_size, tape.states.shape
        transposed = layers.recurrent.reshape(-1, hidden_size, 4 * hidden_size).swapaxes(1, 2)
        return BackwardBuffers(
            np.ascontiguousarray(transposed).reshape(-1, hidden_size),
            np.ascontiguousarray(layers.gate.T),
            d_sorted,
            self._get_buffer("d_cells", len(d_sorted), state_size),
            self._get_buffer("d_states", slot_count, state_size),
            self._get_buffer("d_pooling_gates", *tape.pooling_gates.shape),
            self._get_buffer(
                "previous_states", state_size // hidden_size * slot_count, hidden_size
            ),
        )

    def _compute_weight_gradients(
        self,
        tape: Tape,
        buffers: BackwardBuffers,
        inputs: Floats,
        d_table: Floats,
        gradients: Gradients,
    ) -> None:
        hidden_size, (slot_count, state_size) = self._hidden_size, tape.states.shape
        d_recurrent = self._get_buffer("d_recurrent", state_size, 4 * hidden_size)
        for direction in range(state_size // hidden_size):
            previous_states = buffers.previous_states[
                direction * slot_count : (direction + 1) * slot_count
            ]
            out = d_recurrent[direction * hidden_size : (direction + 1) * hidden_size]
            multiply_matrices(
                previous_states.T, tape.gates, out, first_column=4 * direction * hidden_size
            )
        d_input = self._get_buffer("d_input", inputs.shape[1], 4 * state_size)
        gradients["recurrent"] = Gradient(d_recurrent)
        gradients["input"] = Gradient(multiply_matrices(inputs.T, d_table, d_input))
        gradients["bias"] = Gradient(d_table.sum(axis=0))
        if "gate" in self.parameters:
            gradients["gate"] = Gradient(multiply_matrices(tape.states.T, buffers.d_pooling_gates))
            gradients["gate_bias"] = Gradient(buffers.d_pooling_gates.sum(axis=0))

    def _get_buffer(self, name: str, *shape: int) -> Floats:
        """Return a buffer reused across steps, since page faults cost as much as a small batch."""
        size = math.prod(shape)
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers[name] = allocate_aligned((size + size // 4,))
        return self._buffers[name][:size].reshape(shape)


def _copy_tape_for_thread(tape: Tape, batch: SortedBatch) -> Tape:
    """Return `tape` with its own `step_offsets`, the one array that threads cannot share."""
    return Tape(np.empty(batch.sorted_offsets[1] + 1, np.int64), *tape[1:])


@kernel
def _find_unique_ids(
    ids: NDArray[np.int32],
    index_by_token: NDArray[np.int32],
    unique_ids: NDArray[np.int32],
    inverse_indices: NDArray[np.int32],
) -> int:
    """Fill `unique_ids` and `inverse_indices`. Return the unique count, or -1 for an invalid id.

    `index_by_token` is scratch space, and holds only -1 before and after the call.
    """
    for token in ids:
        if not 0 <= token < len(index_by_token):
            return -1
    unique_count = 0
    for index, token in enumerate(ids):
        if index_by_token[token] < 0:
            index_by_token[token], unique_ids[unique_count] = unique_count, token
            unique_count += 1
        inverse_indices[index] = index_by_token[token]
    for index in range(unique_count):
        index_by_token[unique_ids[index]] = -1
    return unique_count
