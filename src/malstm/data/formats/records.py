"""Building a `Table` from records: mappings, sequences or bare strings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from malstm.data.cells import cells_to_texts
from malstm.data.limits import check_column_count
from malstm.data.table import SAMPLE_ROWS, Rows, Table, make_numbered_names
from malstm.errors import InputError

type RecordBatch = tuple[Sequence[int], list[Any]]
"""The line or item number of each record, and the records."""

_BATCH_CELLS = 1 << 20  # a few records with many keys widen every row


def collect_keys(source_name: str, batches: Iterable[RecordBatch]) -> list[Any]:
    """Return the union of the records' keys, in order of first occurrence."""
    keys: dict[Any, None] = {}
    for _, records in batches:
        mappings = (record for record in records if isinstance(record, dict | Mapping))
        keys |= dict.fromkeys(chain.from_iterable(mappings))
        check_column_count(source_name, len(keys))
    return list(keys)


def build_record_table(
    source_name: str,
    batches: Iterator[RecordBatch],
    unit: str,
    keys: Sequence[Any] = (),
    *,
    header: bool | None = None,
) -> Table:
    """Every record must have the type of the first. `keys` defaults to those of the first batch.

    With `header`, the first sequence or string holds the column names.
    """
    first_lines, first_records = next(batches, ([], []))
    first_record = first_records[0] if first_records else ""
    keys = keys or collect_keys(source_name, [(first_lines, first_records)])
    is_mapping = isinstance(first_record, Mapping)
    is_sequence = isinstance(first_record, list | tuple)
    width = len(keys) if is_mapping else len(first_record) if is_sequence else 1
    check_column_count(source_name, width)
    if not width:
        raise InputError(f"{source_name}, {unit} {first_lines[0]}: the row is empty")
    record_type: Any = Mapping if is_mapping else (list, tuple) if is_sequence else str

    def transpose_records(lines: Sequence[int], records: list[Any]) -> Rows:
        types = set(map(type, records))
        if is_sequence or not all(issubclass(actual, record_type) for actual in types):
            for line, record in zip(lines, records, strict=True):
                if not isinstance(record, record_type) or (is_sequence and len(record) != width):
                    expected = "named values" if is_mapping else f"{width} value(s)"
                    raise InputError(
                        f"{source_name}, {unit} {line}: expected a row of {expected}, "
                        f"got {record!r:.80}"
                    )
        if is_mapping:
            return Rows(lines, [[record.get(key) for record in records] for key in keys])
        return Rows(lines, list(zip(*records, strict=True)) if is_sequence else [records])

    names, header_line = list(map(str, keys)) if is_mapping else make_numbered_names(width), None
    if header and first_records and not is_mapping:
        names = cells_to_texts(first_record if is_sequence else [first_record])
        header_line, first_lines, first_records = first_lines[0], first_lines[1:], first_records[1:]
    step = max(SAMPLE_ROWS, _BATCH_CELLS // width)
    rows = (
        transpose_records(lines[start : start + step], records[start : start + step])
        for lines, records in chain([(first_lines, first_records)], batches)
        for start in range(0, len(records), step)
    )
    has_header = is_mapping or header_line is not None
    return Table(
        source_name, names, rows, has_header=has_header, header_line=header_line, unit=unit
    )
