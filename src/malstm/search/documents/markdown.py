"""The blocks of a Markdown document. Passages keep their markup."""

import re
from functools import cache

from markdown_it import MarkdownIt

from malstm.search.documents.structure import (
    Block,
    BlockKind,
    Document,
    create_line_locator,
    find_line_starts,
)

_FRONT_MATTER = re.compile(r"(---|\+\+\+) *\n(?=[\w-]+ ?[:=]).*?\n\1 *$", re.DOTALL | re.MULTILINE)
_FRONT_MATTER_TITLE = re.compile(r"^title ?[:=](.*)", re.MULTILINE)
_ITEM_TOKENS = ("fence", "code_block", "tr_open")
_MAX_NESTING = 200  # the parser skips deeper blocks; a list takes two levels


def parse_markdown(text: str) -> Document:
    """Front matter, HTML comments, link definitions and rules are not among the blocks."""
    body, title = text, ""
    if front_matter := _FRONT_MATTER.match(text):
        body = "\n" * front_matter[0].count("\n") + text[front_matter.end() :]
        if title_match := _FRONT_MATTER_TITLE.search(front_matter[0]):
            title = title_match[1].strip(" \"'")
    line_starts = [*find_line_starts(text), len(text)]
    tokens, blocks, list_depth = _create_parser().parse(body), [], 0
    for position, token in enumerate(tokens):
        if token.tag == "li":
            list_depth += token.nesting
        if token.map is None or (token.type == "html_block" and _is_comment(token.content)):
            continue
        start, end = (line_starts[line] for line in token.map)
        if token.type == "heading_open":
            heading_text = tokens[position + 1].content
            blocks.append(Block(start, end, BlockKind.HEADING, int(token.tag[1]), heading_text))
        elif token.type in _ITEM_TOKENS:
            blocks.append(Block(start, end, BlockKind.ITEM))
        elif token.type in ("paragraph_open", "html_block"):
            blocks.append(Block(start, end, BlockKind.ITEM if list_depth else BlockKind.PARAGRAPH))
    return Document(text, blocks, create_line_locator(text), title)


def _is_comment(html_block: str) -> bool:
    return html_block.lstrip().startswith("<!--") and html_block.rstrip().endswith("-->")


@cache
def _create_parser() -> MarkdownIt:
    """Inline parsing is the slow part, and block boundaries do not depend on it."""
    return MarkdownIt("commonmark", {"maxNesting": _MAX_NESTING}).enable("table").disable("inline")
