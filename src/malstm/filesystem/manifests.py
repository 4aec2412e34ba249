"""The config.json that identifies a saved directory and holds the checksums of its files."""

import json
import mmap
import re
import sys
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from malstm.errors import StorageError

CONFIG_FILE = "config.json"  # its "format" key names the kind of directory
MAX_CONFIG_BYTES = 16_000_000
FILE_CHECKSUMS_KEY = "crc32"  # {relative POSIX path: CRC-32}
_CONFIG_CHECKSUM_KEY = "config_crc32"  # of all other keys and values
_RELATIVE_PATH = re.compile(r"\w[\w.-]*+(?:/\w[\w.-]*+)*+")


def check_file_size(path: Path, max_bytes: int) -> Path:
    """Return `path`, or raise `ValueError` unless it is a regular file of at most `max_bytes`."""
    if not path.is_file():
        raise ValueError("it is missing")
    if path.stat().st_size > max_bytes:
        raise ValueError(f"it is over the limit of {max_bytes // 10**6:,} MB")
    return path


def read_config(directory: Path, kind: str, max_version: int = sys.maxsize) -> dict[str, Any]:
    """Parse config.json, whose format must be `kind` in a version up to `max_version`."""
    if not directory.is_dir():
        raise StorageError(f"there is no {kind} at {directory}: no such directory")
    try:
        config = json.loads(check_file_size(directory / CONFIG_FILE, MAX_CONFIG_BYTES).read_bytes())
        actual_kind, version = config["format"], config["format_version"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        if isinstance(error, PermissionError):
            raise StorageError(f"cannot read {error.filename}: {error.strerror}") from error
        raise StorageError(
            f"{directory} is not a {kind}: its {CONFIG_FILE} is missing, invalid or from another "
            "library"
        ) from error
    if actual_kind != kind:
        raise StorageError(f"{directory} holds a {actual_kind!s:.60}, not a {kind}")
    if type(version) is not int or not 1 <= version <= max_version:
        raise StorageError(
            f"{directory} has format version {version!r:.20}, and this malstm reads up to "
            f"{max_version}. Upgrade malstm."
        )
    return config


def write_config(directory: Path, config: Mapping[str, Any], file_names: Iterable[str]) -> None:
    """Write config.json: `config`, the checksums of `file_names`, and a checksum of both."""
    checksums = {name: _compute_file_checksum(directory / name) for name in file_names}
    # The round trip normalizes values, such as integer keys, to what a reader will parse.
    document = json.loads(json.dumps({**config, FILE_CHECKSUMS_KEY: checksums}))
    document[_CONFIG_CHECKSUM_KEY] = _compute_config_checksum(document)
    text = json.dumps(document, indent=1, ensure_ascii=False)
    (directory / CONFIG_FILE).write_bytes(text.encode(errors="backslashreplace"))


def get_file_checksums(config: Mapping[str, Any]) -> dict[str, int]:
    """Return the checksums in `config` by relative path. Raises `ValueError` if malformed."""
    checksums = config.get(FILE_CHECKSUMS_KEY, {})
    if not isinstance(checksums, dict) or not all(map(_RELATIVE_PATH.fullmatch, checksums)):
        raise ValueError(f"expected {FILE_CHECKSUMS_KEY!r} to map relative paths to checksums")
    return checksums


def verify_config_checksum(config: Mapping[str, Any]) -> None:
    """Raise `ValueError` if a value of `config` changed. Older saves have no such checksum."""
    expected = config.get(_CONFIG_CHECKSUM_KEY)
    if expected is not None and expected != _compute_config_checksum(config):
        raise ValueError(f"{CONFIG_FILE} has changed since it was saved (checksum mismatch)")


def verify_file_checksum(path: Path, expected: int) -> None:
    """Raise `ValueError` unless the CRC-32 of the file at `path` is `expected`."""
    if _compute_file_checksum(path) != expected:
        raise ValueError(f"{path.name} has changed since it was saved (checksum mismatch)")


def _compute_config_checksum(config: Mapping[str, Any]) -> int:
    """Checksum the parsed values, so that indentation, key order and line endings may change."""
    values = {key: value for key, value in config.items() if key != _CONFIG_CHECKSUM_KEY}
    return zlib.crc32(json.dumps(values, sort_keys=True).encode())


def _compute_file_checksum(path: Path) -> int:
    if not path.is_file():
        raise ValueError(f"{path.name} is missing")
    if not path.stat().st_size:
        return 0  # an empty file cannot be mapped
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return zlib.crc32(data)
