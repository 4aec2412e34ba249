"""The public `Model` class, and loading."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from malstm.compute.matrices import Floats, compute_manhattan_distances, compute_paired_distances
from malstm.compute.threads import run_parallel
from malstm.cross_encoder.weights import CrossEncoderWeights
from malstm.errors import InputError
from malstm.heads.blend import Blend
from malstm.heads.calibration import Calibration
from malstm.heads.classifier import Classifier
from malstm.heads.link import Link
from malstm.lstm.encoder import Encoder
from malstm.lstm.weights import Weights
from malstm.persistence import model_files
from malstm.text.batches import Texts, broadcast_pairs, split_into_chunks, to_text_list
from malstm.text.scripts import UnlearnedScripts, detect_vocabulary_scripts
from malstm.text.tokenizer import BYTE_TOKEN_COUNT, Tokenizer

if TYPE_CHECKING:
    from malstm.cross_encoder.predictor import CrossEncoder
    from malstm.explain.explanation import Explanation

Side = Literal["query", "document"]


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained Siamese LSTM. It is immutable and thread-safe.

    An untied model encodes the first text of a pair, the query, with `weights`, and the second with
    `document_weights`. `threshold` is the lowest score of a match, and `duplicate_threshold` that
    of a duplicate by the embeddings. `training` records how the model was trained, as JSON values.

    `cross_encoder` is an optional second network that reads both texts, and `blend` combines its
    score with the embeddings'. Hybrid search multiplies its distances by `hybrid_distance_factor`,
    so that one `threshold` serves both pairs and `Index.match`.
    """

    tokenizer: Tokenizer
    weights: Weights
    document_weights: Weights | None = None
    link: Link = field(default_factory=Link)
    calibration: Calibration = field(default_factory=Calibration.create_linear)
    threshold: float | None = None
    duplicate_threshold: float | None = None
    classifier: Classifier | None = None
    training: dict[str, Any] = field(default_factory=dict)
    card: str = ""
    cross_encoder: CrossEncoderWeights | None = None
    blend: Blend = field(default_factory=Blend)
    hybrid_distance_factor: float = 1.0

    def __post_init__(self) -> None:
        expected = (len(self.tokenizer), self.dimensions)
        for weights in (self.weights, self.document_weights or self.weights):
            if (actual := (len(weights.embeddings), weights.dimensions)) != expected:
                raise ValueError(f"expected (tokens, dimensions) of {expected}, got {actual}")
        if self.classifier and self.classifier.dimensions != self.dimensions:
            raise ValueError(
                f"expected a classifier for vectors of length {self.dimensions}, "
                f"got one for {self.classifier.dimensions}"
            )
        if self.cross_encoder and self.cross_encoder.token_count > len(self.tokenizer):
            raise ValueError(
                f"expected a cross-encoder for at most {len(self.tokenizer)} tokens, "
                f"got one for {self.cross_encoder.token_count}"
            )
        if not 0 < self.hybrid_distance_factor < np.inf:
            raise ValueError(
                f"expected a positive hybrid_distance_factor, got {self.hybrid_distance_factor}"
            )
        for threshold in (self.threshold, self.duplicate_threshold):
            if threshold is not None and not self.scale[0] <= threshold <= self.scale[1]:
                raise ValueError(f"expected a threshold within {self.scale}, got {threshold}")

    def __repr__(self) -> str:
        return (
            f"Model({self.weights.directions} x {self.weights.hidden_size} units, "
            f"{self.dimensions} dimensions, {'tied' if self.tied else 'untied'}, "
            f"{'with a cross-encoder, ' if self.cross_encoder else ''}"
            f"scores {self.scale[0]:g} to {self.scale[1]:g})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, tuple(getattr(self, member.name) for member in fields(self))

    @property
    def dimensions(self) -> int:
        return self.weights.dimensions

    @property
    def tied(self) -> bool:
        return self.document_weights is None

    @property
    def scale(self) -> tuple[float, float]:
        """The lowest and the highest score."""
        return self.calibration.lowest, self.calibration.highest

    @property
    def uses_cross_encoder(self) -> bool:
        """Whether `score` runs a cross-encoder. Training may give it no weight."""
        return self.cross_encoder is not None and self.blend.embedding_weight < 1

    @cached_property
    def pair_predictor(self) -> CrossEncoder:
        """The runnable cross-encoder, whose outputs are not capped, blended or rescaled."""
        if self.cross_encoder is None:
            raise InputError(
                "this model has no cross-encoder. The bundled model and models fine-tuned from it "
                "have one; for this model, compare `score` with a threshold instead"
            )
        from malstm.cross_encoder.predictor import CrossEncoder

        return CrossEncoder(self.cross_encoder, self.tokenizer, self._encoders["query"])

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two models if they give the same vectors."""
        return model_files.compute_fingerprint(self.tokenizer, self.weights, self.document_weights)

    @cached_property
    def scripts(self) -> tuple[str, ...]:
        """The writing systems other than Latin that the model has learned, such as "Han".

        They are `training["scripts"]` or, without that entry, inferred from the vocabulary.
        """
        if isinstance(recorded := self.training.get("scripts"), list):
            return tuple(recorded)
        return tuple(detect_vocabulary_scripts(self.tokenizer.pieces))

    def encode(self, texts: Texts, *, side: Side = "query") -> Floats:
        """Return (d,) for a string and (n, d) for a sequence. `side` affects untied models."""
        if side not in self._encoders:
            raise InputError(f"expected the side 'query' or 'document', got {side!r}")
        items, encoder = to_text_list(texts), self._encoders[side]
        vectors = np.empty((len(items), self.dimensions), np.float32)

        def encode_chunk(start: int, stop: int) -> None:
            encoder.encode(self.tokenizer.encode(items[start:stop], start), vectors[start:stop])

        run_parallel(encode_chunk, split_into_chunks(items))
        return vectors[0] if isinstance(texts, str) else vectors

    def encode_query(self, texts: Texts) -> Floats:
        return self.encode(texts, side="query")

    def encode_document(self, texts: Texts) -> Floats:
        return self.encode(texts, side="document")

    def similarity(self, u: ArrayLike, v: ArrayLike) -> Floats:
        """Return the (n, m) similarities in [0, 1] of the rows of `u` (n, d) and `v` (m, d)."""
        left, right = self._validate_vectors(u), self._validate_vectors(v)
        return self.link.compute_similarity(compute_manhattan_distances(left, right))

    def similarity_pairwise(self, u: ArrayLike, v: ArrayLike) -> Floats:
        """Return the (n,) similarities in [0, 1] of corresponding rows of `u` and `v`."""
        left, right = self._validate_vectors(u), self._validate_vectors(v)
        if len(left) != len(right):
            raise InputError(f"expected as many vectors each side, got {len(left)}, {len(right)}")
        return self.link.compute_similarity(compute_paired_distances(left, right))

    @overload
    def score(self, a: str, b: str, *, cross_encoder: bool = True) -> float: ...  # type: ignore[overload-overlap]
    @overload
    def score(
        self, a: Iterable[str], b: Iterable[str], *, cross_encoder: bool = True
    ) -> NDArray[np.float64]: ...
    def score(
        self, a: Texts, b: Texts, *, cross_encoder: bool = True
    ) -> float | NDArray[np.float64]:
        """Return the similarity on `scale`: a float for two strings, (n,) for sequences.

        It uses the model's cross-encoder, if there is one. With `cross_encoder=False` it depends on
        the embeddings alone, which is several times as fast.
        """
        a, b = (side if isinstance(side, str) else to_text_list(side) for side in (a, b))
        left, right = broadcast_pairs(a, b)
        if cross_encoder and self.uses_cross_encoder:
            scores = self.pair_predictor.score(left, right)
            embedding_scores = scores
            if self.blend.embedding_weight:
                embedding_scores = np.interp(self._score_embeddings(a, b), self.scale, (0, 1))
            scores = self.blend.compute_scores(scores, embedding_scores)
            scores = np.interp(scores, (0, 1), self.scale)
        else:
            scores = self._score_embeddings(a, b)
        if isinstance(a, str) and isinstance(b, str):
            is_ascii = a.isascii() and b.isascii()
            return float((scores if is_ascii else self.limit_scores(left, right, scores))[0])
        return self.limit_scores(left, right, scores)

    @overload
    def predict_duplicate(self, a: str, b: str) -> float: ...  # type: ignore[overload-overlap]
    @overload
    def predict_duplicate(self, a: Iterable[str], b: Iterable[str]) -> NDArray[np.float64]: ...
    def predict_duplicate(self, a: Texts, b: Texts) -> float | NDArray[np.float64]:
        """Return the cross-encoder's probability that two texts mean the same, shaped as `score`.

        It is symmetric, and 1 for a text against itself.
        """
        left, right = broadcast_pairs(a, b)
        probabilities = self.pair_predictor.predict(left, right).duplicate
        if not all(map(str.isascii, left + right)):
            scripts = self._cross_encoder_scripts
            for row in np.flatnonzero(scripts.find_texts(left) | scripts.find_texts(right)):
                similarity = scripts.compute_max_similarity(left[row], right[row])
                probabilities[row] = min(probabilities[row], similarity)
        is_single = isinstance(a, str) and isinstance(b, str)
        return float(probabilities[0]) if is_single else probabilities

    def find_unlearned_texts(self, texts: Sequence[str]) -> NDArray[np.bool_]:
        """Return which texts contain a letter that is neither Latin nor in `scripts`."""
        if all(map(str.isascii, texts)):
            return np.zeros(len(texts), np.bool_)
        return self._unlearned_scripts.find_texts(texts)

    def limit_scores(
        self, a: Sequence[str], b: Sequence[str], scores: ArrayLike
    ) -> NDArray[np.float64]:
        """Cap the `scores` of pairs by the spelling of their text in scripts not learned."""
        limited, (lowest, highest) = np.array(scores, np.float64), self.scale
        is_unlearned = self.find_unlearned_texts(a) | self.find_unlearned_texts(b)
        for row in np.flatnonzero(is_unlearned).tolist():
            similarity = self._unlearned_scripts.compute_max_similarity(a[row], b[row])
            limited[row] = min(limited[row], lowest + (highest - lowest) * similarity)
        return limited

    def distance_to_score(self, distances: ArrayLike) -> NDArray[np.float64]:
        """Return the scores of pairs whose embeddings are at these Manhattan distances."""
        return self.calibration.compute_scores(
            self.link.compute_similarity(np.asarray(distances, np.float64))
        )

    def score_to_distance(self, score: float) -> float:
        """Return the largest Manhattan distance that reaches `score`."""
        return self.link.compute_distance(self.calibration.compute_min_similarity(score))

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of `class_probabilities`."""
        return self._classifier.classes

    def class_probabilities(self, a: Texts, b: Texts) -> Floats:
        """Return (class_count,) for two strings, and (n, class_count) for sequences."""
        rows = self._map_pairs(a, b, self._classifier.predict_probabilities)
        return rows[0] if isinstance(a, str) and isinstance(b, str) else rows

    def classify(self, a: Texts, b: Texts) -> str | list[str]:
        """Return the most probable class name: a string for two strings, or else a list."""
        return np.array(self.classes, object)[
            self.class_probabilities(a, b).argmax(-1), ...
        ].tolist()

    def explain(self, a: str, b: str) -> Explanation:
        """Attribute the pair's distance to words and hidden units, and trace the gates."""
        from malstm.explain.explanation import explain_pair

        return explain_pair(self, a, b)

    def to_torch(self) -> Any:
        """Return the embedding stage as a `torch.nn.Module`, without any cross-encoder.

        `malstm.from_torch` is the inverse.
        """
        from malstm.export.pytorch import to_torch

        return to_torch(self)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model atomically. A directory that holds other files is rejected."""
        model_files.write_model(
            folder, {member.name: getattr(self, member.name) for member in fields(self)}
        )

    def _score_embeddings(self, a: Texts, b: Texts) -> NDArray[np.float64]:
        return self.distance_to_score(self._map_pairs(a, b, compute_paired_distances))

    def _map_pairs(self, a: Texts, b: Texts, head: Callable[[Floats, Floats], Floats]) -> Floats:
        """Apply `head` to the embeddings of both sides, in chunks to bound the memory."""
        if isinstance(a, str) and isinstance(b, str) and self.tied:
            both = self.encode([a, b])  # one call has half the overhead of two
            return head(both[:1], both[1:])
        left, right = broadcast_pairs(a, b)
        results = {}

        def encode_side(
            given: Texts, texts: list[str], side: Side, start: int, stop: int
        ) -> Floats:
            # A single string is encoded once per chunk, not once per pair.
            first, last = (0, 1) if isinstance(given, str) else (start, stop)
            out = np.empty((last - first, self.dimensions), np.float32)
            self._encoders[side].encode(self.tokenizer.encode(texts[first:last], first), out)
            return np.broadcast_to(out, (stop - start, self.dimensions))

        def process_chunk(start: int, stop: int) -> None:
            u, v = (
                encode_side(a, left, "query", start, stop),
                encode_side(b, right, "document", start, stop),
            )
            results[start] = head(u, v)

        if not left:
            return head(self.encode([]), self.encode([]))
        run_parallel(process_chunk, split_into_chunks(left if isinstance(b, str) else right))
        return np.concatenate([results[start] for start in sorted(results)])

    @cached_property
    def _encoders(self) -> dict[Side, Encoder]:
        query = Encoder(self.weights)
        document = query if self.document_weights is None else Encoder(self.document_weights)
        return {"query": query, "document": document}

    @cached_property
    def _unlearned_scripts(self) -> UnlearnedScripts:
        return UnlearnedScripts(self.scripts)

    @cached_property
    def _cross_encoder_scripts(self) -> UnlearnedScripts:
        """Fine-tuning may add to `scripts`, but it never trains the cross-encoder."""
        piece_count = self.pair_predictor.weights.token_count - BYTE_TOKEN_COUNT
        learned = detect_vocabulary_scripts(self.tokenizer.pieces[:piece_count])
        return UnlearnedScripts(set(learned) & set(self.scripts))

    @property
    def _classifier(self) -> Classifier:
        if self.classifier is None:
            raise InputError(
                "this model has no classifier. Train one on pairs that have class names, such as "
                "SICK: malstm train FILE --classifier --out DIR"
            )
        return self.classifier

    def _validate_vectors(self, vectors: ArrayLike) -> Floats:
        expected = f"expected vectors from `encode`, of shape (n, {self.dimensions})"
        rows = np.atleast_2d(np.asarray(vectors))
        if rows.dtype.kind not in "fiu" or rows.shape[1:] != (self.dimensions,):
            raise InputError(f"{expected}, got {rows.dtype} {rows.shape}")
        return rows.astype(np.float32, copy=False)


def load(source: str | os.PathLike[str] | None = None) -> Model:
    """Load the bundled model, the one saved in a directory, or the one at "hf://org/name"."""
    with model_files.read_model_fields(source) as model_fields:
        return Model(**model_fields)


def resolve_model(model: Model | None) -> Model:
    """Return `model`, or the bundled model if it is None."""
    if not isinstance(model, Model | None):
        raise InputError(f"expected a model from malstm.load(), got {model!r:.60}")
    return model or _load_bundled_model()


@cache
def _load_bundled_model() -> Model:
    """Cached, since loading takes longer than a small job."""
    return load()
