"""A thread pool for kernels that release the GIL.

Numba's own threading layers abort when called from several threads, or after a fork.
"""

import os
import threading
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from queue import SimpleQueue
from typing import Any

from malstm.errors import InputError


@cache
def get_thread_count() -> int:
    """Return $MALSTM_THREADS, or the number of CPUs available to this process."""
    if setting := os.environ.get("MALSTM_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise InputError(f"MALSTM_THREADS must be a positive integer, got {setting!r}")
        return int(setting)
    return os.process_cpu_count() or 1


def split_range(total: int, part_count: int, multiple: int = 1) -> list[tuple[int, int]]:
    """Split range(total) into at most `part_count` even (start, stop), aligned to `multiple`."""
    if part_count <= 1:
        return [(0, total)] if total else []
    block_count = -(-total // multiple)
    boundaries = [
        min(total, block_count * part // part_count * multiple) for part in range(part_count + 1)
    ]
    return [(start, stop) for start, stop in pairwise(boundaries) if start < stop]


def run_parallel(function: Callable[..., object], calls: Sequence[tuple[Any, ...]]) -> None:
    """Run `function(*arguments)` for each item of `calls`. Raise the error of the lowest index.

    The calling thread runs calls too and never waits for one that has not started, so this is
    reentrant and thread-safe.
    """
    if len(calls) < 2 or not (worker_count := min(get_thread_count(), len(calls)) - 1):
        for arguments in calls:
            function(*arguments)
        return
    job = _Job(function, calls)
    job_queue = _get_job_queue()
    for _ in range(worker_count):
        job_queue.put(job)
    job.run_and_wait()


class _Job:
    def __init__(self, function: Callable[..., object], calls: Sequence[tuple[Any, ...]]) -> None:
        self.function = function
        self.calls = calls
        self.pending_indices = iter(range(len(calls)))  # next() on it is atomic
        self.completions: SimpleQueue[None] = SimpleQueue()
        self.errors: dict[int, Exception] = {}

    def run_pending_calls(self) -> None:
        for call_index in self.pending_indices:
            try:
                if not self.errors:
                    self.function(*self.calls[call_index])
            except Exception as error:
                self.errors[call_index] = error
            self.completions.put(None)

    def run_and_wait(self) -> None:
        try:
            self.run_pending_calls()
            for _ in self.calls:
                self.completions.get()
        finally:
            list(self.pending_indices)  # after SIGINT, cancel the pending calls
        if self.errors:
            raise self.errors[min(self.errors)]


@cache
def _get_job_queue() -> SimpleQueue[_Job]:
    job_queue: SimpleQueue[_Job] = SimpleQueue()

    def run_worker() -> None:
        while True:
            job_queue.get().run_pending_calls()

    for _ in range(get_thread_count() - 1):
        threading.Thread(target=run_worker, name="malstm", daemon=True).start()
    return job_queue


if hasattr(os, "register_at_fork"):  # a forked child inherits no threads
    os.register_at_fork(after_in_child=_get_job_queue.cache_clear)
    os.register_at_fork(after_in_child=get_thread_count.cache_clear)
