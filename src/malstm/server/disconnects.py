"""Cancellation of requests whose client has disconnected."""

import asyncio

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_CLIENT_CLOSED_REQUEST = 499  # nginx's status code. It reaches only the metrics.


class DisconnectMiddleware:
    """Cancel a POST handler when its client disconnects, which removes its job from the queue."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            return await self.app(scope, receive, send)
        handler = asyncio.current_task()
        assert handler is not None
        watcher: asyncio.Handle | asyncio.Task[None] | None = None
        disconnected = False

        async def cancel_on_disconnect() -> None:
            nonlocal disconnected
            await receive()  # After the body, the only possible message is http.disconnect.
            disconnected = True
            handler.cancel()

        def start_watcher() -> None:
            nonlocal watcher
            watcher = asyncio.create_task(cancel_on_disconnect())

        async def receive_body() -> Message:
            nonlocal watcher, disconnected
            message = await receive()
            if message["type"] == "http.disconnect":
                disconnected = True
                handler.cancel()
                await asyncio.sleep(0)  # Raises the CancelledError.
            elif not message.get("more_body"):
                # Deferred, so that a handler that never suspends does not pay for a task.
                watcher = asyncio.get_running_loop().call_soon(start_watcher)
            return message

        async def send_response(message: Message) -> None:
            if watcher is not None:
                watcher.cancel()
            await send(message)

        try:
            await self.app(scope, receive_body, send_response)
        except asyncio.CancelledError:
            if not disconnected or handler.uncancel():
                raise
            await Response(status_code=_CLIENT_CLOSED_REQUEST)(scope, receive, send)
        finally:
            if watcher is not None:
                watcher.cancel()
