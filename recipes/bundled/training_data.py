"""The student's inputs: token ids of clean, misspelt and foreign texts, and their targets."""

import json
import random
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from malstm.text.tokenizer import Tokenizer
from recipes.bundled.corpus import Corpus
from recipes.bundled.noise import add_typos, generate_foreign_texts
from recipes.bundled.objectives import FOREIGN_TEXTS_PER_SCRIPT, TrainingData
from recipes.bundled.ragged import DEVICE, TokenArrays, to_ragged_ids, tokenize_in_parallel


class Vocabulary:
    """The tokenizer, and each token's row in the student's table, which variants share."""

    def __init__(self, path: Path) -> None:
        saved = json.loads(path.read_bytes())
        pieces, variants = saved["pieces"], saved["variants"]
        self.tokenizer = Tokenizer([*pieces, *variants])
        self.row_strings = [chr(byte) if 32 <= byte < 127 else "" for byte in range(256)] + pieces
        piece_rows = {piece: row for row, piece in enumerate(self.row_strings)}
        variant_rows = [piece_rows[piece] for piece in variants.values()]
        self.token_rows = np.array([*range(len(self.row_strings)), *variant_rows], np.int32)
        self.is_chinese = np.array(["\u3400" <= text < "\ua000" for text in self.row_strings])

    def encode_rows(self, texts: list[str]) -> TokenArrays:
        """Return table rows in place of token ids. A blank text is read as a full stop."""
        tokens = self.tokenizer.encode([text.strip() or "." for text in texts])
        return self.token_rows[tokens.ids], tokens.lengths


def tokenize_corpus(
    corpus: Corpus, vocabulary: Vocabulary, foreign_words: dict[str, float]
) -> list[np.ndarray]:
    """Return flat ids and lengths, in the order that `TrainingData.tokens` has."""

    def encode_misspelt(texts: list[str]) -> TokenArrays:
        misspell = partial(add_typos, misspellings=corpus.misspellings, rng=random.Random(texts[0]))
        return vocabulary.encode_rows(list(map(misspell, texts)))

    vocabulary.encode_rows(["compile the kernel before the workers are forked"])
    foreign_texts = generate_foreign_texts(foreign_words, FOREIGN_TEXTS_PER_SCRIPT)
    parts = [
        tokenize_in_parallel(vocabulary.encode_rows, corpus.texts),
        tokenize_in_parallel(encode_misspelt, corpus.texts),
        tokenize_in_parallel(vocabulary.encode_rows, foreign_texts),
    ]
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def build_training_data(
    vocabulary: Vocabulary, token_arrays: list[np.ndarray], text_targets: np.ndarray
) -> TrainingData:
    is_word_start = vocabulary.is_chinese | [text[:1] == " " for text in vocabulary.row_strings]
    return TrainingData(
        to_ragged_ids(*token_arrays),
        torch.as_tensor(text_targets, device=DEVICE),
        torch.as_tensor(is_word_start, device=DEVICE),
    )


def merge_token_targets(vocabulary: Vocabulary, english: np.ndarray, chinese: np.ndarray) -> Tensor:
    """Return each token's target in its language, less the mean of that language's tokens.

    Teachers give all numbers, bytes and foreign letters nearly one embedding, so each of those
    gets a random component.
    """
    is_chinese = vocabulary.is_chinese
    targets = np.where(is_chinese[:, None], chinese, english).astype(np.float32)
    for mask in (is_chinese, ~is_chinese):
        targets[mask] -= targets[mask].mean(axis=0)
    stripped = [text.strip() for text in vocabulary.row_strings]
    is_number = np.array([text.isdigit() for text in stripped])
    is_foreign = ~is_chinese & [not text.isascii() and len(text) == 1 for text in stripped]
    is_foreign[0x80:0xC0] = True  # UTF-8 continuation bytes
    targets[is_foreign] = targets[0xC0:0x100] = targets[0x20] = 0
    targets[is_number] *= 0.5
    noise = np.random.default_rng(0).normal(0, 0.7 / targets.shape[1] ** 0.5, targets.shape)
    return torch.as_tensor(targets + noise * (is_number | is_foreign)[:, None]).float()
