"""Reading an uploaded file and writing its rows. Either is on disk only during that call."""

import base64
import codecs
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, cast

from pydantic import Field

from malstm.data.formats.decompression import open_bytes
from malstm.data.opening import open_table
from malstm.data.source_table import SourceTable
from malstm.data.table import AddedColumns, Rows, Table
from malstm.errors import InputError
from malstm.progress import report_progress
from malstm.server import settings as limits
from malstm.server.fields import RequestModel
from malstm.server.tables.messages import TEMPORARY_PREFIX

_UNSAFE_NAME_CHARACTER = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*\ud800-\udfff]')
_FILE_NAME = re.compile(r"(?P<stem>.*?)(?P<suffix>\.[a-z]\w{0,9})??(?P<gzip>\.gz)?", re.IGNORECASE)
_MAX_STEM_BYTES = 150  # File systems allow 255 for the whole name.
_BATCH_ROWS = 4096
_BINARY_SUFFIXES = (".xlsx", ".parquet")
_LIMIT_ADVICE = "Split it, or use the command line, which has no such limit"

type _Option = Annotated[str, Field(min_length=1, max_length=100)] | None


class UploadedFile(RequestModel):
    """A file with its reading options. An option that is None is inferred."""

    name: str = Field(max_length=1024)
    content: str = Field(description="The file's bytes, in base64.", repr=False)
    columns: list[Annotated[int, Field(ge=0)]] = Field([], fail_fast=True)  # 0-based
    header: bool | None = None
    sheet: _Option = None
    encoding: _Option = None
    delimiter: _Option = None


@dataclass(frozen=True)
class UploadedTable:
    """`table` is consumed, and `source` has its rows. Row i starts on line `lines[i]`."""

    name: str
    table: Table
    source: SourceTable
    lines: list[int]
    has_byte_order_mark: bool

    def export_rows(
        self, label: str, positions: Iterable[int], added: AddedColumns | None = None
    ) -> dict[str, str]:
        """Return the `name` and base64 `content` of a file in the source's format.

        Plain text cannot hold added columns, so it becomes CSV.
        """
        stem, name_suffix, gzip_suffix = _split_file_name(self.name)
        suffix = self.table.format_suffix or ".csv"
        if added and suffix == ".txt":
            suffix = name_suffix = ".csv"
        elif suffix in _BINARY_SUFFIXES or not name_suffix:
            name_suffix = suffix
        report_progress("writing", 0)
        with _create_temporary_path(f"{stem}-{label}{name_suffix}{gzip_suffix}") as path:
            with self.source.open_writer(path, suffix=suffix) as write_rows:
                write_rows(positions, added)
            content = path.read_bytes()
        if self.has_byte_order_mark and not gzip_suffix and suffix in (".csv", ".tsv"):
            # The writer omits it when it adds a header. Excel needs it to recognize UTF-8.
            content = codecs.BOM_UTF8 + content.removeprefix(codecs.BOM_UTF8)
        return {"name": path.name, "content": base64.b64encode(content).decode()}


def load_upload(upload: UploadedFile) -> UploadedTable:
    """Read `upload` within the limits. The texts are those of `upload.columns`."""
    report_progress("reading", 0)
    name = "".join(_split_file_name(upload.name))
    content = _decode_content(name, upload.content)
    with _create_temporary_path(name) as path:
        path.write_bytes(content)
        _check_decompressed_size(path)
        # The selected columns are no hint here, so that every request infers the same layout.
        layout = upload.model_dump(include={"header", "sheet", "encoding", "delimiter"})
        with open_table(path, allow_plain_text=True, keep_records=True, **layout) as table:
            if table.is_empty:
                raise InputError(f"{name} has no rows")
            columns = tuple(dict.fromkeys(upload.columns))
            if (last_index := max(columns, default=0)) >= len(table.names):
                raise table.make_schema_error(f"there is no column {last_index + 1}")
            limited_table = _LimitedTable(name, table)
            source = SourceTable(cast(Table, limited_table), columns)
            return UploadedTable(
                name, table, source, limited_table.lines, content.startswith(codecs.BOM_UTF8)
            )


class _LimitedTable:
    """A proxy of `table` that stops reading at the first limit, and records each row's line."""

    def __init__(self, name: str, table: Table) -> None:
        self._name, self._table, self.lines = name, table, list[int]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)

    def batches(self) -> Iterator[Rows]:
        character_count = 0  # Parquet and .xlsx store a repeated text once.
        for rows in self._table.batches(_BATCH_ROWS):
            self.lines += rows.lines
            row_count = len(self.lines)
            character_count += sum(map(_count_characters, rows.columns))
            _check_limit(self._name, row_count, limits.MAX_TABLE_ROWS, "rows")
            _check_limit(self._name, row_count * len(rows.columns), limits.MAX_TABLE_CELLS, "cells")
            _check_limit(self._name, character_count, limits.MAX_DECOMPRESSED_BYTES, "characters")
            report_progress("reading", row_count)
            yield rows

    def texts(self, rows: Rows, columns: tuple[int, ...]) -> list[str]:
        """A preview or an export selects no column, and then every text is blank."""
        return self._table.texts(rows, columns) if columns else [""] * len(rows)


def _split_file_name(name: str) -> tuple[str, str, str]:
    """Return a stem that is safe in a path, the format's suffix, and ".gz" or ""."""
    match = _FILE_NAME.fullmatch(_UNSAFE_NAME_CHARACTER.sub("_", name))
    assert match is not None
    stem = match["stem"].encode()[:_MAX_STEM_BYTES].decode(errors="ignore").strip(". ")
    return stem or "table", match["suffix"] or "", (match["gzip"] or "").lower()


@contextmanager
def _create_temporary_path(name: str) -> Iterator[Path]:
    """Yield a path in a new private directory, which is deleted when the block ends."""
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX) as directory:
        yield Path(directory, name)


def _decode_content(name: str, encoded_content: str) -> bytes:
    try:
        content = base64.b64decode(encoded_content, validate=True)
    except ValueError as error:
        raise InputError(f"expected the `content` of {name} in base64") from error
    _check_limit(name, len(content), limits.MAX_FILE_BYTES, "bytes")
    return content


def _check_decompressed_size(path: Path) -> None:
    max_bytes = limits.MAX_DECOMPRESSED_BYTES
    with open_bytes(str(path)) as file:
        byte_count = 0
        while byte_count <= max_bytes and (chunk := file.read(1 << 20)):
            byte_count += len(chunk)
        _check_limit(path.name, byte_count, max_bytes, "bytes when decompressed")
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as workbook:
            byte_count = sum(member.file_size for member in workbook.infolist())
        _check_limit(path.name, byte_count, max_bytes, "bytes when decompressed")


def _count_characters(cells: Sequence[object]) -> int:
    return sum(len(cell) for cell in cells if isinstance(cell, str | bytes))


def _check_limit(name: str, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise InputError(f"{name} is over the limit of {limit:,} {unit}. {_LIMIT_ADVICE}")
