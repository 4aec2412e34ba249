"""Header inference for formats in which the header is an ordinary row."""

from collections import Counter
from collections.abc import Collection, Sequence

from malstm.data.cells import is_missing_label, is_mostly_numeric, is_short_name, parse_number
from malstm.data.schema import column_names

MAX_TITLE_ROWS = 20
_MAX_NAME_CHARACTERS = 200

type TextRows = Sequence[Sequence[str]]


class AmbiguousHeaderError(Exception):
    """The row at `row_index` could be either the header or data."""

    def __init__(self, row_index: int) -> None:
        super().__init__(row_index)
        self.row_index = row_index


def find_header_index(
    rows: TextRows, requested_names: Collection[str] = (), *, is_required: bool = False
) -> int | None:
    """Return the index of the header among the leading `rows`, or None if there is no header.

    The rows above the header are titles, so each must have fewer non-blank cells than it.
    `rows` are stripped and non-empty. `requested_names` are the normalized column names that the
    caller asked for. `is_required` means that the caller stated that there is a header.
    """
    filled_counts = [sum(map(bool, row)) for row in rows]
    # A data frame leaves the name of its index column blank.
    widths = [count + (not row[0]) for count, row in zip(filled_counts, rows, strict=True)]
    candidates = [
        index
        for index, width in enumerate(widths[:MAX_TITLE_ROWS])
        if width > max(filled_counts[:index], default=0)
        if rows[index][0] or width > max(widths[:index], default=0)
    ]
    named = [i for i in candidates if _has_known_names(rows[i], rows[i + 1 :], requested_names)]
    # One known name may be a title, such as "Feedback", so a wider named row takes precedence.
    widest_index = max(named, key=widths.__getitem__, default=None)
    header_index = next((i for i in named if count_role_names(rows[i]) >= 2), widest_index)
    if is_required:
        if header_index is not None:
            return header_index
        wide_index = next((index for index in candidates if widths[index] > 1), 0)
        is_below_title = len(rows[0]) < len(rows[wide_index]) or (
            _differs_from_body(rows[wide_index], rows[wide_index + 1 :]) is not False
        )
        return wide_index if is_below_title else 0

    if header_index is None or not count_role_names(rows[header_index]):
        _check_no_header_below(rows, header_index or 0)
    if header_index is not None:
        if _is_word_list(rows[header_index:], requested_names):
            raise AmbiguousHeaderError(header_index)
        return header_index
    modal_count = Counter(reversed(filled_counts)).most_common(1)[0][0]
    index = next((index for index in candidates if widths[index] >= modal_count), len(rows))
    if index + 1 >= len(rows):
        return None
    is_header = _differs_from_body(rows[index], rows[index + 1 :])
    if is_header is None:
        raise AmbiguousHeaderError(index)
    return index if is_header else None


def count_role_names(row: Sequence[str]) -> int:
    """Count the cells that are an id name or in `ROLE_NAMES`."""
    return sum(
        column_names.normalize_name(cell) in column_names.ROLE_NAMES
        or (" " not in cell and column_names.is_id_name(cell))
        for cell in row
        if len(cell) < _MAX_NAME_CHARACTERS
    )


def _has_known_names(row: Sequence[str], body: TextRows, requested_names: Collection[str]) -> bool:
    # A cell that recurs in its column is a value, such as the class "question".
    names = [
        cell
        for index, cell in enumerate(row)
        if cell and not any(cell in other[index : index + 1] and other != row for other in body)
    ]
    if any(column_names.normalize_name(name) in requested_names for name in names):
        return True
    role_count = count_role_names(names)
    if role_count >= 2:
        return True
    if not all(map(is_short_name, row)):
        return False
    common_count = sum(map(column_names.is_common_name, names))
    has_number = any(
        parse_number(cell) is not None and is_mostly_numeric(_get_column_values(body, index))
        for index, cell in enumerate(row)
    )
    return role_count == 1 or (not has_number and 2 * common_count >= sum(map(bool, row)))


def _get_column_values(rows: TextRows, index: int) -> list[str]:
    return [row[index] for row in rows if index < len(row) and row[index]]


def _is_word_list(rows: TextRows, requested_names: Collection[str]) -> bool:
    """Return whether the first row, such as "price,cost", looks exactly like the other rows."""
    if requested_names or count_role_names(rows[0]) or len(rows) < 2 or len(rows[0]) < 2:
        return False
    return all(cell.isalpha() and cell.islower() for row in rows for cell in row)


def _check_no_header_below(rows: TextRows, first_index: int) -> None:
    """Raise if a conventional header follows full-width rows, which are never skipped."""
    for index in range(first_index + 1, min(len(rows) - 1, first_index + 6)):
        row, body = rows[index], rows[index + 1 :]
        is_conventional = count_role_names(row) >= 2 and all(map(is_short_name, row))
        if is_conventional and _differs_from_body(row, body) is not False:
            raise AmbiguousHeaderError(index)


def _differs_from_body(row: Sequence[str], body: TextRows) -> bool | None:
    """Return whether a row of unknown names is a header, or None if that is ambiguous."""
    columns = [_get_column_values(body, index) for index in range(len(row))]
    if any(parse_number(cell) is not None for cell in row):
        # pandas names unnamed columns 0, 1, 2.
        names = [cell for cell in row if cell]
        is_range = names == list(map(str, range(len(names))))
        return is_range and (len(names) > 1 or not is_mostly_numeric(columns[-1]))
    is_short = all(map(is_short_name, row))
    is_above_sentences = is_above_numbers = False
    for cell, values in zip(row, columns, strict=True):
        if not values or is_missing_label(cell):
            continue
        if cell in values:
            return False
        if is_mostly_numeric(values):
            is_above_numbers = True
        elif 10 * sum(map(is_short_name, values)) <= len(values):
            if is_short and ("_" in cell or column_names.ends_with_known_name(cell)):
                return True
            is_above_sentences = True
    if is_above_numbers:
        # A sentence beside a non-numeric cell may be a data row with an invalid label.
        return is_short or None
    return None if is_short and is_above_sentences else False
