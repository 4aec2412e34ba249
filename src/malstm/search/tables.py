"""Indexing the rows of a file, and updating an index from one."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from malstm.data.cells import cell_to_text, to_json_value
from malstm.data.reading import open_texts
from malstm.data.schema.column_names import make_names_unique
from malstm.data.table import Column, Table, TextColumns
from malstm.errors import InputError
from malstm.model import Model
from malstm.progress import log, report_progress
from malstm.search.index import Index
from malstm.search.records import Id, resolve_id
from malstm.search.updates import UpdateCounts


class _FileRows(NamedTuple):
    texts: list[str]
    ids: list[Id]
    metadata: list[dict[str, Any]] | None


def index_file(
    path: str, model: Model | None = None, *, id_column: Column | None = None, **reader_options: Any
) -> Index:
    """Index a file's texts, with its other columns as metadata. Blank texts are skipped.

    Ids are row positions from 0, or the values of `id_column`. `reader_options` are those of
    `open_texts`.
    """
    index = Index(model)
    with open_texts(path, **reader_options) as (table, text_columns):
        for rows in _iter_file_rows(table, text_columns, id_column):
            index.add(*rows)
    return index


def update_from_file(
    index: Index,
    path: str,
    *,
    id_column: Column | None = None,
    sync: bool = False,
    **reader_options: Any,
) -> UpdateCounts:
    """Add or replace a file's rows by id. With `sync`, also remove the rows that it lacks.

    The passages of documents are never removed. The other parameters are those of `index_file`.
    """
    texts, ids, metadata = list[str](), list[Id](), list[dict[str, Any]]()
    with open_texts(path, **reader_options) as (table, text_columns):
        if not sync:
            _check_same_columns(index, table, text_columns, id_column)
        for rows in _iter_file_rows(table, text_columns, id_column):
            texts += rows.texts
            ids += [resolve_id(id, index) for id in rows.ids]
            metadata += rows.metadata or []
    document_paths = set(index.document_paths)
    absent_ids = set(index.ids).difference(ids) if sync else ()
    removed_ids = [id for id in absent_ids if str(id).rpartition("#")[0] not in document_paths]
    return index.update(texts, ids, metadata or None, remove=removed_ids)


def _check_same_columns(
    index: Index, table: Table, text_columns: TextColumns, id_column: Column | None
) -> None:
    """Reject an update whose ids or texts come from what the index holds as mere metadata."""
    if id_column is None:
        raise InputError(
            "--update needs --id, the column that identifies each row. Or use --sync with the "
            "whole file"
        )
    if (row := next(index.get_rows(), None)) is None:
        return
    roles = [("ids", table.get_column_index(id_column), row.id)]
    if isinstance(text_columns, int):
        roles.append(("texts", text_columns, row.text))
    for role, column_index, actual in roles:
        name = table.names[column_index]
        if name in row.metadata and cell_to_text(row.metadata[name]) != str(actual):
            raise InputError(
                f"the {role} of the index are not from the column {name!r}. Pass the --id and "
                "--column that built it, or use --sync with the whole file"
            )


def _iter_file_rows(
    table: Table, text_columns: TextColumns, id_column: Column | None
) -> Iterator[_FileRows]:
    row_count, blank_lines, seen_ids = 0, list[int](), set[Id]()
    id_index = None if id_column is None else table.get_column_index(id_column)
    metadata_columns = {
        name: column_index
        for column_index, name in enumerate(make_names_unique(table.names))
        if column_index not in (text_columns, id_index)
    }
    for rows in table.batches():
        texts = table.texts(rows, text_columns)
        offsets = [offset for offset, text in enumerate(texts) if text.strip()]
        blank_lines += [
            line for line, text in zip(rows.lines, texts, strict=True) if not text.strip()
        ]
        ids: list[Id] = [row_count + offset for offset in offsets]
        if id_index is not None:
            ids = [_to_id(rows.columns[id_index][offset]) for offset in offsets]
            for offset, id in zip(offsets, ids, strict=True):
                if id == "" or id in seen_ids:
                    cause = f"the id {id!r} was used before" if id != "" else "the id is blank"
                    message = f"{cause}. Give each row a unique id"
                    raise table.make_cell_error(rows.lines[offset], id_index, message)
                seen_ids.add(id)
        columns = [_to_json_values(rows.columns[i]) for i in metadata_columns.values()]
        metadata = None
        if cells := list(zip(*columns, strict=True)):
            metadata = [dict(zip(metadata_columns, cells[i], strict=True)) for i in offsets]
        yield _FileRows([texts[offset] for offset in offsets], ids, metadata)
        row_count += len(rows)
        report_progress("texts", row_count)
    if row_count == len(blank_lines):
        raise InputError(f"{table.source} has no texts")
    if blank_lines:
        lines = ", ".join(map(str, blank_lines[:5])) + (", ..." if len(blank_lines) > 5 else "")
        log.warning("%s: skipped %d blank texts (line %s)", table.source, len(blank_lines), lines)


def _to_id(cell: Any) -> Id:
    return cell if type(cell) is int else cell_to_text(cell)


def _to_json_values(column: Iterable[Any]) -> Iterable[Any]:
    return column if set(map(type, column)) <= {str, int} else map(to_json_value, column)
