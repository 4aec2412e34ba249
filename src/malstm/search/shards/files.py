"""Parquet shards: discovery, partition columns, provenance, texts and embeddings."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from malstm.compute.matrices import Floats
from malstm.data.formats.read_errors import wrap_read_errors
from malstm.data.reading import open_texts
from malstm.data.table import Column, Rows, Table
from malstm.errors import InputError, import_optional
from malstm.model import Model, Side
from malstm.search.index_files import MAX_VECTOR_VALUE

StrPath = str | os.PathLike[str]
type TextColumn = str | list[str]  # the cells of several columns are joined
PROVENANCE_KEY = b"malstm"  # schema metadata that records how a shard's embeddings were computed
_SHARD_SUFFIXES = (".parquet", ".parq", ".pq")  # those that Dask reads by default
_BATCH_SIZE = 32_768
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_DIGITS = re.compile("([0-9]+)")
_CANONICAL_INTEGER = re.compile("0|-?[1-9][0-9]{0,17}")


def find_shards(source: StrPath) -> list[Path]:
    """Return the shards of directory `source`, or `source` itself if it is a file."""
    root = Path(source).resolve()
    if root.is_file():
        return [root]
    if not (shards := list_shards(root)):
        raise InputError(f"expected a directory of .parquet files, but found none at {source}")
    return shards


def list_shards(directory: Path) -> list[Path]:
    """Return the Parquet files at any depth, in Dask's natural order: part.2 before part.10."""
    shards = [
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in _SHARD_SUFFIXES
        and path.is_file()
        and not any(map(_is_hidden, path.relative_to(directory).parts))
    ]
    return sorted(shards, key=_compute_natural_sort_key)


def _is_hidden(name: str) -> bool:
    """Spark's rule, under which `_temporary` is hidden but the partition `_id=1` is not."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _compute_natural_sort_key(path: Path) -> tuple[list[str | int], Path]:
    parts = _DIGITS.split(path.as_posix())  # the runs of digits have odd indices
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path


def parse_partition_values(source: StrPath, shards: list[Path]) -> dict[Path, dict[str, Any]]:
    """Return each shard's Hive partition columns, from its `name=value` directories in `source`.

    A column holds integers if all of its values are written as such, and strings otherwise, so
    `zip=00501` keeps its zeros. A column of the same name in the shard takes precedence.
    """
    root = Path(source).resolve()
    partitions: dict[Path, dict[str, Any]] = {shard: {} for shard in shards}
    string_columns = set()
    for shard, values in partitions.items():
        for directory_name in shard.relative_to(root).parts[:-1]:
            name, separator, value = map(unquote, directory_name.partition("="))
            if name and separator:
                values[name] = None if value == _HIVE_NULL else value
                if value != _HIVE_NULL and not _CANONICAL_INTEGER.fullmatch(value):
                    string_columns.add(name)
    for values in partitions.values():
        for name, value in values.items():
            if value is not None and name not in string_columns:
                values[name] = int(value)
    return partitions


def compute_shard_digest(shard: Path, *settings: object) -> str:
    """Return a digest that changes if the shard's name, size or mtime, or `settings`, changes."""
    status = shard.stat()
    components = [shard.name, status.st_size, status.st_mtime_ns, *settings]
    return hashlib.sha256(json.dumps(components).encode()).hexdigest()


def read_schema(shard: Path) -> Any:
    with wrap_read_errors(str(shard), "Parquet"):
        return import_optional("pyarrow.parquet", extra="files").read_schema(shard)


def read_provenance(shard: Path) -> dict[str, Any]:
    """Return the provenance that `embed_shards` recorded in `shard`, or {} if there is none."""
    with wrap_read_errors(str(shard), "Parquet"):
        return {**json.loads((read_schema(shard).metadata or {}).get(PROVENANCE_KEY, "{}"))}


def describe_embedding_source(model: Model, side: Side, column: TextColumn) -> list[TextColumn]:
    """Return a value that is equal for shards whose embeddings were computed the same way."""
    return [model.fingerprint, "query" if model.tied else side, column]


def resolve_text_column(shards: list[Path], column: Column | Sequence[Column] | None) -> TextColumn:
    """Return the name of the text column: `column`, else the embedded one, else inferred."""
    for shard in shards:
        requested = read_provenance(shard).get("column") if column is None else column
        with open_texts(shard, column=requested) as (table, column_index):
            if table.is_empty:
                continue
            if isinstance(column_index, tuple):
                return [table.names[index] for index in column_index]
            return table.names[column_index]
    raise InputError(f"no shard in {shards[0].parent} has any rows")


def list_metadata_columns(shard: Path, column: TextColumn) -> list[str]:
    """Return the names of the columns that become a hit's metadata: all but text and embedding."""
    excluded = (*_list_names(column), read_provenance(shard).get("vector"))
    return [name for name in read_schema(shard).names if name not in excluded]


def iter_text_batches(shard: Path, column: TextColumn) -> Iterator[tuple[Any, list[str]]]:
    """Yield each Arrow record batch of `shard` with its texts."""
    parquet = import_optional("pyarrow.parquet", extra="files")
    table, start = Table(str(shard), read_schema(shard).names, iter(()), unit="row"), 1
    indices = tuple(map(table.get_column_index, _list_names(column)))
    text_columns = indices if len(indices) > 1 else indices[0]
    with (
        wrap_read_errors(str(shard), "Parquet"),
        parquet.ParquetFile(shard, buffer_size=1 << 20) as file,
    ):
        for batch in file.iter_batches(_BATCH_SIZE, use_threads=False):
            cells: list[list[Any]] = [
                batch.column(index).to_pylist() if index in indices else []
                for index in range(batch.num_columns)
            ]
            yield batch, table.texts(Rows(range(start, start + len(batch)), cells), text_columns)
            start += len(batch)


def _list_names(column: TextColumn) -> list[str]:
    return [column] if isinstance(column, str) else column


def read_stored_embeddings(shard: Path, batch: Any, name: str, dimensions: int) -> Floats:
    """Return column `name` of `batch` as float32 (rows, dimensions)."""
    arrow = import_optional("pyarrow", extra="files")
    with wrap_read_errors(str(shard), "Parquet"):
        values = batch.column(name).cast(arrow.list_(arrow.float32(), dimensions)).flatten()
        vectors = values.to_numpy().reshape(len(batch), dimensions)
    if not np.abs(vectors).max(initial=0) < MAX_VECTOR_VALUE:
        raise InputError(
            f"{shard} has a vector with NaN or an out-of-range value. Embed its texts again"
        )
    return vectors
