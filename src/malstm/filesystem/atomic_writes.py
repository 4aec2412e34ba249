"""Atomic replacement of files and directories: write to a staging path, sync, then rename."""

import contextlib
import ctypes
import fnmatch
import gzip
import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from malstm.errors import InputError, MalstmError, StorageError
from malstm.filesystem.consistent_reads import read_consistently
from malstm.filesystem.locks import (
    TEMPORARY_PATTERN,
    TEMPORARY_PREFIX,
    get_commit_lock_path,
    hold_lock,
)
from malstm.filesystem.manifests import get_file_checksums, read_config
from malstm.filesystem.permissions import copy_permissions, copy_tree_permissions

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2  # also the value of RENAME_SWAP on macOS
# Staged data is private until it has its final permissions. On Windows, 0o700 would set an access
# control list that the files keep after the rename.
_STAGING_MODE = 0o700 if os.name == "posix" else 0o777


def is_occupied(path: Path) -> bool:
    """Return whether `path` exists and is anything but an empty directory."""
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def check_replaceable(directory: Path, kind: str) -> None:
    """Raise `StorageError` unless `directory` is absent, empty or a saved `kind`, and writable.

    Call it before a long job, so that the job fails early.
    """
    directory = directory.resolve()
    read_consistently(directory, lambda path: _read_existing_config(path, kind))
    if Path.cwd().is_relative_to(directory) or os.path.ismount(directory):
        raise StorageError(
            f"{directory} contains the working directory or is a mount point, so it cannot be "
            "replaced atomically. Choose a subdirectory."
        )
    parent = next(parent for parent in directory.parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise StorageError(f"cannot write {directory}: {parent} is not a writable directory")


def _read_existing_config(directory: Path, kind: str) -> dict[str, Any]:
    """Return the config of the `kind` in `directory`, or {} if it is absent or empty."""
    try:
        return read_config(directory, kind) if is_occupied(directory) else {}
    except StorageError as error:
        raise StorageError(
            f"{directory} exists and is not a {kind}, so it was not modified. Choose another path."
        ) from error


@contextlib.contextmanager
def replace_directory(
    directory: Path,
    kind: str,
    managed_files: Collection[str] = (),
    *,
    precondition: Callable[[dict[str, Any]], None] | None = None,
) -> Iterator[Path]:
    """Yield an empty staging directory that atomically replaces `directory` when the block ends.

    Permissions and the user's own files are preserved. Files that are named in `managed_files`, or
    have a checksum in the existing config.json, are dropped unless they are written again.
    `precondition` is called with the existing config, if any, under the commit lock, and may raise
    to abort the replacement.
    """
    check_replaceable(directory, kind)
    directory = directory.resolve()
    with create_staging_path(directory) as staging:
        staging.mkdir()
        yield staging
        _sync_files(staging.rglob("*"))
        with hold_lock(get_commit_lock_path(directory)):
            config = _read_existing_config(directory, kind)
            if config and precondition:
                precondition(config)
            if not directory.exists():
                staging.rename(directory)
                return
            managed_names = {*managed_files, *os.listdir(staging)}
            with contextlib.suppress(ValueError):  # a corrupt save can still be replaced
                managed_names.update(get_file_checksums(config))
            copy_tree_permissions(directory, staging)
            _copy_user_files(directory, staging, managed_names)
            _exchange_directories(staging, directory)


def _copy_user_files(source: Path, destination: Path, managed_names: set[str]) -> None:
    def list_ignored(parent: str, names: list[str]) -> set[str]:
        temporary_names = set(fnmatch.filter(names, TEMPORARY_PATTERN))
        return temporary_names | managed_names if Path(parent) == source else temporary_names

    def copy_file(source_file: str, destination_file: str) -> None:
        shutil.copy2(source_file, destination_file)
        copy_permissions(Path(source_file), Path(destination_file))
        _sync_files([Path(destination_file)])

    shutil.copytree(source, destination, True, list_ignored, copy_file, dirs_exist_ok=True)


def _sync_files(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.is_file() and not path.is_symlink():
            with path.open("rb" if os.name == "posix" else "rb+") as file:
                os.fsync(file.fileno())


def _exchange_directories(first: Path, second: Path) -> None:
    """Swap two directories, atomically on Linux and macOS. `os` does not wrap these calls."""
    libc: Any = ctypes.CDLL(None) if os.name == "posix" else None
    first_name, second_name = os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2") and not libc.renameat2(
        _AT_FDCWD, first_name, _AT_FDCWD, second_name, _RENAME_EXCHANGE
    ):
        return
    if hasattr(libc, "renamex_np") and not libc.renamex_np(
        first_name, second_name, _RENAME_EXCHANGE
    ):
        return
    # Elsewhere, a crash between the renames leaves the old directory intact at `backup`.
    backup = second.rename(f"{second}.previous-{os.urandom(4).hex()}")
    try:
        first.rename(second)
    except BaseException:
        backup.rename(second)
        raise
    backup.rename(first)


@contextlib.contextmanager
def create_staging_path(target: Path) -> Iterator[Path]:
    """Yield an unused path on the file system of `target`, from which to rename to `target`.

    The path is in a hidden directory with a sibling lock file. If the process is killed, the next
    save to the same parent directory finds the lock free and deletes both.
    """
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned_staging(target.parent)
        staging_directory = target.with_name(f"{TEMPORARY_PREFIX}{os.urandom(6).hex()}.partial")
        with hold_lock(staging_directory.with_suffix(".lock")):
            try:
                staging_directory.mkdir(_STAGING_MODE)
                yield staging_directory / target.name
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)
    except MalstmError, BrokenPipeError:
        raise
    except OSError as error:
        raise StorageError(f"cannot write {target}: {error.strerror or error}") from error


def remove_abandoned_staging(directory: Path) -> None:
    """Delete the staging directories and lock files that killed writers left in `directory`."""
    for lock_path in {path.with_suffix(".lock") for path in directory.glob(TEMPORARY_PATTERN)}:
        # TimeoutError: the writer is alive. PermissionError: the lock belongs to another user.
        with contextlib.suppress(OSError), hold_lock(lock_path, blocking=False):
            shutil.rmtree(lock_path.with_suffix(".partial"), ignore_errors=True)


@contextlib.contextmanager
def open_atomic_file(
    path: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]] = ()
) -> Iterator[Any]:
    """Yield a binary file that atomically replaces `path` when the block ends.

    "-" is standard output, and a ".gz" suffix compresses. Raises `InputError` if `path` is the
    same file as one of `inputs`, in which "-" is standard input.
    """
    path = os.fspath(path)
    if path == "-":
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    if any(_is_same_file(path, source) for source in inputs):
        raise InputError(f"{path} is also the input; choose another name for the output")
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise StorageError(f"cannot write {path}: it exists and is not a plain file")
    with create_staging_path(target) as staging:
        with staging.open("xb") as file:
            if path.lower().endswith(".gz"):
                with gzip.GzipFile("", "wb", 4, file) as compressed:
                    yield compressed
            else:
                yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            copy_permissions(target, staging)
        staging.replace(target)


def _is_same_file(path: str, source: str | os.PathLike[str]) -> bool:
    try:
        status = os.fstat(sys.stdin.fileno()) if os.fspath(source) == "-" else os.stat(source)
        return os.path.samestat(os.stat(path), status)
    except OSError, ValueError, AttributeError:  # a missing file, or no standard input
        return False
