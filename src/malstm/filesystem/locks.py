"""Inter-process locks. The operating system releases the locks of a process that dies."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

TEMPORARY_PREFIX = ".malstm-"  # followed by 12 hexadecimal digits, and .lock or .partial
TEMPORARY_PATTERN = TEMPORARY_PREFIX + "[0-9a-f]" * 12 + ".*"


@contextlib.contextmanager
def hold_lock(lock_path: Path, *, blocking: bool = True) -> Iterator[None]:
    """Hold an exclusive lock on the file `lock_path`, which is deleted on release.

    Raises `TimeoutError` if `blocking` is false and the lock is already held.
    """
    from filelock import FileLock

    with FileLock(lock_path, blocking=blocking, poll_interval=0.005):
        try:
            yield
        finally:
            # POSIX: a waiter detects the unlinked inode and opens the path again.
            # Windows: unlinking an open file fails, and filelock deletes it on release.
            with contextlib.suppress(OSError):
                lock_path.unlink()


def get_commit_lock_path(directory: Path) -> Path:
    """Return the sibling lock file that is held while `directory` is replaced."""
    directory = directory.resolve()
    digest = hashlib.sha256(os.fsencode(directory.name.casefold())).hexdigest()
    return directory.parent / f"{TEMPORARY_PREFIX}{digest[:12]}.lock"
