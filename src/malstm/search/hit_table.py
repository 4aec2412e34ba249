"""Hits as table rows, each beside the row of its query."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from malstm.search.records import Hit

type Row = tuple[Any, ...]


@dataclass(eq=False)
class HitTable:
    """`fields` are the metadata fields to output. The counts exclude blank queries."""

    query_column_names: Sequence[str]
    fields: Sequence[str]
    query_count: int = 0
    unmatched_count: int = 0

    @property
    def column_names(self) -> list[str]:
        names = ["rank", "score", "position" if "id" in self.fields else "id", "text", *self.fields]
        return [f"query_{n}" if n in names else n for n in self.query_column_names] + names

    def build_rows(
        self, queries: list[str], query_rows: list[Row], results: list[list[Hit]]
    ) -> list[Row]:
        """One row for each hit. A query that is blank or has no hit gets one row of empty cells."""
        rows: list[Row] = []
        fields, width = self.fields, len(self.column_names)
        for query, cells, hits in zip(queries, query_rows, results, strict=True):
            is_blank = not query.strip()
            rows += [
                (*cells, rank, round(h.score, 6), h.id, h.text, *map(h.metadata.get, fields))
                for rank, h in enumerate([] if is_blank else hits, 1)
            ] or [(*cells, *[None] * (width - len(cells)))]
            self.unmatched_count += not is_blank and not hits
            self.query_count += not is_blank
        return rows
