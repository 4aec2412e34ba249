"""Parsing of a label column into scores or class names."""

import re

import numpy as np
from numpy.typing import NDArray

from malstm.data.cells import is_missing_label, parse_number
from malstm.data.table import Rows, Table

_GROUPED_THOUSANDS = re.compile(r"\s*+[1-9]\d{0,2},\d{3}\s*+")
_INTEGRAL_FLOAT = re.compile(r"\A(-?\d++)\.0\Z")
_MISSING_LABEL_MESSAGE = "the label is missing ({!r}). Fill it in, or remove the row"


def parse_class_names(
    table: Table, rows: Rows, column_index: int, *, allow_blank: bool = False
) -> list[str]:
    """Return the class name of each row. With `allow_blank`, a missing label gives ""."""
    cells = table.texts(rows, column_index)
    # A data frame with a missing value stores the class 2 as 2.0.
    names = {cell: _INTEGRAL_FLOAT.sub(r"\1", cell.strip()) for cell in dict.fromkeys(cells)}
    for cell in filter(is_missing_label, names):
        if not allow_blank:
            cause = _MISSING_LABEL_MESSAGE.format(cell)
            raise table.make_cell_error(rows.lines[cells.index(cell)], column_index, cause)
        names[cell] = ""
    return list(map(names.__getitem__, cells))


class ScoreParser:
    """Parses a numeric label column batch by batch, then validates the column as a whole."""

    def __init__(self, table: Table, column_index: int) -> None:
        self._table, self._column_index = table, column_index
        self._batches: list[NDArray[np.float64]] = []
        self._first_grouped: tuple[int, str] | None = None  # line and cell, such as "1,250"
        self._first_out_of_range: tuple[int, str] | None = None  # line and cell outside [0, 1]
        self._comma_may_group_digits = False

    def add_rows(self, rows: Rows) -> None:
        cells, values = self._table.texts(rows, self._column_index), dict[str, float]()
        for cell in dict.fromkeys(cells):
            if (value := parse_number(cell)) is None:
                cause = (
                    _MISSING_LABEL_MESSAGE.format(cell)
                    if is_missing_label(cell)
                    else f"expected a number or yes/no as the label, got {cell[:60]!r}. Correct "
                    "it, or use --classes if the column holds class names"
                )
                line = rows.lines[cells.index(cell)]
                raise self._table.make_cell_error(line, self._column_index, cause)
            values[cell] = value
            if not self._first_out_of_range and not 0 <= value <= 1:
                self._first_out_of_range = rows.lines[cells.index(cell)], cell
            if "," not in cell:
                self._comma_may_group_digits |= "." in cell or value > 100
            elif not self._first_grouped and _GROUPED_THOUSANDS.fullmatch(cell):
                self._first_grouped = rows.lines[cells.index(cell)], cell
        self._batches.append(np.fromiter(map(values.__getitem__, cells), np.float64, len(cells)))

    def build_scores(self) -> NDArray[np.float64]:
        """Return all scores, with the labels -1 and 1 mapped to 0 and 1."""
        if self._first_grouped and self._comma_may_group_digits:
            line, cell = self._first_grouped
            cause = f"{cell!r} could be a decimal or thousands. Write it without the comma"
            raise self._table.make_cell_error(line, self._column_index, cause)
        scores = np.concatenate(self._batches)
        non_binary_count = np.count_nonzero((scores != 0) & (scores != 1))
        is_nearly_binary = (
            len(scores) >= 50
            and non_binary_count <= max(1, len(scores) // 200)
            and (scores == 0).any()
        )
        if self._first_out_of_range and is_nearly_binary:  # one typo would make the labels graded
            line, cell = self._first_out_of_range
            cause = f"the labels are yes or no, but this is {cell!r}. Correct it, or remove the row"
            raise self._table.make_cell_error(line, self._column_index, cause)
        is_signed_binary = (np.abs(scores) == 1).all() and scores.max() == 1
        return scores.clip(0) if is_signed_binary else scores
