"""The model as PyTorch modules, built on `nn.Embedding`, `nn.LSTM` and `nn.Linear`."""

from typing import Any

import numpy as np

from malstm.errors import InputError, import_optional
from malstm.export.padding import pad_tokens
from malstm.lstm.reference import EPSILON
from malstm.lstm.weights import Floats, Weights
from malstm.model import Model, Side
from malstm.text.batches import Texts, to_text_list

torch: Any = import_optional("torch", extra="torch")
nn: Any = torch.nn

_DIRECTION_SUFFIXES = ("_l0", "_l0_reverse")  # of the parameter names in nn.LSTM


class SentenceEncoder(nn.Module):
    """One side's `Weights` as parameters, with float embeddings."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        directions, hidden = weights.directions, weights.hidden_size
        state = {"embeddings.weight": weights.get_embeddings()}
        # The meta device skips initialization, which would advance the caller's random state.
        with torch.device("meta"):
            self.embeddings = nn.Embedding.from_pretrained(
                torch.empty(weights.embeddings.shape), freeze=False
            )
            self.lstm = nn.LSTM(
                len(weights.input), hidden, batch_first=True, bidirectional=directions == 2
            )
            self.gate = self.projection = None
            if weights.gate is not None and weights.projection is not None:
                assert weights.gate_bias is not None
                self.gate = nn.Linear(*weights.gate.shape)
                self.projection = nn.Linear(*weights.projection.shape, bias=False)
                state["gate.weight"], state["gate.bias"] = weights.gate.T, weights.gate_bias
                state["projection.weight"] = weights.projection.T
        for d, suffix in enumerate(_DIRECTION_SUFFIXES[:directions]):
            state[f"lstm.weight_ih{suffix}"] = np.split(weights.input.T, directions)[d]
            state[f"lstm.weight_hh{suffix}"] = np.split(weights.recurrent, directions)[d].T
            state[f"lstm.bias_ih{suffix}"] = np.split(weights.bias, directions)[d]
            state[f"lstm.bias_hh{suffix}"] = np.zeros(4 * hidden, np.float32)
            # Training both of nn.LSTM's biases would move their sum at twice the rate.
            getattr(self.lstm, f"bias_hh{suffix}").requires_grad = False
        copies = {name: torch.from_numpy(array.copy()) for name, array in state.items()}
        self.load_state_dict(copies, assign=True)

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        """Map two (batch, tokens) tensors, padded on either side, to (batch, dimensions)."""
        batch, tokens = input_ids.shape
        padding = (0, int(not tokens), 0, int(not batch))  # nn.LSTM rejects an empty tensor
        ids, mask = (nn.functional.pad(x.long(), padding) for x in (input_ids, attention_mask))
        mask, order = mask.sort(dim=1, descending=True, stable=True)
        embedded = self.embeddings(ids.gather(1, order) * mask)
        counts = mask.sum(dim=1, keepdim=True)
        # It rejects a length of 0 too, so an empty text reads one token, whose output is zeroed.
        lengths = counts.clamp(min=1)
        packed = nn.utils.rnn.pack_padded_sequence(
            embedded[..., : self.lstm.input_size],
            lengths[:, 0].cpu(),
            batch_first=True,
            enforce_sorted=False,
        )
        packed, (last, _) = self.lstm(packed)
        last = last.transpose(0, 1).flatten(1) * (counts > 0)
        if self.gate is None or self.projection is None:
            return last[:batch]
        states, _ = nn.utils.rnn.pad_packed_sequence(packed, True, total_length=ids.shape[1])
        states, lengths = states * mask[..., None], lengths.to(embedded.dtype)
        gates = self.gate(states) * mask[..., None]
        total = (gates.tile(embedded.shape[2] // gates.shape[2]) * embedded).sum(dim=1)
        features = torch.cat([total / lengths.sqrt(), states.sum(dim=1) / lengths, last], dim=1)
        vectors = self.projection(features[:batch])
        # In half precision EPSILON would be 0, and an empty text's vector NaN.
        vectors = vectors.to(torch.promote_types(vectors.dtype, torch.float32)) + EPSILON
        return vectors / vectors.norm(dim=1, keepdim=True)

    def get_arrays(self) -> dict[str, Floats]:
        """Return copies of the parameters, named and laid out as in `Weights`."""

        def get_lstm_parameters(name: str) -> list[Any]:
            suffixes = _DIRECTION_SUFFIXES[: 1 + self.lstm.bidirectional]
            return [getattr(self.lstm, name + suffix) for suffix in suffixes]

        tensors = {
            "embeddings": self.embeddings.weight,
            "input": torch.cat(get_lstm_parameters("weight_ih")).T,
            "bias": torch.cat(get_lstm_parameters("bias_ih"))
            + torch.cat(get_lstm_parameters("bias_hh")),
            "recurrent": torch.cat([tensor.T for tensor in get_lstm_parameters("weight_hh")]),
        }
        if self.gate is not None and self.projection is not None:
            tensors |= {"gate": self.gate.weight.T, "gate_bias": self.gate.bias}
            tensors["projection"] = self.projection.weight.T
        return {name: tensor.float().numpy(force=True).copy() for name, tensor in tensors.items()}


class SiameseLSTM(nn.Module):
    """`query` encodes both sides of a tied model, whose `document` is None.

    `source` is the model that this was made from. It supplies the tokenizer and the link.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.source = model
        self.query = SentenceEncoder(model.weights)
        self.document = model.document_weights and SentenceEncoder(model.document_weights)

    def tokenize(self, texts: Texts) -> dict[str, Any]:
        """Return the keyword arguments for `forward`, on the module's device."""
        device = self.query.embeddings.weight.device
        inputs = pad_tokens(self.source.tokenizer.encode(to_text_list(texts)))
        return {name: torch.from_numpy(array).to(device) for name, array in inputs.items()}

    def forward(self, input_ids: Any, attention_mask: Any, side: Side = "query") -> Any:
        """Return embeddings (batch, dimensions). `side` affects only untied models."""
        encoders = {"query": self.query, "document": self.document or self.query}
        if side not in encoders:
            raise InputError(f"expected the side 'query' or 'document', got {side!r}")
        return encoders[side](input_ids, attention_mask)

    def similarity(self, u: Any, v: Any) -> Any:
        """Return the (n, m) similarities in [0, 1] of the rows of `u` (n, d) and `v` (m, d)."""
        return self._apply_link(torch.cdist(u, v, p=1))

    def similarity_pairwise(self, u: Any, v: Any) -> Any:
        """Return the (n,) similarities in [0, 1] of corresponding rows of `u` and `v`."""
        return self._apply_link((u - v).abs().sum(dim=-1))

    def _apply_link(self, distances: Any) -> Any:
        link = self.source.link
        # For a power below 1, the derivative at distance 0 is infinite.
        ratio = (distances / link.scale).clamp(min=torch.finfo(distances.dtype).tiny)
        return torch.exp(-(ratio**link.power))
