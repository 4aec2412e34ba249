"""Finding the document files under the paths that a user gives."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from malstm.errors import InputError, StorageError
from malstm.filesystem.manifests import CONFIG_FILE, read_config
from malstm.search.documents.reading import DOCUMENT_SUFFIXES, get_suffix
from malstm.search.index_files import KIND

type Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_SKIPPED_PREFIXES = (".", "~$")  # hidden files, and the lock files of Office
_SKIPPED_NAMES = ("node_modules", "__MACOSX")


def validate_paths(paths: Paths) -> list[Path]:
    is_collection = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
    items: list[Any] = list(paths) if is_collection else [paths]  # type: ignore[arg-type]
    for item in items:
        if not isinstance(item, str | os.PathLike) or item == "":
            raise InputError(f"expected the path of a file or a directory, got {item!r:.60}")
    if not items:
        raise InputError("expected at least one file or directory")
    return [Path(os.path.expanduser(item)) for item in items]


def iter_document_paths(root: Path, exclude: Sequence[str]) -> Iterator[Path]:
    """Yield the documents under the directory `root`, in sorted order.

    Hidden entries, saved indexes, and links that lead out of `root` are skipped. So is an entry
    whose path below `root` matches a glob of `exclude`, from the right.
    """
    resolved_root = root.resolve()

    def is_included(path: Path) -> bool:
        return not (
            path.name.startswith(_SKIPPED_PREFIXES)
            or path.name in _SKIPPED_NAMES
            or any(_matches_glob(path.relative_to(root), pattern) for pattern in exclude)
            or (path.is_symlink() and not path.resolve().is_relative_to(resolved_root))
        )

    for directory, directory_names, file_names in root.walk(on_error=_raise_listing_error):
        if CONFIG_FILE in file_names and _is_saved_index(directory):
            directory_names.clear()
            continue
        directory_names[:] = sorted(n for n in directory_names if is_included(directory / n))
        for name in sorted(file_names):
            path = directory / name
            if get_suffix(name) in DOCUMENT_SUFFIXES and is_included(path) and path.is_file():
                yield path


def _matches_glob(path: Path, pattern: str) -> bool:
    return path.full_match(Path("**", pattern))


def _is_saved_index(directory: Path) -> bool:
    with suppress(StorageError):
        return bool(read_config(directory, KIND))
    return False


def _raise_listing_error(error: OSError) -> None:
    """Skipping the directory would remove its documents from the index."""
    raise InputError(f"cannot list {error.filename}: {error.strerror}") from error
