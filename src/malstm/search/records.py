"""The id, text and metadata that an index stores for each embedding."""

import json
import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from malstm.errors import InputError, StorageError
from malstm.search.filters import MetadataColumn

Id = int | str
type Metadata = Mapping[str, Any] | Iterable[Mapping[str, Any] | None]

# Starts JSON that orjson cannot read exactly: integers beyond 64 bits, or lone surrogates.
_EXTENDED_JSON_PREFIX = b" "
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,99})(?:\.0)?")  # pandas writes 7.0 beside a blank cell


@dataclass(frozen=True, slots=True)
class Hit:
    """A search result. `score` is on the model's scale."""

    id: Id
    text: str
    score: float
    metadata: dict[str, Any] = field(hash=False)


@dataclass(eq=False)
class ByteStrings:
    """A column of byte strings: those in `data` between `offsets`, followed by `appended`."""

    data: NDArray[np.uint8] = field(default_factory=lambda: np.empty(0, np.uint8))
    offsets: NDArray[np.int64] = field(default_factory=lambda: np.zeros(1, np.int64))
    appended: list[bytes] = field(default_factory=list)

    @staticmethod
    def from_arrays(data: NDArray[Any], offsets: NDArray[Any], count: int) -> ByteStrings:
        """Wrap loaded arrays, or raise `ValueError` unless they describe `count` strings."""
        if not (
            data.dtype == np.uint8
            and offsets.dtype == np.int64
            and (data.ndim, offsets.shape) == (1, (count + 1,))
            and (offsets[0], offsets[-1]) == (0, len(data))
            and (offsets[:-1] <= offsets[1:]).all()
        ):
            raise ValueError(f"expected {count + 1} sorted int64 offsets from 0 to {data.size}")
        return ByteStrings(data, offsets)

    def __getitem__(self, row: int) -> bytes:
        saved_count = len(self.offsets) - 1
        if row >= saved_count:
            return self.appended[row - saved_count]
        return self.data[self.offsets[row] : self.offsets[row + 1]].tobytes()

    def to_arrays(self) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Return all strings as `data` and `offsets`."""
        ends = len(self.data) + np.fromiter(map(len, self.appended), np.int64).cumsum()
        new_data = np.frombuffer(b"".join(self.appended), np.uint8)
        return np.concatenate([self.data, new_data]), np.concatenate([self.offsets, ends])


@dataclass(eq=False)
class Records:
    """Append-only columns. A removed row leaves `row_by_id` at once, and the rest on compaction."""

    ids: list[Id] = field(default_factory=list)
    texts: ByteStrings = field(default_factory=ByteStrings)
    metadata: ByteStrings = field(default_factory=ByteStrings)
    next_id: int = 0  # greater than every integer id ever assigned
    fields: tuple[str, ...] = ()  # every metadata key ever added, in order of first use
    _columns: dict[str, MetadataColumn] = field(default_factory=dict)

    @cached_property
    def row_by_id(self) -> dict[Id, int]:
        return {id: row for row, id in enumerate(self.ids)}

    def allocate_ids(self, ids: list[Id] | None, count: int) -> list[Id]:
        """Return `ids` if none is in use or, if `ids` is None, the next `count` integers."""
        new_ids = list[Id](range(self.next_id, self.next_id + count)) if ids is None else ids
        if conflicts := self.row_by_id.keys() & new_ids:
            raise InputError(f"the id {conflicts.pop()!r} is already in the index. Remove it first")
        return new_ids

    def append(self, ids: list[Id], texts: list[str], metadata: PackedMetadata) -> None:
        self.row_by_id.update(zip(ids, range(len(self.ids), len(self.ids) + len(ids)), strict=True))
        self.ids += ids
        self.texts.appended += [text.encode(errors="surrogatepass") for text in texts]
        self.metadata.appended += metadata.items
        self.fields = tuple(dict.fromkeys(self.fields + metadata.fields))
        successors = (id + 1 for id in ids if isinstance(id, int))
        self.next_id = max(self.next_id + len(ids), max(successors, default=0))

    def select_rows(self, rows: list[int]) -> Records:
        texts, metadata = (
            ByteStrings(appended=[column[row] for row in rows])
            for column in (self.texts, self.metadata)
        )
        return Records([self.ids[row] for row in rows], texts, metadata, self.next_id, self.fields)

    def get_text(self, row: int) -> str:
        return self.texts[row].decode(errors="surrogatepass")

    def get_column(self, name: str) -> MetadataColumn:
        """Return the values of one metadata field, parsing only the rows added since last time."""
        column = self._columns.setdefault(name, MetadataColumn())
        new_rows = range(column.row_count, len(self.ids))
        column.extend([self.build_hit(row, 0).metadata.get(name) for row in new_rows])
        return column

    def build_hit(self, row: int, score: float) -> Hit:
        try:
            text = self.get_text(row)
            metadata = parse_metadata(self.metadata[row])
        except (ValueError, TypeError, RecursionError) as error:
            raise StorageError(f"the index is corrupt at id {self.ids[row]!r}: {error}") from error
        return Hit(self.ids[row], text, score, metadata)


def validate_ids(ids: Id | Iterable[Id], count: int | None = None) -> list[Id]:
    """Return `ids` as a list of unique strings or integers, of length `count` if given."""
    is_collection = isinstance(ids, Iterable) and not isinstance(ids, str | bytes)
    items: list[Any] = list(ids) if is_collection else [ids]  # type: ignore[arg-type]
    if not set(map(type, items)) <= {int, str}:
        items = [item.item() if isinstance(item, np.generic) else item for item in items]
        for position, item in enumerate(items):
            if type(item) is bool or not isinstance(item, Id):
                raise InputError(
                    f"expected a string or an integer as id {position}, got {item!r:.60}"
                )
    if count is not None and len(items) != count:
        raise InputError(f"expected an id for each of {count} texts, got {len(items)}")
    if len(set(items)) < len(items):
        [(duplicate, occurrences)] = Counter(items).most_common(1)
        raise InputError(f"expected unique ids, got {duplicate!r:.60} {occurrences} times")
    return items


def resolve_id(id: Id, ids: Container[object]) -> Id:
    """Return the member of `ids` that is written as `id` is, or else `id`.

    A CSV file or a command line has "7" where a workbook, or the index, has 7.
    """
    if id in ids:
        return id
    match = _INTEGER.fullmatch(str(id))
    alternatives = (int(match[1]), match[1]) if match else ()
    return next((alternative for alternative in alternatives if alternative in ids), id)


class PackedMetadata(NamedTuple):
    """Metadata serialized as JSON, so that hits are identical before and after a save."""

    items: list[bytes]
    fields: tuple[str, ...]


def pack_metadata(metadata: Metadata | None, count: int) -> PackedMetadata:
    if metadata is None:
        return PackedMetadata([b""] * count, ())
    items = [metadata] if isinstance(metadata, Mapping) else list(metadata)
    if len(items) != count:
        raise InputError(f"expected a dict of metadata for each of {count} texts, got {len(items)}")
    packed, fields = [], dict[str, Any]()
    for position, item in enumerate(items):
        try:
            mapping = {} if item is None else {**item}
            packed.append(_serialize_metadata(mapping) if mapping else b"")
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(
                f"expected metadata {position} to be a dict of JSON values: {error}"
            ) from error
        fields |= mapping
    return PackedMetadata(packed, tuple(fields))


def _serialize_metadata(mapping: dict[str, Any]) -> bytes:
    try:
        # The copy drops the 4 kB of spare capacity that orjson allocates.
        return bytes(memoryview(orjson.dumps(mapping, option=orjson.OPT_SERIALIZE_NUMPY)))
    except TypeError:
        serialized = orjson.dumps(_preserialize_scalars(mapping), option=orjson.OPT_SERIALIZE_NUMPY)
        return _EXTENDED_JSON_PREFIX + serialized


def _preserialize_scalars(value: Any) -> Any:
    """Serialize the integers and strings in `value` with `json`, which accepts all of them."""
    match value:
        case dict():
            return {key: _preserialize_scalars(item) for key, item in value.items()}
        case list() | tuple():
            return [_preserialize_scalars(item) for item in value]
        case int() | str():
            return orjson.Fragment(json.dumps(value))
    return value


def parse_metadata(serialized: bytes) -> dict[str, Any]:
    if not serialized:
        return {}
    is_extended = serialized.startswith(_EXTENDED_JSON_PREFIX)
    return {**(json.loads(serialized) if is_extended else orjson.loads(serialized))}
