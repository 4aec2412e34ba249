"""Assignment of jobs to thread pools by cost, so that a large job never blocks a small one."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import orjson
from starlette.exceptions import HTTPException
from starlette.responses import Response

# A cost is in bytes of text to encode, or the equivalent in other work. A job of MAX_INLINE_COST
# takes about a millisecond, too little to be worth dispatching to a thread.
MAX_INLINE_COST, MAX_MEDIUM_COST = 4096, 131_072
MAX_QUEUED_REQUESTS = 64  # Per queue. Each request holds its body in memory.
_COST_PER_TEXT = 16


class RequestScheduler:
    def __init__(self) -> None:
        self._medium_queue, self._large_queue = _JobQueue(thread_count=2), _JobQueue(thread_count=1)

    async def run_job(self, cost: int, compute_result: Callable[[], Any]) -> Response:
        """Run `compute_result` inline or in the queue for its `cost`, and return it as JSON."""

        def compute_body() -> bytes:
            return serialize_json(compute_result())

        queue = self._medium_queue if cost <= MAX_MEDIUM_COST else self._large_queue
        body = compute_body() if cost <= MAX_INLINE_COST else await queue.run_job(compute_body)
        return Response(body, media_type="application/json")


class _JobQueue:
    def __init__(self, thread_count: int) -> None:
        self._executor, self._job_count = ThreadPoolExecutor(thread_count, "malstm-server"), 0

    async def run_job(self, job: Callable[[], bytes]) -> bytes:
        """Return the result of `job`. If cancelled before it starts, `job` never runs."""
        if self._job_count >= MAX_QUEUED_REQUESTS:
            raise HTTPException(503, "the server is busy; try again", {"Retry-After": "1"})
        self._job_count += 1
        # The executor keeps a cancelled item until its turn. The list lets us free the body now.
        pending_jobs = [job]
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._executor, lambda: pending_jobs.pop()())
        finally:
            pending_jobs.clear()
            self._job_count -= 1


def serialize_json(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def estimate_encoding_cost(*text_lists: list[str]) -> int:
    """Estimate the cost of encoding the texts. Even an empty text costs an embedding."""
    return sum(len(text.encode()) + _COST_PER_TEXT for texts in text_lists for text in texts)
