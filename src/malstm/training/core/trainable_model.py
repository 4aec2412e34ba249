"""A `Model` as trainable encoders, restricted to the tokens of a given set of texts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from malstm.compute.matrices import Floats
from malstm.lstm.trainable import TrainableEncoder
from malstm.lstm.weights import Weights
from malstm.model import Model
from malstm.text.tokens import Tokens
from malstm.training.core.long_texts import ChunkedEncoder
from malstm.training.core.loop import encode_tokens


def quantize_weights(weights: Weights) -> Weights:
    """Return `weights.quantize()`, skipping the round trip if they are already quantized."""
    return weights.quantize() if weights.scales is None else weights


class TrainableModel:
    """Trains only the embedding rows that `texts` use, typically a few thousand."""

    def __init__(self, initial_model: Model, texts: Iterable[Sequence[str]], *, tied: bool) -> None:
        self._initial_model = initial_model
        is_used = np.zeros(len(initial_model.tokenizer), np.bool_)
        for batch in texts:
            is_used[initial_model.tokenizer.encode(batch).ids] = True
        is_used[0] = True  # the embedding table must not be empty
        self._token_ids = np.flatnonzero(is_used)
        self._local_ids = np.where(is_used, is_used.cumsum() - 1, -1).astype(np.int32)
        self._initial_weights = [initial_model.weights]
        if not (tied and initial_model.tied):
            self._initial_weights.append(initial_model.document_weights or initial_model.weights)
        self.encoders = [
            ChunkedEncoder(
                replace(weights, embeddings=weights.get_embeddings(self._token_ids), scales=None)
            )
            for weights in self._initial_weights
        ]

    @property
    def tied(self) -> bool:
        return len(self.encoders) == 1

    def tokenize_texts(self, texts: Iterable[str]) -> Tokens:
        """Tokenize `texts` into row indices of the restricted embedding table."""
        tokens = self._initial_model.tokenizer.encode(list(texts))
        return Tokens(self._local_ids[tokens.ids], tokens.offsets)

    def encode_query(self, texts: Iterable[str]) -> Floats:
        return encode_tokens(self.encoders[0], self.tokenize_texts(texts))

    def encode_document(self, texts: Iterable[str]) -> Floats:
        return encode_tokens(self.encoders[-1], self.tokenize_texts(texts))

    def build_model(self) -> Model:
        """Return the initial model with the current weights, quantized."""
        weights = list(map(self._merge_weights, self._initial_weights, self.encoders, strict=True))
        document_weights = None if self.tied else weights[1]
        return replace(self._initial_model, weights=weights[0], document_weights=document_weights)

    def _merge_weights(self, initial_weights: Weights, encoder: TrainableEncoder) -> Weights:
        """Return the weights of `encoder`, with its rows written into the full embedding table."""
        initial, trained = quantize_weights(initial_weights), encoder.export_weights().quantize()
        embeddings, scales = initial.embeddings.copy(), np.array(initial.scales)
        embeddings[self._token_ids], scales[self._token_ids] = trained.embeddings, trained.scales
        return replace(trained, embeddings=embeddings, scales=scales)
