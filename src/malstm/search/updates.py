"""Finding which rows of an update differ, and encoding only the texts that are new."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from malstm.compute.matrices import Floats, allocate_aligned
from malstm.model import Model
from malstm.search.corpus import build_inverted_index
from malstm.search.encoding import iter_encoded_batches
from malstm.search.keyword.inverted_index import InvertedIndex
from malstm.search.records import Id, PackedMetadata, Records, parse_metadata

type GetIndexedText = Callable[[str, dict[str, Any]], str]  # from a row's text and metadata


@dataclass(frozen=True)
class UpdateCounts:
    """The rows, or for `add_documents` the files, by what an update did with them.

    `encoded` counts texts. `skipped` counts the files that could not be read.
    """

    added: int = 0
    replaced: int = 0
    removed: int = 0
    unchanged: int = 0
    encoded: int = 0
    skipped: int = 0


class RowBatch(NamedTuple):
    ids: list[Id]
    texts: list[str]
    metadata: PackedMetadata


class EncodedRows(NamedTuple):
    vectors: Floats
    inverted_index: InvertedIndex
    encoded_count: int


def select_changed_rows(batch: RowBatch, records: Records, row_by_id: dict[Id, int]) -> RowBatch:
    """Return the rows of `batch` that are not in `records` with the same text and metadata."""
    positions = [
        position
        for position, id in enumerate(batch.ids)
        if (row := row_by_id.get(id)) is None
        or records.get_text(row) != batch.texts[position]
        or records.metadata[row] != batch.metadata.items[position]
    ]
    return RowBatch(
        [batch.ids[position] for position in positions],
        [batch.texts[position] for position in positions],
        batch.metadata._replace(items=[batch.metadata.items[position] for position in positions]),
    )


def encode_changed_rows(
    model: Model,
    batch: RowBatch,
    records: Records,
    vectors: Floats,
    outdated_rows: list[int],
    get_indexed_text: GetIndexedText | None,
) -> EncodedRows:
    """Copy the embedding of each text that one of `outdated_rows` has, and encode the others."""
    texts, old_texts = batch.texts, map(records.get_text, outdated_rows)
    if get_indexed_text:
        metadata = map(parse_metadata, batch.metadata.items)
        old_metadata = (parse_metadata(records.metadata[row]) for row in outdated_rows)
        texts = list(map(get_indexed_text, texts, metadata, strict=True))
        old_texts = map(get_indexed_text, old_texts, old_metadata, strict=True)
    row_by_text = dict(zip(old_texts, outdated_rows, strict=True))
    source_rows = np.array([row_by_text.get(text, -1) for text in texts], np.int64)
    new_vectors = allocate_aligned((len(texts), model.dimensions))
    new_vectors[source_rows >= 0] = vectors[source_rows[source_rows >= 0]]
    positions = np.flatnonzero(source_rows < 0)
    new_texts = [texts[position] for position in positions.tolist()]
    for start, encoded in iter_encoded_batches(model, new_texts, "document", "texts"):
        new_vectors[positions[start : start + len(encoded)]] = encoded
    return EncodedRows(new_vectors, build_inverted_index(texts), len(new_texts))
