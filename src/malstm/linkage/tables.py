"""Selecting the columns of a table, and grouping its identical rows into distinct records."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from malstm.data.cells import cells_to_texts
from malstm.data.opening import open_table
from malstm.data.schema.column_names import ID_NAME_PATTERN
from malstm.data.source_table import SourceTable
from malstm.data.table import Column, Table
from malstm.deduplication.exact import assign_exact_representatives
from malstm.deduplication.placeholders import find_placeholders
from malstm.errors import InputError
from malstm.linkage.terms import Record
from malstm.progress import log
from malstm.text.batches import to_text_list
from malstm.text.repair import repair_texts
from malstm.text.tokenizer import check_texts

type Columns = Column | Sequence[Column] | None

_INTEGER = re.compile(r"0*(\d+)(?:\.0+)?")


class LinkTable(NamedTuple):
    """The cells that are compared, by column, and the block of each row."""

    columns: list[list[str]]
    blocks: list[tuple[str, ...]]

    def get_text(self, row: int) -> str:
        return " ".join(column[row] for column in self.columns if column[row].strip())


class DistinctRecords(NamedTuple):
    """Blank rows belong to no record."""

    records: list[Record]
    blocks: list[tuple[str, ...]]
    rows: list[list[int]]  # of each record
    text_ids: list[int]  # equal, in both tables, for texts that are exact duplicates


def list_columns(columns: Columns) -> list[Column]:
    return [] if columns is None else [columns] if isinstance(columns, str | int) else [*columns]


def read_link_table(
    data: Any, name: str, columns: Columns, block_on: Columns, fallback_columns: Columns = None
) -> LinkTable:
    """Read a sequence of strings, or anything that `open_table` reads except a string."""
    if isinstance(data, str):
        raise InputError(
            f"expected `{name}` to be texts or a table, got one string. For a file, pass a Path"
        )
    is_table = isinstance(data, Mapping) or hasattr(data, "columns") or hasattr(data, "features")
    if isinstance(data, Iterable) and not is_table and getattr(data, "ndim", 1) == 1:
        data = to_text_list(data)
        if any(isinstance(item, str) for item in data):
            if columns is not None or block_on is not None:
                raise InputError(
                    f"`{name}` is a sequence of strings, so it has no columns to select"
                )
            check_texts(data)
            return LinkTable([data], [()] * len(data))
    requested = [*list_columns(columns), *list_columns(block_on)]
    with open_table(data, requested_columns=requested, allow_plain_text=not requested) as table:
        if table.is_empty:
            return LinkTable([[]], [])
        indices, block_indices = select_columns(table, columns, block_on, fallback_columns)
        return build_link_table(SourceTable(table, tuple(indices)), block_indices)


def select_columns(
    table: Table, columns: Columns, block_on: Columns, fallback_columns: Columns = None
) -> tuple[list[int], list[int]]:
    """Return the indices of the compared columns and of the blocking columns.

    Without `columns`, `fallback_columns` apply if the table has them all. Otherwise every column
    is compared except ids, row numbers and the blocking columns.
    """
    block_indices = list(map(table.get_column_index, list_columns(block_on)))
    requested, fallback = list_columns(columns), list_columns(fallback_columns)
    if not requested and fallback and set(fallback) <= set(table.names):
        requested = fallback
    if requested:
        return list(dict.fromkeys(map(table.get_column_index, requested))), block_indices
    indices = [index for index in range(len(table.names)) if index not in block_indices]
    indices = [index for index in indices if not _is_id_column(table, index)] or indices
    if not indices:
        raise table.make_schema_error(
            "every column is a blocking column, so none is left to compare"
        )
    if len(table.names) > 1:
        log.info(
            f"Comparing column {', '.join(map(table.format_column, indices))} of {table.source}."
        )
    return indices, block_indices


def _is_id_column(table: Table, index: int) -> bool:
    cells = table.sample[index]
    is_row_number = any(cells == [str(first + i) for i in range(len(cells))] for first in (0, 1))
    return is_row_number or ID_NAME_PATTERN.fullmatch(table.names[index]) is not None


def build_link_table(source: SourceTable, block_indices: list[int]) -> LinkTable:
    """The compared columns are the text columns of `source`."""

    def read_column(index: int) -> list[str]:
        # pandas turns a column of integers with a missing value into floats.
        cells = source.get_column(index)
        return cells_to_texts(
            [int(c) if isinstance(c, float) and c.is_integer() else c for c in cells]
        )

    keys = [map(_normalize_block_value, repair_texts(read_column(i))) for i in block_indices]
    blocks: list[tuple[str, ...]] = list(zip(*keys, strict=True)) if keys else [()] * len(source)
    return LinkTable(list(map(read_column, source.text_columns)), blocks)


def _normalize_block_value(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return match[1] if (match := _INTEGER.fullmatch(text)) else text


def group_records(left: LinkTable, right: LinkTable) -> tuple[DistinctRecords, DistinctRecords]:
    """Rows of one table and block whose texts are exact duplicates are one record."""
    sides = [list(zip(*map(_clean_cells, table.columns), strict=True)) for table in (left, right)]
    texts = [" ".join(filter(None, record)) for record in chain(*sides)]
    representatives = assign_exact_representatives(texts)
    text_ids = np.where(representatives < 0, np.arange(len(texts)), representatives).tolist()
    results = []
    for records, table, offset in zip(sides, (left, right), (0, len(sides[0])), strict=True):
        groups: dict[tuple[int, tuple[str, ...]], list[int]] = {}
        for row, block in enumerate(table.blocks):
            if texts[offset + row]:
                groups.setdefault((text_ids[offset + row], block), []).append(row)
        results.append(
            DistinctRecords(
                [records[rows[0]] for rows in groups.values()],
                [block for _, block in groups],
                list(groups.values()),
                [text_id for text_id, _ in groups],
            )
        )
    return results[0], results[1]


def _clean_cells(cells: list[str]) -> list[str]:
    """Repair the cells, and blank those that stand for a missing value."""
    pairs = zip(repair_texts(cells), find_placeholders(cells), strict=True)
    return ["" if is_placeholder else cell for cell, is_placeholder in pairs]
