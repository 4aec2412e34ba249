"""OpenAI's embeddings API."""

import base64
from typing import Any, Literal

import orjson
from fastapi import APIRouter, HTTPException, Response
from pydantic import BaseModel, Field, field_validator

from malstm.model import Model
from malstm.server.fields import MODEL_NAME, ModelName, RequestModel, Texts
from malstm.server.scheduler import RequestScheduler, estimate_encoding_cost, serialize_json
from malstm.text.batches import to_text_list


class EmbeddingRequest(RequestModel):
    input: Texts = Field(examples=[["How do I reset my password?"]])
    model: ModelName = None
    encoding_format: Literal["float", "base64"] | None = "float"
    dimensions: int | None = Field(None, description="Must equal the model's.", examples=[None])
    input_type: Literal["query", "document"] = Field("query", description="For untied models.")
    user: str | None = Field(
        None, description="OpenAI's end-user label. It affects no result and is not stored."
    )

    @field_validator("input", mode="before")
    @classmethod
    def reject_token_ids(cls, value: Any) -> Any:
        first_item = value
        while isinstance(first_item, list) and first_item:
            first_item = first_item[0]
        if first_item is not value and type(first_item) is int:
            raise HTTPException(
                400,
                "expected texts as input, got another tokenizer's ids. In LangChain, pass "
                "check_embedding_ctx_length=False to OpenAIEmbeddings",
            )
        return value


class Embedding(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str = Field(description="As base64: little-endian float32.")


class EmbeddingResponse(BaseModel):
    object: Literal["list"]
    data: list[Embedding]
    model: str
    usage: dict[Literal["prompt_tokens", "total_tokens"], int]


def add_embedding_route(router: APIRouter, model: Model, scheduler: RequestScheduler) -> None:
    @router.post("/v1/embeddings", response_model=EmbeddingResponse, tags=["OpenAI"])
    async def create_embeddings(request: EmbeddingRequest) -> Response:
        """Return the embedding of each text."""
        if request.dimensions not in (None, model.dimensions):
            raise HTTPException(
                400, f"dimensions: this model's embeddings have {model.dimensions} dimensions"
            )
        texts = to_text_list(request.input)
        if not texts:
            raise HTTPException(400, "input: expected at least one text, got an empty list")
        if "" in texts:
            raise HTTPException(
                400, f"input: expected nonempty texts, got an empty one at index {texts.index('')}"
            )
        return await scheduler.run_job(
            estimate_encoding_cost(texts), lambda: _embed_texts(model, texts, request)
        )


def _embed_texts(model: Model, texts: list[str], request: EmbeddingRequest) -> dict[str, Any]:
    embeddings: Any = model.encode(texts, side=request.input_type)
    if request.encoding_format == "base64":
        embeddings = [base64.b64encode(row).decode() for row in embeddings.astype("<f4")]
    else:  # One call per row: a single call for the matrix would hold the GIL throughout.
        embeddings = [orjson.Fragment(serialize_json(row)) for row in embeddings]
    token_count = len(model.tokenizer.encode(texts).ids)
    return {
        "object": "list",
        "data": [
            {"object": "embedding", "index": index, "embedding": embedding}
            for index, embedding in enumerate(embeddings)
        ],
        "model": request.model or MODEL_NAME,
        "usage": {"prompt_tokens": token_count, "total_tokens": token_count},
    }
