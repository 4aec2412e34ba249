"""Plain text, with one text per line."""

from collections.abc import Sequence
from contextlib import contextmanager
from typing import BinaryIO

from malstm.data.cells import cell_to_text
from malstm.data.formats.decoding import RawLines, TextFile
from malstm.data.formats.output import OutputOptions, RowBatch, WriterContext, encode_text
from malstm.data.table import AddedColumns, Rows, Table
from malstm.errors import InputError


def read_plain_text_table(text: TextFile, suffix: str) -> Table:
    """Return a table of one column, "text", with a row for every line, including blank ones."""
    batches = (Rows(numbers, [lines]) for numbers, lines in text.iter_line_batches())
    table = Table(text.name, ["text"], batches, has_header=False)
    table.format_suffix = ".txt"
    table.load_records = lambda _: _LineRecords(text.read_raw_lines(), suffix)
    return table


@contextmanager
def open_plain_text_writer(file: BinaryIO, options: OutputOptions) -> WriterContext:
    if (column_count := len(options.names)) != 1:
        raise InputError(f"a .txt file holds one column, not {column_count}; use .csv or .jsonl")

    def write_batch(rows: RowBatch) -> None:
        text = "\n".join([cell_to_text(row[0]) for row in rows]) + "\n"
        if text.count("\n") != len(rows) or "\r" in text:
            raise InputError("a .txt file cannot hold a text with a line break; use .csv or .jsonl")
        file.write(encode_text(text))

    yield write_batch


class _LineRecords:
    def __init__(self, raw: RawLines, suffix: str) -> None:
        self._raw, self._suffixes = raw, (suffix, ".txt")

    def can_copy(self, suffix: str, added: AddedColumns) -> bool:
        return suffix in self._suffixes and not added

    def copy_rows(
        self, file: BinaryIO, suffix: str, positions: Sequence[int], added: AddedColumns
    ) -> None:
        self._raw.write_records(file, [self._raw.lines[position] for position in positions])
