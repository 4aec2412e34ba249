"""Adapting the library's messages, which are written for the command line, to the page."""

import os
import re
import tempfile

TEMPORARY_PREFIX = "malstm-table-"

_OPTION_LABELS = {
    "encoding": "Encoding",
    "delimiter": "Delimiter",
    "sheet": "Sheet",
    "header": "First row",
    "no-header": "First row",
}
_OPTION = re.compile(rf"(?<!\S)--({'|'.join(_OPTION_LABELS)})\b")
_SURROGATE = re.compile("[\ud800-\udfff]")


def format_message(message: str) -> str:
    """Remove temporary directories from paths, and name the page's fields instead of options."""
    directory_prefix = re.escape(os.path.join(tempfile.gettempdir(), TEMPORARY_PREFIX))
    message = re.sub(rf"{directory_prefix}\w+[/\\]", "", message)
    message = _OPTION.sub(lambda match: f"the reading option “{_OPTION_LABELS[match[1]]}”", message)
    return replace_surrogates(message)


def replace_surrogates(text: str) -> str:
    """A JSON file may hold a lone surrogate, which the response's UTF-8 cannot."""
    return _SURROGATE.sub("\ufffd", text)
