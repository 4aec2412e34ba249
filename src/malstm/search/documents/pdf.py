"""The text layer of a PDF file."""

import threading
from bisect import bisect_right
from contextlib import closing
from itertools import accumulate

from malstm.data.formats.decoding import normalize_line_endings
from malstm.data.formats.read_errors import wrap_read_errors
from malstm.errors import InputError, import_optional
from malstm.search.documents.structure import Block, Document, iter_paragraph_spans

_LINE_END_HYPHENS = str.maketrans("", "", "\x02\ufffe")  # PDFium's markers in a rejoined word
_pdfium_lock = threading.Lock()  # PDFium is not thread-safe, even across documents


def parse_pdf(content: bytes, name: str, max_characters: int) -> Document:
    """The text is that of the pages, with a form feed after each one."""
    pdfium = import_optional("pypdfium2", extra="pdf")
    pages, character_count = [], 0
    with _pdfium_lock, wrap_read_errors(name, "PDF"), closing(pdfium.PdfDocument(content)) as pdf:
        for page in pdf:
            with closing(page):
                page_text = page.get_textpage().get_text_range()
            pages.append(normalize_line_endings(page_text).translate(_LINE_END_HYPHENS) + "\f")
            if (character_count := character_count + len(page_text)) > max_characters:
                raise InputError(f"{name} is over the limit of {max_characters:,} characters")
    text, page_starts = "".join(pages), list(accumulate(map(len, pages), initial=0))
    if not text.strip():
        raise InputError(f"{name} has no text layer. If it is a scan, run OCR on it first")

    def locate(start: int, end: int) -> dict[str, int]:
        return {"start": start, "end": end, "page": bisect_right(page_starts, start)}

    return Document(text, [Block(*span) for span in iter_paragraph_spans(text)], locate)
