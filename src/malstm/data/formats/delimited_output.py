"""Writing CSV and TSV, from cell values or from a source file's own records."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, BinaryIO

from malstm.data.cells import cell_to_text, to_scalar
from malstm.data.formats.decoding import BYTE_ORDER_MARK, RawLines, split_line_ending
from malstm.data.formats.delimiter_detection import NO_DELIMITER, Dialect, make_csv_reader
from malstm.data.formats.formula_escaping import FORMULA_START, FormulaEscaper
from malstm.data.formats.output import OutputOptions, RowBatch, WriterContext, encode_text
from malstm.data.table import AddedColumns, Table

_NUL_THEN_FORMULA_START = re.compile(r"\x00[\s=+\-@＝＋－＠]")


@contextmanager
def open_delimited_writer(file: BinaryIO, options: OutputOptions) -> WriterContext:
    escaper, is_first_batch = FormulaEscaper(), True

    def write_batch(rows: RowBatch) -> None:
        nonlocal is_first_batch
        columns = (_format_column(column, escaper) for column in zip(*rows, strict=True))
        rows = list(zip(*columns, strict=True))
        if is_first_batch and options.has_header:
            rows.insert(0, tuple(_format_column(options.names, escaper)))
        text = _format_rows(rows, options.delimiter)
        # Excel reads UTF-8 only after a byte-order mark, and UTF-16 always needs one.
        is_utf8_csv = options.encoding == "utf-8" and options.delimiter != "\t"
        is_wide = options.encoding.startswith(("utf-16", "utf-32"))
        if is_first_batch and (is_wide or (is_utf8_csv and not text.isascii())):
            text = BYTE_ORDER_MARK + text
        file.write(encode_text(text, options.encoding))
        is_first_batch = False

    yield write_batch
    write_batch([])
    escaper.log_count()


def _format_rows(rows: Iterable[Iterable[Any]], delimiter: str) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return buffer.getvalue()


def _format_column(column: Sequence[Any], escaper: FormulaEscaper) -> Iterable[Any]:
    types = set(map(type, column))
    if types <= {int, float, type(None)}:
        return column
    if types == {str} and not _NUL_THEN_FORMULA_START.search("\0" + "\0".join(column)):
        return column
    # A float subclass may carry its source spelling, which `to_scalar` would discard.
    values = (cell if isinstance(cell, float) else to_scalar(cell) for cell in column)
    return [escaper.get_prefix(value) + value if type(value) is str else value for value in values]


class DelimitedRecords:
    """Copies records byte for byte, except that formulas are escaped."""

    def __init__(
        self, raw: RawLines, start_lines: Sequence[int], dialect: Dialect, table: Table, suffix: str
    ) -> None:
        """`start_lines` holds the 1-based line of each row, and `suffix` is the source's."""
        self._raw, self._start_lines, self._dialect = raw, start_lines, dialect
        self._table, self._suffixes = table, (suffix, table.format_suffix)
        # A spreadsheet splits even a single-column file on its format's delimiter.
        delimiter = re.escape(table.delimiter or ("\t" if table.format_suffix == ".tsv" else ","))
        start = FORMULA_START.pattern
        self._possible_formula = re.compile(rf'{start}(?<![^{delimiter}"\s\0]{start})')
        spaces = " *+" if dialect.skip_initial_space else ""
        quoted_field = rf'{spaces}"(?:[^"]++|"")*+"|' if dialect.quotes == "syntax" else ""
        self._field = re.compile(rf"(?<![^{delimiter}])(?:{quoted_field}[^{delimiter}]*+)")

    def can_copy(self, suffix: str, added: AddedColumns) -> bool:
        table, dialect = self._table, self._dialect
        can_extend = (
            dialect.delimiter != NO_DELIMITER
            and dialect.quotes != "literal"
            and table.has_header == (table.header_line is not None)
        )
        return suffix in self._suffixes and (can_extend or not added)

    def copy_rows(
        self, file: BinaryIO, suffix: str, positions: Sequence[int], added: AddedColumns
    ) -> None:
        escaper, header_line = FormulaEscaper(), self._table.header_line
        lines = [self._start_lines[position] for position in positions]
        added_rows = list(zip(*added.values(), strict=True))
        if header_line is not None:
            lines, added_rows = [header_line, *lines], [tuple(added), *added_rows]
        records = list(map(self._get_record, lines))
        if added:
            records = list(map(self._append_fields, records, added_rows, strict=True))
        first_line = header_line or next(iter(self._start_lines), 1)
        preamble = self._raw.lines[: first_line - 1]  # a title or a "sep=" directive
        records = [self._escape_formulas(record, escaper) for record in preamble + records]
        self._raw.write_records(file, records)
        escaper.log_count()

    def _get_record(self, line: int) -> str:
        """Return the record that starts on `line`, with any continuation lines."""
        lines, dialect = self._raw.lines, self._dialect
        if dialect.quotes != "syntax" or '"' not in lines[line - 1]:
            return lines[line - 1]
        reader = make_csv_reader(
            map(lines.__getitem__, range(line - 1, len(lines))),
            delimiter=dialect.delimiter,
            skipinitialspace=dialect.skip_initial_space,
        )
        next(reader)
        return "".join(lines[line - 1 : line - 1 + reader.line_num])

    def _append_fields(self, record: str, values: Sequence[Any]) -> str:
        """Insert `values` after the last column, before any trailing empty fields."""
        content, line_ending = split_line_ending(record)
        *_, last_field = islice(self._field.finditer(content), len(self._table.names))
        texts = (encode_text(cell_to_text(to_scalar(value))).decode() for value in values)
        fields = _format_rows([["", *texts]], self._dialect.delimiter).removesuffix("\n")
        return content[: last_field.end()] + fields + content[last_field.end() :] + line_ending

    def _escape_formulas(self, record: str, escaper: FormulaEscaper) -> str:
        if not self._possible_formula.search(record):
            return record

        def escape_field(match: re.Match[str]) -> str:
            field = match[0]
            unpadded = field.lstrip(" ") if self._dialect.skip_initial_space else field
            if not unpadded.startswith('"'):
                return escaper.get_prefix(field) + field
            start = len(field) - len(unpadded) + 1
            return field[:start] + escaper.get_prefix(field[start:].rstrip('"')) + field[start:]

        content, line_ending = split_line_ending(record)
        return self._field.sub(escape_field, content) + line_ending
