"""A two-layer classifier on pairs of embeddings, trained jointly with the encoder.

Its gradient makes the embeddings encode what the classes depend on, such as entailment direction.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats, copy_aligned, multiply_matrices
from malstm.heads.classifier import compute_pair_features
from malstm.lstm.trainable import Differentiable, Gradient, Gradients
from malstm.text.tokens import Tokens
from malstm.training.core.losses import (
    backpropagate_pair_features,
    compute_cross_entropy,
    compute_softmax,
)

_HIDDEN_SIZE = 64
_HIDDEN_LAYER, _OUTPUT_LAYER = "head.hidden", "head.output"


class ClassificationHead:
    """Inputs are divided by `input_scale`, the standard deviation of an embedding's components.

    Each layer's output is multiplied by `rate_multiplier`, which scales its learning rate.
    """

    def __init__(
        self,
        dimensions: int,
        class_count: int,
        input_scale: float,
        rate_multiplier: float,
        rng: np.random.Generator,
    ) -> None:
        self._class_count = class_count
        self._input_scale, self._rate_multiplier = input_scale, rate_multiplier
        shapes = {  # the last row of each layer is its bias
            _HIDDEN_LAYER: (3 * dimensions + 1, _HIDDEN_SIZE),
            _OUTPUT_LAYER: (_HIDDEN_SIZE + 1, class_count),
        }
        self.parameters = {
            name: copy_aligned(rng.normal(0, 0.5 * shape[0] ** -0.5 / rate_multiplier, shape))
            for name, shape in shapes.items()
        }
        self.gradients: Gradients = {}

    def predict_probabilities(self, u: Floats, v: Floats) -> Floats:
        *_, logits = self._compute_activations(u / self._input_scale, v / self._input_scale)
        return compute_softmax(logits)[0]

    def encode_one_hot(self, class_ids: NDArray[np.intp]) -> Floats:
        return (class_ids[:, None] == np.arange(self._class_count)).astype(np.float32)

    def compute_loss(
        self, u: Floats, v: Floats, targets: Floats, weights: Floats
    ) -> tuple[float, Floats, Floats]:
        """Return the weighted cross-entropy with `targets` (n, classes) and its gradients at u, v.

        The gradients of the head's own parameters are stored in `gradients`.
        """
        u, v = u / self._input_scale, v / self._input_scale
        features, hidden, logits = self._compute_activations(u, v)
        loss, d_logits = compute_cross_entropy(logits, targets, weights)
        d_hidden = self._backpropagate_layer(_OUTPUT_LAYER, hidden, d_logits)
        d_features = self._backpropagate_layer(_HIDDEN_LAYER, features, d_hidden * (hidden > 0))
        return loss, *backpropagate_pair_features(u, v, d_features / self._input_scale)

    def _compute_activations(self, u: Floats, v: Floats) -> tuple[Floats, Floats, Floats]:
        features = compute_pair_features(u, v, signed=True)
        hidden = np.maximum(self._apply_layer(_HIDDEN_LAYER, features), 0)
        return features, hidden, self._apply_layer(_OUTPUT_LAYER, hidden)

    def _apply_layer(self, name: str, inputs: Floats) -> Floats:
        layer = self.parameters[name]
        return (multiply_matrices(inputs, layer[:-1]) + layer[-1]) * self._rate_multiplier

    def _backpropagate_layer(self, name: str, inputs: Floats, d_outputs: Floats) -> Floats:
        d_outputs = d_outputs * self._rate_multiplier
        d_weights, d_bias = multiply_matrices(inputs.T, d_outputs), d_outputs.sum(axis=0)
        self.gradients[name] = Gradient(np.vstack([d_weights, d_bias], dtype=np.float32))
        return multiply_matrices(d_outputs, self.parameters[name][:-1].T)


class EncoderWithHead:
    """A `Differentiable` over both parts' parameters. Each loss must call `head.compute_loss`."""

    def __init__(self, encoder: Differentiable, head: ClassificationHead) -> None:
        self._encoder, self._head = encoder, head
        self.parameters = encoder.parameters | head.parameters

    def forward(self, tokens: Tokens) -> tuple[Floats, Callable[[Floats], Gradients]]:
        embeddings, backward = self._encoder.forward(tokens)
        return embeddings, lambda d_embeddings: backward(d_embeddings) | self._head.gradients
