"""A tanh RNN, h = tanh(W [h, x] + b), as a baseline encoder for the training loop."""

from collections.abc import Callable

import numpy as np

from malstm.compute.matrices import Floats, multiply_matrices
from malstm.lstm.trainable import Gradient, Gradients
from malstm.text.tokens import Tokens, compute_offsets


class TanhRNN:
    """`token_embeddings` are frozen. A text's embedding is its final state."""

    def __init__(
        self, token_embeddings: Floats, hidden_size: int, rng: np.random.Generator
    ) -> None:
        input_size = token_embeddings.shape[1]
        self.token_embeddings = token_embeddings
        # With larger input weights, all texts start so far apart that the gradient vanishes.
        input_weights = rng.normal(0, 0.1 * input_size**-0.5, (input_size, hidden_size))
        # An orthogonal matrix preserves norms, which gives the RNN its longest memory.
        recurrent_weights = np.linalg.qr(rng.normal(size=(hidden_size, hidden_size)))[0]
        self.parameters: dict[str, Floats] = {
            "input": input_weights.astype(np.float32),
            "bias": np.zeros(hidden_size, np.float32),
            "recurrent": recurrent_weights.astype(np.float32, order="C"),
        }

    def forward(self, tokens: Tokens) -> tuple[Floats, Callable[[Floats], Gradients]]:
        recurrent, lengths = self.parameters["recurrent"], tokens.lengths
        # A packed sequence: time-major, longest text first, so each step's active texts lead.
        order = np.argsort(-lengths, kind="stable")
        is_active = np.arange(lengths.max(initial=0))[:, None] < lengths[order]
        steps, ranks = np.nonzero(is_active)
        text_indices, step_offsets = order[ranks], compute_offsets(is_active.sum(axis=1))
        offsets = step_offsets.tolist()
        transitions = list(zip(offsets, offsets[1:], offsets[2:], strict=False))
        token_ids = tokens.ids[tokens.offsets[text_indices] + steps]
        unique_ids, inverse = np.unique(token_ids, return_inverse=True)

        projected = multiply_matrices(self.token_embeddings[unique_ids], self.parameters["input"])
        states = (projected + self.parameters["bias"])[inverse]
        is_first, is_last = steps == 0, steps == lengths[text_indices] - 1
        states[is_first] = np.tanh(states[is_first])
        for previous, start, stop in transitions:
            current = states[start:stop]
            np.tanh(current + states[previous : previous + len(current)] @ recurrent, out=current)
        embeddings = np.zeros((len(tokens), len(recurrent)), np.float32)
        embeddings[text_indices[is_last]] = states[is_last]

        def backward(d_embeddings: Floats) -> Gradients:
            tanh_derivatives, d_logits = 1 - states**2, np.zeros_like(states)
            d_logits[is_last] = d_embeddings[text_indices[is_last]]
            for previous, start, stop in reversed(transitions):
                d_logits[start:stop] *= tanh_derivatives[start:stop]
                d_logits[previous : previous + stop - start] += d_logits[start:stop] @ recurrent.T
            d_logits[is_first] *= tanh_derivatives[is_first]
            previous_states = states[step_offsets[steps[~is_first] - 1] + ranks[~is_first]]
            return {
                "input": Gradient(multiply_matrices(self.token_embeddings[token_ids].T, d_logits)),
                "bias": Gradient(d_logits.sum(axis=0)),
                "recurrent": Gradient(multiply_matrices(previous_states.T, d_logits[~is_first])),
            }

        return embeddings, backward
