"""Model serialization: config.json, safetensors files, tokenizer.json and a card. No pickle."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from malstm.errors import StorageError
from malstm.filesystem.atomic_writes import replace_directory
from malstm.filesystem.consistent_reads import read_consistently
from malstm.filesystem.manifests import (
    CONFIG_FILE,
    MAX_CONFIG_BYTES,
    check_file_size,
    get_file_checksums,
    read_config,
    verify_config_checksum,
    verify_file_checksum,
    write_config,
)
from malstm.lstm.weights import Weights
from malstm.persistence.model_format import (
    TENSOR_FILE,
    TENSOR_FILES,
    deserialize_fields,
    serialize_fields,
)
from malstm.progress import log
from malstm.text.tokenizer import Tokenizer

KIND = "malstm model"
FORMAT_VERSION = 2  # version 1 has no cross-encoder and no `hybrid_distance_factor`
BUNDLED_DIRECTORY = Path(__file__).parents[1] / "bundled"
_HUB_PREFIX = "hf://"
_TOKENIZER_FILE = "tokenizer.json"
_CARD_FILE = "README.md"
_GENERATED_CARD_FILE = "README.generated.md"  # written when the user has edited README.md
_CARD_DIGEST_KEY = "card_sha256"
MAX_FILE_BYTES = {
    **dict.fromkeys(TENSOR_FILES, 4_000_000_000),
    _TOKENIZER_FILE: 64_000_000,
    _CARD_FILE: 16_000_000,
}
_CORRUPTION_ERRORS = (
    *(OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError),
    *(RecursionError, SafetensorError),
)


class _LoadedModel(NamedTuple):
    directory: Path
    config: dict[str, Any]  # the parsed config.json
    fields: dict[str, Any]  # the arguments of `Model`


def write_model(path: str | os.PathLike[str], fields: Mapping[str, Any]) -> None:
    """Atomically save the `fields` of a `Model` to the directory `path`."""
    directory = Path(path).expanduser()
    config, tensor_files = serialize_fields(fields)
    contents = {name: safetensors.numpy.save(tensors) for name, tensors in tensor_files.items()}
    contents[_TOKENIZER_FILE] = fields["tokenizer"].to_json().encode()
    checksummed_files = list(contents)  # users may edit the card

    card = (fields["card"] or "# A malstm model\n").encode(errors="backslashreplace")
    edited_card, card_digest = _read_edited_card(directory), None
    if edited_card is None:
        contents[_CARD_FILE], card_digest = card, hashlib.sha256(card).hexdigest()
    elif fields["card"] not in ("", edited_card):
        contents[_GENERATED_CARD_FILE] = card

    header = {"format": KIND, "format_version": FORMAT_VERSION}
    with replace_directory(directory, KIND, [_GENERATED_CARD_FILE]) as staging:
        for name, content in contents.items():
            (staging / name).write_bytes(content)
        write_config(staging, header | config | {_CARD_DIGEST_KEY: card_digest}, checksummed_files)
        for file in staging.iterdir():
            if file.stat().st_size > (limit := MAX_FILE_BYTES.get(file.name, MAX_CONFIG_BYTES)):
                raise StorageError(
                    f"cannot write {directory}: {file.name} is too large to be loaded again "
                    f"(the limit is {limit // 10**6:,} MB)"
                )
    if _GENERATED_CARD_FILE in contents:
        log.warning(
            f"Kept your edited {directory / _CARD_FILE}; this model's card is "
            f"{_GENERATED_CARD_FILE}."
        )


def _read_edited_card(directory: Path) -> str | None:
    """Return the card in `directory` if it differs from the one that `write_model` wrote."""

    def read_if_edited(directory: Path) -> str | None:
        saved_digest = read_config(directory, KIND).get(_CARD_DIGEST_KEY)
        digest = hashlib.sha256((directory / _CARD_FILE).read_bytes()).hexdigest()
        return None if digest == saved_digest else _read_card(directory)

    try:
        return read_consistently(directory, read_if_edited)
    except StorageError, FileNotFoundError:
        return None


def _read_card(directory: Path) -> str:
    return (directory / _CARD_FILE).read_text(encoding="utf-8", errors="replace")


@contextlib.contextmanager
def read_model_fields(source: str | os.PathLike[str] | None) -> Iterator[dict[str, Any]]:
    """Yield the fields of a `Model`. Validation errors in the block become `StorageError` too.

    `source` is a directory, an "hf://" URI, or None for the bundled model.
    """
    directory, config, fields = _read_source(source)
    with _wrap_corruption_errors(directory):
        yield fields
        verify_config_checksum(config)  # last, because validation errors are more specific


def _read_model_files(directory: Path) -> _LoadedModel:
    config = read_config(directory, KIND, FORMAT_VERSION)
    with _wrap_corruption_errors(directory):
        checksums = get_file_checksums(config)  # empty for a model saved by malstm 0.1
    required_files = {TENSOR_FILE, _TOKENIZER_FILE, *checksums}
    has_card = (directory / _CARD_FILE).exists()
    for name, max_bytes in MAX_FILE_BYTES.items():
        if name in required_files or (name == _CARD_FILE and has_card):
            with _wrap_corruption_errors(directory / name):
                check_file_size(directory / name, max_bytes)
    # zlib releases the GIL, so the checksums are computed while the files are parsed.
    with ThreadPoolExecutor(1) as pool:
        verifications = [
            pool.submit(verify_file_checksum, directory / name, checksum)
            for name, checksum in checksums.items()
        ]
        with _wrap_corruption_errors(path := directory / _TOKENIZER_FILE):
            tokenizer = Tokenizer.from_json(path.read_text(encoding="utf-8"))
        tensor_files = {}
        for name in required_files.intersection(TENSOR_FILES):
            with _wrap_corruption_errors(directory / name):
                tensor_files[name] = safetensors.numpy.load_file(directory / name)
    with _wrap_corruption_errors(directory):
        fields = deserialize_fields(config, tensor_files)
        for verification in verifications:
            verification.result()
        card = _read_card(directory) if has_card else ""
    return _LoadedModel(directory, config, fields | {"tokenizer": tokenizer, "card": card})


@contextlib.contextmanager
def _wrap_corruption_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise StorageError(f"cannot read {path}: {error.strerror or error}") from error
    except _CORRUPTION_ERRORS as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise StorageError(f"{path} is corrupt: {cause!s:.300}") from error


def compute_fingerprint(tokenizer: Tokenizer, *encoders: Weights | None) -> str:
    """Return a SHA-256 digest of the vocabulary and the weights of each encoder."""
    digest = hashlib.sha256(json.dumps(tokenizer.pieces).encode())
    for weights in filter(None, encoders):
        for array in weights.get_arrays().values():
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _read_source(source: str | os.PathLike[str] | None) -> _LoadedModel:
    if isinstance(source, str) and source.startswith(_HUB_PREFIX):
        from malstm.persistence.hub import read_snapshot

        check_config = partial(read_config, kind=KIND, max_version=FORMAT_VERSION)
        return read_snapshot(
            source, [CONFIG_FILE, *MAX_FILE_BYTES], check_config, _read_model_files
        )
    directory = BUNDLED_DIRECTORY if source is None else Path(source).expanduser()
    return read_consistently(directory, _read_model_files)
