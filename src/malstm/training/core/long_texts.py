"""Training on long texts in bounded memory, by gradient checkpointing."""

from collections.abc import Callable
from typing import override

import numpy as np

from malstm.compute.matrices import Floats
from malstm.lstm.trainable import Gradient, Gradients, TrainableEncoder
from malstm.lstm.weights import Weights
from malstm.text.tokens import Tokens

MAX_STATES = 1 << 23  # tokens times hidden units stored for the backward pass: about 300 MB


class ChunkedEncoder(TrainableEncoder):
    """Splits a batch over `MAX_STATES` into chunks, and recomputes each in the backward pass."""

    def __init__(self, weights: Weights, *, train_embeddings: bool = True) -> None:
        super().__init__(weights, train_embeddings=train_embeddings)
        self._max_tokens = MAX_STATES // (weights.directions * weights.hidden_size)

    @override
    def forward(self, tokens: Tokens) -> tuple[Floats, Callable[[Floats], Gradients]]:
        forward = super().forward
        if len(tokens.ids) <= self._max_tokens:
            return forward(tokens)
        boundaries = np.flatnonzero(np.diff(tokens.offsets[:-1] // self._max_tokens)) + 1
        chunks = np.split(np.arange(len(tokens)), boundaries)

        def backward(d_embeddings: Floats) -> Gradients:
            token_ids, totals = np.unique(tokens.ids), Gradients()
            for chunk in chunks:
                gradients = forward(tokens.take(chunk))[1](d_embeddings[chunk])
                for name, (values, rows) in gradients.items():
                    if name not in totals:
                        shape = values.shape if rows is None else (len(token_ids), values.shape[1])
                        total_rows = None if rows is None else token_ids
                        totals[name] = Gradient(np.zeros(shape, np.float32), total_rows)
                    index = ... if rows is None else token_ids.searchsorted(rows)
                    totals[name].values[index] += values
            return totals

        return np.concatenate([forward(tokens.take(chunk))[0] for chunk in chunks]), backward
