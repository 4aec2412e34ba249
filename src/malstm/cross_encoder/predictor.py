"""From pairs of texts to duplicate probabilities, similarities and token alignments."""

import threading
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from malstm.compute.matrices import Floats
from malstm.compute.threads import run_parallel
from malstm.cross_encoder import reference
from malstm.cross_encoder.buffers import MAX_TOKENS, allocate_buffers, build_layers
from malstm.cross_encoder.forward import predict_pairs
from malstm.cross_encoder.segments import SentenceSplitter, match_sentences
from malstm.cross_encoder.spelling import Bits, SpellingTable
from malstm.cross_encoder.weights import OUTPUT_COUNT, CrossEncoderWeights
from malstm.errors import InputError
from malstm.lstm.encoder import Encoder
from malstm.lstm.reference import Array, sigmoid
from malstm.text.batches import split_into_chunks
from malstm.text.tokenizer import BYTE_TOKEN_COUNT, Tokenizer
from malstm.text.tokens import Tokens

# The highest duplicate probability of two long texts whose sentences are in different orders.
REORDERED_PROBABILITY = 0.5


@dataclass(frozen=True)
class Prediction:
    """One value per pair. `duplicate` and `similarity` are in [0, 1]; `cosine` is the bi-encoder's.

    Where `is_identical`, the two texts have the same tokens and the first two are exactly 1.
    """

    duplicate: Array
    similarity: Array
    cosine: Array
    is_identical: NDArray[np.bool_]

    def combine(self, combination: ArrayLike) -> Array:
        """Return scores in [0, 1], given coefficients as in `CrossEncoderWeights.combination`."""
        similarity, duplicate, cosine, intercept = np.asarray(combination, np.float64)
        scores = similarity * self.similarity + duplicate * self.duplicate + cosine * self.cosine
        return np.where(self.is_identical, 1.0, (scores + intercept).clip(0, 1))


@dataclass(frozen=True)
class Alignment:
    """How the tokens of two texts, or of two of their sentences, attend to each other.

    `a_to_b` is (len(a_tokens), len(b_tokens)) and `b_to_a` the reverse. A row sums to less than 1
    by the weight of "aligned to nothing". A token that starts a word begins with a space.
    """

    a_tokens: list[bytes]
    b_tokens: list[bytes]
    a_to_b: Array
    b_to_a: Array


class CrossEncoder:
    """Scores pairs of texts. Safe to share between threads.

    `tokenizer` and `encoder` are the bi-encoder's. The network has its own token table and reads
    only the first `weights.token_count` tokens, so it survives fine-tuning of the bi-encoder.
    """

    def __init__(
        self, weights: CrossEncoderWeights, tokenizer: Tokenizer, encoder: Encoder
    ) -> None:
        if len(tokenizer) < weights.token_count:
            raise ValueError(
                f"expected a tokenizer with at least the cross-encoder's {weights.token_count} "
                f"tokens, got {len(tokenizer)}"
            )
        self.weights = weights
        self._encoder, self._encoder_tokenizer = encoder, tokenizer
        pieces = tokenizer.pieces[: weights.token_count - BYTE_TOKEN_COUNT]
        self._tokenizer = tokenizer if len(tokenizer) == weights.token_count else Tokenizer(pieces)
        row_count = len(weights.embeddings)
        self._row_by_token = np.concatenate([np.arange(row_count, dtype=np.int32), weights.aliases])
        self._spelling = SpellingTable(pieces[: row_count - BYTE_TOKEN_COUNT])
        self._layers = build_layers(weights)
        self._local = threading.local()

    def predict(self, a: list[str], b: list[str], cosines: ArrayLike | None = None) -> Prediction:
        """Return the prediction for each pair `a[i]`, `b[i]`, which is symmetric.

        `cosines` are those of the pairs' bi-encoder embeddings, if the caller already has them.
        """
        known = None if cosines is None else np.asarray(cosines, np.float64)
        if len(a) != len(b) or (known is not None and known.shape != (len(a),)):
            raise InputError(
                f"expected `a`, `b` and `cosines` to have equal lengths, got {len(a)}, {len(b)} "
                f"and {None if known is None else known.shape}"
            )
        values, is_identical = np.empty((3, len(a))), np.empty(len(a), np.bool_)

        def predict_chunk(start: int, stop: int) -> None:
            chunk, sides = slice(start, stop), (a[start:stop], b[start:stop])
            tokens = Tokens.concatenate([self._tokenizer.encode(texts, start) for texts in sides])
            if known is not None:
                values[2, chunk] = known[chunk]
            else:
                is_shared = self._tokenizer is self._encoder_tokenizer
                own = tokens if is_shared else self._encoder_tokenizer.encode(sides[0] + sides[1])
                values[2, chunk] = _compute_cosines(*np.split(self._embed_tokens(own), 2))
            values[:2, chunk], is_identical[chunk] = self._predict_tokens(tokens, values[2, chunk])

        run_parallel(predict_chunk, split_into_chunks(a))
        return Prediction(values[0], values[1], values[2], is_identical)

    def score(self, a: list[str], b: list[str], cosines: ArrayLike | None = None) -> Array:
        """Return `predict(a, b, cosines)` combined by `weights.combination`, in [0, 1]."""
        return self.predict(a, b, cosines).combine(self.weights.combination)

    def align_tokens(self, a: str, b: str) -> list[Alignment]:
        """Return one alignment; none if a text is empty; one per sentence of `a` if one is long."""
        tokens, pairs = self._tokenizer.encode([a, b]), np.array([[0, 1]])
        if not tokens.lengths.all():
            return []
        if tokens.lengths.max() > MAX_TOKENS:
            tokens, _, (pairs, _) = self._pair_sentences(tokens[0], tokens[1])
        rows, signatures = self._compute_inputs(tokens)
        alignments = []
        for pair in pairs:
            spans = [slice(*tokens.offsets[text : text + 2]) for text in pair]
            inputs = ([array[span] for span in spans] for array in (rows, signatures))
            a_to_b, b_to_a = reference.predict_pair(self.weights, *inputs).attention  # type: ignore[arg-type]
            first, second = (list(map(self._tokenizer.get_token_bytes, tokens[i])) for i in pair)
            alignments.append(Alignment(first, second, a_to_b, b_to_a))
        return alignments

    def _predict_tokens(self, tokens: Tokens, cosines: Array) -> tuple[Array, NDArray[np.bool_]]:
        """Return (2, n) outputs and `is_identical`. `tokens` is n first texts, then n second."""
        pairs = np.arange(len(tokens)).reshape(2, -1).T
        lengths, is_identical = tokens.lengths[pairs], _find_identical_pairs(tokens, pairs)
        is_pending, is_long = lengths.all(axis=1) & ~is_identical, lengths.max(axis=1) > MAX_TOKENS
        outputs = np.tile(is_identical.astype(np.float64), (2, 1))
        short = is_pending & ~is_long
        outputs[:, short] = self._run_network(tokens, pairs[short], cosines[short])
        for index in np.flatnonzero(is_pending & is_long):
            first, second = pairs[index]
            outputs[:, index] = self._predict_long_pair(
                tokens[first], tokens[second], cosines[index]
            )
        return outputs, is_identical

    def _predict_long_pair(
        self, a: NDArray[np.int32], b: NDArray[np.int32], cosine: float
    ) -> tuple[float, float]:
        """Two texts are duplicates only if every sentence of each has a duplicate in the other.

        The similarity averages the sentences' by length with the whole texts' `cosine`.
        """
        sentences, embeddings, sides = self._pair_sentences(a, b)
        all_pairs = np.concatenate(sides)
        distinct, inverse = np.unique(np.sort(all_pairs, axis=1), axis=0, return_inverse=True)
        outputs, differs = np.ones((2, len(distinct))), ~_find_identical_pairs(sentences, distinct)
        cosines = _compute_cosines(*embeddings[distinct[differs].T])
        outputs[:, differs] = self._run_network(sentences, distinct[differs], cosines)
        duplicates, similarities = outputs[:, inverse]
        is_ordered = all((np.diff(pairs[:, 1]) >= 0).all() for pairs in sides)
        duplicate = min(duplicates.min(), 1.0 if is_ordered else REORDERED_PROBABILITY)
        a_terms, b_terms = np.split(similarities * sentences.lengths, [len(sides[0])])
        mean = (a_terms.sum() + b_terms.sum()) / (len(a) + len(b))
        return duplicate, (mean + min(max(cosine, 0.0), 1.0)) / 2

    def _pair_sentences(
        self, a: NDArray[np.int32], b: NDArray[np.int32]
    ) -> tuple[Tokens, Floats, list[NDArray[np.int64]]]:
        """Return both texts' sentences, their embeddings, and each text's (own, other) indexes."""
        first, second = map(self._splitter.split_sentences, (a, b))
        sentences = Tokens.concatenate([first, second])
        embeddings = self._embed_tokens(sentences)
        u, v = embeddings[: len(first)], embeddings[len(first) :]
        matches = (
            match_sentences(first, second, u, v) + len(u),
            match_sentences(second, first, v, u),
        )
        pairs = np.column_stack([np.arange(len(sentences)), np.concatenate(matches)])
        return sentences, embeddings, np.split(pairs, [len(first)])

    def _run_network(self, tokens: Tokens, pairs: NDArray[np.int64], cosines: Array) -> Array:
        """Return (2, n) outputs for `pairs` of texts that have 1 to MAX_TOKENS tokens."""
        if (buffers := getattr(self._local, "buffers", None)) is None:
            buffers = self._local.buffers = allocate_buffers(self.weights)
        raw, pairs = np.empty((len(pairs), OUTPUT_COUNT), np.float32), np.ascontiguousarray(pairs)
        predict_pairs(
            self._layers, buffers, *self._compute_inputs(tokens), tokens.offsets, pairs, raw
        )
        logits, similarities = raw.T[:2] + raw.T[2:] * cosines
        return np.stack([sigmoid(logits), similarities.clip(0, 1)])

    def _compute_inputs(self, tokens: Tokens) -> tuple[NDArray[np.int32], Bits]:
        rows = self._row_by_token[tokens.ids]
        return rows, self._spelling.compute_signatures(rows, tokens.offsets)

    def _embed_tokens(self, tokens: Tokens) -> Floats:
        """Return the bi-encoder's embeddings, scaled to unit length."""
        embeddings = np.empty((len(tokens), self._encoder.weights.dimensions), np.float32)
        self._encoder.encode(tokens, embeddings)
        return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-12)

    @cached_property
    def _splitter(self) -> SentenceSplitter:
        return SentenceSplitter(self._tokenizer)


def _compute_cosines(u: Floats, v: Floats) -> Array:
    """Return the dot products of paired rows. BLAS would sum in an order that depends on them."""
    return (u * v).sum(axis=1, dtype=np.float64)


def _find_identical_pairs(tokens: Tokens, pairs: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return whether the two texts of each row of `pairs` have the same ids."""
    is_identical = np.equal(*tokens.lengths[pairs.T])
    candidates = np.flatnonzero(is_identical)
    first, second = (tokens.take(texts) for texts in pairs[candidates].T)
    is_identical[candidates.repeat(first.lengths)[first.ids != second.ids]] = False
    return is_identical
