"""Building a `Table` from rows of cells, as in a CSV file or a worksheet."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import Any

from malstm.data.cells import cell_to_text, cells_to_texts
from malstm.data.limits import check_column_count
from malstm.data.schema.column_names import normalize_name
from malstm.data.schema.header import AmbiguousHeaderError, find_header_index
from malstm.data.table import Column, Rows, Table, make_numbered_names
from malstm.errors import InputError
from malstm.progress import log

type Grid = tuple[Sequence[int], list[Sequence[Any]]]
"""A row-major batch: line numbers, and the row that starts on each."""

HEADER_SAMPLE_ROWS = 200
_STS_BENCHMARK_NAMES = ["genre", "file", "year", "id", "score", "sentence1", "sentence2"]


def build_grid_table(
    source_name: str,
    grids: Iterator[Grid],
    *,
    header: bool | None,
    requested_columns: Sequence[Column | None] = (),
    unit: str = "line",
) -> Table:
    """Skip empty rows, locate the header and check each row's width.

    A row that holds a name from `requested_columns` is the header.
    """
    grids = (kept for grid in grids if (kept := _drop_empty_rows(source_name, grid))[1])
    lines, rows = next(grids, ([], []))
    if not rows:
        return Table(source_name, ["text"], iter(()), has_header=False)
    location = f"{source_name}, {unit}"
    sample = [[cell.strip() for cell in cells_to_texts(row)] for row in rows[:HEADER_SAMPLE_ROWS]]
    if header is None and _is_sts_benchmark(sample[0]):
        # Some of its rows have two extra cells, which credit the source.
        width = len(_STS_BENCHMARK_NAMES)
        truncated = (
            _transpose_grid((numbers, [row[:width] for row in batch]), width, location)
            for numbers, batch in chain([(lines, rows)], grids)
        )
        return Table(source_name, _STS_BENCHMARK_NAMES, truncated)

    header_index = header_line = None
    if header is not False:
        try:
            requested_names = normalize_requested_names(requested_columns)
            header_index = find_header_index(sample, requested_names, is_required=bool(header))
        except AmbiguousHeaderError as error:
            cells = ", ".join(f"{cell!r:.60}" for cell in sample[error.row_index][:10])
            raise InputError(
                f"{location} {lines[error.row_index]}: cannot infer whether {cells} is a header "
                f"or data. {'If it is, remove the rows above it. ' * bool(error.row_index)}"
                "Pass --header or --no-header (in Python, header=True or False) to state whether "
                "the first row is a header"
            ) from None
    if header_index is None:
        names = make_numbered_names(Counter(map(len, sample)).most_common(1)[0][0])
    else:
        header_cells, header_line = sample[header_index], lines[header_index]
        width = max(min(map(len, sample[header_index:])), len(trim_row(header_cells)))
        names = [name or f"column{number}" for number, name in enumerate(header_cells[:width], 1)]
        if header_index:
            log.warning(f"{location} {header_line} is the header; the title above it is skipped")
        lines, rows = lines[header_index + 1 :], rows[header_index + 1 :]
    batches: Iterator[Rows] = (
        _transpose_grid(grid, len(names), location) for grid in chain([(lines, rows)], grids)
    )
    if header_index is not None and len(names) > 1:
        batches = _reject_repeated_header(header_cells[: len(names)], batches, location)
    has_header = header_index is not None
    return Table(
        source_name, names, batches, has_header=has_header, header_line=header_line, unit=unit
    )


def normalize_requested_names(columns: Sequence[Column | None]) -> set[str]:
    """Return the normalized names among `columns`, omitting column numbers."""
    return {normalize_name(c) for c in columns if isinstance(c, str) and not c.isdecimal()}


def trim_row(row: Sequence[Any]) -> Sequence[Any]:
    """Return `row` without its trailing blank cells."""
    end = len(row)
    while end and not cell_to_text(row[end - 1]).strip():
        end -= 1
    return row[:end]


def _is_sts_benchmark(first_row: Sequence[str]) -> bool:
    genres = ("main-captions", "main-forum", "main-forums", "main-news")
    return len(first_row) in (7, 9) and first_row[0] in genres


def _reject_repeated_header(
    header: list[str], batches: Iterator[Rows], location: str
) -> Iterator[Rows]:
    """Concatenated files contain their header more than once."""
    for rows in batches:
        if rows and header[-1] in rows.columns[-1]:
            for line, row in zip(rows.lines, rows, strict=True):
                if [cell.strip("\ufeff ") for cell in cells_to_texts(row)] == header:
                    raise InputError(f"{location} {line}: the header is repeated. Remove this row")
        yield rows


def _drop_empty_rows(source_name: str, grid: Grid) -> Grid:
    lines, rows = grid
    check_column_count(source_name, max(map(len, rows), default=0))
    if all(rows) and all(map(str.strip, cells_to_texts([row[0] for row in rows]))):
        return grid
    mask = [bool(trim_row(row)) for row in rows]
    return list(compress(lines, mask)), list(compress(rows, mask))


def _transpose_grid(grid: Grid, width: int, location: str) -> Rows:
    lines, rows = grid
    if set(map(len, rows)) != {width}:
        for line, row in zip(lines, rows, strict=True):
            if len(row) < width or (len(row) > width and len(trim_row(row)) > width):
                raise InputError(
                    f"{location} {line}: expected {width} cells, got {len(row)}. Look for a "
                    "missing cell or a separator in unquoted text, or name the separator with "
                    "--delimiter"
                )
    return Rows(lines, list(zip(*rows, strict=False))[:width])
