"""Error responses. Each has OpenAI's `error` and Cohere's `message`, and echoes no user text."""

import traceback
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from malstm.errors import InputError, MalstmError

_UNION_TAGS = ("one", "list", "object")  # Pydantic inserts these in an error's `loc`.


class ErrorDetail(BaseModel):
    message: str
    type: str


class ErrorResponse(BaseModel):
    message: str = Field(description="Read by Cohere's clients.")
    error: ErrorDetail = Field(description="Read by OpenAI's clients.")


def create_error_response(
    status: int, message: str, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    detail = {"message": message, "type": HTTPStatus(status).phrase.lower().replace(" ", "_")}
    return JSONResponse({"message": message, "error": detail}, status, headers)


def add_error_handlers(app: FastAPI) -> None:
    for error_type in (HTTPException, RequestValidationError, MalstmError):
        app.add_exception_handler(error_type, _handle_error)
    app.add_exception_handler(Exception, _handle_unexpected_error)


async def _handle_error(_: Request, error: Exception) -> JSONResponse:
    # FastAPI and futures keep a raised exception in a local variable of a frame in its own
    # traceback. That reference cycle holds the request body until the next garbage collection,
    # which is triggered by object count, not by size.
    traceback.clear_frames(error.__traceback__)
    match error:
        case HTTPException():
            return create_error_response(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            return create_error_response(422, _format_validation_error(error))
        case _:
            return create_error_response(422 if isinstance(error, InputError) else 500, str(error))


async def _handle_unexpected_error(_: Request, error: Exception) -> JSONResponse:
    """Starlette re-raises `error` afterwards, so that the server logs its traceback."""
    return create_error_response(500, f"internal server error: {type(error).__name__}")


def _format_validation_error(error: RequestValidationError) -> str:
    first_error = error.errors()[0]
    if first_error["type"] == "json_invalid":
        return f"the body is not valid JSON, at character {first_error['loc'][-1]}"
    if path := ".".join(str(part) for part in first_error["loc"][1:] if part not in _UNION_TAGS):
        return f"{ascii(path)[1:-1]:.80}: {first_error['msg']}"
    if first_error["type"] == "unknown_field":
        return first_error["msg"]
    return "expected a JSON object, sent with Content-Type: application/json"
