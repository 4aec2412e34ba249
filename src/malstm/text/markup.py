"""Removal of HTML and Markdown markup.

A tag counts as markup only if it is a known HTML element that the text also closes. So a text
about tags ("How do I center a <div>?") or with generics ("List<String>") is left unchanged.
No pattern scans past the next opening delimiter, which keeps the time linear.
"""

import html.entities
import re

_INLINE_ELEMENTS = frozenset(
    re.findall(r"\w+", "a abbr b big cite code em font i kbd label mark q small span strong tt u")
)
_BLOCK_ELEMENTS = frozenset(
    re.findall(
        r"\w+",
        "article aside blockquote body button caption center dd details div dl dt figcaption "
        "figure footer form h1 h2 h3 h4 h5 h6 head header html li main nav ol option p pre "
        "section select summary table tbody td tfoot th thead title tr ul",
    )
)
# Elements whose end tag is forbidden or optional.
_UNCLOSED_ELEMENTS = frozenset(
    re.findall(r"\w+", "body br dd dt hr html img input li link meta option p td th tr")
)
_SCRIPT_PREFIXES = {"sup": "^", "sub": "_"}  # 10<sup>2</sup> must not become 102

_TAG = re.compile(r"<(/?)([a-zA-Z][a-zA-Z0-9]*+)(?:\s[^<>]*+|/)?>")
_END_TAG = re.compile(r"</([a-zA-Z][a-zA-Z0-9]*+)\s*+>")
_HIDDEN_CONTENT = re.compile(
    r"<!--(?:(?!<!--).)*?-->|<!doctype[^<>]*+>|<(script|style)\b(?:(?!<\1).)*?</\1\s*+>",
    re.DOTALL | re.IGNORECASE,
)
_CONTENT_ATTRIBUTE = re.compile(
    r"""\b(?:href|src|alt|value)\s?=\s?("[^"]*+"|'[^']*+'|[^\s>]++)""", re.IGNORECASE
)
# `html.unescape` alone would also decode "&copy=1" in a URL, which has no semicolon.
_ENTITY = re.compile(r"&(?:amp;)*(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z]\w{1,31});")
_BOLD = re.compile(r"(?<![^\s(])\*\*(?=\w)([^*\n]++)(?<![\s,])\*\*(?![\w*])")
_HEADING = re.compile(r"^#{2,6} (?=\S)", re.MULTILINE)


def strip_markup(text: str) -> str:
    """Remove HTML tags, Markdown bold and headings, and decode character references."""
    if "<" in text:
        text = _strip_tags(text)
    if "&" in text:
        text = _ENTITY.sub(_decode_entity, text)
    if "**" in text:
        text = _BOLD.sub(r"\1", text)
    return _HEADING.sub("", text) if "##" in text else text


def extract_hidden_content(text: str) -> list[str]:
    """Return the link targets, scripts and comments that `strip_markup` may remove."""
    hidden = [match[0] for match in _HIDDEN_CONTENT.finditer(text)]
    return hidden + [value.strip("\"'") for value in _CONTENT_ATTRIBUTE.findall(text)]


def _strip_tags(text: str) -> str:
    closed = {name.lower() for name in _END_TAG.findall(text)}
    closed &= _INLINE_ELEMENTS | _BLOCK_ELEMENTS | _SCRIPT_PREFIXES.keys()
    if closed or text.startswith(("<p>", "<li>")):
        removable = closed | _UNCLOSED_ELEMENTS
        text = _HIDDEN_CONTENT.sub("", text)
    else:
        removable = {"br"}

    def replace_tag(match: re.Match[str]) -> str:
        name = match[2].lower()
        if name not in removable:
            return match[0]
        if name in _SCRIPT_PREFIXES:
            return " " if match[1] else _SCRIPT_PREFIXES[name]
        return "" if name in _INLINE_ELEMENTS else "\n"

    stripped = _TAG.sub(replace_tag, text)
    return text if stripped == text else stripped.strip()


def _decode_entity(match: re.Match[str]) -> str:
    """Decode one reference, which may have been escaped repeatedly ("&amp;amp;lt;")."""
    name = match[0][1:].replace("amp;", "")
    if name and not name.startswith("#") and name not in html.entities.html5:
        return f"&{name}"
    return html.unescape(f"&{name}")
