"""Column role inference. Explicit options take precedence, then column names, then values."""

import re
from dataclasses import dataclass

from malstm.data.cells import is_mostly_numeric, parse_number
from malstm.data.schema import column_names
from malstm.data.schema.columns import UnassignedColumns
from malstm.data.table import Column, Table

_MIME_TYPE = re.compile(r"(?:text|application|multipart|image|audio|video)/\w")
_PAIR_OPTIONS_HINT = "name both with --a and --b"
_LAYOUT_HINT = "Or name the separator with --delimiter, or join parallel files as FILE+FILE"
_LABEL_OR_CLASS_NAMES = column_names.CLASS_NAMES + column_names.LABEL_NAMES


@dataclass(frozen=True)
class ColumnRoles:
    """0-based column indices. If `is_categorized`, column `b` holds the category of `a`."""

    a: int
    b: int
    label: int | None = None
    classes: int | None = None
    negative: int | None = None
    is_categorized: bool = False

    def to_options(self) -> dict[str, int]:
        """Return the indices, keyed by the options that would select them."""
        if self.is_categorized:
            return {"a": self.a, "classes": self.b}
        return {name: index for name, index in vars(self).items() if type(index) is int}


def infer_text_column(table: Table) -> int:
    """Return the index of the text column."""
    if len(table.names) == 1 or table.is_empty:
        return 0
    columns = UnassignedColumns(table)
    text_indices = columns.list_text_columns()
    plausible_indices = [
        index for index in columns.indices if not _is_misnamed(columns, index, text_indices)
    ]
    named_index = columns.assign_by_name(column_names.TEXT_NAMES, among=plausible_indices)
    if named_index is not None:
        return named_index
    candidates = [i for i in text_indices if i in plausible_indices] or columns.list_word_columns()
    if len(candidates) == 1:
        return candidates[0]
    dense_indices = [index for index in candidates if not columns.is_sparse(index)]
    sentence_indices = [index for index in dense_indices if not columns.has_short_values(index)]
    for names, indices in (
        (column_names.DESCRIPTION_NAMES, dense_indices),
        (column_names.TITLE_NAMES, sentence_indices or dense_indices),
    ):
        if (named_index := columns.assign_by_name(names, among=indices)) is not None:
            return named_index
    raise table.make_schema_error(
        "cannot infer which column holds the texts; name it with --column, or repeat --column to "
        "join several"
    )


def _is_misnamed(columns: UnassignedColumns, index: int, text_indices: list[int]) -> bool:
    """Return whether a column has a text's name while another column holds the texts.

    For example, "content" may hold a MIME type or a placeholder, and "question" a number.
    """
    other_indices = [other for other in text_indices if other != index]
    values = columns.values[index]
    if not other_indices or columns.normalized_names[index] not in column_names.TEXT_NAMES:
        return False
    if not values or columns.is_numeric[index] or all(map(_MIME_TYPE.match, values)):
        return True
    has_title = any(columns.normalized_names[i] in column_names.TITLE_NAMES for i in other_indices)
    is_body = columns.normalized_names[index] in column_names.BODY_NAMES
    return (
        is_body
        and has_title
        and (len(set(values)) == 1 < len(values) or columns.has_repeated_names(index))
    )


def infer_text_pair_roles(table: Table, a: Column | None, b: Column | None) -> ColumnRoles:
    """Infer the two text columns only."""
    columns = UnassignedColumns(table)
    first, second = _infer_text_columns(
        columns, columns.assign_explicit(a), columns.assign_explicit(b)
    )
    if second is None:
        raise table.make_schema_error(
            f"expected two columns of text; {_PAIR_OPTIONS_HINT}. {_LAYOUT_HINT}"
        )
    return ColumnRoles(first, second)


def infer_pair_roles(table: Table, *explicit_columns: Column | None) -> ColumnRoles:
    """Infer all roles. `explicit_columns` are the options a, b, label, classes and negative."""
    columns = UnassignedColumns(table)
    a, b, label, classes, negative = map(columns.assign_explicit, explicit_columns)
    # --a with --classes fully specifies texts with categories, unless the header names a pair.
    if a is not None and classes is not None and b is label is negative is None:
        first, second = _find_named_pair(columns, a, None) or (a, None)
    else:
        first, second = _infer_text_columns(columns, a, b)
    if second is None:
        if a is None and columns.normalized_names[first] in column_names.NUMBERED_PAIR_NAMES:
            raise table.make_schema_error(
                f"{table.names[first]!r} is one text of two; {_PAIR_OPTIONS_HINT}"
            )
        if negative is not None or (label is not None and classes is not None):
            raise table.make_schema_error(
                f"these options need two columns of text; {_PAIR_OPTIONS_HINT}"
            )
        category = label if classes is None else classes
        category = _infer_category_column(columns) if category is None else category
        return ColumnRoles(first, category, is_categorized=True)

    if columns.normalized_names[second] in column_names.ANSWER_NAMES:
        columns.assign_by_name(column_names.TOPIC_NAMES)  # an FAQ's topic does not label the pair
    if negative is None:
        negative = columns.assign_by_name(
            column_names.NEGATIVE_NAMES, among=columns.list_word_columns()
        )
    if label is None and classes is None and _is_faq(columns, second):
        # An FAQ's numeric columns, such as a view count, rarely label the pair.
        if (a is None or b is None) and (candidates := columns.list_label_candidates()):
            raise table.make_schema_error(
                f"cannot infer whether {table.names[candidates[0]]!r} labels the pairs. If so, "
                "name it with --label; if not, name the two texts with --a and --b"
            )
        return ColumnRoles(first, second, negative=negative)

    score_index, class_index = _infer_label_columns(columns, first, label, classes)
    if score_index is class_index is negative is None:
        class_index = _infer_unnamed_class_column(columns, second)
        remaining = columns.list_word_columns()
        is_triplet = class_index is a is b is None and not table.has_header and len(remaining) == 1
        if is_triplet and not columns.is_boilerplate(remaining[0]):
            negative = remaining[0]
    elif class_index is None and label is None:
        word_indices = columns.list_word_columns()
        class_index = next(filter(columns.has_entailment_classes, word_indices), None)
    if (
        classes is score_index is None
        and class_index is not None
        and columns.is_binary(class_index)
    ):
        score_index, class_index = class_index, None
    return ColumnRoles(first, second, score_index, class_index, negative)


def _is_faq(columns: UnassignedColumns, second: int) -> bool:
    has_label = any(columns.normalized_names[i] in _LABEL_OR_CLASS_NAMES for i in columns.indices)
    return columns.normalized_names[second] in column_names.FAQ_ANSWER_NAMES and not has_label


def _infer_label_columns(
    columns: UnassignedColumns, first: int, label: int | None, classes: int | None
) -> tuple[int | None, int | None]:
    """Return the indices of the score column and the class column."""
    score_index, class_index = label, classes
    if label is None:
        score_index = columns.assign_by_name(
            column_names.LABEL_NAMES,
            among=None if classes is None else columns.list_numeric_columns(),
        )
        if classes is None:
            if score_index is None:
                score_index = _infer_unnamed_label_column(columns)
            class_index = columns.assign_by_name(
                column_names.CLASS_NAMES,
                among=None if score_index is None else columns.list_word_columns(),
            )
    if score_index is None or class_index is not None:
        return score_index, class_index
    # 0, 1 and 2 conventionally encode entailment, neutral and contradiction.
    is_encoded_entailment = (
        label is None
        and columns.normalized_names[first] in column_names.PREMISE_NAMES
        and set(map(parse_number, columns.values[score_index])) == {0, 1, 2}
    )
    if is_encoded_entailment or not is_mostly_numeric(columns.table.sample[score_index]):
        return None, score_index
    return score_index, None


def _infer_unnamed_class_column(columns: UnassignedColumns, second: int) -> int | None:
    is_beside_sentences = not columns.table.has_header and not columns.has_short_values(second)
    candidates = [
        index
        for index in columns.list_word_columns()
        if columns.is_categorical(index)
        or (is_beside_sentences and columns.has_short_values(index))
    ]
    if len(candidates) > 1:
        raise columns.table.make_schema_error(
            "several columns could hold the classes; name one with --classes"
        )
    return candidates[0] if candidates else None


def _find_named_pair(
    columns: UnassignedColumns, first: int | None, second: int | None
) -> tuple[int, int] | None:
    """Assign a conventionally named pair that is consistent with `first` and `second`."""
    names = columns.normalized_names
    for left_name, right_name in column_names.TEXT_PAIR_NAMES:
        if names.count(left_name) == names.count(right_name) == 1:
            left, right = names.index(left_name), names.index(right_name)
            is_right_usable = right in columns.indices and not columns.is_numeric[right]
            if (left in columns.indices if first is None else left == first) and (
                is_right_usable if second is None else right == second
            ):
                return columns.assign_index(left), columns.assign_index(right)
    return None


def _infer_text_columns(
    columns: UnassignedColumns, first: int | None, second: int | None
) -> tuple[int, int | None]:
    """Return the indices of both text columns, or of the only one and None."""
    if first is not None and second is not None:
        return first, second
    if named_pair := _find_named_pair(columns, first, second):
        return named_pair
    table, missing_count = columns.table, [first, second].count(None)
    is_label = [name in _LABEL_OR_CLASS_NAMES for name in columns.normalized_names]

    def exclude_sparse(indices: list[int]) -> list[int]:
        """Beside a label, a partly filled column is an annotation rather than a text."""
        return [i for i in indices if is_label[i] or not (any(is_label) and columns.is_sparse(i))]

    candidates = exclude_sparse(columns.list_text_columns())
    if len(candidates) < missing_count:
        # Short repeated texts look like classes, but beside a label they are texts.
        pool = columns.list_word_columns()
        pool = exclude_sparse(pool if len(pool) >= missing_count else columns.list_string_columns())
        unnamed = [index for index in pool if index in candidates or not is_label[index]]
        has_explicit_label = len(table.names) - len(columns.indices) > 2 - missing_count
        if len(unnamed) == missing_count and (
            has_explicit_label or columns.list_label_candidates() or not candidates
        ):
            candidates = unnamed
    is_triplet = len(candidates) == 3 and missing_count == 2 and not table.has_header
    if len(candidates) == missing_count or is_triplet:
        return (
            columns.assign_index(candidates.pop(0)) if first is None else first,
            columns.assign_index(candidates.pop(0)) if second is None else second,
        )
    if second is None and len(candidates) == missing_count - 1:
        return columns.assign_index(candidates[0]) if first is None else first, None
    raise table.make_schema_error(
        f"cannot infer which two columns hold the texts; {_PAIR_OPTIONS_HINT}"
    )


def _infer_category_column(columns: UnassignedColumns) -> int:
    if (named_index := columns.assign_by_name(_LABEL_OR_CLASS_NAMES)) is not None:
        candidates = [named_index]
    else:
        candidates = columns.list_word_columns() or columns.list_label_candidates()
    if len(candidates) != 1:
        raise columns.table.make_schema_error(
            "expected two columns of text, or a text and its category; name them with --a and "
            f"--b or --classes. {_LAYOUT_HINT}"
        )
    index = candidates[0]
    numbers = map(parse_number, columns.values[index]) if columns.is_numeric[index] else ()
    if any(number is not None and number % 1 for number in numbers):
        raise columns.table.make_schema_error(
            "found scores but only one text; name two with --a and --b"
        )
    return index


def _infer_unnamed_label_column(columns: UnassignedColumns) -> int | None:
    candidates = [
        index
        for index in columns.list_label_candidates()
        if columns.normalized_names[index] not in column_names.CLASS_NAMES
    ]
    if len(candidates) > 1:
        raise columns.table.make_schema_error(
            "several columns could hold the labels; name one with --label"
        )
    return columns.assign_index(candidates[0]) if candidates else None
