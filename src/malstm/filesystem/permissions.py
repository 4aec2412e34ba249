"""Carrying file permissions over an atomic replacement."""

import contextlib
import os
import stat
from pathlib import Path


def copy_permissions(source: Path, destination: Path) -> None:
    """Give `destination` the mode of `source`, and its group and owner where permitted."""
    status = source.stat()
    if os.name == "posix":
        with contextlib.suppress(OSError):
            os.chown(destination, -1, status.st_gid)
            os.chown(destination, status.st_uid, -1)
    destination.chmod(stat.S_IMODE(status.st_mode))


def copy_tree_permissions(source: Path, destination: Path) -> None:
    """Give each path under `destination` the permissions of its counterpart under `source`.

    A file without a counterpart gets those of the most restricted file that is replaced.
    """
    counterparts = {path: source / path.relative_to(destination) for path in destination.rglob("*")}
    replaced_files = [path for path in counterparts.values() if path.is_file()]
    most_restricted = min(
        replaced_files, key=lambda path: (path.stat().st_mode & 0o077).bit_count(), default=None
    )
    for path, counterpart in counterparts.items():
        if counterpart.exists() and counterpart.is_dir() == path.is_dir():
            copy_permissions(counterpart, path)
        elif most_restricted and path.is_file():
            copy_permissions(most_restricted, path)
    copy_permissions(source, destination)
