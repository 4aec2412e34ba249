"""Model download from the Hugging Face Hub."""

import contextlib
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tqdm import tqdm

from malstm.errors import StorageError, import_optional
from malstm.filesystem.manifests import CONFIG_FILE
from malstm.progress import log

_COMMIT_HASH = re.compile("[0-9a-f]{40}")


class _HiddenProgressBar(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})


def read_snapshot[T](
    uri: str,
    file_names: list[str],
    check_config: Callable[[Path], object],
    read: Callable[[Path], T],
) -> T:
    """Download `file_names` from "hf://[models/]org/name[@revision]" and return `read(snapshot)`.

    `check_config` runs before anything but config.json is downloaded, so another library's large
    files are never fetched. The Hub client moves its cached branch reference before it downloads,
    so files are requested by commit, and the reference is moved only after `read` succeeds. A
    failed update therefore leaves the previous snapshot usable.
    """
    hub = import_optional("huggingface_hub", extra="hub")
    repository, revision = _parse_uri(uri)

    def download_files(revision: str | None, names: list[str], **options: Any) -> Path:
        options.setdefault("tqdm_class", _HiddenProgressBar)
        return Path(
            hub.snapshot_download(repository, revision=revision, allow_patterns=names, **options)
        )

    commit = revision if _COMMIT_HASH.fullmatch(revision or "") else None
    try:
        commit = commit or hub.model_info(repository, revision=revision).sha
        check_config(download_files(commit, [CONFIG_FILE]))
        is_quiet = log.level >= logging.WARNING
        snapshot = download_files(
            commit, file_names, tqdm_class=_HiddenProgressBar if is_quiet else None
        )
    except (StorageError, hub.errors.RevisionNotFoundError) as error:
        raise StorageError(f"cannot fetch {uri}: {error}") from error
    except Exception as error:  # the HTTP client has its own exception hierarchy
        try:
            snapshot = download_files(revision, file_names, local_files_only=True)
        except OSError, ValueError:
            raise StorageError(f"cannot fetch {uri}: {error}") from error
        if commit not in (None, snapshot.name):
            log.warning(
                f"Cannot update {uri}, so its cached commit {snapshot.name} is used: {error}"
            )
        return read(snapshot)
    result = read(snapshot)
    if revision != commit:
        with contextlib.suppress(Exception):  # the next load moves the reference
            download_files(revision, file_names)
    return result


def _parse_uri(uri: str) -> tuple[str, str | None]:
    """Return the repository id and the revision, if any."""
    repository, _, revision = uri.partition("://")[2].partition("@")
    if repository.count("/") == 2:
        repository = repository.removeprefix("models/")
    return repository, revision or None
