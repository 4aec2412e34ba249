"""Protection against formula injection in CSV and TSV output."""

import re

from malstm.progress import log

FORMULA_START = re.compile(r"[=+\-@＝＋－＠]")
_FULLWIDTH_TO_ASCII = {0: None} | {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_EXPRESSION = re.compile(r"""=[\s+\-(@]*+[\w"'$\[{.#!]""")
# A call such as SUM(, or the "!" of a sheet reference or of a DDE command.
_FUNCTION_OR_COMMAND = re.compile(r"""[^\W\d]\d{0,4}\(|[\w'\]]![\w$'"]""")
_CELL_REFERENCE = re.compile(
    r"[-+*/^&(:=<>]\s*+\$?[A-Za-z]{1,3}\$?\d{1,7}\s*+(?:\Z|[-+*/^&),:%<>=])"
)


def is_formula(text: str) -> bool:
    """Return whether a spreadsheet would evaluate `text` as a function, reference or command.

    "+44 20 7946 0958", "-5%", "@bob" and "- a bullet" are none of these.
    """
    if not FORMULA_START.match(text := text.replace("\0", "").lstrip()):
        return False
    text = text.translate(_FULLWIDTH_TO_ASCII)
    return bool(
        _EXPRESSION.match(text)
        or _FUNCTION_OR_COMMAND.search(text)
        or "!" in text.partition("|")[2].rstrip("! ")
        or _CELL_REFERENCE.search(text)
    )


class FormulaEscaper:
    """Prefixes formulas with an apostrophe, and counts them."""

    def __init__(self) -> None:
        self._escaped_count = 0

    def get_prefix(self, text: str) -> str:
        """Return "'" and count the cell if `text` is a formula; otherwise return ""."""
        if not is_formula(text):
            return ""
        self._escaped_count += 1
        return "'"

    def log_count(self) -> None:
        if self._escaped_count:
            log.warning(
                f"escaped {self._escaped_count:,} cell(s) with a leading apostrophe, because a "
                "spreadsheet would run them as formulas. .jsonl, .parquet and .xlsx keep them as is"
            )
