"""The route that searches the server's index."""

import json
from collections.abc import Callable
from typing import Any

import orjson
from fastapi import APIRouter, HTTPException, Response
from pydantic import BaseModel, Field

from malstm.errors import InputError
from malstm.model import Model
from malstm.search.index import Index
from malstm.search.matching import passes_threshold, select_match
from malstm.search.ranking import Mode, Ranking
from malstm.server.fields import RequestModel, Texts
from malstm.server.scheduler import RequestScheduler, estimate_encoding_cost
from malstm.server.settings import MAX_HITS
from malstm.text.batches import to_text_list

# The scheduler's unit of cost is the time to encode one byte of text.
_SCANNED_ROWS_PER_COST = 4
_COST_PER_HIT = 16
_COST_PER_FILTERED_ROW = 4  # the first filter on a field parses every row's metadata
_MAX_FILTER_FIELDS = 32


class SearchRequest(RequestModel):
    query: Texts = Field(examples=["I forgot my password"])
    k: int = Field(10, ge=1, description=f"Hits per query, and at most {MAX_HITS:,} in total.")
    mode: Mode = "hybrid"
    where: dict[str, Any] | None = Field(
        None,
        max_length=_MAX_FILTER_FIELDS,
        description='By metadata field: a value, a list of values, or a range such as {"gte": 5}.',
        examples=[None],
    )
    threshold: float | None = Field(
        None,
        allow_inf_nan=False,
        description="The minimum score for `match`. Default: the server's.",
        examples=[None],
    )


class SearchHit(BaseModel):
    id: int | str
    text: str
    score: float
    metadata: dict[str, Any]
    match: bool | None = Field(
        description="Whether the score reaches the threshold, or null without a threshold. "
        "False for every hit if the best one ties with a different answer."
    )


class SearchResponse(BaseModel):
    hits: list[SearchHit] | list[list[SearchHit]]


def add_search_route(
    router: APIRouter,
    get_index: Callable[[], Index | None],
    scheduler: RequestScheduler,
    default_threshold: float | None = None,
) -> None:
    @router.post("/v1/search", response_model=SearchResponse, tags=["malstm"])
    async def search(request: SearchRequest) -> Response:
        """Return the top hits, best first. A list of queries gives one list per query."""
        if (index := get_index()) is None:
            raise HTTPException(404, "there is no index; start the server with --index PATH")
        queries, model = to_text_list(request.query), index.model
        if (hit_count := len(queries) * request.k) > MAX_HITS:
            raise InputError(f"expected queries times k to be {MAX_HITS:,} at most")
        min_score, max_score = model.scale
        if request.threshold is not None and not min_score <= request.threshold <= max_score:
            raise InputError(f"threshold: expected a score in [{min_score:g}, {max_score:g}]")
        thresholds = (request.threshold, default_threshold, index.get_threshold(request.mode))
        threshold = next((value for value in thresholds if value is not None), None)

        def run_search() -> dict[str, Any]:
            rankings = index.iter_rankings(
                queries, request.k, mode=request.mode, where=request.where
            )
            hits = [_serialize_hits(model, ranking, threshold) for ranking in rankings]
            return {"hits": hits[0] if isinstance(request.query, str) else hits}

        cost = estimate_encoding_cost(queries) + hit_count * _COST_PER_HIT
        cost += len(queries) * len(index) // _SCANNED_ROWS_PER_COST
        cost += len(request.where or ()) * len(index) * _COST_PER_FILTERED_ROW
        return await scheduler.run_job(cost, run_search)


def _serialize_hits(model: Model, ranking: Ranking, threshold: float | None) -> list[Any]:
    has_match = threshold is not None and select_match(model, ranking, threshold) is not None
    return [
        {
            "id": _make_serializable(hit.id),
            "text": _make_serializable(hit.text),
            "score": hit.score,
            "metadata": orjson.Fragment(json.dumps(hit.metadata)) if hit.metadata else {},
            "match": None
            if threshold is None
            else has_match and passes_threshold(ranking.query, hit, threshold),
        }
        for hit in ranking.hits
    ]


def _make_serializable(value: int | str) -> object:
    """orjson rejects lone surrogates and integers beyond 64 bits, which an index may hold."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return orjson.Fragment(str(value))
