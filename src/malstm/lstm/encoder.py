"""Inference: token ids to sentence embeddings, with frozen weights."""

import os
import threading

import numpy as np
from numpy.typing import NDArray

from malstm.compute.int16_quantization import INT16_MAX
from malstm.compute.matrices import (
    Floats,
    allocate_aligned,
    copy_aligned,
    multiply_matrices,
    multiply_packed,
)
from malstm.compute.simd import INT16_MULTIPLY_ADD
from malstm.lstm.forward import forward
from malstm.lstm.tape import GROUP_SIZE, SortedBatch, Tape, allocate_tape, build_kernel_layers
from malstm.lstm.weights import Weights
from malstm.text.tokens import Tokens

_TAPE_SLOTS = 32_768  # tokens in a group; only a single longer text needs a larger tape
_POOLING_CHUNK_SLOTS = 16 * GROUP_SIZE  # tokens whose pooling gates are computed in one product
_table_locks = [threading.Lock()]

if hasattr(os, "register_at_fork"):  # a forked child may inherit the lock while held
    os.register_at_fork(after_in_child=lambda: _table_locks.append(threading.Lock()))


class Encoder:
    """A thread-safe encoder. Each thread has its own tape.

    A token is assigned the next free row of the lookup tables on first use, so resident memory is
    proportional to the vocabulary in use.
    """

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self._packed_matrices = weights.pack_matrices() if INT16_MULTIPLY_ADD else {}
        arrays = weights.get_arrays() | {
            name: matrix.words for name, matrix in self._packed_matrices.items()
        }
        embeddings = arrays.pop("embeddings")
        row_count = len(embeddings) + 1
        arrays = {name: copy_aligned(array, array.dtype) for name, array in arrays.items()}
        arrays["embeddings"] = allocate_aligned((row_count, embeddings.shape[1]), embeddings.dtype)
        arrays["scales"] = np.ones(row_count, np.float32)
        self._layers = build_kernel_layers(arrays, allocate_aligned((row_count, len(weights.bias))))
        if self._packed_matrices:
            steps = {
                name: matrix.step / INT16_MAX for name, matrix in self._packed_matrices.items()
            }
            self._layers = self._layers._replace(
                state_scale=float(INT16_MAX),
                recurrent_step=steps["recurrent"],
                gate_step=steps.get("gate", 1.0),
            )
        self._row_by_token = np.zeros(len(embeddings), np.int32)  # 0 until first use
        self._thread_local = threading.local()

    def encode(self, tokens: Tokens, out: Floats) -> None:
        """Fill `out`, (len(tokens), dimensions), on the calling thread."""
        if not len(tokens):
            return
        rows = self._row_by_token.take(tokens.ids)  # also bounds-checks the ids
        if np.count_nonzero(rows) < len(rows):
            with _table_locks[-1]:
                self._add_table_rows(tokens.ids[self._row_by_token.take(tokens.ids) == 0])
            rows = self._row_by_token.take(tokens.ids)
        batch = SortedBatch.from_tokens(Tokens(rows, tokens.offsets))
        max_length = int(batch.sorted_offsets[1])
        if max_length > _TAPE_SLOTS:
            tape: Tape | None = self._allocate_tape(max_length)
        elif (tape := getattr(self._thread_local, "tape", None)) is None:
            tape = self._thread_local.tape = self._allocate_tape(_TAPE_SLOTS)
        forward(self._layers, batch, tape, 0, len(tokens), False, out)

    def _add_table_rows(self, token_ids: NDArray[np.int32]) -> None:
        """Assign table rows to `token_ids`, which may repeat, and precompute their W x + b."""
        ids, first_row = np.flatnonzero(np.bincount(token_ids)), self._row_by_token.max() + 1
        weights, layers, rows = self.weights, self._layers, slice(first_row, first_row + len(ids))
        input_size, input_table = len(weights.input), layers.input_table[rows]
        if len(layers.projection):  # only gated pooling reads the embeddings again
            layers.embeddings[rows] = weights.embeddings[ids]
        if weights.scales is not None:
            layers.scales[rows] = weights.scales[ids]
        if self._packed_matrices:
            multiply_packed(
                weights.embeddings[ids, :input_size], self._packed_matrices["input"], input_table
            )
            input_table *= layers.scales[rows, None]
        else:
            multiply_matrices(
                weights.get_embeddings(ids)[:, :input_size], weights.input, input_table
            )
        input_table += weights.bias
        self._row_by_token[ids] = np.arange(first_row, first_row + len(ids))

    def _allocate_tape(self, slot_count: int) -> Tape:
        return allocate_tape(
            self._layers,
            slot_count,
            _POOLING_CHUNK_SLOTS,
            GROUP_SIZE,
            lambda _, *specification: allocate_aligned(*specification),
        )
