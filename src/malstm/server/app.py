"""The ASGI application: routes, error handlers and middleware."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from malstm import __version__
from malstm.classification.classifier import TextClassifier
from malstm.errors import InputError
from malstm.explain.explanation import MAX_TOKENS
from malstm.explain.page import render_page
from malstm.model import Model
from malstm.search.index import Index
from malstm.server import settings as limits
from malstm.server.disconnects import DisconnectMiddleware
from malstm.server.embeddings import add_embedding_route
from malstm.server.error_handlers import ErrorResponse, add_error_handlers
from malstm.server.labels import add_label_route
from malstm.server.metrics import MetricsMiddleware
from malstm.server.models import add_model_routes
from malstm.server.pairs import add_pair_routes
from malstm.server.reloading import IndexReloader, get_current_index
from malstm.server.request_guard import DOCS_ASSETS_PATH, PUBLIC_PATHS, RequestGuardMiddleware
from malstm.server.rerank import add_rerank_routes
from malstm.server.scheduler import RequestScheduler
from malstm.server.search import add_search_route
from malstm.server.settings import Settings
from malstm.server.tables.routes import add_table_routes

_DESCRIPTION = (
    f"A body may have {limits.MAX_BODY_BYTES:,} bytes (else 413). A list may have "
    f"{limits.MAX_TEXTS:,} texts or {limits.MAX_DOCUMENTS:,} documents to rerank, a text "
    f"{limits.MAX_CHARACTERS:,} characters, and a text to explain {MAX_TOKENS:,} tokens (else 422)."
    "\n\n[Home page](./)"
)
_ERROR_DESCRIPTIONS = {
    401: "The server has an API key, and the request's is missing or incorrect",
    422: "Invalid input. Every error has this schema",
}


def create_app(
    model: Model,
    index: Index | IndexReloader | None = None,
    settings: Settings | None = None,
    *,
    classifier: TextClassifier | None = None,
) -> FastAPI:
    settings = settings or Settings()
    low, high = model.scale
    if settings.threshold is not None and not low <= settings.threshold <= high:
        raise InputError(f"expected a threshold in [{low:g}, {high:g}], got {settings.threshold}")

    @asynccontextmanager
    async def watch_index(_: FastAPI) -> AsyncIterator[None]:
        with index.watch_directory() if isinstance(index, IndexReloader) else nullcontext():
            yield

    def get_threshold() -> float | None:
        if settings.threshold is not None:
            return settings.threshold
        current_index = get_current_index(index)
        return (model if current_index is None else current_index).threshold

    # FastAPI's own /docs would fetch Swagger UI from a CDN.
    app: FastAPI = FastAPIOffline(
        title="malstm",
        version=__version__,
        description=_DESCRIPTION,
        lifespan=watch_index,
        redoc_url=None,
        static_url=DOCS_ASSETS_PATH,
        responses={
            status: {"model": ErrorResponse, "description": description}
            for status, description in _ERROR_DESCRIPTIONS.items()
        },
    )
    scheduler, registry = RequestScheduler(), CollectorRegistry()
    add_pair_routes(app.router, model, scheduler)
    add_label_route(app.router, classifier, scheduler)
    add_embedding_route(app.router, model, scheduler)
    add_rerank_routes(app.router, model, scheduler)
    add_search_route(app.router, partial(get_current_index, index), scheduler, settings.threshold)
    add_model_routes(app.router, model, get_threshold)
    table_paths = add_table_routes(app.router, model)
    add_error_handlers(app)
    home_page = _render_home_page(searchable=index is not None)

    @app.get("/", include_in_schema=False)
    async def get_home_page() -> Response:
        return HTMLResponse(home_page, headers={"X-Frame-Options": "DENY"})

    @app.get("/health", tags=["operations"])
    async def get_health() -> dict[str, str]:
        """Requires no API key."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response, tags=["operations"])
    async def get_metrics() -> Response:
        """Return the metrics in Prometheus's text format."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    schema = app.openapi()  # FastAPI caches this object, so changes to it reach /docs.
    _add_security_scheme(schema, required=settings.api_key is not None)

    # The middleware added last is the outermost. A CORS preflight carries no API key.
    app.add_middleware(DisconnectMiddleware)
    app.add_middleware(RequestGuardMiddleware, settings=settings)
    if settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.allowed_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
        )
    paths = {"/", *table_paths, *schema["paths"]}
    app.add_middleware(MetricsMiddleware, registry=registry, paths=paths)
    return app


def _add_security_scheme(schema: dict[str, Any], *, required: bool) -> None:
    schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"key": []}] if required else []
    for path in schema["paths"].keys() & PUBLIC_PATHS:
        operation = schema["paths"][path]["get"]
        operation["security"] = []
        del operation["responses"]["401"]


def _render_home_page(*, searchable: bool) -> str:
    assets = files("malstm.server") / "assets"
    body, script, style = (
        (assets / f"home.{suffix}").read_text("utf-8") for suffix in ("html", "js", "css")
    )
    script = (assets / "requests.js").read_text("utf-8") + script
    return render_page("malstm", body.format(searchable=str(searchable).lower()), script, style)
