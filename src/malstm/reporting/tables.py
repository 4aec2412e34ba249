"""Tables of formatted cells, and their alignment in a terminal."""

from collections.abc import Sequence
from typing import NamedTuple

import wcwidth

_PADDING_FUNCTIONS = {"<": wcwidth.ljust, ">": wcwidth.rjust}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def align_columns(rows: Sequence[Sequence[str]], alignments: str) -> list[list[str]]:
    """Pad each cell to its column's display width. `alignments` has "<" or ">" for each column."""
    widths = [max(map(wcwidth.width, column)) for column in zip(*rows, strict=True)]
    return [
        [
            _PADDING_FUNCTIONS[alignment](cell, width)
            for cell, width, alignment in zip(row, widths, alignments, strict=True)
        ]
        for row in rows
    ]


def format_markdown_table(table: Table) -> str:
    header, *rows = align_columns([table.header, *table.rows], "<" * len(table.header))
    separator = ["-" * wcwidth.width(cell) for cell in header]
    lines = (f"| {' | '.join(row)} |" for row in (header, separator, *rows))
    return "\n".join([table.title, "", *lines])
