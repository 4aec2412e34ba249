"""Mine natural pairs: near neighbors by embedding and by keywords, and more distant texts."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from recipes.cross_encoder.pairs import UNKNOWN, Label
from recipes.cross_encoder.tensors import TokenizedTexts

type Embed = Callable[[pa.Array | pa.ChunkedArray], tuple[TokenizedTexts, Tensor]]

NEIGHBOR_COUNT = 12
# Kind of pair: its share of the mined pairs.
MINED_SHARES = {"nearest": 0.48, "near": 0.24, "keywords": 0.17, "related": 0.07, "random": 0.04}


def find_neighbors(vectors: Tensor, count: int, shard_size: int) -> Tensor:
    """Return (len(vectors), count): the other rows of the shard with the largest dot product."""
    neighbors, start = [], 0
    for shard in vectors.tensor_split(-(-len(vectors) // shard_size)):
        shard = shard if shard.is_cuda else shard.float()
        for top in range(0, len(shard), 4096):
            scores = shard[top : top + 4096] @ shard.T
            scores.diagonal(top).fill_(-2)
            neighbors.append(scores.topk(count).indices + start)
        start += len(shard)
    return torch.cat(neighbors)


def embed_keywords(texts: TokenizedTexts) -> Tensor:
    """Return a random projection of each text's TF-IDF vector."""
    counts = torch.bincount(texts.ids).float()
    weights = (len(texts.lengths) / (counts + 3)).log().clamp(min=0.5)
    table = torch.randn(len(counts), 384, device=counts.device) * weights[:, None]
    sums = functional.embedding_bag(texts.ids.long(), table, texts.starts, mode="sum")
    return functional.normalize(sums, dim=1).half()


def mine_index_pairs(
    embed: Embed, texts: pa.ChunkedArray, count: int, shard_size: int
) -> dict[str, tuple[Tensor, Tensor]]:
    """Return about `count` distinct pairs by kind: (n, 2) row indexes, and their cosines."""
    tokens, vectors = embed(texts)
    rows = torch.arange(len(vectors), device=vectors.device)
    neighbors = find_neighbors(vectors, NEIGHBOR_COUNT, shard_size)
    candidates = {
        "nearest": neighbors[:, :2],
        "near": neighbors[rows, torch.randint_like(rows, 2, NEIGHBOR_COUNT), None],
        "keywords": find_neighbors(embed_keywords(tokens), 1, shard_size),
        "related": find_neighbors(vectors, 1, shard_size=2000),
        "random": (rows + torch.randint_like(rows, 1, 50_000))[:, None] % len(rows),
    }
    mined, used_keys = {}, rows[:0]
    for kind, others in candidates.items():
        first, second = rows[:, None].expand_as(others).flatten(), others.flatten()
        keys = (first.minimum(second) * len(rows) + first.maximum(second)).unique()
        keys = keys[~torch.isin(keys, used_keys)]
        indexes = torch.stack([keys // len(rows), keys % len(rows)], 1)
        cosines = (vectors[indexes[:, 0]] * vectors[indexes[:, 1]]).sum(1).float()
        # Most nearest neighbors are not paraphrases, so the closer ones are preferred.
        preference = (cosines.clamp(max=0.9) * 7).exp() if kind in ("nearest", "near") else 1
        priorities = torch.empty_like(cosines).exponential_() / preference
        chosen = priorities.argsort()[: round(count * MINED_SHARES[kind])]
        mined[kind] = indexes[chosen].cpu(), cosines[chosen].cpu()
        used_keys = torch.cat([used_keys, keys[chosen]])
    return mined


def mine_pairs(embed: Embed, texts: pa.ChunkedArray, count: int, shard_size: int) -> pa.Table:
    """Return about `count` unlabeled pairs in the columns of `pairs.build_table`, and `cosine`."""
    tables = []
    for kind, (indexes, cosines) in mine_index_pairs(embed, texts, count, shard_size).items():
        first, second = indexes.numpy().T
        labels = zip(Label._fields, UNKNOWN, strict=True)
        columns = {
            "a": texts.take(first).cast(pa.large_string()),
            "b": texts.take(second).cast(pa.large_string()),
            "kind": pa.repeat(f"mined/{kind}", len(first)),
            "group": first.astype(np.uint32),
            **{name: np.full(len(first), value, np.float32) for name, value in labels},
            "cosine": cosines.numpy(),
        }
        tables.append(pa.table(columns))
    return pa.concat_tables(tables)


def find_word_neighbors(embed: Embed, parses: pa.Table) -> dict[str, list[str]]:
    """Map each frequent word of `parses` to the words whose embeddings are nearest."""
    counts = Counter(map(str.strip, parses["words"].combine_chunks().flatten().to_pylist()))
    pattern = re.compile("[a-z]{3,}|[\u4e00-\u9fff]{2,}")
    words = [word for word, count in counts.items() if count >= 3 and pattern.fullmatch(word)]
    neighbors = find_neighbors(embed(pa.array(words))[1], 10, len(words)).tolist()
    return {word: [words[i] for i in row] for word, row in zip(words, neighbors, strict=True)}
