"""Reading a saved directory that another process may be replacing."""

import contextlib
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path

from malstm.errors import StorageError
from malstm.filesystem.locks import get_commit_lock_path, hold_lock
from malstm.filesystem.manifests import CONFIG_FILE

_MAX_ATTEMPTS = 100
_is_reading = ContextVar("is_reading", default=False)


def read_consistently[T](directory: Path, read: Callable[[Path], T]) -> T:
    """Return `read(directory)`, with every file read from the same save.

    The first attempt takes no lock, so read-only directories work. If a save replaced `directory`
    during an attempt, the next one holds the commit lock, provided that it can be created. A
    nested call reads a subdirectory, which the outer call already covers.
    """
    if _is_reading.get():
        return read(directory)
    for attempt in range(_MAX_ATTEMPTS):
        with contextlib.ExitStack() as stack:
            stack.enter_context(_is_reading.set(True))
            if attempt:
                with contextlib.suppress(OSError):
                    stack.enter_context(hold_lock(get_commit_lock_path(directory)))
            signature = get_save_signature(directory)
            try:
                result = read(directory)
            except OSError:
                # Without an atomic exchange, `directory` is briefly absent during a commit.
                is_committing = not (attempt or signature) and _has_commit_lock(directory)
                if not is_committing and get_save_signature(directory) == signature:
                    raise
            else:
                if get_save_signature(directory) == signature:
                    return result
    raise StorageError(
        f"{directory} was replaced during each of {_MAX_ATTEMPTS} attempts to read it"
    )


def _has_commit_lock(directory: Path) -> bool:
    return get_commit_lock_path(directory).exists()


def get_save_signature(directory: Path) -> tuple[int, int] | None:
    """Return a value that changes with every save, or None if there is no config.json."""
    try:
        status = (directory / CONFIG_FILE).stat()
    except OSError, ValueError:
        return None
    return status.st_ino, status.st_ctime_ns
