"""What an index stores about each document, and how its passages become rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

HEADING_FIELD = "heading"
DEFAULT_PASSAGE_BYTES, MIN_PASSAGE_BYTES, MAX_PASSAGE_BYTES = 1200, 50, 100_000

_LOCATION_FIELDS = frozenset(("path", "start", "end", "line", "page"))


class DocumentRecord(NamedTuple):
    """Saved as a JSON array, so the order of the fields is part of the index format."""

    location: str  # the absolute path, with links resolved
    checksum: str  # of the file's bytes and the settings that split it
    passage_count: int


def list_passage_ids(path: str, passage_count: int) -> list[str]:
    return [f"{path}#{position}" for position in range(passage_count)]


def prepend_heading(text: str, metadata: Mapping[str, Any]) -> str:
    """Return the text that is indexed for a passage, whose topic may be only in its heading."""
    return f"{heading}\n{text}" if (heading := metadata.get(HEADING_FIELD)) else text


def omit_location(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    """Drop a passage's file and position: its copy in another file is the same answer."""
    if not metadata.keys() >= {"path", "start", "end"}:
        return metadata
    return {field: value for field, value in metadata.items() if field not in _LOCATION_FIELDS}
