"""Texts that stand for a missing value. Their rows are always kept: other columns may differ."""

import re

_PLACEHOLDER = re.compile(
    r"[\s\-–—_.?？*/\\]*+|[(\[<]?(?:#?n[/.]?a\.?|n/d|nan|nat|null|nil|none|undefined|unknown|tb[adc]"
    r"|\\n|blank|empty|missing|untitled|not (?:applicable|available)|no (?:subject|title|text)"
    r"|deleted\]|removed\]|#(?:ref|value|div/0|num|null|spill|calc|error)!|#name\?|#{3,}+"
    r"|无|暂无|未知|空|无主题)[)\]>]?",
    re.IGNORECASE,
)


def find_placeholders(texts: list[str]) -> list[bool]:
    """Return which repaired texts are blank or a placeholder such as "N/A", "-" or "#REF!"."""
    return [_PLACEHOLDER.fullmatch(text.strip()) is not None for text in texts]
