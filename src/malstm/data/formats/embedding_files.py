"""Streaming embeddings to a .npy or JSON file."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, repeat
from typing import BinaryIO

import numpy as np
import orjson

from malstm.compute.matrices import Floats
from malstm.data.formats.parallel import expand_input_paths
from malstm.errors import InputError
from malstm.filesystem.atomic_writes import open_atomic_file

_JSON_CHUNK_ROWS = 64  # small enough to stay in the CPU cache


def write_embeddings(
    path: str,
    batches: Iterable[Floats],
    dimensions: int,
    *,
    inputs: Iterable[str | os.PathLike[str]] = (),
) -> None:
    """Write `batches` as .npy, .jsonl or .json. The `path` "-" is JSON Lines on standard output."""
    is_npy = path.lower().endswith(".npy")
    name = ".jsonl" if path == "-" else path.lower().removesuffix(".gz")
    if not is_npy and not name.endswith((".jsonl", ".json")):
        raise InputError(f"expected an output that ends in .npy or .jsonl (or .json), got {path}")
    with open_atomic_file(path, expand_input_paths(inputs)) as file:
        if is_npy:
            _write_npy_header(file, 0, dimensions)  # NumPy pads it, so the row count can grow
            row_count = _write_in_background(partial(_append_array, file), batches)
            file.seek(0)
            _write_npy_header(file, row_count, dimensions)
        elif name.endswith(".jsonl"):
            _write_in_background(partial(_append_json, file, repeat(b"")), batches)
        else:
            file.write(b"[")
            _write_in_background(partial(_append_json, file, chain([b""], repeat(b","))), batches)
            file.write(b"]\n")


def _write_in_background(append: Callable[[Floats], None], batches: Iterable[Floats]) -> int:
    """Overlap writing with encoding, which takes about as long. Return the row count."""
    with ThreadPoolExecutor(1) as executor:
        row_count, pending_write = 0, executor.submit(lambda: None)
        for embeddings in batches:
            pending_write.result()
            pending_write = executor.submit(append, embeddings)
            row_count += len(embeddings)
        pending_write.result()
    return row_count


def _write_npy_header(file: BinaryIO, row_count: int, dimensions: int) -> None:
    header = {"descr": "<f4", "fortran_order": False, "shape": (row_count, dimensions)}
    np.lib.format.write_array_header_1_0(file, header)


def _append_array(file: BinaryIO, embeddings: Floats) -> None:
    file.write(embeddings.astype("<f4", copy=False).data)
    os.fsync(file.fileno())  # per batch, so that the final fsync is short


def _append_json(file: BinaryIO, prefixes: Iterator[bytes], embeddings: Floats) -> None:
    """Write each embedding on its own line, after the next of `prefixes`."""
    option = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    for start in range(0, len(embeddings), _JSON_CHUNK_ROWS):
        chunk = embeddings[start : start + _JSON_CHUNK_ROWS]
        file.write(b"".join([next(prefixes) + orjson.dumps(row, option=option) for row in chunk]))
