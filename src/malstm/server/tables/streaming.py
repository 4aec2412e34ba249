"""Long jobs whose response is a stream of JSON lines: progress, then a result or an error."""

import asyncio
import logging
import threading
import traceback
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from malstm.errors import MalstmError
from malstm.progress import Progress, log
from malstm.server.scheduler import MAX_MEDIUM_COST, RequestScheduler, serialize_json
from malstm.server.settings import MAX_TABLE_REQUESTS
from malstm.server.tables.messages import format_message

_PROGRESS_INTERVAL_SECONDS = 0.25
# nginx would otherwise buffer the progress lines.
_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


class JobCancelledError(BaseException):
    """Raised in a job's thread. Like KeyboardInterrupt, it passes `except Exception`."""


class JobMonitor:
    """The state that a job's thread shares with the event loop."""

    def __init__(self) -> None:
        self.progress = Progress("waiting", 0, None, "")
        self.warnings: list[str] = []
        self.is_cancelled = False

    def add_record(self, record: logging.LogRecord) -> None:
        if progress := getattr(record, "progress", None):
            if self.is_cancelled:
                raise JobCancelledError
            self.progress = progress
        elif record.levelno >= logging.WARNING:
            self.warnings.append(format_message(record.getMessage()))


class _LogRouter(logging.Filter):
    """Sends the log records of a job's thread to its monitor, and not to the server's log.

    Progress records have level DEBUG, so the logger has that level while any job runs. The filter
    then applies the configured level to the records of other threads.
    """

    def __init__(self) -> None:
        super().__init__()
        self._lock, self._monitors = threading.Lock(), dict[int, JobMonitor]()
        self._configured_level = self._effective_level = logging.NOTSET

    def filter(self, record: logging.LogRecord) -> bool:
        if monitor := self._monitors.get(threading.get_ident()):
            monitor.add_record(record)
            return False
        return record.levelno >= self._effective_level

    @contextmanager
    def capture_records(self, monitor: JobMonitor) -> Iterator[None]:
        with self._lock:
            if not self._monitors:
                self._configured_level, self._effective_level = log.level, log.getEffectiveLevel()
                log.addFilter(self)
                log.setLevel(logging.DEBUG)
            self._monitors[threading.get_ident()] = monitor
        try:
            yield
        finally:
            with self._lock:
                del self._monitors[threading.get_ident()]
                if not self._monitors:
                    log.setLevel(self._configured_level)
                    log.removeFilter(self)


_LOG_ROUTER = _LogRouter()


class _EventResponse(StreamingResponse):
    """Stops listening for a disconnect before the response ends.

    uvicorn reports a finished response as a disconnect too, which `DisconnectMiddleware` would
    answer with a second response on a connection that is still in use.
    """

    def __init__(self, events: AsyncGenerator[bytes]) -> None:
        super().__init__(events, headers=_HEADERS, media_type="application/x-ndjson")
        self._events = events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        listener = asyncio.ensure_future(receive())  # On a disconnect, it cancels this handler.
        try:
            async with aclosing(self._events):
                async for line in self._events:
                    await send({"type": "http.response.body", "body": line, "more_body": True})
        finally:
            listener.cancel()
        await send({"type": "http.response.body"})


class JobStreamer:
    """Has a scheduler of its own, so that a job of several minutes delays no API request."""

    def __init__(self) -> None:
        self._scheduler, self._request_count = RequestScheduler(), 0

    def stream_job(self, job: Callable[[], Any], *, is_long: bool) -> Response:
        """Long jobs run one at a time. If the client leaves, `job` stops at its next progress."""
        if self._request_count >= MAX_TABLE_REQUESTS:
            raise HTTPException(503, "the server is busy; try again", {"Retry-After": "5"})
        events = self._iter_events(job, cost=MAX_MEDIUM_COST + is_long)
        return _EventResponse(events)

    async def _iter_events(self, job: Callable[[], Any], cost: int) -> AsyncGenerator[bytes]:
        monitor = JobMonitor()
        task = asyncio.create_task(self._scheduler.run_job(cost, lambda: _run_job(job, monitor)))
        self._request_count += 1
        try:
            while not task.done():  # An unchanged line shows the client that the server is alive.
                yield serialize_json({"progress": monitor.progress._asdict()}) + b"\n"
                await asyncio.wait([task], timeout=_PROGRESS_INTERVAL_SECONDS)
            yield bytes(task.result().body) + b"\n"
        finally:
            self._request_count -= 1
            monitor.is_cancelled = True
            task.cancel()


def _run_job(job: Callable[[], Any], monitor: JobMonitor) -> dict[str, Any]:
    """Return the last event of the stream."""
    try:
        with _LOG_ROUTER.capture_records(monitor):
            return {"result": job(), "warnings": list(dict.fromkeys(monitor.warnings))}
    except JobCancelledError:
        return {"error": {"message": "the job was cancelled"}}
    except MalstmError as error:
        return {"error": {"message": format_message(str(error))}}
    except Exception as error:
        # The status line is already sent. The exception's message could hold a user's text.
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error("%s in a table job:\n%s", type(error).__name__, frames)
        return {"error": {"message": f"internal server error: {type(error).__name__}"}}
