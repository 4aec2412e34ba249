"""Running one function over many shards on Dask."""

import logging
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from malstm.compute.threads import get_thread_count
from malstm.errors import InputError, MalstmError, import_optional
from malstm.progress import log, report_progress


def run_on_cluster[Result](
    job: Callable[[Path], Result], shards: Sequence[Path], total: int, scheduler: str | None
) -> Generator[tuple[Path, Result]]:
    """Yield `(shard, job(shard))` in completion order. `total` includes previously finished shards.

    Without a `scheduler`, a worker is started for each core. Dask reschedules the shard of a lost
    worker, so `job` must be idempotent.
    """
    if len(shards) < total:
        log.info("%d of %d shards are already done", total - len(shards), total)
    if not shards:
        return
    dask = import_optional("distributed", extra="cluster")

    # A plugin is sent once to each worker, even to one that joins late or is restarted.
    class JobPlugin(dask.WorkerPlugin):  # type: ignore[name-defined]
        def __init__(self) -> None:
            self.job = job

    with ExitStack() as stack:
        address = stack.enter_context(start_cluster(scheduler, len(shards)))
        client = stack.enter_context(_connect_client(dask, address))
        name = f"malstm-{uuid.uuid4().hex}"
        client.register_plugin(JobPlugin(), name=name)
        stack.callback(client.unregister_worker_plugin, name)
        paths = [str(shard) for shard in shards]
        tasks = dict(zip(client.map(_run_job, paths, plugin_name=name), shards, strict=True))
        stack.callback(lambda: client.cancel(list(tasks)))
        report_progress("shards", total - len(tasks), total)
        for task in dask.as_completed(list(tasks), loop=client.loop):
            try:
                result = task.result()
            except dask.KilledWorker as error:
                raise MalstmError(
                    f"{tasks[task]} killed every worker that ran it, possibly for lack of memory. "
                    "Run again to resume from the finished shards"
                ) from error
            if isinstance(result, MalstmError):
                raise result
            yield tasks.pop(task), result
            report_progress("shards", total - len(tasks), total)


@contextmanager
def start_cluster(scheduler: str | None, shard_count: int) -> Iterator[str]:
    """Yield the address `scheduler` or, if it is None, that of a temporary local cluster."""
    if scheduler is not None:
        yield scheduler
        return
    worker_count = max(1, min(get_thread_count(), shard_count))
    with import_optional("distributed", extra="cluster").LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        env={"MALSTM_THREADS": str(get_thread_count() // worker_count)},
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.ERROR,
    ) as cluster:
        yield cluster.scheduler_address


def _connect_client(dask: Any, address: str) -> Any:
    try:
        return dask.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error


def _run_job(shard: str, plugin_name: str) -> object:
    try:
        return (
            import_optional("distributed", extra="cluster")
            .get_worker()
            .plugins[plugin_name]
            .job(Path(shard))
        )
    except MalstmError as error:  # returned, since the worker would log a traceback
        return error
