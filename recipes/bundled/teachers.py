"""Transformer teachers with mean pooling, and the disk cache of their embeddings."""

import itertools
import json
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

from recipes.bundled.ragged import (
    DEVICE,
    RaggedIds,
    TokenArrays,
    cache_arrays,
    to_ragged_ids,
    tokenize_in_parallel,
)

MAX_TOKENS = 128
_SHARD_SIZE = 500_000 if DEVICE.type == "cuda" else 20_000  # texts lost if a run is interrupted
_BATCH_TOKENS = 65_536 if DEVICE.type == "cuda" else 2048


class Teacher:
    """A model from the Hub or a directory. Its results are cached under `cache_directory`."""

    def __init__(self, name: str, cache_directory: Path) -> None:
        self.name, self.cache_directory = name, cache_directory
        self.tokenizer = AutoTokenizer.from_pretrained(name).backend_tokenizer
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(MAX_TOKENS)

    @cached_property
    def network(self) -> torch.nn.Module:
        return AutoModel.from_pretrained(self.name, dtype=torch.float32).to(DEVICE).eval()

    def tokenize_texts(self, texts: list[str], key: str) -> list[np.ndarray]:
        compute = partial(tokenize_in_parallel, self._tokenize_chunk, texts)
        return cache_arrays(self.cache_directory / f"{key}-tokens.npz", compute)

    def embed_texts(self, texts: list[str], key: str) -> Tensor:
        """Return unit-length float16 embeddings. `key` identifies `texts` in the cache."""
        tokens = to_ragged_ids(*self.tokenize_texts(texts, key))
        shards = [
            cache_arrays(
                self.cache_directory / f"{key}-{number}.npz",
                partial(self._embed_shard, tokens, rows),
            )[0]
            for number, rows in enumerate(torch.arange(len(texts)).to(DEVICE).split(_SHARD_SIZE))
        ]
        return torch.cat([torch.as_tensor(shard, device=DEVICE) for shard in shards])

    def embed_rows(self, tokens: RaggedIds, rows: Tensor, width: int) -> Tensor:
        """Return the differentiable mean of the last hidden states of `rows`."""
        ids, mask = tokens.pad_rows(rows, width)
        ids = ids.where(mask, self.network.config.pad_token_id)
        with torch.autocast("cuda", torch.bfloat16, enabled=DEVICE.type == "cuda"):
            states = self.network(input_ids=ids, attention_mask=mask.long()).last_hidden_state
        return (states.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    def get_unigram_words(self) -> dict[str, float]:
        """Return the log probability of each piece of a SentencePiece unigram vocabulary."""
        vocabulary = json.loads(self.tokenizer.to_str())["model"]["vocab"]
        return {piece.replace("▁", " "): score for piece, score in vocabulary}

    def _tokenize_chunk(self, texts: list[str]) -> TokenArrays:
        ids = [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts)]
        return np.fromiter(itertools.chain(*ids), np.int32), np.fromiter(map(len, ids), np.int32)

    @torch.no_grad()
    def _embed_shard(self, tokens: RaggedIds, rows: Tensor) -> list[np.ndarray]:
        lengths, order = tokens.lengths[rows].sort(descending=True)
        embeddings = torch.empty(len(rows), self.network.config.hidden_size, device=DEVICE)
        lengths, start = lengths.tolist(), 0
        while start < len(rows):
            batch = order[start : start + _BATCH_TOKENS // lengths[start]]
            embeddings[batch] = self.embed_rows(tokens, rows[batch], lengths[start])
            start += len(batch)
        return [functional.normalize(embeddings).half().numpy(force=True)]
