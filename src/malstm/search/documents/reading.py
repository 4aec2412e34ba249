"""Reading a file as a `Document`, in the format that its suffix names."""

import codecs
import io
import re
from contextlib import suppress
from pathlib import PurePath

from malstm.data.formats.decoding import TextFile, normalize_line_endings
from malstm.data.formats.read_errors import wrap_read_errors
from malstm.errors import InputError
from malstm.search.documents.structure import Document, parse_plain_text

MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx")
HTML_SUFFIXES = (".html", ".htm", ".xhtml")
STRUCTURED_SUFFIXES = (*MARKDOWN_SUFFIXES, *HTML_SUFFIXES, ".rst", ".pdf")
DOCUMENT_SUFFIXES = (".txt", ".text", *STRUCTURED_SUFFIXES)
MAX_TEXT_BYTES = 100_000_000
MAX_PDF_BYTES = 2_000_000_000

_DECLARED_CHARSET = re.compile(rb"<meta[^<>]+charset ?= ?[\"']?([\w-]+)", re.IGNORECASE)
_CHARSET_SEARCH_BYTES = 4096
# Browsers read these labels as a superset, and pages rely on that.
_CHARSET_SUPERSETS = {"iso8859-1": "cp1252", "gb2312": "gb18030", "gbk": "gb18030"}


def read_content(path: str) -> bytes:
    max_bytes = MAX_PDF_BYTES if get_suffix(path) == ".pdf" else MAX_TEXT_BYTES
    try:
        with open(path, "rb") as file:
            if file.seek(0, io.SEEK_END) > max_bytes:
                raise InputError(f"{path} is over the limit of {max_bytes // 10**6:,} MB. Split it")
            file.seek(0)
            return file.read()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def parse_document(content: bytes, path: str, encoding: str | None = None) -> Document:
    """Parse the `content` of the file at `path`. An unknown suffix means plain text."""
    suffix = get_suffix(path)
    if suffix == ".pdf":
        from malstm.search.documents.pdf import parse_pdf

        return parse_pdf(content, path, MAX_TEXT_BYTES)
    if suffix in HTML_SUFFIXES:
        from malstm.search.documents.html import parse_html

        source = _decode_text(content, path, encoding or _find_declared_encoding(content))
        with wrap_read_errors(path, "HTML"):
            return parse_html(source)
    text = _decode_text(content, path, encoding)
    if suffix in MARKDOWN_SUFFIXES:
        from malstm.search.documents.markdown import parse_markdown

        return parse_markdown(text)
    return parse_plain_text(text)


def get_suffix(path: str) -> str:
    return PurePath(path).suffix.lower()


def _decode_text(content: bytes, path: str, encoding: str | None) -> str:
    blocks = TextFile(io.BytesIO(content), path, encoding).iter_blocks(whole_lines=False)
    return normalize_line_endings("".join(blocks))


def _find_declared_encoding(content: bytes) -> str | None:
    """Return the encoding in a <meta> tag, unless `content` is valid UTF-8 or invalid in it."""
    if not (match := _DECLARED_CHARSET.search(content, 0, _CHARSET_SEARCH_BYTES)):
        return None
    with suppress(UnicodeError):
        content.decode()
        return None
    with suppress(LookupError, UnicodeError):
        encoding = codecs.lookup(match[1].decode()).name
        content.decode(encoding := _CHARSET_SUPERSETS.get(encoding, encoding))
        return encoding
    return None
