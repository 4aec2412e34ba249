"""A table held in memory with its source's own records, so that rows are output unchanged."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import batched, chain
from typing import Any, BinaryIO, Protocol

from malstm.data.cells import cells_to_texts
from malstm.data.formats.output import OutputOptions
from malstm.data.formats.parallel import expand_input_paths
from malstm.data.opening import get_format_suffix
from malstm.data.reading import open_texts
from malstm.data.schema.column_names import make_names_unique
from malstm.data.table import AddedColumns, Table, TextColumns
from malstm.data.writing import get_writer_factory
from malstm.errors import InputError
from malstm.filesystem.atomic_writes import open_atomic_file
from malstm.progress import log

_BATCH_ROWS = 16_384


class SelectionWriter(Protocol):
    def __call__(self, positions: Iterable[int], added: AddedColumns | None = None) -> None:
        """Write the rows at the 0-based `positions`, in that order. Call it once.

        `added` maps the name of each column to append to its values, one per position.
        """


def load_source_table(source: Any, **options: Any) -> SourceTable:
    """Read all of `source`. `options` are those of `open_texts`."""
    with open_texts(source, keep_records=True, **options) as (table, text_columns):
        return SourceTable(table, text_columns)


class SourceTable:
    """`texts[i]` is the text of row i, taken from the columns at the indices `text_columns`."""

    def __init__(self, table: Table, text_columns: TextColumns) -> None:
        """Consume `table`, whose source must still be open."""
        self._table, self._batches = table, list(table.batches())
        self.names = table.names
        self.text_columns = text_columns if isinstance(text_columns, tuple) else (text_columns,)
        self.texts = [text for rows in self._batches for text in table.texts(rows, text_columns)]
        lines = list(chain.from_iterable(rows.lines for rows in self._batches))
        self._records = table.load_records(lines) if table.load_records else None

    def __len__(self) -> int:
        return len(self.texts)

    def get_column(self, index: int) -> list[Any]:
        """Return the cell values of the column at the 0-based `index`."""
        return list(chain.from_iterable(rows.columns[index] for rows in self._batches))

    @contextmanager
    def open_writer(
        self,
        path: str | os.PathLike[str],
        *,
        inputs: Iterable[str | os.PathLike[str]] = (),
        suffix: str | None = None,
    ) -> Iterator[SelectionWriter]:
        """Validate `path` and yield a `SelectionWriter`. The file appears if the block succeeds.

        Output in the source's format copies its records, in its encoding; output in another
        format converts the cell values. `path` must not be one of `inputs`. "-" is standard
        output, in the source's format if that is text and otherwise as TSV.
        """
        path = os.fspath(path)
        if suffix is None and path != "-":
            suffix = get_format_suffix(path)
        if suffix is not None and not (self._records and self._records.can_copy(suffix, {})):
            get_writer_factory(path, suffix)
        with open_atomic_file(path, expand_input_paths(inputs)) as file:
            yield partial(self._write_rows, file, path, suffix)

    def _write_rows(
        self,
        file: BinaryIO,
        path: str,
        suffix: str | None,
        positions: Iterable[int],
        added: AddedColumns | None = None,
    ) -> None:
        positions, added = list(map(int, positions)), added or {}
        added_names = make_names_unique([*self.names, *added])[len(self.names) :]
        added = {
            name: values.tolist() if hasattr(values, "tolist") else list(values)
            for name, values in zip(added_names, added.values(), strict=True)
        }
        for name, values in added.items():
            if len(values) != len(positions):
                raise InputError(f"expected {len(positions)} values in {name!r}, got {len(values)}")
        suffix = suffix or self._get_stdout_suffix(has_added=bool(added))
        encoding = self._select_encoding(path, suffix, added)
        # A headerless source gets a header when columns are added, since those need names.
        lacks_header = bool(added) and not self._table.has_header
        if (
            self._records
            and encoding == self._table.encoding
            and not lacks_header
            and self._records.can_copy(suffix, added)
        ):
            self._records.copy_rows(file, suffix, positions, added)
            return
        # An Excel that saves semicolons in a .csv file opens only semicolons.
        delimiter = "\t" if suffix == ".tsv" else ";" if self._table.delimiter == ";" else ","
        names = make_names_unique([*self.names, *added])
        options = OutputOptions(names, self._table.has_header or bool(added), delimiter, encoding)
        source_columns = map(self.get_column, range(len(self.names)))
        columns = [[column[position] for position in positions] for column in source_columns]
        rows = zip(*columns, *added.values(), strict=True)
        with get_writer_factory(path, suffix)(file, options) as write_batch:
            for batch in batched(rows, _BATCH_ROWS, strict=False):
                write_batch(batch)

    def _get_stdout_suffix(self, *, has_added: bool) -> str:
        suffix = self._table.format_suffix
        if suffix is None or suffix in (".parquet", ".xlsx") or (suffix == ".txt" and has_added):
            return ".tsv"
        return suffix

    def _select_encoding(self, path: str, suffix: str, added: AddedColumns) -> str:
        """Return the source's encoding, unless it cannot represent the output."""
        encoding = self._table.encoding
        is_json_conversion = "json" in suffix and "json" not in (self._table.format_suffix or "")
        if encoding == "utf-8" or is_json_conversion or suffix in (".parquet", ".xlsx"):
            return "utf-8"
        if path == "-" and sys.stdout.isatty():
            return "utf-8"
        try:
            for name, values in added.items():
                "".join([name, *cells_to_texts(values)]).encode(encoding)
        except UnicodeEncodeError:
            log.warning(f"writing {path} as UTF-8, because {encoding} cannot encode {name!r}")
            return "utf-8"
        return encoding
