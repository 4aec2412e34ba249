"""Statistics of the columns that have no role yet, computed from `Table.sample`."""

import re
from collections.abc import Iterable

from malstm.data.cells import is_mostly_numeric, is_short_name, parse_number
from malstm.data.schema import column_names
from malstm.data.table import Column, Table

_ENTAILMENT_CLASSES = {"entailment", "neutral", "contradiction", "蕴含", "中立", "矛盾"}
# A code, date or timestamp; a URL; an email address.
_IDENTIFIER = re.compile(
    r"(?=\D*+\d)[\w.:/#+-]++(?: [\d:]++)?|https?://\S++|[^\s@]++@\S++", re.ASCII
)
_MIN_VALUES_FOR_UNIQUENESS = 50


class UnassignedColumns:
    """Tracks which columns of `table` are unassigned. Columns are 0-based indices."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.indices = list(range(len(table.names)))
        self.normalized_names = [
            column_names.normalize_name(name) if table.has_header else "" for name in table.names
        ]
        self.values = [[cell.strip() for cell in cells if cell.strip()] for cells in table.sample]
        self.is_numeric = list(map(is_mostly_numeric, self.values))

    def assign_explicit(self, column: Column | None) -> int | None:
        """Assign the column that an option names."""
        if column is None:
            return None
        if (index := self.table.get_column_index(column)) not in self.indices:
            raise self.table.make_schema_error(f"column {column!r} is given two roles")
        return self.assign_index(index)

    def assign_index(self, index: int) -> int:
        if index in self.indices:
            self.indices.remove(index)
        return index

    def assign_by_name(self, names: Iterable[str], among: list[int] | None = None) -> int | None:
        """Assign the column with the first of `names` that exactly one candidate has."""
        candidates = self.indices if among is None else among
        for name in names:
            matches = [index for index in candidates if self.normalized_names[index] == name]
            if len(matches) == 1:
                return self.assign_index(matches[0])
        return None

    def _list_data_columns(self) -> list[int]:
        """List the non-empty columns that are neither ids nor metadata."""
        return [
            index
            for index in self.indices
            if self.values[index]
            if self.normalized_names[index] not in column_names.METADATA_NAMES
            if not column_names.is_id_name(self.table.names[index])
        ]

    def list_numeric_columns(self) -> list[int]:
        return [index for index in self._list_data_columns() if self.is_numeric[index]]

    def list_string_columns(self) -> list[int]:
        return [index for index in self._list_data_columns() if not self.is_numeric[index]]

    def list_word_columns(self) -> list[int]:
        """List the string columns that hold words rather than codes, dates or addresses."""
        return [
            index
            for index in self.list_string_columns()
            if not all(map(_IDENTIFIER.fullmatch, self.values[index]))
        ]

    def list_text_columns(self) -> list[int]:
        """List the word columns that do not hold class names."""
        return [index for index in self.list_word_columns() if not self.is_categorical(index)]

    def list_label_candidates(self) -> list[int]:
        """List the numeric columns, except row counters and those too large for a label scale."""
        candidates, unique_columns = [], []
        for index in self.list_numeric_columns():
            numbers = [n for n in map(parse_number, self.values[index]) if n is not None]
            is_unique = len(set(numbers)) == len(numbers) and not any(n % 1 for n in numbers)
            is_long = len(numbers) > (2 if index == 0 else 6)
            is_counter = is_unique and is_long and numbers == sorted(numbers)
            # One sentinel value, such as 999 for "unknown", must not disqualify the column.
            outliers = [number for number in numbers if number > 100]
            if not is_counter and len(set(outliers)) <= 1 and 2 * len(outliers) < len(numbers):
                candidates.append(index)
                if is_unique:
                    unique_columns.append(index)
        return [index for index in candidates if index not in unique_columns] or candidates

    def is_boilerplate(self, index: int) -> bool:
        """Return whether the cells share a few prefixes, as attributions and licenses do."""
        values = self.values[index]
        return len(values) >= 20 * len({value[:16] for value in values})

    def is_sparse(self, index: int) -> bool:
        """Return whether at least a quarter of the cells, and more than one, are blank."""
        row_count = len(self.table.sample[index])
        return row_count - len(self.values[index]) >= max(2, row_count / 4)

    def is_binary(self, index: int) -> bool:
        return self.is_numeric[index] and set(map(parse_number, self.values[index])) <= {0, 1}

    def has_short_values(self, index: int) -> bool:
        values = self.values[index]
        return 10 * sum(map(is_short_name, values)) >= 9 * len(values)

    def has_repeated_names(self, index: int) -> bool:
        values = self.values[index]
        return 3 * len(set(values)) <= 2 * len(values) and self.has_short_values(index)

    def has_entailment_classes(self, index: int) -> bool:
        return set(map(column_names.normalize_name, set(self.values[index]))) <= _ENTAILMENT_CLASSES

    def is_categorical(self, index: int) -> bool:
        """Return whether the column holds class names. Nearly unique values override its name."""
        values, name = self.values[index], self.normalized_names[index]
        if name in column_names.CLASS_NAMES or name in column_names.GENERIC_LABEL_NAMES:
            is_unique = 10 * len(set(values)) > 9 * len(values)
            return not is_unique or len(values) < _MIN_VALUES_FOR_UNIQUENESS
        return self.has_entailment_classes(index) or self.has_repeated_names(index)
