"""The models API. OpenAI and Cohere use the same paths, so a response has the fields of both."""

from collections.abc import Callable
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, Field

from malstm.model import Model
from malstm.server.fields import MODEL_NAME, RequestModel

_TAGS = ["OpenAI", "Cohere"]


class ModelDescription(BaseModel):
    id: str = MODEL_NAME
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = MODEL_NAME

    name: str = MODEL_NAME
    endpoints: list[str] = ["rerank"]
    default_endpoints: list[str] = ["rerank"]
    is_deprecated: bool = False

    dimensions: int
    scale: tuple[float, float] = Field(description="The minimum and maximum score.")
    threshold: float | None = Field(description="The minimum score of a match.")
    tied: bool = Field(description="Whether queries and documents share one encoder.")


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelDescription] = Field(description="Read by OpenAI's clients.")
    models: list[ModelDescription] = Field(description="Read by Cohere's clients.")


class ModelListQuery(RequestModel):
    """Cohere's filters. The one model is its endpoint's default, and fits on any page."""

    endpoint: str | None = None
    default_only: bool = False
    page_size: float | None = Field(None, ge=1)


def add_model_routes(
    router: APIRouter, model: Model, get_threshold: Callable[[], float | None]
) -> None:
    def describe_model() -> ModelDescription:
        return ModelDescription(
            dimensions=model.dimensions,
            scale=model.scale,
            threshold=get_threshold(),
            tied=model.tied,
        )

    @router.get("/v1/models", tags=[*_TAGS])
    async def list_models(query: Annotated[ModelListQuery, Query()]) -> ModelList:
        """List the one model."""
        description = describe_model()
        matches = [description] if query.endpoint in (None, *description.endpoints) else []
        return ModelList(data=matches, models=matches)

    @router.get("/v1/models/{name:path}", tags=[*_TAGS])
    async def retrieve_model(name: str) -> ModelDescription:
        """Return the model's embedding size, score range and threshold."""
        if name != MODEL_NAME:
            raise HTTPException(404, f"model not found; this server's model is {MODEL_NAME!r}")
        return describe_model()
