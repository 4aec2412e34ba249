"""Cohere's rerank API. Version 2 accepts a subset of the fields of version 1."""

import uuid
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from malstm.model import Model
from malstm.search.reranking import rerank_texts
from malstm.server.rerank_request import RerankRequest, truncate_texts
from malstm.server.scheduler import RequestScheduler, estimate_encoding_cost


class RerankResult(BaseModel):
    index: int
    relevance_score: float = Field(description="The hybrid search score, rescaled to [0, 1].")
    document: dict[str, str] | None = None


class RerankResponse(BaseModel):
    id: str
    results: list[RerankResult]


def add_rerank_routes(router: APIRouter, model: Model, scheduler: RequestScheduler) -> None:
    @router.post("/v2/rerank", response_model=RerankResponse, tags=["Cohere"])
    @router.post("/v1/rerank", response_model=RerankResponse, tags=["Cohere"])
    async def rerank(request: RerankRequest) -> Response:
        """Return the documents' indices, the most relevant first."""
        texts = request.get_document_texts()
        cost = estimate_encoding_cost([request.query], texts)
        return await scheduler.run_job(cost, lambda: _rerank_documents(model, texts, request))


def _rerank_documents(model: Model, texts: list[str], request: RerankRequest) -> dict[str, Any]:
    truncated_texts = truncate_texts(model.tokenizer, texts, request.max_tokens_per_doc)
    min_score, max_score = model.scale
    results = []
    for hit in rerank_texts(model, request.query, truncated_texts)[: request.top_n]:
        position, relevance = int(hit.id), (hit.score - min_score) / (max_score - min_score)
        result: dict[str, Any] = {"index": position, "relevance_score": relevance}
        if request.return_documents:
            document = request.documents[position]
            fields = document if isinstance(document, dict) else {}
            result["document"] = {"text": texts[position], **fields}
        results.append(result)
    return {"id": str(uuid.uuid4()), "results": results}
