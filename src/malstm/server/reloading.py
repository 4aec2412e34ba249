"""Following a saved index, so that a running server searches its latest save."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from malstm.errors import MalstmError
from malstm.filesystem.consistent_reads import get_save_signature
from malstm.model import Model
from malstm.progress import log
from malstm.search.index import Index

_POLL_INTERVAL_SECONDS = 0.5
_RETRY_INTERVAL_SECONDS = 10  # after a failed load, which may have read the whole index


class IndexReloader:
    """`index` is the latest valid save in `directory`.

    A request reads `index` once and keeps that object, whose memory-mapped files remain readable
    after a save replaces them. `model` is that of `Index.load`.
    """

    def __init__(self, directory: str | os.PathLike[str], model: Model | None = None) -> None:
        self._directory, self._model = Path(directory).expanduser().absolute(), model
        self._signature = get_save_signature(self._directory)  # first, so that no save is missed
        self._failed_signature: object = None
        self.index = Index.load(directory, model)

    @property
    def model(self) -> Model:
        return self.index.model

    @contextmanager
    def watch_directory(self) -> Iterator[None]:
        """Call `reload_if_changed` periodically in a thread, until the block ends."""
        stop_event = threading.Event()

        def poll_directory() -> None:
            while not stop_event.wait(
                _RETRY_INTERVAL_SECONDS if self._failed_signature else _POLL_INTERVAL_SECONDS
            ):
                self.reload_if_changed()

        thread = threading.Thread(target=poll_directory, name="malstm-reload", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()

    def reload_if_changed(self) -> None:
        """Load a new save, and keep the current index if that fails."""
        signature = get_save_signature(self._directory)
        if signature in (None, self._signature):
            return
        try:
            index = Index.load(self._directory, self._model)
            index.search("Build the lookup structures before a request needs them.")
        except (MalstmError, OSError, MemoryError) as error:
            # A copy in progress can finish without changing the signature, so keep trying.
            if signature != self._failed_signature:
                log.warning("Still serving the previous index: %s", error)
            self._failed_signature = signature
            return
        if index.model.fingerprint != self.index.model.fingerprint:
            log.warning(
                "The new index has another model, which only /v1/search uses until a restart."
            )
        self.index, self._signature, self._failed_signature = index, signature, None
        log.info(f"Reloaded the index: {len(index):,} texts.")


def get_current_index(source: Index | IndexReloader | None) -> Index | None:
    return source.index if isinstance(source, IndexReloader) else source
