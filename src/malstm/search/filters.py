"""Metadata filters: parsing `where`, and evaluating it to a row mask."""

import math
import operator
from array import array
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from malstm.errors import InputError
from malstm.search.keyword.inverted_index import RowMask

type Where = Mapping[str, Any]
type _Scalar = str | int | float | bool | None
type _Key = tuple[bool, _Scalar]  # whether the value is a bool, since True == 1

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}
_OPERATORS = ("eq", "ne", "in", "nin", *_COMPARISONS)


class Condition(NamedTuple):
    """A row passes if one value of `field` is in `values` and within all of `bounds`."""

    field: str
    values: tuple[_Scalar, ...] | None = None
    bounds: tuple[tuple[str, str | float], ...] = ()
    is_negated: bool = False


def parse_where(where: Where | None) -> list[Condition]:
    """Validate `where`. A row must pass all of the conditions."""
    if not isinstance(where, Mapping | None):
        raise InputError(f"expected where to be a dict such as {{'lang': 'en'}}, got {where!r:.60}")
    conditions = []
    for name, test in (where or {}).items():
        if not isinstance(test, Mapping):
            test = {"in" if _is_collection(test) else "eq": test}
        elif not test:
            raise InputError(f"where[{name!r:.60}]: expected an operator, got an empty dict")
        bounds = []
        for key, operand in test.items():
            operator_name, location = str(key).removeprefix("$"), f"where[{name!r:.60}]"
            if operator_name not in _OPERATORS:
                raise InputError(f"{location}: expected one of {_OPERATORS}, got {key!r:.60}")
            takes_list = operator_name in ("in", "nin")
            if takes_list != _is_collection(operand):
                expected = "a list" if takes_list else "one value"
                raise InputError(f"{location}: expected {expected} for {key}, got {operand!r:.60}")
            values = [_validate_scalar(v, location) for v in (operand if takes_list else [operand])]
            if operator_name not in _COMPARISONS:
                is_negated = operator_name in ("ne", "nin")
                conditions.append(Condition(name, tuple(values), is_negated=is_negated))
            elif values[0] is None or isinstance(values[0], bool):
                raise InputError(f"{location}: expected a number or a string for {key}")
            else:
                bounds.append((operator_name, values[0]))
        if bounds:
            conditions.append(Condition(name, bounds=tuple(bounds)))
    return conditions


def validate_fields(conditions: list[Condition], fields: Iterable[str]) -> None:
    """Reject a misspelled field, which would otherwise match nothing."""
    known = list(fields)
    for condition in conditions:
        if condition.field not in known:
            raise InputError(
                f"where: no text has the metadata field {condition.field!r:.60}. "
                f"The fields are {known!r:.300}"
            )


@dataclass(eq=False)
class MetadataColumn:
    """One field, dictionary-encoded. A list gives its row one entry for each element."""

    row_count: int = 0
    _code_by_key: dict[_Key, int] = field(default_factory=dict)
    _numbers: array[float] = field(default_factory=lambda: array("d"))  # by code; NaN if not one
    _rows: array[int] = field(default_factory=lambda: array("q"))
    _codes: array[int] = field(default_factory=lambda: array("q"))

    def extend(self, values: Iterable[Any]) -> None:
        """Append one value for each new row. A row that lacks the field has None."""
        for value in values:
            for item in value if isinstance(value, list) else [value]:
                if not isinstance(item, dict | list):
                    code = self._code_by_key.setdefault(_to_key(item), len(self._numbers))
                    if code == len(self._numbers):
                        self._numbers.append(_to_number(item))
                    self._rows.append(self.row_count)
                    self._codes.append(code)
            self.row_count += 1

    def compute_mask(self, condition: Condition) -> RowMask:
        """A numeric operand also matches numeric strings, since every cell of a CSV is one."""
        numbers = np.frombuffer(self._numbers)
        is_selected = np.full(len(numbers), condition.values is None)
        if condition.values is not None:
            keys = self._code_by_key.keys() & map(_to_key, condition.values)
            is_selected[[self._code_by_key[key] for key in keys]] = True
            # Larger integers, such as ids, would collide as floats: they match only exactly.
            operands = [v for v in condition.values if _is_number(v) and abs(v) < 2**53]
            is_selected |= np.isin(numbers, operands)
        for operator_name, bound in condition.bounds:
            compare = _COMPARISONS[operator_name]
            if isinstance(bound, str):
                is_selected &= np.array(
                    [
                        isinstance(v, str) and v != "" and compare(v, bound)
                        for _, v in self._code_by_key
                    ],
                    np.bool_,
                )
            else:
                is_selected &= compare(numbers, _to_number(bound))
        mask = np.zeros(self.row_count, np.bool_)
        rows, codes = np.frombuffer(self._rows, np.int64), np.frombuffer(self._codes, np.int64)
        mask[rows[is_selected[codes]]] = True
        return ~mask if condition.is_negated else mask


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _validate_scalar(value: Any, location: str) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float | None) or value != value:
        raise InputError(
            f"{location}: expected a string, a number, a bool or None, got {value!r:.60}"
        )
    return value


def _to_key(value: _Scalar) -> _Key:
    return isinstance(value, bool), value


def _to_number(value: Any) -> float:
    try:
        return math.nan if value is None or isinstance(value, bool) else float(value)
    except ValueError:
        return math.nan
    except OverflowError:
        return math.inf if value > 0 else -math.inf
