"""Conversion of cell values to text, numbers and JSON values."""

import base64
import json
import math
import re
import unicodedata
from collections.abc import Sequence
from datetime import date, time
from typing import Any

from malstm.data.schema.column_names import normalize_name, split_names

_MATCH_WORDS = split_names("duplicate similar same match paraphrase equivalent relevant related")
_TRUE_WORDS = split_names(
    "yes y true t positive pos wahr vrai verdadero ja oui si sí 是 对 真 相似 相同 匹配 重复"
)
_FALSE_WORDS = split_names(
    "no n false f negative neg different dissimilar mismatch irrelevant unrelated",
    "falsch faux falso nein non 否 错 假 不是 不相似 不同 不匹配 不重复",
    *(prefix + word for prefix in ("no", "not", "non") for word in _MATCH_WORDS),
)
_BOOLEAN_VALUES = dict.fromkeys(_TRUE_WORDS + _MATCH_WORDS, 1.0) | dict.fromkeys(_FALSE_WORDS, 0.0)
_NUMBER = re.compile(r"([+-]?(?:\d++(?:[.,]\d*+)?|[.,]\d++)(?:[eE][+-]?\d++)?) ?(%?)")
_MAX_NUMBER_CHARACTERS = 40
_MISSING_LABELS = {"", "nan", "-", "#n/a", "n/a"}


def cell_to_text(cell: Any) -> str:
    """Convert a cell to text. None and NaN give ""; the strings "null" and "NA" are unchanged."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return str(cell)


def cells_to_texts(cells: Sequence[Any]) -> list[str]:
    return list(cells) if set(map(type, cells)) <= {str} else list(map(cell_to_text, cells))


def to_json_value(cell: Any) -> Any:
    """Convert a cell to a JSON type. Bytes that are not valid UTF-8 become base64."""
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    match cell:
        case None | int() | str():
            return cell
        case float():
            return float(cell) if math.isfinite(cell) else None
        case dict():
            return {str(key): to_json_value(value) for key, value in cell.items()}
        case list() | tuple():
            return list(map(to_json_value, cell))
        case date() | time():
            return cell.isoformat()
        case bytes():
            try:
                return cell.decode()
            except UnicodeDecodeError:
                return base64.b64encode(cell).decode()
    return str(cell)


def to_scalar(cell: Any) -> Any:
    """Convert a cell to a JSON scalar. A list or mapping becomes its JSON text."""
    value = to_json_value(cell)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value


def parse_number(text: str) -> float | None:
    """Parse "3.5", "3,5", "80%" or "yes". Return None for anything else, including NaN."""
    if len(text) > _MAX_NUMBER_CHARACTERS:
        return None
    text = unicodedata.normalize("NFKC", text).strip().replace("\u2212", "-")
    if match := _NUMBER.fullmatch(text):
        value = float(match[1].replace(",", ".")) / (100 if match[2] else 1)
        return value if math.isfinite(value) else None
    return _BOOLEAN_VALUES.get(normalize_name(text))


def is_missing_label(text: str) -> bool:
    return text.strip().casefold() in _MISSING_LABELS


def is_mostly_numeric(texts: Sequence[str]) -> bool:
    """Return whether a column holds numbers or booleans, tolerating a few invalid values."""
    values = [text for text in texts[:200] if not is_missing_label(text)]
    invalid_count = sum(parse_number(text) is None for text in values)
    if any(_NUMBER.fullmatch(text.strip()) for text in values):
        return 2 * invalid_count <= len(values)
    # "positive", "negative" and "neutral" are three classes, not booleans with invalid values.
    return 2 * invalid_count < len(values) and invalid_count <= max(1, len(values) // 20)


def is_short_name(text: str) -> bool:
    """Return whether `text` could be a column or class name rather than a sentence."""
    if len(text.encode(errors="replace")) > (48 if text.isascii() else 21):
        return False
    return len(text.split()) <= 3 and not text.rstrip().endswith(tuple(".?!。？！"))
