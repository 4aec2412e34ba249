"""A worker's part of a search, for one shard. Each result is JSON. Blank texts are skipped."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from malstm.compute.matrices import Floats
from malstm.data.cells import to_json_value
from malstm.model import Model
from malstm.search.corpus import (
    NO_ROW,
    Candidates,
    RetrievalRequest,
    build_inverted_index,
    merge_candidates,
    retrieve_from_rows,
)
from malstm.search.filters import Condition, MetadataColumn
from malstm.search.keyword.analyzer import Hashes
from malstm.search.keyword.inverted_index import InvertedIndex, RowMask, SimilarWord
from malstm.search.shards import files
from malstm.search.vector.flat_index import FlatIndex, Neighbors


def compute_statistics(column: files.TextColumn, terms: Hashes, shard: Path) -> bytes:
    """The fields of `CorpusStatistics`."""
    text_count, total_length, frequencies = 0, 0, np.zeros(len(terms), np.int64)
    for inverted_index in _iter_inverted_indexes(shard, column):
        statistics = inverted_index.compute_statistics(terms)
        text_count += statistics.text_count
        total_length += statistics.total_length
        frequencies += statistics.document_frequencies
    return json.dumps([text_count, total_length, frequencies.tolist()]).encode()


def find_similar_words(column: files.TextColumn, words: list[str], shard: Path) -> bytes:
    totals: list[dict[str, SimilarWord]] = [{} for _ in words]
    for inverted_index in _iter_inverted_indexes(shard, column):
        add_similar_words(totals, inverted_index.find_similar_words(words))
    return json.dumps(totals).encode()


def add_similar_words(totals: list[dict[str, SimilarWord]], parts: list[dict[str, Any]]) -> None:
    for total, part in zip(totals, parts, strict=True):
        for word, (edit_count, frequency) in part.items():
            previous = total[word].document_frequency if word in total else 0
            total[word] = SimilarWord(edit_count, previous + frequency)


def retrieve_candidates(
    model: Model,
    column: files.TextColumn,
    conditions: list[Condition],
    partitions: dict[Path, dict[str, Any]],
    request: RetrievalRequest,
    shard: Path,
) -> bytes:
    """The shard's row count, the arrays of its `Candidates`, and their (row, text, metadata)."""
    provenance, names = files.read_provenance(shard), files.list_metadata_columns(shard, column)
    has_vectors = provenance.get("source") == files.describe_embedding_source(
        model, "document", column
    )
    merged, records, first_row = Candidates.empty(request.query_count), dict[int, Any](), 0
    for batch, texts in files.iter_text_batches(shard, column):
        if request.vectors is None:
            vectors = np.empty((len(texts), 0), np.float32)
        elif has_vectors:
            vectors = files.read_stored_embeddings(
                shard, batch, provenance["vector"], model.dimensions
            )
        else:
            vectors = model.encode_document(texts)
        mask = np.array([bool(text.strip()) for text in texts], np.bool_)
        for condition in conditions:
            mask &= _evaluate_condition(batch, names, partitions[shard], condition)
        candidates = _retrieve_from_batch(request, texts, vectors, mask)
        merged = merge_candidates(merged, candidates.shift_rows(first_row), request)

        rows = np.unique(merged.rows[merged.rows != NO_ROW])
        offsets = rows[rows >= first_row] - first_row
        cells = {name: batch.column(name).take(offsets).to_pylist() for name in names}
        for index, offset in enumerate(offsets.tolist()):
            metadata = {name: to_json_value(cells[name][index]) for name in names}
            records[first_row + offset] = (first_row + offset, texts[offset], metadata)
        records = {row: records[row] for row in rows.tolist()}
        first_row += len(texts)
    return json.dumps([first_row, [a.tolist() for a in merged], list(records.values())]).encode()


def _retrieve_from_batch(
    request: RetrievalRequest, texts: list[str], vectors: Floats, mask: RowMask
) -> Candidates:
    flat_index = FlatIndex(vectors)

    def find_neighbors(queries: Floats, k: int, mask: RowMask | None) -> Neighbors:
        return flat_index.search(queries, k, mask=mask)

    inverted_index = InvertedIndex() if request.keywords is None else build_inverted_index(texts)
    return retrieve_from_rows(request, flat_index.vectors, find_neighbors, inverted_index, mask)


def _evaluate_condition(
    batch: Any, names: list[str], partition: dict[str, Any], condition: Condition
) -> RowMask:
    column = MetadataColumn()
    if condition.field in names:
        column.extend(map(to_json_value, batch.column(condition.field).to_pylist()))
    else:
        column.extend([partition.get(condition.field)] * len(batch))
    return column.compute_mask(condition)


def _iter_inverted_indexes(shard: Path, column: files.TextColumn) -> Iterator[InvertedIndex]:
    for _, texts in files.iter_text_batches(shard, column):
        yield build_inverted_index([text for text in texts if text.strip()])
