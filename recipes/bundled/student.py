"""The bundled architecture in PyTorch, on packed sequences, with a factorized embedding table."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recipes.bundled.settings import Settings

DIMENSIONS = 256
_WIDTH, _LSTM_INPUTS, _GROUPS = 320, 160, 64
_TOPIC_GROUPS = 52  # gates that start at 1; the others start at 0 and learn roles and negation
_RARE_TOKEN_COUNT = 300  # occurrences, below which a token's own offset is damped

type PaddedIds = tuple[Tensor, Tensor]  # ids and mask, each (text_count, width)


class Student(nn.Module):
    """An embedding is a shared linear map of the token's teacher embedding, plus its own offset.

    Adam moves a row as far on its tenth occurrence as on its millionth, which would bury a rare
    token's meaning in noise. The offset is therefore damped, and the shared map learns for it.
    """

    def __init__(self, token_targets: Tensor, token_counts: Tensor, settings: Settings) -> None:
        super().__init__()
        counts, hidden_size = token_counts[:, None].float(), settings.hidden_size
        rarity = (2e-3 / (2e-3 + counts / counts.sum())).sqrt()
        self.register_buffer("features", token_targets * rarity)
        self.register_buffer("damping", ((counts + 3) / (counts + 3 + _RARE_TOKEN_COUNT)).sqrt())
        is_topic = torch.arange(_WIDTH) % _GROUPS < _TOPIC_GROUPS
        topic_columns = is_topic.nonzero()[: min(DIMENSIONS, token_targets.shape[1]), 0]
        shared = torch.randn(token_targets.shape[1], _WIDTH) * 0.2 * ~is_topic
        shared[torch.arange(len(topic_columns)), topic_columns] = 4.0
        self.shared_map = nn.Parameter(shared)
        self.offsets = nn.Parameter(torch.randn(len(counts), _WIDTH) * (0.3 - 0.25 * is_topic))

        self.lstm = nn.LSTM(_LSTM_INPUTS, hidden_size, bidirectional=True)
        self.gate = nn.Linear(2 * hidden_size, _GROUPS)
        self.projection = nn.Linear(_WIDTH + 4 * hidden_size, DIMENSIONS, bias=False)
        self.regression_head = nn.Linear(DIMENSIONS, token_targets.shape[1], bias=False)
        self.mlp = settings.mlp_size and nn.Sequential(
            nn.Linear(DIMENSIONS, settings.mlp_size),
            nn.GELU(),
            nn.Linear(settings.mlp_size, DIMENSIONS),
        )
        with torch.no_grad():
            for bias in (self.lstm.bias_ih_l0, self.lstm.bias_ih_l0_reverse):
                bias[hidden_size : 2 * hidden_size] = 1.0  # the forget gates
            self.gate.bias.copy_(is_topic[:_GROUPS])
            self.gate.weight.normal_().mul_((0.15 - 0.13 * is_topic[:_GROUPS])[:, None])
            self.projection.weight.normal_(std=0.01)
            self.projection.weight[:, :_WIDTH][:, ~is_topic] *= 5
            self.projection.weight[torch.arange(len(topic_columns)), topic_columns] += 1.0
            nn.init.eye_(self.regression_head.weight)

    def compute_embedding_table(self) -> Tensor:
        return self.features @ self.shared_map + self.damping * self.offsets

    def forward(self, parts: Sequence[PaddedIds]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """Return each part's unit embeddings, with the LSTM and without it (the static mode).

        A mask may have gaps, and must select at least one token of each text.
        """
        ids = torch.cat([part_ids[mask] for part_ids, mask in parts])
        lengths = torch.cat([mask.sum(1) for _, mask in parts])
        sorted_lengths, order = lengths.sort(descending=True)
        ranks = order.argsort()
        token_texts = torch.repeat_interleave(lengths, output_size=len(ids))
        steps = torch.arange(len(ids), device=ids.device)
        steps = steps - (lengths.cumsum(0) - lengths)[token_texts]
        batch_sizes, token_ranks = torch.bincount(steps), ranks[token_texts]
        slots = (batch_sizes.cumsum(0) - batch_sizes)[steps] + token_ranks
        ids, token_ranks = (x.scatter(0, slots, x) for x in (ids, token_ranks))

        def sum_by_text(values: Tensor) -> Tensor:
            return values.new_zeros(len(lengths), values.shape[1]).index_add(0, token_ranks, values)

        def scale_groups(values: Tensor, gates: Tensor) -> Tensor:
            return (values.unflatten(1, (-1, _GROUPS)) * gates[..., None, :]).flatten(1)

        embedded = functional.embedding(ids, self.compute_embedding_table())
        inputs = embedded[:, :_LSTM_INPUTS].contiguous()
        states, (last, _) = self.lstm(nn.utils.rnn.PackedSequence(inputs, batch_sizes.cpu()))
        counts = sorted_lengths[:, None]
        pooled = sum_by_text(scale_groups(embedded, self.gate(states.data))) / counts.sqrt()
        features = torch.cat([pooled, sum_by_text(states.data) / counts, *last], 1)
        full = functional.normalize(self.projection(features))
        if self.mlp:
            full = functional.normalize(full + self.mlp(full * 16) / 16)
        static = scale_groups(sum_by_text(embedded), self.gate.bias)
        static = functional.normalize(static @ self.projection.weight[:, :_WIDTH].T)
        sizes = [len(mask) for _, mask in parts]
        return full[ranks].split(sizes), static[ranks].split(sizes)

    def export_arrays(self) -> dict[str, np.ndarray]:
        """Return float32 arrays that are named and laid out as in `malstm.lstm.weights.Weights`."""

        def get_directions(name: str) -> list[Tensor]:
            return [getattr(self.lstm, name + suffix) for suffix in ("_l0", "_l0_reverse")]

        tensors = {
            "embeddings": self.compute_embedding_table(),
            "input": torch.cat(get_directions("weight_ih")).T,
            "bias": torch.cat(get_directions("bias_ih")) + torch.cat(get_directions("bias_hh")),
            "recurrent": torch.cat([matrix.T for matrix in get_directions("weight_hh")]),
            "gate": self.gate.weight.T,
            "gate_bias": self.gate.bias,
            "projection": self.projection.weight.T,
        }
        return {name: tensor.contiguous().numpy(force=True) for name, tensor in tensors.items()}
