"""Format detection: opens any source as a `Table`. Every command reads through this module."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypedDict, Unpack

from malstm.data.formats.decoding import TextFile
from malstm.data.formats.decompression import ZIP_SIGNATURE, get_source_name, open_bytes
from malstm.data.formats.delimited import read_delimited_table
from malstm.data.formats.delimiter_detection import is_delimited_table
from malstm.data.formats.frames import MEMORY_SOURCE_NAME, read_memory_table
from malstm.data.formats.grid import build_grid_table, normalize_requested_names
from malstm.data.formats.json_files import JSON_START, JSON_SUFFIXES, read_json_table
from malstm.data.formats.parallel import read_parallel_grids, split_parallel_paths
from malstm.data.formats.plain_text import read_plain_text_table
from malstm.data.table import Column, Table
from malstm.errors import InputError

_DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab")
_PARQUET_SIGNATURE = b"PAR1\x15"
_DOCUMENT_SIGNATURES = (b"\xd0\xcf\x11\xe0", b"%PDF-")


class Layout(TypedDict, total=False):
    """A file's layout options. An omitted or None option is inferred from the file."""

    encoding: str | None
    delimiter: str | None
    header: bool | None
    sheet: str | int | None


def get_format_suffix(path: str | os.PathLike[str]) -> str:
    """Return the suffix that names the format: ".csv" for "Pairs.CSV.gz"."""
    return Path(os.fspath(path).lower().removesuffix(".gz")).suffix


@contextmanager
def open_table(
    source: Any,
    *,
    requested_columns: Sequence[Column | None] = (),
    allow_plain_text: bool = False,
    include_late_keys: bool = True,
    keep_records: bool = False,
    **layout: Unpack[Layout],
) -> Iterator[Table]:
    """Open a path, paths joined by "+", "-" for standard input, or in-memory data.

    `requested_columns` are those that the caller will select; they help to identify the header.
    With `allow_plain_text`, a file holds one text per line unless its suffix or header shows a
    table. Without `include_late_keys`, JSON keys that first occur late are omitted, which saves a
    pass. `keep_records` retains what `Table.load_records` needs. A layout option that does not
    apply to the format is an `InputError`.
    """
    if unknown_names := layout.keys() - Layout.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {unknown_names.pop()!r}")
    header = layout.get("header")
    if not isinstance(source, str | os.PathLike):
        _check_layout_applies(layout, MEMORY_SOURCE_NAME, "in-memory data")
        yield _check_header_option(read_memory_table(source, header=header), header)
        return
    path = os.fspath(source)
    name, suffix, paths = get_source_name(path), get_format_suffix(path), split_parallel_paths(path)
    with ExitStack() as stack:
        file, *parallel_files = files = [stack.enter_context(open_bytes(part)) for part in paths]
        signature = file.read(5)
        if parallel_files:
            _check_layout_applies(layout, name, "parallel files", "encoding")
            texts = [
                TextFile(*pair, layout.get("encoding")) for pair in zip(files, paths, strict=True)
            ]
            table = build_grid_table(name, read_parallel_grids(texts), header=bool(header))
        elif signature == _PARQUET_SIGNATURE or suffix == ".parquet":
            from malstm.data.formats.parquet import read_parquet_table

            _check_layout_applies(layout, name, "a Parquet file")
            table = read_parquet_table(file, name)
        elif signature.startswith(ZIP_SIGNATURE):
            from malstm.data.formats.workbook import read_workbook_table

            _check_layout_applies(layout, name, "a workbook", "sheet")
            table = read_workbook_table(
                file,
                name,
                sheet=layout.get("sheet"),
                header=header,
                requested_columns=requested_columns,
                keep_records=keep_records,
            )
        elif signature.startswith(_DOCUMENT_SIGNATURES):
            raise InputError(
                f"{name} is a legacy or encrypted Office file, or a PDF. Save it as .xlsx without "
                "a password, or as CSV"
            )
        else:
            _check_layout_applies(layout, name, "a text file", "encoding", "delimiter")
            table = _read_text_table(
                file,
                name,
                suffix,
                layout,
                requested_columns,
                allow_plain_text,
                include_late_keys,
                keep_records,
            )
        yield _check_header_option(table, header)


def _read_text_table(
    file: BinaryIO,
    source_name: str,
    suffix: str,
    layout: Layout,
    requested_columns: Sequence[Column | None],
    allow_plain_text: bool,
    include_late_keys: bool,
    keep_records: bool,
) -> Table:
    text = TextFile(file, source_name, layout.get("encoding"))
    delimiter, header = layout.get("delimiter"), layout.get("header")
    allow_plain_text &= suffix not in _DELIMITED_SUFFIXES and delimiter is None and not header
    starts_as_json = not (allow_plain_text and suffix == ".txt") and JSON_START.match(text.head)
    numbers = (int(column[:9]) for column in map(str, requested_columns) if column.isdecimal())
    min_width = max(numbers, default=1)
    requested_names = normalize_requested_names(requested_columns)
    if delimiter is None and (suffix in JSON_SUFFIXES or starts_as_json):
        table = read_json_table(
            text,
            suffix,
            header=header,
            include_late_keys=include_late_keys,
            keep_records=keep_records,
        )
    elif allow_plain_text and (
        (header is False and min_width == 1)
        or not is_delimited_table(text.head, requested_names, min_width)
    ):
        table = read_plain_text_table(text, suffix)
    else:
        table = read_delimited_table(
            text, suffix, delimiter=delimiter, header=header, requested_columns=requested_columns
        )
    table.encoding = text.encoding
    return table


def _check_layout_applies(
    layout: Layout, source_name: str, format_name: str, *applicable_options: str
) -> None:
    for option, value in layout.items():
        if value is not None and option != "header" and option not in applicable_options:
            raise InputError(f"{source_name}: --{option} does not apply to {format_name}")


def _check_header_option(table: Table, header: bool | None) -> Table:
    if header is not None and header != table.has_header and not table.is_empty:
        cause = (
            "--header does not apply, because its columns are numbered"
            if header
            else "--no-header does not apply, because its format names the columns"
        )
        raise InputError(f"{table.source}: {cause}")
    return table
