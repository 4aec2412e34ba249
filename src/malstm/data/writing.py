"""Writing a table atomically, in the format that the path's suffix names."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, BinaryIO

from malstm.data.formats.delimited_output import open_delimited_writer
from malstm.data.formats.json_files import open_json_array_writer, open_json_lines_writer
from malstm.data.formats.output import BatchWriter, OutputOptions
from malstm.data.formats.parallel import expand_input_paths
from malstm.data.formats.parquet import open_parquet_writer
from malstm.data.formats.plain_text import open_plain_text_writer
from malstm.data.formats.workbook_output import open_workbook_writer
from malstm.data.opening import get_format_suffix
from malstm.data.schema.column_names import make_names_unique
from malstm.errors import InputError
from malstm.filesystem.atomic_writes import open_atomic_file

type RowWriter = Callable[[Iterable[Sequence[Any]]], None]
type WriterFactory = Callable[[BinaryIO, OutputOptions], AbstractContextManager[BatchWriter]]

_WRITERS: dict[str, WriterFactory] = {
    ".csv": open_delimited_writer,
    ".tsv": open_delimited_writer,
    ".jsonl": open_json_lines_writer,
    ".ndjson": open_json_lines_writer,
    ".json": open_json_array_writer,
    ".parquet": open_parquet_writer,
    ".xlsx": open_workbook_writer,
    ".txt": open_plain_text_writer,
}


def get_writer_factory(path: str, suffix: str) -> WriterFactory:
    if suffix not in _WRITERS:
        raise InputError(f"expected an output that ends in {', '.join(_WRITERS)}; got {path}")
    return _WRITERS[suffix]


@contextmanager
def table_writer(
    path: str | os.PathLike[str],
    names: Sequence[str],
    *,
    inputs: Iterable[str | os.PathLike[str]] = (),
    suffix: str | None = None,
    header: bool = True,
    delimiter: str | None = None,
) -> Iterator[RowWriter]:
    """Yield a function that writes a batch of rows. The file appears if the block succeeds.

    `path` must not be one of `inputs`. "-" is standard output, as TSV unless `suffix` is given.
    A repeated name gets a number, so that an added column never hides one of the user's.
    `delimiter` replaces the comma in a .csv file.
    """
    path = os.fspath(path)
    suffix = suffix or (".tsv" if path == "-" else get_format_suffix(path))
    open_writer = get_writer_factory(path, suffix)
    delimiter = "\t" if suffix == ".tsv" else delimiter or ","
    options = OutputOptions(make_names_unique(names), header, delimiter, "utf-8")
    with (
        open_atomic_file(path, expand_input_paths(inputs)) as file,
        open_writer(file, options) as write_batch,
    ):

        def write_rows(rows: Iterable[Sequence[Any]]) -> None:
            batch = list(rows)
            if widths := set(map(len, batch)) - {len(names)}:
                raise InputError(f"expected rows of {len(names)} cells, got {widths.pop()}")
            if batch:
                write_batch(batch)

        yield write_rows
