"""Rows as the page displays them. Only the display is truncated, never a download."""

from functools import cached_property
from itertools import accumulate, chain
from typing import Any

from malstm.data.cells import cell_to_text
from malstm.data.schema.column_names import is_id_name
from malstm.server.tables.files import UploadedTable
from malstm.server.tables.messages import replace_surrogates

_MAX_TEXT_CHARACTERS, _MAX_CELL_CHARACTERS = 1000, 80
_MAX_FIELDS = 8


def format_cell(cell: Any, max_characters: int = _MAX_CELL_CHARACTERS) -> str:
    text = cell_to_text(cell)
    return replace_surrogates(text if len(text) <= max_characters else f"{text[:max_characters]}…")


def _compute_row_numbers(upload: UploadedTable) -> list[int]:
    """Number the rows as a spreadsheet does, where a line break in a cell starts no row."""
    if upload.table.format_suffix not in (".csv", ".tsv"):
        return upload.lines
    columns = map(upload.source.get_column, range(len(upload.source.names)))
    rows = chain([upload.source.names], zip(*columns, strict=True))
    offsets = accumulate("".join(filter(None, cells)).count("\n") for cells in rows)
    return [line - offset for line, offset in zip(upload.lines, offsets, strict=False)]


class RowFormatter:
    def __init__(self, upload: UploadedTable) -> None:
        self._upload, source = upload, upload.source
        self._row_numbers = _compute_row_numbers(upload)
        self._other_columns = [
            (format_cell(name), source.get_column(index))
            for index, name in enumerate(source.names)
            if index not in source.text_columns
        ]

    @cached_property
    def _compared_columns(self) -> list[tuple[str, list[Any]]]:
        return [(name, cells) for name, cells in self._other_columns if not is_id_name(name)]

    def format_row(self, position: int) -> dict[str, Any]:
        """Return the row's number, its text, and (name, value) of its first other columns."""
        columns = self._other_columns[:_MAX_FIELDS]
        fields = ((name, format_cell(cells[position])) for name, cells in columns)
        return {
            "position": position,
            "number": self._row_numbers[position],
            "text": format_cell(self._upload.source.texts[position], _MAX_TEXT_CHARACTERS),
            "fields": [(name, value) for name, value in fields if value],
        }

    def list_differing_columns(self, first: int, second: int) -> list[str]:
        """List the other columns, except ids, in which the rows at two positions differ."""
        return [
            name
            for name, cells in self._compared_columns
            if cell_to_text(cells[first]) != cell_to_text(cells[second])
        ][:_MAX_FIELDS]
