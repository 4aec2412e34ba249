"""The visible text and the blocks of an HTML page, with offsets into its source."""

import html
import re
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from html.parser import HTMLParser
from typing import override

from malstm.search.documents.structure import (
    Block,
    BlockKind,
    Document,
    create_line_locator,
    find_line_starts,
)

_SKIPPED_ELEMENTS = frozenset(
    ("script", "style", "template", "noscript", "iframe", "svg", "nav", "select", "title")
)
# The end tag of these is optional or forbidden, so `hidden` on them cannot be matched to one.
_UNCLOSED_ELEMENTS = frozenset(
    re.findall(
        r"\w+",
        "area base body br col dd dt embed hr html img input li link meta option source tbody td "
        "tfoot th thead tr track wbr",
    )
)
_HEADING_LEVELS = {f"h{level}": level for level in range(1, 7)}
_ITEM_ELEMENTS = frozenset(("li", "tr", "dd", "pre"))
_BLOCK_ELEMENTS = frozenset(
    re.findall(
        r"\w+",
        "address article aside blockquote body caption center details dialog div dl dt fieldset "
        "figcaption figure footer form header hr legend main ol p section summary table ul",
    )
).union(_HEADING_LEVELS, _ITEM_ELEMENTS)
_SEPARATORS = {"br": "\n", "td": " | ", "th": " | ", "button": " ", "img": " ", "label": " "}
# A character reference, collapsible whitespace, or literal text with single spaces.
_PIECE = re.compile(r"(&#?\w{1,32};?)|(\s++)|&?[^&\s]*+(?: [^&\s]++)*+", re.ASCII)


def parse_html(source: str) -> Document:
    """Scripts, styles, navigation and hidden elements are omitted, and whitespace is collapsed."""
    parser = _VisibleTextParser(source)
    parser.feed(source)
    parser.close()
    locate_in_source = create_line_locator(source)

    def locate(start: int, end: int) -> dict[str, int]:
        return locate_in_source(*parser.map_to_source(start, end))

    return Document("".join(parser.pieces), parser.blocks, locate, parser.title)


class _VisibleTextParser(HTMLParser):
    """Builds the text from `pieces`, and records where each one starts in the text and source."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.pieces, self.blocks, self.title = list[str](), list[Block](), ""
        self._source, self._line_starts = source, find_line_starts(source)
        self._text_starts, self._source_starts, self._source_ends = (array("q") for _ in range(3))
        self._text_length = self._block_start = self._first_block_piece = 0
        self._data_start: int | None = None  # of source text whose end is not yet known
        self._separator = ""  # precedes the next piece, unless that starts a block
        self._skipped_tag = ""
        self._skipped_counts = Counter[str]()  # the open elements from `_skipped_tag` inward
        self._heading_level, self._is_item, self._is_preformatted = 0, False, False

    def map_to_source(self, start: int, end: int) -> tuple[int, int]:
        first = bisect_right(self._text_starts, start) - 1
        last = bisect_left(self._text_starts, end) - 1
        source_start = self._source_starts[first] + start - self._text_starts[first]
        trailing_length = self._text_starts[last] + len(self.pieces[last]) - end
        source_end = self._source_ends[last] - trailing_length
        # A separator is longer than its empty span of the source.
        return min(source_start, self._source_ends[first]), max(
            source_end, self._source_starts[last]
        )

    @override
    def handle_data(self, data: str) -> None:
        if self._skipped_tag == "title":
            self.title += data
        elif not self._skipped_tag and self._data_start is None:
            self._data_start = self._get_offset()

    @override
    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._flush_data()
        if self._skipped_tag == "p" and tag in _BLOCK_ELEMENTS:
            self._skipped_tag = ""  # a block closes an open paragraph
        attributes = dict(attrs)
        is_hidden = attributes.get("hidden", "until-found") != "until-found"
        is_navigation = attributes.get("role") == "navigation"
        if self._skipped_tag:
            self._skipped_counts[tag] += 1
        elif tag in _SKIPPED_ELEMENTS or (
            (is_hidden or is_navigation) and tag not in _UNCLOSED_ELEMENTS
        ):
            self._skipped_tag, self._skipped_counts = tag, Counter([tag])
        elif tag in _BLOCK_ELEMENTS:
            self._end_block()
            self._heading_level = _HEADING_LEVELS.get(tag, 0)
            self._is_item |= tag in _ITEM_ELEMENTS
            self._is_preformatted |= tag == "pre"
        elif tag == "br" and self._separator == "\n":
            self._end_block()
        else:
            self._separator = _SEPARATORS.get(tag, self._separator)

    @override
    def handle_endtag(self, tag: str) -> None:
        self._flush_data()
        if self._skipped_tag and self._skipped_counts[tag]:
            self._skipped_counts[tag] -= 1
            if not self._skipped_counts[self._skipped_tag]:
                self._skipped_tag = ""
        elif tag in _BLOCK_ELEMENTS:
            self._skipped_tag = ""  # the end of its parent closes a skipped element too
            self._end_block()
            self._heading_level = 0
            self._is_item &= tag not in (*_ITEM_ELEMENTS, "ul", "ol", "dl", "table")
            self._is_preformatted &= tag != "pre"

    @override
    def handle_comment(self, data: str) -> None:
        self._flush_data()

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]

    @override
    def close(self) -> None:
        super().close()
        self._flush_data()
        self._end_block()

    def _get_offset(self) -> int:
        line, column = self.getpos()
        return self._line_starts[line - 1] + column

    def _flush_data(self) -> None:
        """Append the pending text from the source, since `handle_data` gets it already decoded."""
        if self._data_start is None:
            return
        for match in _PIECE.finditer(self._source, self._data_start, self._get_offset()):
            if match[2] and not self._is_preformatted:
                self._separator = self._separator or " "
            elif match[0]:
                if self._separator and self._text_length > self._block_start:
                    self._append_piece(self._separator, match.start(), match.start())
                self._separator = ""
                self._append_piece(html.unescape(match[0]), *match.span())
        self._data_start = None

    def _append_piece(self, piece: str, source_start: int, source_end: int) -> None:
        self.pieces.append(piece)
        self._text_starts.append(self._text_length)
        self._source_starts.append(source_start)
        self._source_ends.append(source_end)
        self._text_length += len(piece)

    def _end_block(self) -> None:
        if (span := (self._block_start, self._text_length))[0] == span[1]:
            return
        if self._heading_level:
            text = "".join(self.pieces[self._first_block_piece :]).strip("¶# \n")
            self.blocks.append(Block(*span, BlockKind.HEADING, self._heading_level, text))
        else:
            kind = BlockKind.ITEM if self._is_item else BlockKind.PARAGRAPH
            self.blocks.append(Block(*span, kind))
        self._append_piece("\n", self._source_ends[-1], self._source_ends[-1])
        self._block_start, self._first_block_piece = self._text_length, len(self.pieces)
