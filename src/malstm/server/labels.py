"""The route of a `TextClassifier`."""

from typing import Any

from fastapi import APIRouter, HTTPException, Response
from pydantic import BaseModel, Field

from malstm.classification.classifier import Prediction, TextClassifier
from malstm.server.fields import RequestModel, Texts
from malstm.server.scheduler import RequestScheduler, estimate_encoding_cost
from malstm.text.batches import to_text_list

_EXAMPLES_PER_COST_UNIT = 4  # each text is compared with every training example


class LabelRequest(RequestModel):
    texts: Texts = Field(examples=["My parcel has not arrived"])
    threshold: float | None = Field(
        None, ge=0, le=1, description="The minimum confidence (default: the classifier's)."
    )


class LabelResponse(BaseModel):
    label: str | bool | int | list[str | bool | int | None] | None = Field(
        description="Null if the confidence is below the threshold."
    )
    best_label: str | bool | int | list[str | bool | int]
    confidence: float | list[float] = Field(description="Of `best_label`, from 0 to 1.")


def add_label_route(
    router: APIRouter, classifier: TextClassifier | None, scheduler: RequestScheduler
) -> None:
    @router.post("/v1/labels", response_model=LabelResponse, tags=["malstm"])
    async def predict_labels(request: LabelRequest) -> Response:
        """Return the label of a text, or null to abstain. A list gives lists."""
        if classifier is None:
            raise HTTPException(
                404, "this server has no text classifier. Start it with --model CLASSIFIER_DIR"
            )
        texts = to_text_list(request.texts)
        comparison_count = len(texts) * len(classifier.regression.dense)
        cost = estimate_encoding_cost(texts) + comparison_count // _EXAMPLES_PER_COST_UNIT
        return await scheduler.run_job(cost, lambda: _build_response(classifier, request))


def _build_response(classifier: TextClassifier, request: LabelRequest) -> dict[str, Any]:
    predictions = classifier.predict_details(request.texts, request.threshold)
    if isinstance(request.texts, str):
        return predictions[0]._asdict()
    return {name: [getattr(row, name) for row in predictions] for name in Prediction._fields}
