"""A searchable collection of texts."""

import os
import threading
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from malstm.compute.matrices import Floats
from malstm.errors import InputError
from malstm.model import Model, resolve_model
from malstm.progress import log, report_progress
from malstm.search import index_files
from malstm.search.corpus import MemoryCorpus, build_inverted_index
from malstm.search.documents.records import DEFAULT_PASSAGE_BYTES, DocumentRecord, prepend_heading
from malstm.search.encoding import encode_in_batches, validate_texts
from malstm.search.filters import Condition, Where, parse_where, validate_fields
from malstm.search.keyword.analyzer import split_into_batches
from malstm.search.keyword.inverted_index import InvertedIndex, RowMask
from malstm.search.matching import RIVAL_DEPTH, apply_margin, select_match
from malstm.search.ranking import Mode, Ranking, rank_in_parallel, validate_mode
from malstm.search.records import Hit, Id, Metadata, Records, pack_metadata, validate_ids
from malstm.search.thresholds import MatchRule, convert_match_rule, resolve_threshold, validate_k
from malstm.search.updates import (
    GetIndexedText,
    RowBatch,
    UpdateCounts,
    encode_changed_rows,
    select_changed_rows,
)
from malstm.search.vector.flat_index import FlatIndex, Neighbors
from malstm.search.vector.ivfpq_index import IVFPQIndex
from malstm.text.batches import Texts, to_text_list

if TYPE_CHECKING:
    from malstm.search.documents.changes import DocumentChanges
    from malstm.search.documents.discovery import Paths
    from malstm.search.threshold_calibration import ThresholdReport

__all__ = ["Hit", "Index"]

_QUERY_BATCH_SIZE = 2048
# A filter that leaves a smaller share of the rows would cut the approximate index's recall.
_MIN_APPROXIMATE_SHARE = 0.5


class Index:
    """Texts with ids and metadata, and the model that embeds them. Thread-safe."""

    def __init__(self, model: Model | None = None) -> None:
        """Create an empty index. `model` defaults to the bundled model."""
        self._model = resolve_model(model)
        self._flat_index = FlatIndex.empty(self._model.dimensions)
        self._records = Records()
        self._ivfpq_index: IVFPQIndex | None = None
        self._inverted_index = InvertedIndex()
        self._removed_rows = array("q")  # until the next compaction
        self._revisions: dict[Path, str] = {}  # as last loaded from or saved to each directory
        self._match_rules: dict[str, MatchRule] = {}  # calibrated, by search mode
        self._documents: dict[str, DocumentRecord] = {}  # by path
        self._lock = threading.Lock()
        self._documents_lock = threading.Lock()  # held from reading `_documents` to replacing it

    def __len__(self) -> int:
        with self._lock:
            return len(self._flat_index) - len(self._removed_rows)

    def __contains__(self, id: object) -> bool:
        with self._lock:
            return id in self._records.row_by_id

    def __repr__(self) -> str:
        recall = f", recall {self.recall:.3f}" if self._ivfpq_index else ""
        return f"Index({len(self):,} texts, {self.method}{recall})"

    @property
    def model(self) -> Model:
        return self._model

    @property
    def fields(self) -> tuple[str, ...]:
        """The metadata keys, in order of first use."""
        return self._records.fields

    @property
    def ids(self) -> list[Id]:
        with self._lock:
            return list(self._records.row_by_id)

    @property
    def document_paths(self) -> list[str]:
        """The files that `add_documents` has indexed."""
        return list(self._documents)

    @property
    def threshold(self) -> float | None:
        """The default threshold of `match`."""
        return self.get_threshold("hybrid")

    @property
    def method(self) -> Literal["exact", "approximate"]:
        """The search method, which is exact until `approximate` is called."""
        return "approximate" if self._ivfpq_index else "exact"

    @property
    def recall(self) -> float:
        """Recall@10 against exact search, as measured by `approximate`."""
        return self._ivfpq_index.recall if self._ivfpq_index else 1.0

    def add(
        self,
        texts: Texts,
        ids: Id | Iterable[Id] | None = None,
        metadata: Metadata | None = None,
    ) -> list[Id]:
        """Add `texts` atomically and return their ids.

        Ids are strings or integers. By default they are consecutive integers from 0, and are never
        reused. Each text's metadata is a dict of JSON values.
        """
        items = to_text_list(texts)
        explicit_ids = None if ids is None else validate_ids(ids, len(items))
        packed = pack_metadata(metadata, len(items))
        vectors = encode_in_batches(self._model, items, "document", "texts")
        added_index = build_inverted_index(items)
        with self._lock:
            new_ids = self._records.allocate_ids(explicit_ids, len(items))
            self._replace_rows([], RowBatch(new_ids, items, packed), vectors, added_index)
        return new_ids

    def update(
        self,
        texts: Texts = (),
        ids: Id | Iterable[Id] = (),
        metadata: Metadata | None = None,
        *,
        remove: Id | Iterable[Id] = (),
    ) -> UpdateCounts:
        """Atomically add or replace the rows with `ids`, and remove any with the ids in `remove`.

        A text is encoded only if none of the replaced or removed rows has it.
        """
        items, removed_ids = validate_texts(texts), validate_ids(remove)
        batch = RowBatch(validate_ids(ids, len(items)), items, pack_metadata(metadata, len(items)))
        if conflicts := set(removed_ids).intersection(batch.ids):
            raise InputError(f"the id {conflicts.pop()!r:.60} is both updated and removed")
        return self._update_rows(batch, removed_ids)

    def add_documents(
        self,
        paths: Paths,
        *,
        exclude: str | Iterable[str] = (),
        encoding: str | None = None,
        passage_bytes: int = DEFAULT_PASSAGE_BYTES,
    ) -> UpdateCounts:
        """Atomically index the passages of text, Markdown, HTML and PDF files or directories.

        A hit's metadata has `path`, the character offsets `start` and `end`, `heading`, and `line`
        or `page`. A later call encodes only new passages, and removes the documents under `paths`
        that were deleted or that match a glob in `exclude`. A file in a directory that cannot be
        read is skipped with a warning, and keeps its earlier passages.
        """
        from malstm.search.documents.changes import find_document_changes

        with self._documents_lock:
            changes = find_document_changes(
                paths,
                self._documents,
                self,
                exclude=exclude,
                encoding=encoding,
                passage_bytes=passage_bytes,
            )
            return self._apply_document_changes(changes)

    def remove_documents(self, paths: Paths) -> UpdateCounts:
        """Remove the passages of the files at or under `paths`, which need not exist any more."""
        from malstm.search.documents.changes import find_document_removals

        with self._documents_lock:
            return self._apply_document_changes(find_document_removals(paths, self._documents))

    def get_rows(self, ids: Iterable[Id] | None = None) -> Iterator[Hit]:
        """Return the rows with `ids`, or all, with the maximum score. Absent ids are skipped."""
        with self._lock:
            records, row_by_id = self._records, self._records.row_by_id
            present_ids = row_by_id if ids is None else filter(row_by_id.__contains__, ids)
            rows = [row_by_id[id] for id in present_ids]
        return (records.build_hit(row, self._model.scale[1]) for row in rows)

    def remove(self, ids: Id | Iterable[Id]) -> None:
        """Remove `ids` atomically: if one is absent, none is removed. Other ids do not change."""
        removed_ids = validate_ids(ids)
        with self._lock:
            row_by_id = self._records.row_by_id
            for id in removed_ids:
                if id not in row_by_id:
                    raise InputError(f"there is no id {id!r} in the index")
            self._removed_rows.extend(map(row_by_id.pop, removed_ids))
            self._compact_if_sparse()

    @overload
    def search(  # type: ignore[overload-overlap]
        self,
        queries: str,
        k: int = 10,
        *,
        mode: Mode = "hybrid",
        where: Where | None = None,
        exact: bool = False,
    ) -> list[Hit]: ...
    @overload
    def search(
        self,
        queries: Iterable[str],
        k: int = 10,
        *,
        mode: Mode = "hybrid",
        where: Where | None = None,
        exact: bool = False,
    ) -> list[list[Hit]]: ...
    def search(
        self,
        queries: Texts,
        k: int = 10,
        *,
        mode: Mode = "hybrid",
        where: Where | None = None,
        exact: bool = False,
    ) -> list[Hit] | list[list[Hit]]:
        """Return the top `k` hits, with no threshold. Ties are broken by insertion order.

        A string gives a list of hits, and a sequence gives one list per query. `mode` is "hybrid",
        "vector" or "keyword". `where` filters by metadata before the top `k` are selected. `exact`
        bypasses the approximate index, if there is one.
        """
        rankings = self.iter_rankings(queries, k, mode=mode, where=where, exact=exact, margin=0)
        results = [ranking.hits for ranking in rankings]
        return results[0] if isinstance(queries, str) else results

    @overload
    def match(  # type: ignore[overload-overlap]
        self,
        queries: str,
        threshold: float | None = None,
        *,
        mode: Mode = "hybrid",
        where: Where | None = None,
        exact: bool = False,
    ) -> Hit | None: ...
    @overload
    def match(
        self,
        queries: Iterable[str],
        threshold: float | None = None,
        *,
        mode: Mode = "hybrid",
        where: Where | None = None,
        exact: bool = False,
    ) -> list[Hit | None]: ...
    def match(
        self,
        queries: Texts,
        threshold: float | None = None,
        *,
        mode: Mode = "hybrid",
        where: Where | None = None,
        exact: bool = False,
    ) -> Hit | list[Hit | None] | None:
        """Return each query's top hit, or None if it is below `threshold` or ties with a different
        answer. `threshold` defaults to `get_threshold(mode)`. The rest are as for `search`.
        """
        min_score = resolve_threshold(self._model, threshold, self.get_threshold(mode), "matching")
        rankings = self.iter_rankings(queries, 1, mode=mode, where=where, exact=exact)
        matches = [select_match(self._model, ranking, min_score) for ranking in rankings]
        return matches[0] if isinstance(queries, str) else matches

    def get_threshold(self, mode: Mode) -> float | None:
        """Return the threshold that was calibrated for `mode`, or else the model's."""
        rule = self._match_rules.get(validate_mode(mode))
        return rule.threshold if rule else self._model.threshold

    def calibrate_threshold(
        self,
        queries: Iterable[str],
        expected_ids: Iterable[Any],
        precision: float = 0.9,
        *,
        field: str | None = None,
        mode: Mode = "hybrid",
    ) -> ThresholdReport:
        """Set the threshold of `match` so that a share `precision` of its answers is correct.

        Each item of `expected_ids` is an id, a collection of acceptable ids, or None for a query
        that is out of scope. With `field`, they are values of that metadata field instead. If more
        queries are answered that way, a match must also lead any different answer by a margin.
        `save` stores both.
        """
        from malstm.search.threshold_calibration import calibrate_on_queries

        report = calibrate_on_queries(self, queries, expected_ids, precision, field, mode)
        for warning in report.warnings:
            log.warning(warning)
        self._match_rules = self._match_rules | {
            mode: MatchRule(report.threshold, report.margin, report.answer_field)
        }
        return report

    def iter_rankings(
        self,
        queries: Texts,
        k: int,
        *,
        mode: Mode = "hybrid",
        where: Where | None = None,
        exact: bool = False,
        margin: float | None = None,
    ) -> Iterator[Ranking]:
        """Yield each query's hits with the ties that `select_match` needs, from one snapshot.

        A hit within `margin` (default: the calibrated one) of the best score is a tie too.
        """
        k, mode, conditions = validate_k(k), validate_mode(mode), parse_where(where)
        _, saved_margin, field = self._match_rules.get(mode, MatchRule(0, 0))
        margin = saved_margin if margin is None else margin
        texts, depth = validate_texts(queries), max(k, RIVAL_DEPTH) if margin else k
        corpus = self._create_snapshot(conditions, exact)
        batches = split_into_batches(texts, _QUERY_BATCH_SIZE)
        for start, stop in batches:
            rankings = rank_in_parallel(self._model, corpus, texts[start:stop], depth, mode)
            yield from (apply_margin(r, margin, field, k) for r in rankings) if margin else rankings
            if len(batches) > 1:
                report_progress("queries", stop, len(texts))

    def approximate(self, recall: float = 0.97) -> None:
        """Build an IVF-PQ index with the smallest `nprobe` that reaches `recall` at 10.

        Recall is measured with a sample of the indexed texts as queries. Texts added later are
        searched too, but call this again after adding many. Requires the "ann" extra.
        """
        with self._lock:
            self._compact_rows()

            def encode_rows(rows: list[int]) -> Floats:
                return self._model.encode_query([self._records.get_text(row) for row in rows])

            self._ivfpq_index = IVFPQIndex.fit(self._flat_index, encode_rows, recall)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Save the index and its model atomically. `folder` must be absent, empty or an index.

        If another writer saved to `folder` after this object last loaded or saved it, raises
        `SaveConflictError`, unless `overwrite` is true.
        """
        directory = Path(folder).expanduser().resolve()
        with self._lock:
            self._compact_rows()
            vectors = self._flat_index.vectors
            if self._ivfpq_index:
                self._ivfpq_index.encode_new_rows(vectors)
            contents = index_files.IndexContents(
                self._model,
                vectors,
                self._records,
                self._inverted_index,
                self._ivfpq_index,
                self._match_rules,
                self._documents,
            )
            expected_revision = None if overwrite else self._revisions.get(directory)
            self._revisions[directory] = index_files.write_index(
                directory, contents, expected_revision
            )

    @classmethod
    def load(cls, folder: str | os.PathLike[str], model: Model | None = None) -> Index:
        """Validate and memory-map a saved index, which includes its model.

        If `model` is given, it must have the same fingerprint, and its thresholds apply unless the
        index has calibrated ones.
        """
        directory = Path(folder).expanduser()
        saved, revision = index_files.read_index(directory)
        if model is not None and resolve_model(model).fingerprint != saved.model.fingerprint:
            raise InputError(
                f"the index at {folder} was built with another model. Omit `model` to use "
                "the index's own, or index the texts again"
            )
        index = cls(model or saved.model)
        index._flat_index, index._records = FlatIndex(saved.vectors), saved.records
        index._inverted_index, index._ivfpq_index = saved.inverted_index, saved.ivfpq_index
        index._documents = saved.documents
        index._match_rules = {
            mode: convert_match_rule(rule, saved.model, index.model)
            for mode, rule in saved.match_rules.items()
        }
        index._revisions[directory.resolve()] = revision
        return index

    def _apply_document_changes(self, changes: DocumentChanges) -> UpdateCounts:
        metadata = pack_metadata(changes.metadata, len(changes.ids))
        batch = RowBatch(list[Id](changes.ids), changes.texts, metadata)
        removed_ids = list[Id](set(changes.outdated_ids).difference(changes.ids))
        counts = self._update_rows(batch, removed_ids, prepend_heading, changes.records)
        return replace(changes.get_counts(), encoded=counts.encoded)

    def _update_rows(
        self,
        batch: RowBatch,
        removed_ids: list[Id],
        get_indexed_text: GetIndexedText | None = None,
        documents: dict[str, DocumentRecord] | None = None,
    ) -> UpdateCounts:
        """Encode without the lock, so that searches continue, then commit in one step."""
        with self._lock:
            records, vectors = self._records, self._flat_index.vectors
            row_by_id = {
                id: row
                for id in (*batch.ids, *removed_ids)
                if (row := records.row_by_id.get(id)) is not None
            }
        changed = select_changed_rows(batch, records, row_by_id)
        outdated_ids = [*changed.ids, *removed_ids]
        outdated_rows = [row_by_id[id] for id in outdated_ids if id in row_by_id]
        encoded = encode_changed_rows(
            self._model, changed, records, vectors, outdated_rows, get_indexed_text
        )
        with self._lock:
            self._replace_rows(outdated_ids, changed, encoded.vectors, encoded.inverted_index)
            if documents is not None:
                self._documents = documents
        replaced_count = sum(id in row_by_id for id in changed.ids)
        return UpdateCounts(
            added=len(changed.ids) - replaced_count,
            replaced=replaced_count,
            removed=len(outdated_rows) - replaced_count,
            unchanged=len(batch.ids) - len(changed.ids),
            encoded=encoded.encoded_count,
        )

    def _replace_rows(
        self, outdated_ids: list[Id], batch: RowBatch, vectors: Floats, added_index: InvertedIndex
    ) -> None:
        """Remove those of `outdated_ids` that are present and append `batch`, under the lock."""
        inverted_index = self._inverted_index.concatenate(added_index)
        if not len(self._flat_index):
            self._flat_index = FlatIndex(vectors)  # without a copy
        elif batch.ids:
            self._flat_index.append(vectors)
        row_by_id = self._records.row_by_id
        self._removed_rows.extend(row_by_id.pop(id) for id in outdated_ids if id in row_by_id)
        self._records.append(*batch)
        self._inverted_index = inverted_index
        self._compact_if_sparse()

    def _create_snapshot(self, conditions: list[Condition], exact: bool) -> MemoryCorpus:
        """Capture the current rows, so that a search needs the lock only briefly."""
        with self._lock:
            flat_index, vectors = self._flat_index, self._flat_index.vectors
            ivfpq_index = None if exact else self._ivfpq_index
            present_mask = self._compute_present_mask() if self._removed_rows else None
            eligible_mask = present_mask
            if conditions and len(vectors):
                validate_fields(conditions, self._records.fields)
                for condition in conditions:
                    mask = self._records.get_column(condition.field).compute_mask(condition)
                    eligible_mask = mask if eligible_mask is None else mask & eligible_mask
            inverted_index, build_hit = self._inverted_index, self._records.build_hit

        def find_neighbors(queries: Floats, k: int, mask: RowMask | None) -> Neighbors:
            if ivfpq_index is None or (mask is not None and mask.mean() < _MIN_APPROXIMATE_SHARE):
                return scan_rows(queries, k, mask)
            with self._lock:
                neighbors = ivfpq_index.search(queries, k, vectors, mask)
            if (is_short := neighbors.rows[:, -1] < 0).any():  # fewer than k rows were probed
                rows, distances = scan_rows(queries[is_short], k, mask)
                neighbors.rows[is_short], neighbors.distances[is_short] = rows, distances
            return neighbors

        def scan_rows(queries: Floats, k: int, mask: RowMask | None) -> Neighbors:
            with self._lock:
                snapshot = flat_index.snapshot()
            return snapshot._replace(vectors=vectors).search(queries, k, mask=mask)

        return MemoryCorpus(
            vectors, find_neighbors, inverted_index, build_hit, present_mask, eligible_mask
        )

    def _compute_present_mask(self) -> RowMask:
        mask = np.ones(len(self._flat_index), np.bool_)
        mask[np.frombuffer(self._removed_rows, np.int64)] = False
        return mask

    def _compact_if_sparse(self) -> None:
        if 2 * len(self._removed_rows) > len(self._flat_index):
            self._compact_rows()

    def _compact_rows(self) -> None:
        if self._removed_rows:
            mask = self._compute_present_mask()
            rows = np.flatnonzero(mask)
            # One assignment, so that an error leaves every part unchanged.
            self._flat_index, self._records, self._inverted_index, self._ivfpq_index = (
                FlatIndex(self._flat_index.vectors[rows]),
                self._records.select_rows(rows.tolist()),
                self._inverted_index.select_rows(mask),
                self._ivfpq_index and self._ivfpq_index.take(rows),
            )
            self._removed_rows = array("q")
