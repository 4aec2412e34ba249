"""Types shared by the writers of all formats."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

type RowBatch = Sequence[Sequence[Any]]
type BatchWriter = Callable[[RowBatch], None]
type WriterContext = Iterator[BatchWriter]


class OutputOptions(NamedTuple):
    names: list[str]
    has_header: bool
    delimiter: str
    encoding: str


def encode_text(text: str, encoding: str = "utf-8") -> bytes:
    """Encode `text`, writing a lone surrogate as its backslash escape."""
    return text.encode(encoding, "backslashreplace")
