"""Inference of a text file's delimiter, and of whether it is a table at all."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, Literal, NamedTuple

from malstm.data.cells import is_short_name
from malstm.data.formats.grid import HEADER_SAMPLE_ROWS
from malstm.data.limits import MAX_CELL_CHARACTERS
from malstm.data.schema.column_names import is_common_name
from malstm.data.schema.header import (
    MAX_TITLE_ROWS,
    AmbiguousHeaderError,
    TextRows,
    count_role_names,
    find_header_index,
)
from malstm.errors import InputError

NO_DELIMITER = "\ud800"
"""The delimiter of a single-column file: a lone surrogate, which never occurs in decoded text."""

SEPARATOR_DIRECTIVE = re.compile(r'"?sep=([^"\r\n])"?\1*+(?=[\r\n])')
"""Excel's optional first line, such as "sep=;"."""

_DELIMITERS = "\t;|,"  # commas come last and lose ties, being common in prose and numbers
_DELIMITER_ALIASES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";"}


class Dialect(NamedTuple):
    delimiter: str
    quotes: Literal["syntax", "literal", "absent"]  # the meaning of a quote that opens a cell
    skip_initial_space: bool = False


def parse_delimiter_option(option: str) -> str:
    if len(delimiter := _DELIMITER_ALIASES.get(option, option)) != 1 or delimiter in '"\r\n':
        raise InputError(f"expected one character or 'tab' for --delimiter, got {option!r}")
    return delimiter


def detect_delimiter(head: str) -> str:
    """Return the delimiter that splits the rows of `head` most consistently."""
    if directive := SEPARATOR_DIRECTIVE.match(head):
        return directive[1]
    samples = {delimiter: sample_rows(head, delimiter) for delimiter in _DELIMITERS}
    for delimiter, rows in samples.items():
        if rows and count_role_names(rows[0]) >= 2:
            return delimiter
    consistencies = {}
    for delimiter, rows in samples.items():
        width, fraction = measure_modal_width(rows)
        if width > 1 and not _is_single_column(head, rows, delimiter):
            consistencies[delimiter] = fraction
    if consistencies.get("\t", 0) >= 0.5:
        return "\t"
    return max(consistencies, key=consistencies.__getitem__, default=NO_DELIMITER)


def is_delimited_table(head: str, requested_names: Collection[str], min_width: int) -> bool:
    """Return whether text without a table suffix, such as a pipe, is a table rather than lines.

    It is if it has a header, or if the caller needs `min_width` > 1 columns and it has them.
    """
    delimiter = detect_delimiter(head)
    rows = sample_rows(head, delimiter)
    width, fraction = measure_modal_width(rows)
    if width < 2:
        return False
    if 1 < min_width <= width and fraction == 1:
        return True
    try:
        header_index = find_header_index(rows, requested_names)
    except AmbiguousHeaderError as error:
        header_index = error.row_index  # building the table reports the ambiguity
    if header_index is None or len(header := rows[header_index]) != width:
        return False
    if count_role_names(header) >= 2:
        return True
    is_prose = f"{delimiter} ".join(header) in head  # such as "Hello, world"
    return not is_prose and measure_modal_width(rows[header_index:])[1] >= 0.8


def sample_rows(head: str, delimiter: str) -> list[list[str]]:
    """Leniently parse the leading non-empty rows of `head`, and strip their cells."""
    reader = make_csv_reader(
        head.split("\n", HEADER_SAMPLE_ROWS)[:HEADER_SAMPLE_ROWS],
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL,
        skipinitialspace=delimiter != " ",
    )
    return [cells for row in reader if any(cells := [cell.strip() for cell in row])]


def measure_modal_width(rows: TextRows) -> tuple[int, float]:
    """Return the most frequent cell count, and the fraction of `rows` that have it."""
    counts = Counter(map(len, rows))
    width = max(counts, key=lambda width: (counts[width], width), default=1)
    return width, counts[width] / max(1, len(rows))


def make_csv_reader(lines: Iterable[str], **dialect: Any) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    return csv.reader(lines, **dialect)


def _is_single_column(head: str, rows: TextRows, delimiter: str) -> bool:
    """Return whether `delimiter` is a character in the texts of a single column.

    A CSV writer quotes commas only, so such texts hold unquoted semicolons, bars and tabs.
    """
    first_row = rows[0]
    if len(first_row) > 1:
        is_ragged = any(len(row) == 1 for row in rows)
        is_header = all(map(is_short_name, first_row)) and delimiter.join(first_row) in head
        return delimiter in ";|" and is_ragged and not is_header
    # The first row is either the column's name or a title above a wider table.
    wide_index = next(index for index, row in enumerate(rows) if len(row) > 1)
    if wide_index >= MAX_TITLE_ROWS:
        return True
    wide_row = rows[wide_index]
    if count_role_names(wide_row) >= 2 or head.partition("\n")[2].startswith("\n"):
        return False
    if count_role_names(first_row) or is_common_name(first_row[0]) or first_row[0] == "0":
        return True
    is_header = all(map(is_short_name, wide_row)) and bool(
        not is_short_name(first_row[0])
        or count_role_names(wide_row)
        or any(map(is_common_name, wide_row))
    )
    return delimiter in ";|" and not is_header
