"""Reading either side, whether texts or pairs, as batches of columns."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, Unpack

from malstm.contamination.scanner import Columns
from malstm.data.opening import Layout, open_table
from malstm.data.pairs import Pairs
from malstm.data.schema.roles import infer_text_column, infer_text_pair_roles
from malstm.data.table import Column, Table, TextColumns
from malstm.errors import InputError
from malstm.progress import log
from malstm.search.keyword.analyzer import MAX_BATCH_CHARACTERS
from malstm.text.batches import to_text_list

_BATCH_ROWS = 32_768


@contextmanager
def open_text_columns(
    source: Any,
    *,
    column: Column | Sequence[Column] | None = None,
    a: Column | None = None,
    b: Column | None = None,
    preferred_names: Sequence[str] = (),
    keep_records: bool = False,
    **layout: Unpack[Layout],
) -> Iterator[tuple[Table, list[TextColumns]]]:
    """Yield a table, and its text column or the two columns of its pairs.

    Without `column`, `a` or `b`, `preferred_names` apply if the table has them all. Otherwise the
    table holds pairs if no single text column can be inferred.
    """
    if column is not None and not (a is b is None):
        raise InputError("expected either --column, or --a and --b for pairs; got both")
    columns = [] if column is None else [column] if isinstance(column, str | int) else [*column]
    is_inferred = not columns and a is b is None
    with open_table(
        source,
        requested_columns=[*columns, a, b],
        allow_plain_text=is_inferred,
        include_late_keys=keep_records,
        keep_records=keep_records,
        **layout,
    ) as table:
        selected: list[TextColumns]
        if columns:
            selected = [tuple(dict.fromkeys(map(table.get_column_index, columns)))]
        elif not is_inferred:
            selected = _infer_pair_columns(table, a, b)
        else:
            indices = _infer_columns(table, preferred_names)
            if len(table.names) > 1:
                listing = " and ".join(map(table.format_column, indices))
                log.info(f"Reading the texts of {table.source} from column {listing}.")
            selected = [*indices]
        yield table, selected


def _infer_columns(table: Table, preferred_names: Sequence[str]) -> list[int]:
    if preferred_names and table.has_header and set(preferred_names) <= set(table.names):
        return list(map(table.get_column_index, preferred_names))
    try:
        return [infer_text_column(table)]
    except InputError as error:
        try:
            roles = infer_text_pair_roles(table, None, None)
        except InputError:
            raise error from None
        return [roles.a, roles.b]


def _infer_pair_columns(table: Table, a: Column | None, b: Column | None) -> list[TextColumns]:
    roles = infer_text_pair_roles(table, a, b)
    return [roles.a, roles.b]


def iter_table_rows(table: Table, selected: list[TextColumns]) -> Iterator[tuple[str, ...]]:
    for rows in table.batches():
        yield from zip(*(table.texts(rows, column) for column in selected), strict=True)


def iter_rows(data: Any, name: str, **reader_options: Any) -> Iterator[tuple[str, ...]]:
    """Yield the text, or the two texts, of each row of `data`. `name` is for error messages."""
    is_table = isinstance(data, str | os.PathLike | dict) or any(
        hasattr(data, attribute) for attribute in ("columns", "column_names")
    )
    if is_table:
        with open_text_columns(data, **reader_options) as opened:
            yield from iter_table_rows(*opened)
        return
    if reader_options:
        raise InputError(
            f"`{next(iter(reader_options))}` applies only if `{name}` is a file or table"
        )
    if isinstance(data, Pairs):
        data = zip(data.a) if data.categorised else zip(data.a, data.b, strict=True)
    elif hasattr(data, "to_pylist"):
        data = to_text_list(data)
    if not isinstance(data, Iterable) or isinstance(data, bytes):
        raise InputError(
            f"expected `{name}` to be texts, pairs or a table, got {type(data).__name__}"
        )
    width = None
    for position, item in enumerate(data):
        # The third item of a row is its label.
        row = tuple(item[:2]) if isinstance(item, tuple | list) and len(item) <= 3 else (item,)
        width = width or len(row)
        if len(row) != width or not (row and isinstance(row[0], str) and isinstance(row[-1], str)):
            expected = "a pair of strings" if width == 2 else "a string"
            raise InputError(
                f"expected {expected} at position {position} of `{name}`, got {item!r:.60}"
            )
        yield row


def iter_batches(rows: Iterable[tuple[str, ...]]) -> Iterator[Columns]:
    """Group `rows` into batches of bounded size, which do not depend on the source's format."""
    batch, character_count = list[tuple[str, ...]](), 0
    for row in chain(rows, [()]):
        if batch and (
            not row or len(batch) == _BATCH_ROWS or character_count > MAX_BATCH_CHARACTERS
        ):
            yield list(map(list, zip(*batch, strict=True)))
            batch, character_count = [], 0
        batch.append(row)
        character_count += sum(map(len, row))
