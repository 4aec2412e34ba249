"""Learning a subword vocabulary, and extending the vocabulary of a model."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from malstm.compute.matrices import Floats
from malstm.errors import import_optional
from malstm.lstm.weights import Weights
from malstm.model import Model
from malstm.text import rules
from malstm.text.tokenizer import BYTE_TOKEN_COUNT, Tokenizer
from malstm.training.core.trainable_model import quantize_weights
from malstm.training.datasets.words import MAX_HAN_WORD_LENGTH, count_pieces

_WORD_START = "▁"  # replaces a word's leading space during BPE training
_MAX_NUMBER_DIGITS = 2  # with more, only frequent years would be single tokens
_MIN_WORD_FREQUENCY, _MAX_NEW_WORDS = 5, 10_000


def learn_pieces(texts: Sequence[str], max_pieces: int, min_frequency: int = 3) -> list[str]:
    """Return BPE pieces by descending frequency under greedy matching, without the rare ones."""
    tokenizers = import_optional("tokenizers", extra="teacher")
    bpe_tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    bpe_tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    marked_texts = (
        " ".join(
            word if rules.is_han(word) else _WORD_START + word for word in rules.split_words(text)
        )
        .encode(errors="ignore")
        .decode()
        for text in texts
    )
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=max_pieces * 3 // 2, min_frequency=min_frequency, show_progress=False
    )
    bpe_tokenizer.train_from_iterator(marked_texts, trainer)
    pieces = sorted(
        filter(
            _is_valid_piece,
            (piece.replace(_WORD_START, " ") for piece in bpe_tokenizer.get_vocab()),
        )
    )
    frequencies = np.bincount(
        Tokenizer(pieces).encode(texts).ids, minlength=BYTE_TOKEN_COUNT + len(pieces)
    )[BYTE_TOKEN_COUNT:]
    # Keep every single character, so that unseen words do not fall back to byte tokens.
    frequencies += np.array([len(piece) == 1 for piece in pieces], np.int64) * min_frequency
    return [
        pieces[i]
        for i in np.argsort(-frequencies, kind="stable")[:max_pieces]
        if frequencies[i] >= min_frequency
    ]


def _is_valid_piece(piece: str) -> bool:
    if len(piece.encode()) < 2:
        return False
    if piece.strip().isdecimal():
        return len(piece.strip()) <= _MAX_NUMBER_DIGITS
    return not rules.is_han(piece) or len(piece) <= MAX_HAN_WORD_LENGTH


def find_new_words(model: Model, texts: Sequence[str]) -> list[str]:
    """Return the frequent words and Chinese characters that `model` splits into several tokens."""
    counts = count_pieces(texts).most_common()
    frequent_pieces = [
        piece for piece, count in counts if count >= _MIN_WORD_FREQUENCY and not piece[-1].isdigit()
    ]
    subtokens = model.tokenizer.encode(frequent_pieces)
    return [
        piece
        for index, piece in enumerate(frequent_pieces)
        if (
            len(subtokens[index]) > 1
            if piece[0] == " "
            else subtokens[index][-1] < BYTE_TOKEN_COUNT
        )
    ][:_MAX_NEW_WORDS]


def add_pieces(model: Model, pieces: Sequence[str]) -> Model:
    """Add `pieces` to `model`, each initialized to the scaled sum of its subtoken embeddings."""
    existing_pieces = set(model.tokenizer.pieces)
    if not (pieces := [piece for piece in pieces if piece not in existing_pieces]):
        return model
    subtokens = model.tokenizer.encode(pieces)

    def sum_subtoken_embeddings(weights: Weights) -> Floats:
        embeddings = np.add.reduceat(weights.get_embeddings(subtokens.ids), subtokens.offsets[:-1])
        embeddings /= np.sqrt(subtokens.lengths, dtype=np.float32)[:, None]
        return embeddings

    return extend_vocabulary(model, pieces, sum_subtoken_embeddings)


def extend_vocabulary(
    model: Model, pieces: Sequence[str], embed: Callable[[Weights], Floats]
) -> Model:
    """Add `pieces` to `model`. `embed(weights)` returns their embeddings for each encoder."""

    def extend_weights(weights: Weights) -> Weights:
        old_weights = quantize_weights(weights)
        new_weights = replace(weights, embeddings=embed(weights), scales=None).quantize()
        scales = np.append(np.asarray(old_weights.scales), np.asarray(new_weights.scales))
        embeddings = np.vstack([old_weights.embeddings, new_weights.embeddings], dtype=np.int8)
        return replace(old_weights, embeddings=embeddings, scales=scales)

    return replace(
        model,
        tokenizer=Tokenizer([*model.tokenizer.pieces, *pieces]),
        weights=extend_weights(model.weights),
        document_weights=model.document_weights and extend_weights(model.document_weights),
    )
