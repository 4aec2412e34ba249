"""The cross-encoder in PyTorch. `malstm.cross_encoder.reference` defines the same function."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recipes.cross_encoder.tensors import make_mask

FEATURE_COUNT = 6
MASKED_LOGIT = -1e4
RARE_TOKEN_COUNT = 1000


def swap_sides(batch: Tensor) -> Tensor:
    """Exchange the halves of a batch that holds all first texts, then all second texts."""
    return batch.roll(len(batch) // 2, 0)


class BiLSTM(nn.Module):
    """A bidirectional LSTM that is exact on right-padded batches without packing."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.directions = nn.ModuleList(
            nn.LSTM(input_size, hidden_size, batch_first=True) for _ in range(2)
        )

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        positions = torch.arange(inputs.shape[1], device=inputs.device)
        reverse = ((lengths[:, None] - 1 - positions) % len(positions))[..., None]
        with torch.autocast("cuda", enabled=False):  # cuDNN would pick float16, which underflows
            inputs = inputs.float()
            forward = self.directions[0](inputs)[0]
            backward = self.directions[1](inputs.gather(1, reverse.expand_as(inputs)))[0]
        return torch.cat([forward, backward.gather(1, reverse.expand_as(backward))], 2)

    def export_arrays(self) -> dict[str, Tensor]:
        return {
            "lstm_input": torch.cat([d.weight_ih_l0.T for d in self.directions], 1),
            "lstm_bias": torch.cat([d.bias_ih_l0 + d.bias_hh_l0 for d in self.directions]),
            "lstm_recurrent": torch.cat([d.weight_hh_l0.T for d in self.directions]),
        }


class ResidualLSTM(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = BiLSTM(width, width // 2)
        self.norm = nn.RMSNorm(width, eps=1e-6)

    def forward(self, inputs: Tensor, residual: Tensor | float, lengths: Tensor) -> Tensor:
        return self.norm(residual + inputs + self.lstm(inputs, lengths))


class AlignmentBlock(nn.Module):
    """Attend to the other text, and compare each token with what it is aligned to."""

    def __init__(self, width: int, key_size: int) -> None:
        super().__init__()
        self.key = nn.Linear(width, key_size, bias=False)
        self.key_scale = key_size**-0.25
        self.feature_weights = nn.Parameter(torch.tensor([3.0, 1.0, 0.5, 2.0, 1.0, 1.0]))
        self.compare = nn.Linear(4 * width + FEATURE_COUNT, width)
        self.compose = ResidualLSTM(width)

    def forward(self, states: Tensor, features: Tensor, mask: Tensor, lengths: Tensor) -> Tensor:
        keys = self.key(states) * self.key_scale
        feature_logits = (features * self.feature_weights[:, None, None, None]).sum(0)
        logits = keys @ swap_sides(keys).mT + feature_logits
        logits = logits.masked_fill(~swap_sides(mask)[:, None], MASKED_LOGIT)
        attention = functional.pad(logits, (0, 1)).softmax(2)[..., :-1]  # logit 0 is "unaligned"
        aligned = attention @ swap_sides(states)
        own, best_features = states.to(aligned.dtype), features.amax(3).permute(1, 2, 0)
        comparison = [own, aligned, (own - aligned).abs(), own * aligned, best_features]
        return self.compose(self.compare(torch.cat(comparison, 2)).relu(), states, lengths)


def compute_dice_coefficients(bit_sets: Tensor, dtype: torch.dtype) -> Tensor:
    bits = ((bit_sets[..., None] >> torch.arange(64, device=bit_sets.device)) & 1).to(dtype)
    counts = bits.sum(2, dtype=dtype)
    totals = counts[:, :, None] + swap_sides(counts)[:, None]
    return 2 * (bits @ swap_sides(bits).mT) / totals.clamp(min=1)


def compute_match_features(vectors: Tensor, signatures: Tensor, mask: Tensor) -> Tensor:
    """Return (FEATURE_COUNT, texts, width, width), 0 outside the texts."""
    valid = mask[:, :, None] & swap_sides(mask)[:, None]
    unit = functional.normalize(vectors, dim=2, eps=1e-6)
    cosines = unit @ swap_sides(unit).mT
    words = signatures[..., 0]
    equal = (words[:, :, None] == swap_sides(words)[:, None]) & valid
    left = equal & functional.pad(equal[:, :-1, :-1], (1, 0, 1, 0))
    right = equal & functional.pad(equal[:, 1:, 1:], (0, 1, 0, 1))
    dice = [compute_dice_coefficients(signatures[..., i], cosines.dtype) for i in (1, 2)]
    features = [cosines.relu(), equal, *dice, left, right]
    return torch.stack([feature.to(cosines.dtype) for feature in features]) * valid


class CrossEncoderNetwork(nn.Module):
    """Token vectors are a projection of the bi-encoder's frozen table plus a learned offset."""

    def __init__(
        self,
        embeddings: Tensor,
        token_counts: Tensor,
        embedding_size: int = 64,
        width: int = 96,
        block_count: int = 2,
        key_size: int = 48,
        head_size: int = 128,
    ) -> None:
        super().__init__()
        norms = embeddings.norm(dim=1, keepdim=True).clamp(min=1e-6)
        directions = embeddings / norms
        directions = directions - directions.mean(0)
        components = torch.linalg.eigh((directions.T @ directions).cpu()).eigenvectors.flip(1)
        frozen = directions @ components.to(embeddings.device)
        frozen = frozen / frozen[:, :embedding_size].std()
        log_norms = (norms.log() - norms.log().mean()).clamp(-3, 3) * 2
        self.register_buffer("frozen", torch.cat([log_norms, frozen], 1), persistent=False)
        # Adam would move a rare token's offset as far as a frequent one's, which is mostly noise.
        damping = ((token_counts + 1) / (token_counts + RARE_TOKEN_COUNT)).sqrt()
        self.register_buffer("damping", damping[:, None], persistent=False)
        self.token_projection = nn.Parameter(torch.eye(self.frozen.shape[1], embedding_size))
        self.token_offsets = nn.Parameter(torch.zeros(len(embeddings), embedding_size))
        self.projection = nn.Linear(embedding_size, width)
        self.encoder = ResidualLSTM(width)
        self.blocks = nn.ModuleList(AlignmentBlock(width, key_size) for _ in range(block_count))
        self.hidden = nn.Linear(6 * width, head_size)
        self.output = nn.Linear(head_size, 4)
        with torch.no_grad():
            self.output.weight *= 0.1
            self.output.bias.copy_(torch.tensor([-4.0, 0.0, 4.0, 0.8]))

    def embed_tokens(self, ids: Tensor) -> Tensor:
        frozen, offsets = (functional.embedding(ids, t) for t in (self.frozen, self.token_offsets))
        return frozen @ self.token_projection + offsets * self.damping[ids]

    def forward(self, ids: Tensor, signatures: Tensor, lengths: Tensor, cosines: Tensor) -> Tensor:
        """Return (pairs, 2): the duplicate logit and the similarity.

        `ids` is (2 * pairs, width), first texts before second texts. `cosines` is the bi-encoder's.
        """
        mask = make_mask(lengths, ids.shape[1])
        vectors = self.embed_tokens(ids)
        features = compute_match_features(vectors, signatures, mask)
        projected = self.projection(functional.dropout(vectors, 0.05, self.training))
        states = self.encoder(projected, 0.0, lengths)
        for block in self.blocks:
            states = block(states, features, mask, lengths)
        maximum = states.masked_fill(~mask[..., None], MASKED_LOGIT).amax(1)
        mean = (states * mask[..., None]).sum(1) / lengths[:, None]
        u, v = torch.cat([maximum, mean], 1).chunk(2)
        with torch.autocast("cuda", enabled=False):
            hidden = self.hidden(torch.cat([u + v, (u - v).abs(), u * v], 1)).relu()
            offsets, slopes = self.output(hidden).chunk(2, 1)
            return offsets + slopes * cosines[:, None]

    @torch.no_grad()
    def export_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays of `malstm.cross_encoder.weights.CrossEncoderWeights`."""
        table = self.embed_tokens(torch.arange(len(self.frozen), device=self.frozen.device))
        scales = (table.abs().amax(1) / 127).clamp(min=1e-4).half()
        layers = [self.encoder, *(block.compose for block in self.blocks)]
        lstms = [layer.lstm.export_arrays() for layer in layers]
        arrays = {name: torch.stack([lstm[name] for lstm in lstms]) for name in lstms[0]} | {
            "scales": scales,
            "projection": self.projection.weight.T,
            "projection_bias": self.projection.bias,
            "norm_gain": torch.stack([layer.norm.weight for layer in layers]),
            "key": torch.stack([block.key.weight.T * block.key_scale for block in self.blocks]),
            "feature_weights": torch.stack([block.feature_weights for block in self.blocks]),
            "compare": torch.stack([block.compare.weight.T for block in self.blocks]),
            "compare_bias": torch.stack([block.compare.bias for block in self.blocks]),
            "hidden": self.hidden.weight.T,
            "hidden_bias": self.hidden.bias,
            "output": self.output.weight.T,
            "output_bias": self.output.bias,
        }
        arrays = {name: array.half() for name, array in arrays.items()}
        arrays["embeddings"] = (table / scales[:, None]).round().clamp(-127, 127).to(torch.int8)
        return {name: array.contiguous().cpu().numpy() for name, array in arrays.items()}
