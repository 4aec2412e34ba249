"""Searching Parquet shards through the ranking pipeline.

Each `Corpus` operation is one pass over the shards. Term statistics are summed over all shards
before any is scored, so the hits equal those of one `Index` that holds every text.
"""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from malstm.data.table import Column
from malstm.distributed.dask_tasks import run_on_cluster, start_cluster
from malstm.errors import StorageError
from malstm.filesystem.atomic_writes import open_atomic_file
from malstm.model import Model, resolve_model
from malstm.search.corpus import NO_ROW, Candidates, RetrievalRequest, merge_candidates
from malstm.search.encoding import validate_texts
from malstm.search.filters import Condition, Where, parse_where, validate_fields
from malstm.search.keyword.analyzer import Hashes
from malstm.search.keyword.inverted_index import SimilarWord
from malstm.search.keyword.weighting import CorpusStatistics
from malstm.search.ranking import Mode, Ranking, rank_queries, validate_mode
from malstm.search.records import Hit
from malstm.search.shards import files, tasks
from malstm.search.thresholds import validate_k
from malstm.text.batches import Texts

# Until the length of every shard is known, a row is its shard's index above its offset there.
_SHARD_SHIFT = 40


def search_shards(
    source: files.StrPath,
    queries: Texts,
    k: int = 10,
    model: Model | None = None,
    *,
    mode: Mode = "hybrid",
    where: Where | None = None,
    column: Column | Sequence[Column] | None = None,
    work: files.StrPath | None = None,
    scheduler: str | None = None,
) -> list[list[Hit]]:
    """Return the top `k` hits for each query. An id is a row's position over all the shards.

    Embeddings that `embed_shards` stored with this model are reused. The directory `work` caches
    each shard's results, so that an interrupted run resumes from the finished shards.
    """
    rankings = rank_shards(
        source, queries, k, resolve_model(model), mode, where, column, work, scheduler
    )
    return [ranking.hits for ranking in rankings]


def rank_shards(
    source: files.StrPath,
    queries: Texts,
    k: int,
    model: Model,
    mode: Mode,
    where: Where | None,
    column: Column | Sequence[Column] | None,
    work_directory: files.StrPath | None,
    scheduler: str | None,
) -> list[Ranking]:
    k, mode, texts = validate_k(k), validate_mode(mode), validate_texts(queries)
    conditions, shards = parse_where(where), files.find_shards(source)
    column_name = files.resolve_text_column(shards, column)
    if conditions:
        validate_fields(conditions, list_metadata_fields(source, shards, column_name))
    partitions = files.parse_partition_values(source, shards)
    with contextlib.ExitStack() as stack:
        corpus = _ShardedCorpus(
            model, partitions, column_name, conditions, work_directory, scheduler, stack
        )
        return rank_queries(model, corpus, texts, k, mode)


def list_metadata_fields(
    source: files.StrPath, shards: list[Path], column: files.TextColumn
) -> list[str]:
    """The names of the shards' other columns and of their partition columns."""
    partitions = files.parse_partition_values(source, shards)
    names = (
        n
        for shard in shards
        for n in (*files.list_metadata_columns(shard, column), *partitions[shard])
    )
    return list(dict.fromkeys(names))


@dataclass(eq=False)
class _ShardedCorpus:
    model: Model
    partitions: dict[Path, dict[str, Any]]  # by shard, in order
    column: files.TextColumn
    conditions: list[Condition]
    work_directory: files.StrPath | None
    scheduler: str | None
    exit_stack: contextlib.ExitStack
    hits: dict[int, Hit] = field(default_factory=dict)  # of the candidates, by row

    def compute_statistics(self, terms: Hashes) -> CorpusStatistics:
        total = CorpusStatistics(0, 0, np.zeros(len(terms), np.int64))
        task = partial(tasks.compute_statistics, self.column, terms)
        for _, statistics in self._map_shards(task, terms):
            total = CorpusStatistics(*(a + b for a, b in zip(total, statistics, strict=True)))
        return total

    def find_similar_words(self, words: list[str]) -> list[dict[str, SimilarWord]]:
        totals: list[dict[str, SimilarWord]] = [{} for _ in words]
        task = partial(tasks.find_similar_words, self.column, words)
        for _, similar_words in self._map_shards(task, words):
            tasks.add_similar_words(totals, similar_words)
        return totals

    def retrieve_candidates(self, request: RetrievalRequest) -> Candidates:
        shard_indices = {shard: index for index, shard in enumerate(self.partitions)}
        row_counts = [0] * len(shard_indices)
        merged, hits = Candidates.empty(request.query_count), dict[int, Hit]()
        # The partition values matter to a shard's result only through the filter.
        partitions = self.partitions if self.conditions else {}
        task = partial(
            tasks.retrieve_candidates, self.model, self.column, self.conditions, partitions, request
        )
        key = (self.model.fingerprint, self.conditions, request)
        for shard, (row_count, arrays, records) in self._map_shards(task, key):
            first_row = shard_indices[shard] << _SHARD_SHIFT
            row_counts[shard_indices[shard]] = row_count
            candidates = Candidates(
                np.array(arrays[0], np.int64), *(np.array(a, np.float32) for a in arrays[1:])
            )
            merged = merge_candidates(merged, candidates.shift_rows(first_row), request)
            for row, text, metadata in records:
                hits[first_row + row] = Hit(row, text, 0, self.partitions[shard] | metadata)
            hits = {row: hits[row] for row in np.unique(merged.rows).tolist() if row != NO_ROW}
        first_ids = np.cumsum([0, *row_counts]).tolist()
        self.hits = {
            row: replace(hit, id=first_ids[row >> _SHARD_SHIFT] + hit.id)
            for row, hit in hits.items()
        }
        return merged

    def build_hit(self, row: int, score: float) -> Hit:
        hit = self.hits[row]
        return Hit(hit.id, hit.text, score, dict(hit.metadata))

    def _map_shards(self, task: Callable[[Path], bytes], key: Any) -> Iterator[tuple[Path, Any]]:
        """Yield each shard's parsed result, from the work directory if it has one for `key`."""
        digest = hashlib.sha256(json.dumps(key, default=_summarize_value).encode()).hexdigest()
        cache_paths = {
            shard: Path(
                self.work_directory,
                files.compute_shard_digest(shard, str(shard), self.column, digest),
            )
            for shard in self.partitions
            if self.work_directory is not None
        }
        cached = {shard for shard, path in cache_paths.items() if path.exists()}
        for shard in cached:
            yield shard, _read_cached_result(cache_paths[shard])
        pending = [shard for shard in self.partitions if shard not in cached]
        if pending:
            cluster = start_cluster(self.scheduler, len(self.partitions))
            self.scheduler = self.exit_stack.enter_context(cluster)
        results = run_on_cluster(task, pending, len(self.partitions), self.scheduler)
        for shard, result in self.exit_stack.enter_context(contextlib.closing(results)):
            if cache_paths:
                with open_atomic_file(cache_paths[shard]) as file:
                    file.write(hashlib.sha256(result).hexdigest().encode() + b"\n" + result)
            yield shard, json.loads(result)


def _read_cached_result(path: Path) -> Any:
    checksum, _, result = path.read_bytes().partition(b"\n")
    if checksum != hashlib.sha256(result).hexdigest().encode():
        raise StorageError(f"{path} is corrupt. Delete it and run again")
    return json.loads(result)


def _summarize_value(value: Any) -> str:
    is_array = isinstance(value, np.ndarray)
    return hashlib.sha256(value.tobytes()).hexdigest() if is_array else repr(value)
