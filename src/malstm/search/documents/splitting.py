"""Splitting a document into passages: at headings, then paragraphs, then sentences.

Sizes are in UTF-8 bytes, so that a passage holds about as much in Chinese as in English.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from malstm.search.documents.structure import Block, BlockKind, Document, Span

HEADING_SEPARATOR = " > "

_MAX_HEADING_CHARACTERS = 200
_MAX_LEAD_IN_BYTES = 200
_FULL_LINE_RATIO = 0.8  # a wrapped paragraph's lines, except its last, are this near the longest
_CLOSERS = r"""["'”’)\]」』）*_]*+"""
_ABBREVIATIONS = "Mr Mrs Ms Dr Prof St No Fig Inc Ltd vs cf al e.g i.e [A-Z]"
_NO_ABBREVIATION = "".join(rf"(?<!\b{word}\.)" for word in _ABBREVIATIONS.split())
_SENTENCE_END = re.compile(rf"[.!?。！？]{_CLOSERS}\s*+$")
_STATEMENT_END = re.compile(rf"[.!。！]{_CLOSERS}$")
# Each applies to the spans that the previous ones leave too long. A match ends a span.
_BOUNDARIES = (
    re.compile(rf"[.!?]{_NO_ABBREVIATION}{_CLOSERS}\s++(?![a-z])|[。！？]++{_CLOSERS}"),
    re.compile(r"\n|[.!?;]\s|；"),
    re.compile(r"\s++|[，、]"),
)


class Passage(NamedTuple):
    """A span of the document's text. `heading` joins those of the enclosing sections."""

    start: int
    end: int
    heading: str


def split_document(document: Document, max_bytes: int) -> list[Passage]:
    """Return disjoint passages of at most `max_bytes`, in order, that cover every block's words.

    A paragraph that fits stays whole. A longer one may cover several topics, so its passages get
    half of `max_bytes`. Overlapping them did not improve retrieval.
    """
    text, passages, target_bytes = document.text, [], max_bytes // 2
    for heading, blocks in _iter_sections(document):
        for group in _iter_block_groups(text, _split_at_line_ends(text, blocks, target_bytes)):
            start, end = group[0].start, group[-1].end
            if _count_bytes(text[start:end].strip()) <= max_bytes:
                spans = _iter_units(text, start, end, max_bytes)
            else:
                units = [u for b in group for u in _iter_units(text, b.start, b.end, target_bytes)]
                spans = _pack_units(text, units, target_bytes)
            passages += [
                Passage(start, end, heading)
                for start, end in spans
                if any(map(str.isalnum, text[start:end]))
            ]
    return passages


def _iter_sections(document: Document) -> Iterator[tuple[str, list[Block]]]:
    """Yield each section's heading and blocks. A heading with no text joins its subsection."""
    has_top_heading = any(block.heading_level == 1 for block in document.blocks)
    headings = {} if has_top_heading else {0: document.title}
    blocks = list[Block]()

    def join_headings() -> str:
        texts = (" ".join(text.split())[:_MAX_HEADING_CHARACTERS] for text in headings.values())
        return HEADING_SEPARATOR.join(filter(None, texts))

    for block in document.blocks:
        if level := block.heading_level:
            if blocks and not 0 < blocks[-1].heading_level < level:
                yield join_headings(), blocks
                blocks = []
            headings = {outer: text for outer, text in headings.items() if outer < level}
            headings[level] = block.heading_text
        blocks.append(block)
    if blocks:
        yield join_headings(), blocks


def _split_at_line_ends(text: str, blocks: list[Block], max_bytes: int) -> Iterator[Block]:
    """Split long blocks into the paragraphs that only a line break separates, as in a PDF."""
    for block in blocks:
        start, content = block.start, text[block.start : block.end]
        if block.kind is BlockKind.PARAGRAPH and _count_bytes(content) > max_bytes:
            lines = content.split("\n")
            ends_sentence = [bool(_SENTENCE_END.search(line)) for line in lines]
            is_wrapped = 2 * sum(ends_sentence) <= len(lines)
            full_width, offset = _FULL_LINE_RATIO * max(map(len, lines)), block.start
            for line, is_end in zip(lines[:-1], ends_sentence, strict=False):
                offset += len(line) + 1
                if is_end and not (is_wrapped and len(line) >= full_width):
                    yield Block(start, offset)
                    start = offset
        yield block._replace(start=start)


def _iter_block_groups(text: str, blocks: Iterator[Block]) -> Iterator[list[Block]]:
    """Group the blocks that may share a passage. Two full paragraphs never do.

    A heading, or a short lead-in such as a question, joins the next block. An item joins a
    previous item or lead-in.
    """
    group, follows_lead_in = list[Block](), False
    for block in blocks:
        content = text[block.start : block.end].strip()
        is_lead_in = block.kind is BlockKind.PARAGRAPH and (
            content.endswith((":", "："))
            or (_count_bytes(content) <= _MAX_LEAD_IN_BYTES and not _STATEMENT_END.search(content))
        )
        if group:
            previous = group[-1]
            is_continuation = (
                previous.kind is BlockKind.HEADING
                or previous.kind is block.kind is BlockKind.ITEM
                or (follows_lead_in and not is_lead_in)
            )
            # The gap holds something only if the parser omitted it, or at a page break.
            if not is_continuation or _has_content(text[previous.end : block.start]):
                yield group
                group = []
        group.append(block)
        follows_lead_in = is_lead_in
    yield group


def _has_content(gap: str) -> bool:
    return "\f" in gap or any(map(str.isalnum, gap))


def _iter_units(text: str, start: int, end: int, max_bytes: int, depth: int = 0) -> Iterator[Span]:
    """Yield stripped spans of at most `max_bytes`: the whole span, or its sentences, and so on."""
    content = text[start:end]
    start, content = end - len(content.lstrip()), content.strip()
    end = start + len(content)
    if _count_bytes(content) <= max_bytes:
        if content:
            yield start, end
        return
    if depth < len(_BOUNDARIES):
        cuts = [match.end() for match in _BOUNDARIES[depth].finditer(text, start, end)]
    else:
        cuts = list(range(start, end, max_bytes // 4))  # a character has at most 4 bytes
    for span in pairwise([start, *cuts, end]):
        yield from _iter_units(text, *span, max_bytes, depth + 1)


def _pack_units(text: str, units: list[Span], target_bytes: int) -> Iterator[Span]:
    """Join consecutive units into spans of about `target_bytes`, and at most twice that."""
    if not units:
        return
    offsets = [offset for unit in units for offset in unit]
    sizes = (_count_bytes(text[start:end]) for start, end in pairwise(offsets))
    byte_offsets = list(accumulate(sizes, initial=0))
    starts, ends = byte_offsets[::2], byte_offsets[1::2]
    midpoints = [(start + end) / 2 for start, end in zip(starts, ends, strict=True)]
    first = 0
    while first < len(units):
        remaining_bytes = ends[-1] - starts[first]
        size = remaining_bytes / max(round(remaining_bytes / target_bytes), 1)
        stop = bisect_right(midpoints, starts[first] + size)
        yield units[first][0], units[stop - 1][1]
        first = stop


def _count_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))
