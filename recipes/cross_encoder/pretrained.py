"""Pretrained transformers, from a directory or from the Hugging Face Hub."""

from pathlib import Path

import pyarrow as pa
import torch
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional
from transformers import AutoModel

from recipes.cross_encoder.tensors import (
    TokenizedTexts,
    batch_by_length,
    get_device,
    make_mask,
    tokenize_in_processes,
)

MAX_TOKENS = 128


def resolve_model_directory(source: str) -> str:
    patterns = ["*.json", "model.safetensors"]
    return source if Path(source).exists() else snapshot_download(source, allow_patterns=patterns)


def load_tokenizer(directory: str) -> Tokenizer:
    tokenizer = Tokenizer.from_file(f"{directory}/tokenizer.json")
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    return tokenizer


class Embedder:
    """A sentence embedding model with mean pooling."""

    def __init__(self, source: str) -> None:
        directory, device = resolve_model_directory(source), get_device()
        dtype = torch.float16 if device.type == "cuda" else torch.float32
        self.tokenizer = load_tokenizer(directory)
        self.model = AutoModel.from_pretrained(directory, dtype=dtype).to(device).eval()

    @torch.no_grad()
    def embed_texts(self, texts: pa.Array | pa.ChunkedArray) -> tuple[TokenizedTexts, Tensor]:
        """Return the tokens of `texts`, and their unit embeddings as float16."""
        tokens, size = tokenize_in_processes(self.tokenizer, texts), self.model.config.hidden_size
        vectors = torch.empty(len(texts), size, dtype=torch.float16, device=get_device())
        for rows, width in batch_by_length(tokens.lengths, 100_000):
            mask = make_mask(tokens.lengths[rows], width).long()
            states = self.model(tokens.pad_rows(rows, width), attention_mask=mask).last_hidden_state
            sums = (states * mask[..., None]).sum(1, dtype=torch.float32)
            vectors[rows] = functional.normalize(sums, dim=1).half()
        return tokens, vectors
