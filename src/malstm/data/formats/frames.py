"""Building a `Table` from data frames and other in-memory data."""

from collections.abc import Iterable, Mapping
from typing import Any

from malstm.data.formats.records import build_record_table
from malstm.data.table import Rows, Table, make_numbered_names
from malstm.errors import InputError

MEMORY_SOURCE_NAME = "the data"


def read_memory_table(data: Any, *, header: bool | None = None) -> Table:
    """Read a pandas or Polars frame, a Dataset, Arrow data, a mapping of columns, or rows."""
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        frame = data.astype(object).where(data.notna(), None)
        return _build_column_table(
            list(data.columns), [cells.tolist() for _, cells in frame.items()]
        )
    if hasattr(data, "get_columns"):
        data = data.to_dict(as_series=False)
    elif hasattr(data, "to_pydict"):
        data = data.to_pydict()
    elif hasattr(data, "features") and hasattr(data, "to_dict"):
        data = _read_dataset_columns(data)
    if isinstance(data, Mapping):
        if any(isinstance(value, str) or hasattr(value, "features") for value in data.values()):
            raise InputError(f"expected columns of values; select one of {list(data)} or pass rows")
        return _build_column_table(list(data), list(map(_convert_to_list, data.values())))
    if not isinstance(data, Iterable):
        raise InputError(f"expected a path, a frame or a list of rows, got {type(data).__name__}")
    rows = [row.tolist() if hasattr(row, "tolist") else row for row in _convert_to_list(data)]
    batches = iter([(range(len(rows)), rows)])
    return build_record_table(MEMORY_SOURCE_NAME, batches, "position", header=header)


def _convert_to_list(values: Any) -> list[Any]:
    return values.to_pylist() if hasattr(values, "to_pylist") else list(values)


def _read_dataset_columns(dataset: Any) -> dict[str, list[Any]]:
    """Replace `ClassLabel` ids by their names, since the order of the ids carries no meaning."""
    columns = dataset.to_dict()
    for key, feature in dataset.features.items():
        if names := getattr(feature, "names", None):
            columns[key] = list(map(dict(enumerate(names)).get, columns[key]))
    return columns


def _build_column_table(names: list[Any], columns: list[list[Any]]) -> Table:
    lengths = sorted(set(map(len, columns))) or [0]
    if len(lengths) > 1:
        raise InputError(f"expected columns of one length, got lengths {lengths}")
    has_header = any(isinstance(name, str) for name in names)
    return Table(
        MEMORY_SOURCE_NAME,
        list(map(str, names)) if has_header else make_numbered_names(len(names)),
        iter([Rows(range(lengths[0]), columns)]),
        has_header=has_header,
        unit="position",
    )
