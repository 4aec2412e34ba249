"""Interpreting the expected answers of calibration queries."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from malstm.data.cells import cell_to_text
from malstm.errors import InputError
from malstm.progress import log
from malstm.search.filters import Condition, validate_fields
from malstm.search.matching import compare_answers
from malstm.search.records import Hit, resolve_id

if TYPE_CHECKING:
    from malstm.search.index import Index

type ExpectedValues = list[str]  # any one is correct; empty for an out-of-scope query


def normalize_expected_ids(expected_ids: Iterable[Any], query_count: int) -> list[ExpectedValues]:
    """Convert each item, which is a value, a collection of values, None or NaN, to texts."""
    items = _list_values(expected_ids)
    if len(items) != query_count:
        raise InputError(
            f"expected an id or None for each of {query_count} queries, got {len(items)}"
        )
    expected = [_convert_to_texts(item) for item in items]
    if not any(expected):
        raise InputError("expected at least one in-scope query, which has an expected id")
    return expected


def create_hit_checker(
    index: Index, expected: list[ExpectedValues], field: str | None
) -> tuple[str | None, Callable[[Hit, ExpectedValues], bool]]:
    """Return the field, and a function of a hit and its query's values: whether it is correct.

    The values are ids, or those of the metadata `field`. If they are not ids and `field` is None,
    it is the one field that has them all.
    """
    values = list(dict.fromkeys(value for query_values in expected for value in query_values))
    ids = {value: resolve_id(value, index) for value in values}
    unknown_ids = [value for value, id in ids.items() if id not in index]
    if field is None and not unknown_ids:
        rows = dict(zip(ids, index.get_rows(list(ids.values())), strict=True))
        return None, lambda hit, query_values: any(
            hit.id == rows[value].id or compare_answers(hit, rows[value]) for value in query_values
        )
    if field is not None:
        validate_fields([Condition(field)], index.fields)
    missing = {name: set(values) for name in (index.fields if field is None else [field])}
    for row in index.get_rows():
        for name, missing_values in missing.items():
            missing_values.difference_update(_convert_to_texts(row.metadata.get(name)))
    complete_fields = [name for name, missing_values in missing.items() if not missing_values]
    if len(complete_fields) > 1:
        raise InputError(
            f"the expected values are not ids, and each of the fields {complete_fields} has them "
            "all. Choose one with `field` (--field)"
        )
    if not complete_fields:
        kind, unknown_values = "id", unknown_ids
        closest = min(missing, key=lambda name: len(missing[name]), default=None)
        if closest is not None and (field or len(missing[closest]) < len(unknown_ids)):
            kind, unknown_values = closest, [v for v in values if v in missing[closest]]
        position = next(i for i, texts in enumerate(expected) if unknown_values[0] in texts)
        raise InputError(
            f"query {position + 1} expects the {kind} {unknown_values[0]!r:.60}, which no text in "
            "the index has. For an out-of-scope query give None or a blank cell (or --out-of-scope)"
        )
    [name] = complete_fields
    log.info(f"Comparing the expected values with the field {name!r}.")
    return (
        name,
        lambda hit, query_values: (
            not set(query_values).isdisjoint(_convert_to_texts(hit.metadata.get(name)))
        ),
    )


def _list_values(item: Any) -> list[Any]:
    return list(item) if isinstance(item, Iterable) and not isinstance(item, str) else [item]


def _convert_to_texts(item: Any) -> list[str]:
    """Compare as text, since a CSV cell "7", a data frame's 7.0 and the id 7 are the same."""
    values = (int(v) if isinstance(v, float) and v.is_integer() else v for v in _list_values(item))
    return [text for text in map(cell_to_text, values) if text.strip()]
