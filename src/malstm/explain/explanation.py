"""A pair's word alignment, and leave-one-out attribution to words and hidden units."""

from dataclasses import dataclass, fields, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from malstm.compute.matrices import compute_paired_distances
from malstm.errors import InputError
from malstm.explain.alignment import WordLink, link_words
from malstm.explain.tracing import compute_trace, compute_unit_ablations
from malstm.explain.words import (
    align_with_normalized,
    collapse_whitespace,
    escape_control_characters,
    find_word_spans,
)
from malstm.lstm.reference import Array, Trace
from malstm.model import Model, Side
from malstm.text.tokenizer import check_texts

MAX_TOKENS = 1000  # per text, which is encoded once per word, so the cost is quadratic
_SURE_PROBABILITY, _LIKELY_PROBABILITY, _POSSIBLE_PROBABILITY = 0.9, 0.5, 0.05
_RELATED_FRACTION = 0.4  # of the score's range


@dataclass(frozen=True)
class Word:
    """`effect` is the score minus the score without this word: positive if it raises the score.

    `distance` is the same difference in Manhattan distance, and `tokens` the word's token count.
    """

    text: str
    effect: float
    distance: float
    tokens: int


@dataclass(frozen=True)
class Unit:
    """A hidden unit, with its final state for each text in `a` and `b`.

    `effect` and `distance` are as in `Word`, with the unit's states removed from both embeddings,
    and for the embeddings' score. With last-state pooling, `distance` is |a - b|.
    """

    number: int
    a: float
    b: float
    effect: float
    distance: float


@dataclass(frozen=True, eq=False)
class TextExplanation:
    """One `text` as given. Each array of `trace` is (tokens, units), with rows in text order."""

    text: str
    words: list[Word]
    trace: Trace

    @property
    def steps(self) -> list[str]:
        """A label for each row of `trace`: the word, with "1/3" and so on for subword tokens."""
        return [
            word.text if word.tokens == 1 else f"{word.text} {token_index + 1}/{word.tokens}"
            for word in self.words
            for token_index in range(word.tokens)
        ]


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """`units` are sorted by descending absolute `distance`.

    With two `directions`, the upper half of the unit numbers belongs to the backward LSTM.
    `score` is `Model.score`. The fields after `embedding_score` are None without a cross-encoder.
    """

    score: float
    scale: tuple[float, float]
    distance: float
    directions: int
    a: TextExplanation
    b: TextExplanation
    units: list[Unit]
    embedding_score: float
    duplicate_probability: float | None = None
    verdict: str | None = None
    alignment: list[WordLink] | None = None

    def __repr__(self) -> str:
        return self.to_text()

    def to_text(self, unit: int | None = None) -> str:
        """Return terminal tables with the gates of `unit`, by default the first of `units`."""
        from malstm.explain.terminal import render_text

        return render_text(self, self._resolve_unit(unit))

    def to_html(self, unit: int | None = None) -> str:
        """Return a self-contained page that initially shows the gates of `unit`."""
        from malstm.explain.page import render_explanation_page

        return render_explanation_page(self, self._resolve_unit(unit))

    def to_json(self) -> str:
        """Serialize the explanation, with the traces rounded to five decimals."""
        document = {field.name: getattr(self, field.name) for field in fields(self)}
        for key, side in (("a", self.a), ("b", self.b)):
            trace = {name: array.round(5) for name, array in vars(side.trace).items()}
            document[key] = {"words": side.words, "steps": side.steps, "trace": trace}
        return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY).decode()

    def to_dict(self) -> dict[str, Any]:
        return orjson.loads(self.to_json())

    def _resolve_unit(self, unit: int | None) -> int:
        if unit is not None and not 0 <= unit < len(self.units):
            raise InputError(f"expected a unit from 0 to {len(self.units) - 1}, got {unit}")
        return self.units[0].number if unit is None else int(unit)


class _TokenizedText(NamedTuple):
    original: str
    collapsed: str  # with each run of whitespace as one space
    words: list[tuple[str, int]]  # each word as displayed, and its token count
    ablated_texts: list[str]  # the text without each word
    token_ids: NDArray[np.int32]
    word_bytes: list[bytes]  # each word's concatenated tokens


class _Ablations(NamedTuple):
    """One encoder's outputs for one text."""

    by_word: Array  # (1 + words, dimensions): the embedding, then the embedding without each word
    by_unit: Array  # (1 + units, dimensions): likewise, from the float64 reference implementation
    final_states: Array  # (units,)
    trace: Trace


def explain_pair(model: Model, a: str, b: str) -> Explanation:
    """Explain `model.score(a, b)`. A text over `MAX_TOKENS` is rejected, never truncated."""
    check_texts([a, b])
    text_a, text_b = _tokenize_text(model, a, "first"), _tokenize_text(model, b, "second")
    u, v = _compute_ablations(model, text_a, "query"), _compute_ablations(model, text_b, "document")
    a, b = text_a.collapsed, text_b.collapsed
    rows_a = _score_rows(model, [a, *text_a.ablated_texts], u.by_word, [b], v.by_word[:1])
    rows_b = _score_rows(model, [a], u.by_word[:1], [b, *text_b.ablated_texts], v.by_word)
    embedding_score = float(rows_a[0, 0])
    if model.uses_cross_encoder:
        rows_a[:, 0] = model.score([a, *text_a.ablated_texts], b)
        rows_b[:, 0] = model.score(a, [b, *text_b.ablated_texts])
    unit_rows = _score_rows(model, [a], u.by_unit, [b], v.by_unit)
    units = [
        Unit(index, float(u.final_states[index]), float(v.final_states[index]), effect, distance)
        for index, (effect, distance) in enumerate(_compute_attributions(unit_rows))
    ]
    explanation = Explanation(
        score=float(rows_a[0, 0]),
        scale=(float(model.scale[0]), model.scale[1]),
        distance=float(rows_a[0, 1]),
        directions=model.weights.directions,
        a=_explain_words(text_a, rows_a, u.trace),
        b=_explain_words(text_b, rows_b, v.trace),
        units=sorted(units, key=lambda unit: -abs(unit.distance)),
        embedding_score=embedding_score,
    )
    if model.cross_encoder is None:
        return explanation
    probability, alignments = model.predict_duplicate(a, b), model.pair_predictor.align_tokens(a, b)
    return replace(
        explanation,
        duplicate_probability=probability,
        verdict=_describe_verdict(probability, np.interp(explanation.score, model.scale, (0, 1))),
        alignment=link_words(text_a.word_bytes, text_b.word_bytes, alignments),
    )


def _describe_verdict(duplicate_probability: float, score_fraction: float) -> str:
    if duplicate_probability >= _SURE_PROBABILITY:
        return "The same meaning"
    if duplicate_probability >= _LIKELY_PROBABILITY:
        return "Probably the same meaning"
    if score_fraction < _RELATED_FRACTION:
        return "Different meanings"
    # Free paraphrases get a low probability too, but seldom as low as a contradiction.
    if duplicate_probability >= _POSSIBLE_PROBABILITY:
        return "Related, and possibly the same"
    return "Related, but not the same"


def _explain_words(text: _TokenizedText, rows: Array, trace: Trace) -> TextExplanation:
    words = [
        Word(word, effect, distance, token_count)
        for (word, token_count), (effect, distance) in zip(
            text.words, _compute_attributions(rows), strict=True
        )
    ]
    return TextExplanation(text.original, words, trace)


def _score_rows(model: Model, a: list[str], u: Array, b: list[str], v: Array) -> Array:
    """Return (n, 2): the score and the distance of texts `a`, `b` with embeddings `u`, `v`.

    An argument of length 1 is broadcast.
    """
    distances = compute_paired_distances(u, v)
    a, b = (texts * (len(distances) // len(texts)) for texts in (a, b))
    scores = model.limit_scores(a, b, model.distance_to_score(distances))
    return np.column_stack([scores, distances])


def _compute_attributions(rows: Array) -> list[list[float]]:
    """Return the first row of `_score_rows` minus each later, ablated row."""
    return (rows[0] - rows[1:]).tolist()


def _tokenize_text(model: Model, text: str, ordinal: str) -> _TokenizedText:
    # Whitespace produces no tokens, so `MAX_TOKENS` bounds the cost only once it is collapsed.
    collapsed = collapse_whitespace(text)
    token_ids = model.tokenizer.encode([collapsed])[0]
    if len(token_ids) > MAX_TOKENS:
        raise InputError(
            f"the {ordinal} text has {len(token_ids):,} tokens, and explain accepts "
            f"{MAX_TOKENS:,} at most. Explain an excerpt."
        )
    aligned = align_with_normalized(collapsed)
    tokens = [model.tokenizer.get_token_bytes(token_id) for token_id in token_ids.tolist()]
    spans = find_word_spans(aligned, tokens)
    words = [
        (escape_control_characters(aligned[start:stop]), count) for start, stop, count in spans
    ]
    ablated_texts = [f"{aligned[:start]} {aligned[stop:]}" for start, stop, _ in spans]
    offsets = accumulate((span.token_count for span in spans), initial=0)
    word_bytes = [b"".join(tokens[start:stop]) for start, stop in pairwise(offsets)]
    return _TokenizedText(text, collapsed, words, ablated_texts, token_ids, word_bytes)


def _compute_ablations(model: Model, text: _TokenizedText, side: Side) -> _Ablations:
    weights = model.weights if side == "query" else model.document_weights or model.weights
    by_word = model.encode([text.collapsed, *text.ablated_texts], side=side).astype(np.float64)
    token_embeddings = weights.get_embeddings(text.token_ids).astype(np.float64)
    trace, final_states = compute_trace(weights, token_embeddings)
    by_unit = compute_unit_ablations(weights, token_embeddings, trace.state, final_states)
    return _Ablations(by_word, by_unit, final_states, trace)
