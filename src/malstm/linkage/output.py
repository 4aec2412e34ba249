"""The columns that a linkage adds to the left table, and reading them back after review."""

import re
from typing import Any

from malstm.data.cells import parse_number
from malstm.data.opening import open_table
from malstm.data.schema.column_names import make_names_unique
from malstm.data.source_table import SourceTable
from malstm.errors import InputError
from malstm.linkage.results import Linkage
from malstm.linkage.tables import LinkTable

_LEFT_POSITION, _RIGHT_POSITION, _VERDICT = "left_position", "right_position", "verdict"
_POSITION = re.compile(r"[0-9]{1,12}(?:\.0+)?")
_SCORE_DIGITS = 4


def build_link_columns(
    linkage: Linkage, right_source: SourceTable, right: LinkTable
) -> dict[str, list[Any]]:
    """Return one value per left row for each added column, with None where there is no row."""
    links = linkage.links
    own_columns: dict[str, list[Any]] = {
        _LEFT_POSITION: [link.left for link in links],
        _RIGHT_POSITION: [link.right for link in links],
        "score": [None if k.right is None else round(k.score, _SCORE_DIGITS) for k in links],
        "runner_up_position": [link.runner_up for link in links],
        "runner_up_score": [
            None if k.runner_up is None else round(k.runner_up_score, _SCORE_DIGITS) for k in links
        ],
        "runner_up_text": [
            None if k.runner_up is None else right.get_text(k.runner_up) for k in links
        ],
        "needs_review": [link.needs_review for link in links],
        _VERDICT: [""] * len(links),
    }
    names = make_names_unique([*own_columns, *(f"right_{name}" for name in right_source.names)])
    right_columns = {}
    for index, name in enumerate(names[len(own_columns) :]):
        cells = right_source.get_column(index)
        right_columns[name] = [None if link.right is None else cells[link.right] for link in links]
    return right_columns | own_columns


def read_reviews(source: Any) -> list[tuple[int, int | None, bool]]:
    """Read the rows that have a verdict. Without that column, every row is a match."""
    reviews = []
    with open_table(source, requested_columns=(_LEFT_POSITION, _RIGHT_POSITION)) as table:
        names = [
            _LEFT_POSITION,
            _RIGHT_POSITION,
            *[_VERDICT] * (_VERDICT in map(str.lower, table.names)),
        ]
        # If the left table had such a column already, the added one got a number.
        indices = [
            max(
                (i for i, other in enumerate(table.names) if re.fullmatch(rf"{name}_\d+", other)),
                default=table.get_column_index(name),
            )
            for name in names
        ]
        for rows in table.batches():
            columns = [list(map(str.strip, table.texts(rows, index))) for index in indices]
            for line, left, right, *verdict in zip(rows.lines, *columns, strict=True):
                if verdict == [""]:
                    continue
                if (answer := parse_number(verdict[0]) if verdict else 1) not in (0, 1):
                    cause = f"expected yes, no or a blank, got {verdict[0]!r:.40}"
                    raise table.make_cell_error(line, indices[2], cause)
                for index, text in zip(indices, (left, right or "0"), strict=False):
                    if not _POSITION.fullmatch(text):
                        cause = f"expected a row position from 0, got {text!r:.40}"
                        raise table.make_cell_error(line, index, cause)
                reviews.append(
                    (int(float(left)), int(float(right)) if right else None, answer == 1)
                )
    if not reviews:
        raise InputError(f"{table.source} has no reviewed rows. Write yes or no under {_VERDICT!r}")
    return reviews
