"""The stage that adds noise to the pairs and tokenizes them for the student.

It does not depend on the teacher: an example refers to its pair by `pair_index`.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq
import torch

from malstm.cross_encoder.spelling import SpellingTable
from recipes.cross_encoder import bi_encoder, evaluation
from recipes.cross_encoder.files import read_json, write_arrays
from recipes.cross_encoder.noise import add_noise, change_detail
from recipes.cross_encoder.settings import Settings
from recipes.cross_encoder.tensors import TokenizedTexts, map_in_processes, tokenize_texts

MAX_TOKENS = 128
CHUNK_SIZE = 20_000
INHERIT, MISSING = -1.0, math.nan  # a target that is the pair's, and one outside the loss


class Example(NamedTuple):
    a: str
    b: str
    duplicate: float = INHERIT
    similarity: float = INHERIT


def generate_examples(
    pair: dict[str, Any],
    other: dict[str, Any],
    language: str,
    lexicon: dict[str, Any],
    copy_counts: dict[str, float],
    rng: Random,
) -> Iterator[Example]:
    """Yield `pair` and its variants. `other` is an unrelated pair that supplies context."""

    def add_noise_to(text: str, probability: float = 1.0) -> str:
        return add_noise(text, language, lexicon, rng) if rng.random() < probability else text

    a, b = rng.sample((pair["a"], pair["b"]), 2)
    yield Example(a, b)
    copy_count = next(n for prefix, n in copy_counts.items() if pair["kind"].startswith(prefix))
    for _ in range(int(copy_count + rng.random())):
        yield Example(add_noise_to(a), add_noise_to(b, 0.25))

    draw, context = rng.random(), other["a"]
    if draw < 0.17:
        yield Example(add_noise_to(a), add_noise_to(a, 0.2), 1.0, 0.98)
    elif draw < 0.25:
        original, changed = change_detail(a, rng)
        yield Example(add_noise_to(original, 0.35), changed, 0.0, 0.66)
        if rng.random() < 0.5:  # the same detail on both sides
            yield Example(add_noise_to(changed), changed, 1.0, 0.98)
    elif draw < 0.29:  # shared context does not hide a difference
        before, after = rng.choice(((context, ""), ("", context), (context, other["b"])))
        yield Example(f"{before} {a} {after}", f"{before} {b} {after}", INHERIT, MISSING)
    elif draw < 0.305 and len(context) > (25 if language == "en" else 8):  # unlike a greeting
        yield Example(a, rng.choice((f"{a} {context}", f"{context} {a}")), 0.0, 0.65)


def prepare_examples(work_directory: Path, language: str, settings: Settings) -> None:
    """Write one file of tokens for each chunk of pairs, then `language`_examples.npz."""
    table = pq.read_table(work_directory / f"{language}_pairs.parquet", columns=["a", "b", "kind"])
    lexicon = read_json(work_directory / f"{language}_lexicon.json")
    lexicon["neighbors"] = read_json(work_directory / f"{language}_neighbors.json")
    tokenizer = bi_encoder.read_tokenizer(work_directory)
    spelling = SpellingTable(bi_encoder.read_pieces(work_directory))
    canonical_ids = bi_encoder.read_canonical_ids(work_directory)

    def prepare_chunk(index: int) -> dict[str, np.ndarray]:
        rng, pairs = Random(index), table.slice(index * CHUNK_SIZE, CHUNK_SIZE).to_pylist()
        rows = [
            (index * CHUNK_SIZE + i, variant, *example)
            for i, pair in enumerate(pairs)
            for variant, example in enumerate(
                generate_examples(pair, pairs[i - 1], language, lexicon, settings.copy_counts, rng)
            )
            if example.a.lower().split() != example.b.lower().split() or example.duplicate == 1
        ]
        pair_indexes, variants, a, b, *targets = zip(*rows, strict=True)
        ids, lengths = tokenize_texts(
            tokenizer, [t for pair in zip(a, b, strict=True) for t in pair]
        )
        ids = canonical_ids[ids]
        signatures = spelling.compute_signatures(ids, np.append(0, lengths.cumsum()))
        np.save(work_directory / f"{language}_signatures_{index:04}.npy", signatures.view(np.int64))
        return {
            "ids": ids,
            "lengths": lengths,
            "pair_index": np.array(pair_indexes),
            "is_original": np.array(variants) == 0,
            "targets": np.array(targets, np.float32).T,
        }

    chunks = map_in_processes(prepare_chunk, -(-len(table) // CHUNK_SIZE))
    arrays = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    print(language, "examples:", len(arrays["targets"]), "tokens:", len(arrays["ids"]))
    write_arrays(arrays, work_directory / f"{language}_examples.npz")


def compute_cosines(work_directory: Path, tokens: TokenizedTexts) -> torch.Tensor:
    """Return the bi-encoder's cosine of texts 0 and 1, of texts 2 and 3, and so on."""
    vectors = bi_encoder.embed_texts(work_directory, tokens)
    return (vectors[0::2] * vectors[1::2]).sum(1, dtype=torch.float32)


def read_targets(work_directory: Path, language: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair's final (duplicate, similarity) and the mask of validation pairs."""
    columns = ["kind", "group", "duplicate", "confidence", "similarity"]
    table = pq.read_table(work_directory / f"{language}_pairs.parquet", columns=columns)
    teacher = np.load(work_directory / f"{language}_labels.npz")["labels"]
    rule = np.stack([table["duplicate"].to_numpy(), table["similarity"].to_numpy()], 1)
    confidence = table["confidence"].to_numpy()[:, None]
    blended = confidence * rule + (1 - confidence) * teacher
    fallback = np.where(np.isfinite(teacher) | (confidence < 0.6), teacher, rule)
    return np.where(np.isfinite(blended), blended, fallback), evaluation.select_validation_rows(
        table
    )
