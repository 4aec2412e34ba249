"""The format-independent structure that every document parser returns."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

type Span = tuple[int, int]  # character offsets: the start, and the exclusive end

_NON_BLANK_LINES = re.compile(r"\S[^\n\f]*+(?:\n[^\S\n\f]*+\S[^\n\f]*+)*+")


class BlockKind(Enum):
    HEADING = auto()
    PARAGRAPH = auto()
    ITEM = auto()  # a list item, table row or code block, which continues the previous block


class Block(NamedTuple):
    start: int
    end: int
    kind: BlockKind = BlockKind.PARAGRAPH
    heading_level: int = 0  # 1 is the outermost
    heading_text: str = ""


class Document(NamedTuple):
    """`blocks` are spans of `text`, in order. `locate` gives a span's position as metadata."""

    text: str
    blocks: list[Block]
    locate: Callable[[int, int], dict[str, int]]
    title: str = ""


def parse_plain_text(text: str) -> Document:
    blocks = [Block(*span) for span in iter_paragraph_spans(text)]
    return Document(text, blocks, create_line_locator(text))


def iter_paragraph_spans(text: str) -> Iterator[Span]:
    """Yield the runs of lines between blank lines and form feeds."""
    return (match.span() for match in _NON_BLANK_LINES.finditer(text))


def find_line_starts(text: str) -> list[int]:
    return [0, *(match.end() for match in re.finditer("\n", text))]


def create_line_locator(source: str) -> Callable[[int, int], dict[str, int]]:
    """Return a `Document.locate` for spans of `source`, which adds the 1-based line number."""
    line_starts = find_line_starts(source)
    return lambda start, end: {"start": start, "end": end, "line": bisect_right(line_starts, start)}
