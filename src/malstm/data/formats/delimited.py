"""Reading CSV and TSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any

from malstm.data.formats.decoding import TextFile, count_line_breaks
from malstm.data.formats.delimiter_detection import (
    NO_DELIMITER,
    SEPARATOR_DIRECTIVE,
    Dialect,
    detect_delimiter,
    make_csv_reader,
    measure_modal_width,
    parse_delimiter_option,
    sample_rows,
)
from malstm.data.formats.grid import Grid, build_grid_table
from malstm.data.limits import CELL_TOO_LONG_MESSAGE, MAX_LINE_CHARACTERS
from malstm.data.table import Column, SourceRecords, Table
from malstm.errors import InputError

_BATCH_CHARACTERS = 1 << 20
_OPENING_QUOTE = re.compile(r'"(?<![^\t\r\n]")')
_UNCLOSED_QUOTE_MESSAGE = (
    "a cell opens with a quote that does not close at its end. Put the whole cell in quotes, "
    'and double ("") the quotes inside it'
)


def read_delimited_table(
    text: TextFile,
    suffix: str,
    *,
    delimiter: str | None,
    header: bool | None,
    requested_columns: Sequence[Column | None],
) -> Table:
    delimiter = (
        detect_delimiter(text.head) if delimiter is None else parse_delimiter_option(delimiter)
    )
    dialect = _detect_dialect(text, delimiter)
    grids = _read_grids(text, dialect)
    if SEPARATOR_DIRECTIVE.match(text.head):
        lines, rows = next(grids)
        grids = chain([(lines[1:], rows[1:])], grids)
    table = build_grid_table(text.name, grids, header=header, requested_columns=requested_columns)
    is_tsv = delimiter == "\t" or (delimiter == NO_DELIMITER and suffix in (".tsv", ".tab"))
    table.format_suffix = ".tsv" if is_tsv else ".csv"
    table.delimiter = None if delimiter == NO_DELIMITER else delimiter

    def load_records(lines: Sequence[int]) -> SourceRecords:
        from malstm.data.formats.delimited_output import DelimitedRecords  # slow to import

        return DelimitedRecords(text.read_raw_lines(), lines, dialect, table, suffix)

    table.load_records = load_records
    return table


def _detect_dialect(text: TextFile, delimiter: str) -> Dialect:
    if delimiter not in ("\t", NO_DELIMITER):
        # Hand-typed files have a space after each delimiter, which would hide an opening quote.
        has_spaces = delimiter != " " and all(
            f"{delimiter} " in line and f'{delimiter}"' not in line and line[0] != '"'
            for line in text.head.split("\n", 20)[:20]
            if line
        )
        return Dialect(delimiter, "syntax", has_spaces)
    if not any(map(_OPENING_QUOTE.search, text.iter_blocks(warn=False))):
        return Dialect(delimiter, "absent")
    return Dialect(delimiter, "syntax" if _parses_with_quotes(text, delimiter) else "literal")


def _parses_with_quotes(text: TextFile, delimiter: str) -> bool:
    """Spreadsheets quote TSV cells, but in most published datasets quotes are literal.

    Quotes are syntax only if the whole file parses that way and no cell spans complete rows.
    """
    width, _ = measure_modal_width(sample_rows(text.head, delimiter))
    try:
        for lines, rows in _parse_quoted_grids(text, Dialect(delimiter, "syntax"), warn=False):
            if width > 1 and not isinstance(lines, range):
                for row in rows:
                    min_tab_count = max(width, len(row)) - 1
                    row_lines = "\t".join(row).split("\n")
                    if sum(line.count("\t") >= min_tab_count for line in row_lines) > 1:
                        return False
    except InputError:
        return False
    return True


def _read_grids(text: TextFile, dialect: Dialect) -> Iterator[Grid]:
    if dialect.quotes == "syntax":
        return _parse_quoted_grids(text, dialect)
    return (
        (numbers, [line.split(dialect.delimiter) for line in lines])
        for numbers, lines in text.iter_line_batches()
    )


def _parse_quoted_grids(text: TextFile, dialect: Dialect, *, warn: bool = True) -> Iterator[Grid]:
    rows: list[Sequence[Any]] = []
    start_line, buffered_characters = 1, 0  # of the current batch

    def iter_blocks() -> Iterator[Iterable[str]]:
        nonlocal buffered_characters
        for block in text.iter_blocks(warn=warn):
            if buffered_characters > MAX_LINE_CHARACTERS:
                raise csv.Error("a row is over the limit")
            buffered_characters += len(block)
            yield io.StringIO(block, newline="")

    reader = make_csv_reader(
        chain.from_iterable(iter_blocks()),
        delimiter=dialect.delimiter,
        skipinitialspace=dialect.skip_initial_space,
        strict=True,
    )
    try:
        while True:
            for row in reader:
                rows.append(row)
                if buffered_characters > _BATCH_CHARACTERS:
                    break
            if not rows:
                return
            stop_line = reader.line_num + 1
            if stop_line - start_line == len(rows):
                yield range(start_line, stop_line), rows
            else:
                yield _compute_start_lines(start_line, rows)[:-1], rows
            start_line, buffered_characters, rows = stop_line, 0, []
    except csv.Error as error:
        is_too_long = "limit" in str(error)
        cause = (
            f"{CELL_TOO_LONG_MESSAGE}, or close its quote"
            if is_too_long
            else _UNCLOSED_QUOTE_MESSAGE
        )
        line = _compute_start_lines(start_line, rows)[-1]
        raise InputError(f"{text.name}, line {line}: {cause}") from error


def _compute_start_lines(first_line: int, rows: list[Sequence[Any]]) -> list[int]:
    """Return the line on which each row starts, followed by the line after the last row."""
    line_counts = (count_line_breaks(",".join(row)) + 1 for row in rows)
    return list(accumulate(line_counts, initial=first_line))
