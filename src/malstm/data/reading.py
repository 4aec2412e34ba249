"""Reading pairs and texts from files and in-memory data. docs/files.md has the rules."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Unpack

from malstm.data.opening import Layout, open_table
from malstm.data.pairs import Pairs
from malstm.data.schema.labels import ScoreParser, parse_class_names
from malstm.data.schema.roles import infer_pair_roles, infer_text_column, infer_text_pair_roles
from malstm.data.table import Column, Rows, Table, TextColumns
from malstm.errors import InputError
from malstm.progress import log

__all__ = ["open_table", "open_texts", "read_pairs", "stream_pairs", "stream_texts"]


def read_pairs(
    source: Any,
    *,
    a: Column | None = None,
    b: Column | None = None,
    label: Column | None = None,
    classes: Column | None = None,
    negative: Column | None = None,
    out_of_scope: bool = False,
    **layout: Unpack[Layout],
) -> Pairs:
    """Read a file, "-" for standard input, a data frame, a Dataset, or a list of rows.

    Columns are given by name or 1-based number; omitted ones are inferred. `classes` reads a
    column as class names even if they are integers. A blank text or an invalid label is an
    `InputError` that names its line. With `out_of_scope`, a missing category, or a blank `b` in
    pairs without labels or negatives, is read as "" and means that `a` has no match.
    """
    if isinstance(source, Pairs):
        return source
    columns = (a, b, label, classes, negative)
    with open_table(source, requested_columns=columns, include_late_keys=False, **layout) as table:
        if table.is_empty:
            raise InputError(f"{table.source} has no rows")
        roles = infer_pair_roles(table, *columns)
        _log_columns(table, roles.to_options())
        allow_blank = out_of_scope and roles.label is roles.classes is roles.negative is None
        first_texts, second_texts, negatives, class_names = (list[str]() for _ in range(4))
        score_parser = None if roles.label is None else ScoreParser(table, roles.label)
        read_second = parse_class_names if roles.is_categorized else _read_stripped_texts
        for rows in table.batches():
            first_texts += _read_stripped_texts(table, rows, roles.a)
            second_texts += read_second(table, rows, roles.b, allow_blank=allow_blank)
            if roles.negative is not None:
                negatives += _read_stripped_texts(table, rows, roles.negative)
            if roles.classes is not None:
                class_names += parse_class_names(table, rows, roles.classes)
            if score_parser:
                score_parser.add_rows(rows)
    scores = score_parser.build_scores() if score_parser else None
    return Pairs(
        first_texts,
        second_texts,
        scores,
        class_names or None,
        negatives or None,
        roles.is_categorized,
    )


def stream_pairs(
    source: Any, *, a: Column | None = None, b: Column | None = None, **layout: Unpack[Layout]
) -> Iterator[Pairs]:
    """Yield the two texts of each row, in batches. Labels are not read."""
    with open_table(source, requested_columns=(a, b), include_late_keys=False, **layout) as table:
        if not table.is_empty:
            roles = infer_text_pair_roles(table, a, b)
            _log_columns(table, roles.to_options())
            for rows in table.batches():
                yield Pairs(
                    _read_stripped_texts(table, rows, roles.a),
                    _read_stripped_texts(table, rows, roles.b),
                )


@contextmanager
def open_texts(
    source: Any,
    *,
    column: Column | Sequence[Column] | None = None,
    default_column: Column | Sequence[Column] | None = None,
    include_late_keys: bool = True,
    keep_records: bool = False,
    **layout: Unpack[Layout],
) -> Iterator[tuple[Table, TextColumns]]:
    """Yield a table with all of its columns, and the 0-based index of its text column.

    If `column` lists several, the index is a tuple, and `Table.texts` joins those columns.
    `default_column` replaces a missing `column`, unless the source has only one column.
    Plain text is a table of one column, "text", with a row for every line.
    """
    columns = _list_columns(default_column if column is None else column)
    with open_table(
        source,
        requested_columns=columns,
        allow_plain_text=column is None,
        include_late_keys=include_late_keys,
        keep_records=keep_records,
        **layout,
    ) as table:
        if columns and (column is not None or len(table.names) > 1):
            indices = tuple(dict.fromkeys(map(table.get_column_index, columns)))
            yield table, indices if len(indices) > 1 else indices[0]
        else:
            index = infer_text_column(table)
            if len(table.names) > 1:
                _log_columns(table, {"column": index})
            yield table, index


def stream_texts(
    source: Any, *, column: Column | Sequence[Column] | None = None, **layout: Unpack[Layout]
) -> Iterator[list[str]]:
    """Yield the texts of a source, in batches.

    In plain text, text i is line i, including blank lines. In a table it is row i below the
    header: a blank cell gives "", and an entirely empty row is skipped.
    """
    with open_texts(source, column=column, include_late_keys=False, **layout) as (
        table,
        text_columns,
    ):
        for rows in table.batches():
            yield table.texts(rows, text_columns)


def _list_columns(columns: Column | Sequence[Column] | None) -> list[Column]:
    if columns is None:
        return []
    return (
        [columns] if isinstance(columns, str) or not isinstance(columns, Sequence) else [*columns]
    )


def _log_columns(table: Table, options: dict[str, int]) -> None:
    """Log the inferred columns as the options that would select them."""
    text = " ".join(f"--{option} {table.format_column(i)}" for option, i in options.items())
    log.info(f"Understood the columns of {table.source} as {text}.")


def _read_stripped_texts(
    table: Table, rows: Rows, column_index: int, *, allow_blank: bool = False
) -> list[str]:
    texts = list(map(str.strip, table.texts(rows, column_index)))
    if not allow_blank and not all(texts):
        cause = "the text is blank. Fill it in, or remove the row"
        raise table.make_cell_error(rows.lines[texts.index("")], column_index, cause)
    return texts
