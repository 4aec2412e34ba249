"""Parquet, which needs the "files" extra."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from types import ModuleType
from typing import Any, BinaryIO

from malstm.data.cells import cell_to_text, to_scalar
from malstm.data.formats.output import OutputOptions, RowBatch, WriterContext, encode_text
from malstm.data.formats.read_errors import wrap_read_errors
from malstm.data.limits import check_column_count, check_compression_ratio
from malstm.data.table import AddedColumns, Rows, Table
from malstm.errors import import_optional

_BATCH_ROWS = 16_384
_BATCH_BYTES = 1 << 24
_PANDAS_METADATA_KEY = b"pandas"


def _import_arrow(module: str = "pyarrow") -> ModuleType:
    return import_optional(module, extra="files")


def read_parquet_table(file: BinaryIO, source_name: str) -> Table:
    with wrap_read_errors(source_name, "Parquet"):
        reader = _import_arrow("pyarrow.parquet").ParquetFile(file, buffer_size=1 << 20)
        schema, metadata = reader.schema_arrow, reader.metadata
        check_column_count(source_name, len(schema.names))
        row_groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        row_count = sum(group.num_rows for group in row_groups)
        byte_count = sum(group.total_byte_size for group in row_groups)
        check_compression_ratio(source_name, file_size := file.seek(0, 2), byte_count)
        # `total_byte_size` counts a repeated value once, so also extrapolate from the first rows.
        if first_batch := next(reader.iter_batches(32, use_threads=False), None):
            byte_count = max(byte_count, row_count * first_batch.nbytes // len(first_batch))
        check_compression_ratio(source_name, file_size, max(byte_count, 16 * row_count))
        index_name, index_values = _get_range_index(schema, row_count)
    batch_size = min(_BATCH_ROWS, max(1, _BATCH_BYTES * row_count // max(byte_count, 1)))

    def iter_batches() -> Iterator[Rows]:
        start = 0
        with wrap_read_errors(source_name, "Parquet"):
            for batch in reader.iter_batches(batch_size, use_threads=False):
                stop = start + batch.num_rows
                columns: list[Sequence[Any]] = [_LazyColumn(c, source_name) for c in batch.columns]
                if index_name is not None:
                    columns.append(index_values[start:stop])
                yield Rows(range(start + 1, stop + 1), columns)
                start = stop

    def load_records(_: Sequence[int]) -> _ParquetRecords:
        with wrap_read_errors(source_name, "Parquet"):
            codec = row_groups[0].column(0).compression if row_groups and schema else "SNAPPY"
            return _ParquetRecords(_materialize_range_index(reader.read(use_threads=False)), codec)

    names = schema.names if index_name is None else [*schema.names, index_name]
    table = Table(source_name, names, iter_batches(), unit="row")
    table.format_suffix, table.load_records = ".parquet", load_records
    return table


class _LazyColumn(Sequence[Any]):
    """An Arrow array converted to Python on first access. Unused columns may hold embeddings."""

    def __init__(self, array: Any, source_name: str) -> None:
        self._array, self._source_name = array, source_name

    @cached_property
    def _values(self) -> list[Any]:
        array = self._array
        with wrap_read_errors(self._source_name, "Parquet"):
            if getattr(array.type, "unit", None) == "ns":  # Python's types stop at microseconds
                with suppress(ValueError):
                    return array.cast(_get_microsecond_type(array.type)).to_pylist()
                return array.cast("string").to_pylist()
            return array.to_pylist()

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return _LazyColumn(self._array[key], self._source_name)
        return self._values[key]


def _get_microsecond_type(nanosecond_type: Any) -> Any:
    arrow = _import_arrow()
    if arrow.types.is_timestamp(nanosecond_type):
        return arrow.timestamp("us", nanosecond_type.tz)
    return arrow.duration("us") if arrow.types.is_duration(nanosecond_type) else arrow.time64("us")


def _get_range_index(schema: Any, row_count: int) -> tuple[str | None, range]:
    """Return the name and values of the pandas RangeIndex, which is stored only as metadata.

    The name is None for the default index and for one that does not match `row_count`.
    """
    match (schema.pandas_metadata or {}).get("index_columns"):
        case [{"kind": "range", "name": name, "start": start, "stop": stop, "step": step}]:
            values = range(start, stop, step)
            is_default = name is None and values == range(row_count)
            if len(values) == row_count and not is_default:
                is_usable = name is not None and str(name) not in schema.names
                return str(name) if is_usable else "__index_level_0__", values
    return None, range(0)


def _materialize_range_index(table: Any) -> Any:
    """Store a non-default RangeIndex as a column, so that it survives the selection of rows."""
    field_name, values = _get_range_index(table.schema, len(table))
    if field_name is None:
        return table
    metadata = table.schema.pandas_metadata
    metadata["columns"].append(
        {
            "name": metadata["index_columns"][0]["name"],
            "field_name": field_name,
            "pandas_type": "int64",
            "numpy_type": "int64",
            "metadata": None,
        }
    )
    metadata["index_columns"] = [field_name]
    table = table.append_column(field_name, _import_arrow().array(values, "int64"))
    return table.replace_schema_metadata(
        table.schema.metadata | {_PANDAS_METADATA_KEY: json.dumps(metadata)}
    )


class _ParquetRecords:
    """Copies Arrow rows, which preserves column types and schema metadata."""

    def __init__(self, table: Any, codec: str) -> None:
        self._table = table
        self._codec = codec if codec in ("GZIP", "BROTLI", "ZSTD") else "SNAPPY"

    def can_copy(self, suffix: str, added: AddedColumns) -> bool:
        return suffix == ".parquet"

    def copy_rows(
        self, file: BinaryIO, suffix: str, positions: Sequence[int], added: AddedColumns
    ) -> None:
        arrow = _import_arrow()
        try:
            table = self._table.take(arrow.array(positions, "int64"))
        except arrow.ArrowNotImplementedError:  # `take` has no kernel for the view types
            slices = (self._table.slice(position, 1) for position in positions)
            table = arrow.concat_tables([self._table.slice(0, 0), *slices]).combine_chunks()
        for name, values in added.items():
            table = table.append_column(name, _build_array(values))
        _import_arrow("pyarrow.parquet").write_table(table, file, compression=self._codec)


def _build_array(cells: Sequence[Any]) -> Any:
    """Return an Arrow array of the type that holds all of `cells` exactly, or else of strings."""
    arrow = _import_arrow()
    types = set(map(type, cells)) - {type(None)}
    # Inference would convert the other values to match a string or boolean among them.
    if len(types) == 1 or not types & {str, bytes, bool}:
        for arrow_type in (None, "uint64") if types == {int} else (None,):
            with suppress(arrow.ArrowException, OverflowError, UnicodeEncodeError):
                array = arrow.array(cells, arrow_type)
                if "struct<>" not in str(array.type):  # Parquet has no empty struct
                    return array
    return _build_string_array(cells)


def _build_string_array(cells: Sequence[Any]) -> Any:
    texts = [None if cell is None else encode_text(cell_to_text(to_scalar(cell))) for cell in cells]
    return _import_arrow().array(texts, "string")


@contextmanager
def open_parquet_writer(file: BinaryIO, options: OutputOptions) -> WriterContext:
    """A column's type is known only after the last batch, so batches are spooled to disk."""
    arrow = _import_arrow()
    spooled_batches: list[tuple[Any, int]] = []  # the schema and byte count of each
    with tempfile.TemporaryFile() as spool:

        def write_batch(rows: RowBatch) -> None:
            arrays = list(map(_build_array, zip(*rows, strict=True)))
            batch = arrow.record_batch(arrays, options.names)
            spooled_batches.append((batch.schema, spool.write(batch.serialize())))

        def iter_spooled_batches() -> Iterator[Any]:
            # Arrow gets bytes, not `spool`: it misreads the mode that Python 3.15 reports for it.
            spool.seek(0)
            for batch_schema, byte_count in spooled_batches:
                yield arrow.ipc.read_record_batch(spool.read(byte_count), batch_schema)

        yield write_batch
        types = [
            _unify_types([schema.field(index).type for schema, _ in spooled_batches])
            for index in range(len(options.names))
        ]
        for batch in iter_spooled_batches():  # a promoted type may not hold every value
            for index, array in enumerate(batch.columns):
                try:
                    array.cast(array.type if types[index] is None else types[index])
                except arrow.ArrowException:
                    types[index] = None
        field_types = ["string" if arrow_type is None else arrow_type for arrow_type in types]
        schema = arrow.schema(list(zip(options.names, field_types, strict=True)))
        with _import_arrow("pyarrow.parquet").ParquetWriter(file, schema) as writer:
            for batch in iter_spooled_batches():
                arrays = [
                    _build_string_array(array.to_pylist())
                    if arrow_type is None
                    else array.cast(arrow_type)
                    for array, arrow_type in zip(batch.columns, types, strict=True)
                ]
                writer.write_table(arrow.table(arrays, schema=schema))


def _unify_types(types: list[Any]) -> Any:
    """Return the Arrow type to which all of `types` promote, or None if there is none."""
    arrow = _import_arrow()
    if set(types) == {arrow.int64(), arrow.uint64()}:
        return arrow.uint64()
    schemas = [arrow.schema([("column", arrow_type)]) for arrow_type in (arrow.null(), *types)]
    with suppress(arrow.ArrowException):
        return arrow.unify_schemas(schemas, promote_options="permissive").types[0]
    return None
