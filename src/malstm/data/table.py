"""The format-independent table that every reader returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from math import ceil
from typing import Any, BinaryIO, Protocol

from malstm.data.cells import cells_to_texts
from malstm.data.limits import CELL_TOO_LONG_MESSAGE, MAX_CELL_CHARACTERS
from malstm.data.schema.column_names import normalize_name
from malstm.errors import InputError

type Column = str | int
"""A column's case-insensitive name, or its 1-based number."""

type TextColumns = int | tuple[int, ...]
"""The 0-based index of the text column, or the indices of several columns to join."""

type AddedColumns = Mapping[str, Sequence[Any]]
"""Columns to append to the output, by name, with one value per output row."""

SAMPLE_ROWS = 1024


@dataclass(frozen=True)
class Rows:
    """A column-major batch of rows. `lines[i]` is the source line on which row i starts."""

    lines: Sequence[int]
    columns: Sequence[Sequence[Any]]

    def __len__(self) -> int:
        return len(self.lines)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return zip(*self.columns, strict=True)

    def __getitem__(self, span: slice) -> Rows:
        return Rows(self.lines[span], [column[span] for column in self.columns])


class SourceRecords(Protocol):
    """A file's unparsed records, held in memory so that they can be copied unchanged."""

    def can_copy(self, suffix: str, added: AddedColumns) -> bool:
        """Return whether `copy_rows` can produce the format that `suffix` names."""

    def copy_rows(
        self, file: BinaryIO, suffix: str, positions: Sequence[int], added: AddedColumns
    ) -> None:
        """Write the header and the records at `positions`, each extended by `added`."""


class Table:
    """Column names and a single-pass iterator of rows. Cells keep their format's types."""

    def __init__(
        self,
        source: str,
        names: Sequence[str],
        batches: Iterator[Rows],
        *,
        has_header: bool = True,
        header_line: int | None = None,
        unit: str = "line",
    ) -> None:
        """`unit` is what error messages call the numbers in `Rows.lines`."""
        self.source = source
        self.names = list(names)
        self.has_header = has_header
        self.header_line = header_line  # None unless the header is a row of the source
        self.delimiter: str | None = None  # of a CSV or TSV file
        self.encoding = "utf-8"
        self.format_suffix: str | None = None  # of the detected format, such as ".csv"
        # Takes the start line of every row. Valid only while the source is open.
        self.load_records: Callable[[Sequence[int]], SourceRecords] | None = None
        self._unit = unit
        self._remaining_batches = filter(len, batches)
        self._first_batch = next(self._remaining_batches, Rows([], [[] for _ in names]))

    @property
    def is_empty(self) -> bool:
        return not self._first_batch

    @cached_property
    def sample(self) -> list[list[str]]:
        """Up to `SAMPLE_ROWS` leading cells of each column, as text."""
        return [cells_to_texts(column[:SAMPLE_ROWS]) for column in self._first_batch.columns]

    def batches(self, size: int = 16_384) -> Iterator[Rows]:
        """Yield the rows in order, at most `size` per batch."""
        if size < 1:
            raise InputError(f"expected a batch size of 1 or more, got {size}")
        for rows in chain([self._first_batch], self._remaining_batches):
            step = ceil(len(rows) / ceil(len(rows) / size)) if rows else 1  # equal-sized batches
            for start in range(0, len(rows), step):
                yield rows[start : start + step]

    def texts(self, rows: Rows, column: TextColumns) -> list[str]:
        """Return a column of `rows` as text, with "" for a missing value.

        Given several indices, join each row's non-blank cells with a space.
        """
        if isinstance(column, tuple):
            parts = zip(*(self.texts(rows, index) for index in column), strict=True)
            texts = [" ".join(filter(str.strip, cells)) for cells in parts]
            return self._check_text_lengths(rows, column[0], texts)
        cells = rows.columns[column]
        if set(map(type, cells)) == {str}:
            return self._check_text_lengths(rows, column, list(cells))
        for line, cell in zip(rows.lines, cells, strict=True):
            if isinstance(cell, dict | list | tuple) or getattr(cell, "shape", None):
                cause = f"expected one value, got {cell!r:.60}. Put each value in its own row"
                raise self.make_cell_error(line, column, cause)
        return self._check_text_lengths(rows, column, cells_to_texts(cells))

    def _check_text_lengths(self, rows: Rows, column_index: int, texts: list[str]) -> list[str]:
        if max(map(len, texts), default=0) > MAX_CELL_CHARACTERS:
            row = next(i for i, text in enumerate(texts) if len(text) > MAX_CELL_CHARACTERS)
            raise self.make_cell_error(rows.lines[row], column_index, CELL_TOO_LONG_MESSAGE)
        return texts

    def get_column_index(self, column: Column) -> int:
        """Return the 0-based index of `column`. An exact name beats a normalized one."""
        if isinstance(column, str):
            for normalize in (str, normalize_name):
                key = normalize(column)
                indices = [i for i, name in enumerate(self.names) if normalize(name) == key]
                if len(indices) == 1:
                    return indices[0]
                if indices:
                    raise self.make_schema_error(
                        f"several columns are named {column!r}; specify the column by number"
                    )
        number = str(column)
        if number.isdecimal() and len(number) < 10 and 1 <= int(number) <= len(self.names):
            return int(number) - 1
        raise self.make_schema_error(f"there is no column {column!r}")

    def make_schema_error(self, cause: str) -> InputError:
        """Return an error that states `cause` and lists the columns."""
        if self.has_header:
            prefix, names = "Its columns are", self.names
        else:
            prefix = "It has no header, and starts"
            names = [cells[0][:30] if cells else "" for cells in self.sample]
        listing = ", ".join(f"{number}: {name[:40]!r}" for number, name in enumerate(names[:30], 1))
        return InputError(f"{self.source}: {cause}. {prefix} {listing}")

    def make_cell_error(self, line: int, column_index: int, cause: str) -> InputError:
        """Return an error that states `cause` and locates the cell."""
        column = self.format_column(column_index)
        return InputError(f"{self.source}, {self._unit} {line}, column {column}: {cause}")

    def format_column(self, column_index: int) -> str:
        """Return the column's quoted name, or its 1-based number if there is no header."""
        return repr(self.names[column_index][:40]) if self.has_header else str(column_index + 1)


def make_numbered_names(column_count: int) -> list[str]:
    """Return column names for a table without a header."""
    if column_count == 1:
        return ["text"]
    return [f"column{number}" for number in range(1, column_count + 1)]
