"""Read and write timeouts for uvicorn, which limits only the idle time between requests."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from malstm.server.error_handlers import create_error_response
from malstm.server.settings import MIN_BYTES_PER_SECOND


class TimeoutProtocol(HttpToolsProtocol):
    """Close a connection whose client stalls while sending a request or reading a response.

    The deadline starts `timeout_seconds` ahead. Each `MIN_BYTES_PER_SECOND` bytes received postpone
    it by a second, to at most `timeout_seconds` from now, so a trickle of bytes times out too.
    """

    timeout_seconds: float
    _transfer_deadline: float
    _unsent_bytes: int

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._reset_deadline()
        self._timer = self.loop.call_later(self.timeout_seconds, self._check_deadline)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._transfer_deadline = min(
            self._transfer_deadline + len(data) / MIN_BYTES_PER_SECOND,
            self.loop.time() + self.timeout_seconds,
        )
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._reset_deadline()
        super().on_response_complete()

    def _reset_deadline(self) -> None:
        self._transfer_deadline = self.loop.time() + self.timeout_seconds
        self._unsent_bytes = self.transport.get_write_buffer_size()

    def _check_deadline(self) -> None:
        unsent_bytes = self.transport.get_write_buffer_size()
        has_request = self.cycle is not None and not self.cycle.response_complete
        is_computing = self.pipeline or (has_request and not self.cycle.more_body)
        if unsent_bytes != self._unsent_bytes or (is_computing and not unsent_bytes):
            self._reset_deadline()
        if (remaining_seconds := self._transfer_deadline - self.loop.time()) > 0:
            self._timer = self.loop.call_later(remaining_seconds, self._check_deadline)
        elif unsent_bytes:
            self.transport.abort()
        elif not self.transport.is_closing():
            if has_request and not self.cycle.response_started:
                self._write_timeout_response()
            self.transport.close()

    def _write_timeout_response(self) -> None:
        message = f"the request body did not arrive within {self.timeout_seconds:g} seconds"
        response = create_error_response(408, message, {"Connection": "close"})
        headers = [b"%s: %s" % header for header in response.raw_headers]
        lines = [b"HTTP/1.1 408 Request Timeout", *headers, b"", response.body]
        self.transport.write(b"\r\n".join(lines))


def create_protocol_class(timeout_seconds: float) -> type[TimeoutProtocol]:
    """uvicorn takes a class, and passes it no options of ours."""
    return type("TimeoutProtocol", (TimeoutProtocol,), {"timeout_seconds": timeout_seconds})
