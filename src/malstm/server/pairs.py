"""The routes for text pairs: score, duplicate, classify and explain."""

from typing import Any, Literal

import orjson
from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from malstm.errors import InputError
from malstm.model import Model
from malstm.server.fields import RequestModel, Text, Texts
from malstm.server.scheduler import MAX_INLINE_COST, RequestScheduler, estimate_encoding_cost
from malstm.server.settings import MAX_BODY_BYTES
from malstm.text.batches import broadcast_pairs

_EXAMPLES_A, _EXAMPLES_B = ["A man is playing a guitar"], ["A man is not playing a guitar"]
_CLASSIFIER_COST_PER_PAIR = 256
_CROSS_ENCODER_COST_FACTOR = 10
_BYTES_PER_WORD = 5


class PairRequest(RequestModel):
    a: Text = Field(examples=_EXAMPLES_A)
    b: Text = Field(examples=_EXAMPLES_B)


class PairBatchRequest(RequestModel):
    """Two texts, two lists of equal length, or a text to pair with each item of a list."""

    a: Texts = Field(examples=_EXAMPLES_A)
    b: Texts = Field(examples=_EXAMPLES_B)

    def estimate_cost(self, cost_per_pair: int = 0) -> int:
        texts_a, texts_b = broadcast_pairs(self.a, self.b)
        if sum(map(len, texts_a)) + sum(map(len, texts_b)) > MAX_BODY_BYTES:
            raise InputError(
                f"once paired, the texts have over {MAX_BODY_BYTES:,} characters in total"
            )
        return estimate_encoding_cost(texts_a, texts_b) + cost_per_pair * len(texts_a)


class ScoreRequest(PairBatchRequest):
    cross_encoder: bool = Field(True, description="If false, score by the embeddings alone.")


class DuplicateResponse(BaseModel):
    probability: float | list[float]


class ScoreResponse(BaseModel):
    score: float | list[float]


class ClassificationResponse(BaseModel):
    label: str | list[str]
    probabilities: dict[str, float] | list[dict[str, float]]


class WordAttribution(BaseModel):
    text: str
    effect: float = Field(description="The score minus the score without this word.")
    distance: float = Field(description="The distance minus the distance without this word.")
    tokens: int = Field(description="The word's token count.")


class UnitAttribution(BaseModel):
    number: int
    a: float = Field(description="The unit's last state in the first text.")
    b: float = Field(description="The unit's last state in the second text.")
    distance: float = Field(description="The distance minus the distance without this unit.")
    effect: float = Field(description="The embeddings' score minus that without this unit.")


class TextExplanation(BaseModel):
    words: list[WordAttribution]
    steps: list[str] = Field(description="The text that each row of `trace` corresponds to.")
    trace: dict[str, list[list[float]]] = Field(description="Per gate: (steps, hidden units).")


class WordLink(BaseModel):
    a: int | None = Field(description="An index into the first text's words.")
    b: int | None = Field(description="An index into the second text's words.")
    relation: Literal["same", "moved", "replaced", "unmatched"]
    weight: float = Field(description="The mean attention between the two words.")


class ExplanationResponse(BaseModel):
    score: float
    scale: tuple[float, float]
    distance: float = Field(description="The Manhattan distance between the embeddings.")
    directions: int = Field(description="1, or 2 for a bidirectional LSTM.")
    a: TextExplanation
    b: TextExplanation
    units: list[UnitAttribution]
    embedding_score: float = Field(description="The score without the cross-encoder.")
    duplicate_probability: float | None = Field(description="Null without a cross-encoder.")
    verdict: str | None = Field(description="That probability and the score, in words.")
    alignment: list[WordLink] | None = Field(description="Which words correspond.")


def add_pair_routes(router: APIRouter, model: Model, scheduler: RequestScheduler) -> None:
    @router.post("/v1/score", response_model=ScoreResponse, tags=["malstm"])
    async def score_pairs(request: ScoreRequest) -> Response:
        """Return the similarity of the texts, on the model's scale. Lists give a list."""
        cross_encoder = request.cross_encoder and model.uses_cross_encoder
        return await scheduler.run_job(
            request.estimate_cost() * (_CROSS_ENCODER_COST_FACTOR if cross_encoder else 1),
            lambda: {"score": model.score(request.a, request.b, cross_encoder=cross_encoder)},
        )

    @router.post("/v1/duplicate", response_model=DuplicateResponse, tags=["malstm"])
    async def predict_duplicates(request: PairBatchRequest) -> Response:
        """Return the cross-encoder's probability that the texts mean the same."""
        return await scheduler.run_job(
            request.estimate_cost() * _CROSS_ENCODER_COST_FACTOR,
            lambda: {"probability": model.predict_duplicate(request.a, request.b)},
        )

    @router.post("/v1/classify", response_model=ClassificationResponse, tags=["malstm"])
    async def classify_pairs(request: PairBatchRequest) -> Response:
        """Return the relation between the texts, such as entailment. Lists give lists."""
        cost = MAX_INLINE_COST + request.estimate_cost(_CLASSIFIER_COST_PER_PAIR)
        return await scheduler.run_job(cost, lambda: _predict_classes(model, request))

    @router.post("/v1/explain", response_model=ExplanationResponse, tags=["malstm"])
    async def explain_pair(request: PairRequest) -> Response:
        """Return the word alignment, leave-one-out attributions, and the LSTM's gates."""
        # Each text is encoded again for each of its words.
        cost = (
            sum(estimate_encoding_cost([text]) ** 2 for text in (request.a, request.b))
            // _BYTES_PER_WORD
        ) * (_CROSS_ENCODER_COST_FACTOR if model.uses_cross_encoder else 1)
        return await scheduler.run_job(
            MAX_INLINE_COST + cost,
            lambda: orjson.Fragment(model.explain(request.a, request.b).to_json()),
        )


def _predict_classes(model: Model, request: PairBatchRequest) -> dict[str, Any]:
    matrix = model.class_probabilities(*broadcast_pairs(request.a, request.b))
    labels = [model.classes[index] for index in matrix.argmax(axis=1)]
    probabilities = [dict(zip(model.classes, row, strict=True)) for row in matrix.tolist()]
    if isinstance(request.a, str) and isinstance(request.b, str):
        return {"label": labels[0], "probabilities": probabilities[0]}
    return {"label": labels, "probabilities": probabilities}
