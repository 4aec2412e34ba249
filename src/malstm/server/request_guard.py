"""Checks made before a request's body is read: host, origin, API key, query string and size."""

import hmac
import re
from functools import lru_cache

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from malstm.server.error_handlers import create_error_response
from malstm.server.settings import MAX_BODY_BYTES, MAX_TABLE_BODY_BYTES, Settings

DOCS_ASSETS_PATH = "/docs-assets"
TABLES_PATH = "/tables"
# These reveal nothing about the model or the index.
PUBLIC_PATHS = ("/", TABLES_PATH, "/health", "/docs", "/openapi.json")
_HOST_PATTERN = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:\[\]]+))(?::\d+)?")
_BODY_TOO_LARGE_MESSAGE = "the body exceeds the limit of {:,} bytes. Send fewer texts per request"


class RequestGuardMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app, self.settings = app, settings
        self._is_allowed_host = lru_cache(64)(settings.is_allowed_host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received_bytes = 0

        async def receive_within_limit() -> Message:
            """Count the bytes, since a chunked body has no Content-Length."""
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > (max_bytes := _get_max_body_bytes(scope)):
                raise HTTPException(413, _BODY_TOO_LARGE_MESSAGE.format(max_bytes))
            return message

        error_response = self._check_request(scope) if scope["type"] == "http" else None
        await (error_response or self.app)(scope, receive_within_limit, send)

    def _check_request(self, scope: Scope) -> Response | None:
        """Return the error response for the first failed check, or None."""
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        host_match = _HOST_PATTERN.fullmatch(host)
        if not host_match or not self._is_allowed_host(host_match[1] or host_match[2]):
            message = "the Host header is not an allowed host; add it with --allow-host"
            return create_error_response(400, message)
        same_origins = (f"http://{host}", f"https://{host}")
        if origin not in (None, *same_origins, *self.settings.allowed_origins):
            message = "the Origin header is not an allowed origin; add it with --allow-origin"
            return create_error_response(403, message)
        if message := self._check_api_key(scope["path"], headers):
            return create_error_response(401, message, {"WWW-Authenticate": "Bearer"})
        if scope["method"] == "POST" and scope["query_string"]:
            message = "expected every parameter in the JSON body, got a query string"
            return create_error_response(422, message)
        if int(headers.get("content-length", 0)) > (max_bytes := _get_max_body_bytes(scope)):
            return create_error_response(413, _BODY_TOO_LARGE_MESSAGE.format(max_bytes))
        return None

    def _check_api_key(self, path: str, headers: Headers) -> str:
        """Return the error message, or "" if the request is authorized."""
        api_key = self.settings.api_key
        if api_key is None or path in PUBLIC_PATHS or path.startswith(f"{DOCS_ASSETS_PATH}/"):
            return ""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token:
            return "expected the API key, as the header Authorization: Bearer KEY"
        return "" if hmac.compare_digest(token.encode(), api_key.encode()) else "incorrect API key"


def _get_max_body_bytes(scope: Scope) -> int:
    is_table_job = scope.get("path", "").startswith(f"{TABLES_PATH}/")
    return MAX_TABLE_BODY_BYTES if is_table_job else MAX_BODY_BYTES
