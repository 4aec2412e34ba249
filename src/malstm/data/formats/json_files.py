"""JSON Lines and top-level JSON arrays. Both are read and written as streams."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, compress, repeat
from typing import Any, BinaryIO, Self

from malstm.data.cells import to_json_value
from malstm.data.formats.decoding import RawLines, TextFile, normalize_line_endings
from malstm.data.formats.output import OutputOptions, RowBatch, WriterContext, encode_text
from malstm.data.formats.records import RecordBatch, build_record_table, collect_keys
from malstm.data.limits import MAX_LINE_CHARACTERS
from malstm.data.table import AddedColumns, Table
from malstm.errors import InputError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
JSON_START = re.compile(r'\s*+(?:\[\s*+)??[\[{]\s*+"')

_ARRAY_START = re.compile(r"\s*+\[\s*+")
_ITEM_SEPARATOR = re.compile(r"\s*+,\s*+")
_ARRAY_PER_LINE = re.compile(r"\s*+\[.*\][ \t]*+\n\s*+\[")
_MULTILINE_OBJECT = re.compile(r"\s*+\{ *+\n")


class _SpelledFloat(float):
    """A float that prints as it was written, so that 1.10 is still 1.10 in a CSV file."""

    __slots__ = ("_spelling",)
    _spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number._spelling = spelling
        return number

    def __repr__(self) -> str:
        return self._spelling


def read_json_table(
    text: TextFile, suffix: str, *, header: bool | None, include_late_keys: bool, keep_records: bool
) -> Table:
    """`include_late_keys` costs an extra pass, to find keys that first occur late."""
    if _MULTILINE_OBJECT.match(text.head):
        raise InputError(f"{text.name}: expected JSON Lines or an array of rows, got an object")
    is_array = bool(_ARRAY_START.match(text.head)) and not _ARRAY_PER_LINE.match(text.head)
    decoder = json.JSONDecoder(parse_float=_SpelledFloat if keep_records else None)
    read_batches = partial(_read_array_items if is_array else _read_json_lines, text, decoder)
    keys = collect_keys(text.name, read_batches(warn=False)) if include_late_keys else []
    unit = "item" if is_array else "line"
    table = build_record_table(text.name, read_batches(warn=True), unit, keys, header=header)
    table.format_suffix = ".json" if is_array else ".jsonl"
    table.load_records = lambda numbers: _JsonRecords(text.read_raw_lines(), numbers, table, suffix)
    return table


def _read_json_lines(
    text: TextFile, decoder: json.JSONDecoder, *, warn: bool
) -> Iterator[RecordBatch]:
    for all_numbers, all_lines in text.iter_line_batches(warn=warn):
        stripped = list(map(str.strip, all_lines))
        numbers, lines = list(compress(all_numbers, stripped)), list(filter(None, stripped))
        records = []
        with suppress(ValueError, RecursionError):  # twice as fast as one call per line
            records = decoder.decode("[" + ",\n".join(lines) + "]")
        if len(records) != len(lines):
            records = list(
                map(partial(_parse_line, text.name, decoder), numbers, lines, strict=True)
            )
        if records:
            yield numbers, records


def _parse_line(source_name: str, decoder: json.JSONDecoder, number: int, line: str) -> Any:
    try:
        return decoder.decode(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise InputError(f"{source_name}, line {number}: not valid JSON ({cause})") from error


def _read_array_items(
    text: TextFile, decoder: json.JSONDecoder, *, warn: bool
) -> Iterator[RecordBatch]:
    buffer, item_count, pending_characters = "", 0, 0
    for block in chain(text.iter_blocks(whole_lines=False, warn=warn), [""]):
        buffer, offset, items = buffer + block, 0, list[Any]()
        if block and len(buffer) <= min(4 * pending_characters, MAX_LINE_CHARACTERS):
            continue  # reparsing a long item after every block would take quadratic time
        with suppress(ValueError, RecursionError):  # the item may continue in the next block
            while separator := (_ITEM_SEPARATOR if item_count or items else _ARRAY_START).match(
                buffer, offset
            ):
                item, offset = decoder.raw_decode(buffer, separator.end())
                items.append(item)
        if items:
            yield range(item_count + 1, (item_count := item_count + len(items)) + 1), items
        if (pending_characters := len(buffer := buffer[offset:])) > MAX_LINE_CHARACTERS:
            break
    if "".join(buffer.split(maxsplit=2)) != ("]" if item_count else "[]"):
        cause = "not valid JSON"
        if len(buffer) > MAX_LINE_CHARACTERS:
            cause += f", or over the limit of {MAX_LINE_CHARACTERS:,} characters"
        raise InputError(f"{text.name}, item {item_count + 1}: {cause}: {buffer[:60]!r}")


def _serialize_record(record: dict[str, Any]) -> bytes:
    """Return `record` as one line of JSON, including the line ending."""
    import orjson  # slow to import, and unused by the reader

    try:
        return orjson.dumps(record, to_json_value, orjson.OPT_APPEND_NEWLINE)
    except TypeError:  # orjson rejects lone surrogates and integers beyond 64 bits
        return encode_text(json.dumps(to_json_value(record), ensure_ascii=False) + "\n")


@contextmanager
def open_json_lines_writer(file: BinaryIO, options: OutputOptions) -> WriterContext:
    def write_batch(rows: RowBatch) -> None:
        buffer = io.BytesIO()  # not a list: orjson over-allocates each result by kilobytes
        buffer.writelines(map(_serialize_record, map(dict, map(zip, repeat(options.names), rows))))
        file.write(buffer.getbuffer())

    yield write_batch


@contextmanager
def open_json_array_writer(file: BinaryIO, options: OutputOptions) -> WriterContext:
    separators = chain([b"\n"], repeat(b",\n"))

    def write_batch(rows: RowBatch) -> None:
        for row in rows:
            record = dict(zip(options.names, row, strict=True))
            file.write(next(separators) + _serialize_record(record)[:-1])

    file.write(b"[")
    yield write_batch
    file.write(b"\n]\n")


class _JsonRecords:
    """Copies each record's own text, which preserves key order, absent keys and numerals."""

    def __init__(self, raw: RawLines, numbers: Sequence[int], table: Table, suffix: str) -> None:
        """`numbers` holds the 1-based line or item number of each row."""
        self._raw, self._numbers, self._table, self._suffix = raw, numbers, table, suffix
        self._is_array = table.format_suffix == ".json"
        self._records = _split_array("".join(raw.lines)) if self._is_array else raw.lines

    def can_copy(self, suffix: str, added: AddedColumns) -> bool:
        has_objects = self._table.has_header and self._table.header_line is None
        return suffix in (*JSON_SUFFIXES, self._suffix) and (has_objects or not added)

    def copy_rows(
        self, file: BinaryIO, suffix: str, positions: Sequence[int], added: AddedColumns
    ) -> None:
        numbers = [self._numbers[position] for position in positions]
        if self._table.header_line is not None:
            numbers.insert(0, self._table.header_line)
        records = [self._records[number - 1] for number in numbers]
        if added:
            members = (
                dict(zip(added, row, strict=True)) for row in zip(*added.values(), strict=True)
            )
            records = list(map(_append_members, records, members, strict=True))
        newline = self._raw.newline
        if self._is_array if suffix == self._suffix else suffix == ".json":
            items = ",".join(
                record if self._is_array else newline + record.strip() for record in records
            )
            records = [f"[{items}{newline}]{newline}"]
        elif self._is_array:  # JSON strings hold no raw line breaks, so this changes no value
            lines = (normalize_line_endings(record).split("\n") for record in records)
            records = ["".join(part.strip(" \t") for part in parts) + newline for parts in lines]
        self._raw.write_records(file, records)


def _split_array(text: str) -> list[str]:
    """Return the source text of each item of a valid JSON array, with its leading whitespace."""
    decoder, items, offset = json.JSONDecoder(), list[str](), 0
    while separator := (_ITEM_SEPARATOR if items else _ARRAY_START).match(text, offset):
        if text.startswith("]", separator.end()):
            break
        _, offset = decoder.raw_decode(text, separator.end())
        items.append(text[separator.start() + len(separator[0].rstrip()) : offset])
    return items


def _append_members(record: str, members: dict[str, Any]) -> str:
    """Insert `members` before the closing brace of the JSON object `record`."""
    body = record[: record.rindex("}")].rstrip()
    serialized = _serialize_record(members).decode().rstrip()[1:-1]
    return body + ("" if body.endswith("{") else ",") + serialized + record[len(body) :]
