"""Comparing the files under some paths with the documents that an index holds."""

import hashlib
import os
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from malstm.errors import InputError, MissingExtraError
from malstm.progress import log, report_progress
from malstm.search.documents.discovery import Paths, iter_document_paths, validate_paths
from malstm.search.documents.reading import DOCUMENT_SUFFIXES, parse_document, read_content
from malstm.search.documents.records import (
    HEADING_FIELD,
    MAX_PASSAGE_BYTES,
    MIN_PASSAGE_BYTES,
    DocumentRecord,
    list_passage_ids,
)
from malstm.search.documents.splitting import split_document
from malstm.search.updates import UpdateCounts

_SPLITTER_VERSION = 1  # a change makes the next run split every file again


@dataclass(eq=False)
class DocumentChanges:
    """The new passages, and the document records as they will be once those are applied."""

    records: dict[str, DocumentRecord]
    ids: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    metadata: list[dict[str, Any]] = field(default_factory=list)
    outdated_ids: list[str] = field(default_factory=list)  # some of them recur in `ids`
    found_count: int = 0
    added_count: int = 0
    replaced_count: int = 0
    removed_count: int = 0
    errors: dict[str, InputError | MissingExtraError] = field(default_factory=dict)  # by path

    def get_counts(self) -> UpdateCounts:
        changed_count = self.added_count + self.replaced_count + len(self.errors)
        return UpdateCounts(
            added=self.added_count,
            replaced=self.replaced_count,
            removed=self.removed_count,
            unchanged=self.found_count - changed_count,
            skipped=len(self.errors),
        )

    def remove_document(self, path: str) -> None:
        self.outdated_ids += list_passage_ids(path, self.records.pop(path).passage_count)


def find_document_changes(
    paths: Paths,
    records: Mapping[str, DocumentRecord],
    indexed_ids: Container[object],
    *,
    exclude: str | Iterable[str],
    encoding: str | None,
    passage_bytes: int,
) -> DocumentChanges:
    """Read and split each file that is new or has changed. See `Index.add_documents`."""
    if (
        type(passage_bytes) is not int
        or not MIN_PASSAGE_BYTES <= passage_bytes <= MAX_PASSAGE_BYTES
    ):
        raise InputError(
            f"expected passage_bytes to be an integer from {MIN_PASSAGE_BYTES} to "
            f"{MAX_PASSAGE_BYTES:,}, got {passage_bytes!r:.60}"
        )
    roots, changes = validate_paths(paths), DocumentChanges(dict(records))
    patterns = [exclude] if isinstance(exclude, str) else list(exclude)
    files, deleted_paths = _find_files(roots, records, patterns)
    path_by_location = {record.location: path for path, record in records.items()}
    old_paths = {
        location: path_by_location.get(location) or _find_moved_path(path, location, records)
        for location, path in files.items()
    }
    for path in deleted_paths.difference(old_paths.values()):
        changes.remove_document(path)
        changes.removed_count += 1
    settings = repr((_SPLITTER_VERSION, encoding, passage_bytes)).encode()
    new_records = {}
    for position, (location, path) in enumerate(files.items(), 1):
        old_path = old_paths[location]
        try:
            content = read_content(path)
            checksum = hashlib.sha256(hashlib.sha256(content).digest() + settings).hexdigest()
            if old_path == path and _is_current(path, records[path], checksum, indexed_ids):
                changes.records[path] = records[path]._replace(location=location)
            else:
                count = _append_passages(changes, content, path, encoding, passage_bytes)
                new_records[path] = DocumentRecord(location, checksum, count)
                if old_path in changes.records:
                    changes.remove_document(old_path)
                    changes.replaced_count += 1
                else:
                    changes.added_count += 1
        except (InputError, MissingExtraError) as error:
            if Path(path) in roots:
                raise
            changes.errors[path] = error
        report_progress("files", position, len(files))
    changes.records |= new_records
    changes.found_count = len(files)
    _report_errors(changes)
    return changes


def find_document_removals(paths: Paths, records: Mapping[str, DocumentRecord]) -> DocumentChanges:
    changes = DocumentChanges(dict(records))
    for root in validate_paths(paths):
        if not (covered := _find_recorded_paths(root, records)):
            raise InputError(f"there is no document at {root!s:.300} in the index")
        for path in covered & changes.records.keys():
            changes.remove_document(path)
            changes.removed_count += 1
    return changes


def _find_files(
    roots: list[Path], records: Mapping[str, DocumentRecord], exclude: list[str]
) -> tuple[dict[str, str], set[str]]:
    """Return each file's path by its absolute location, and the recorded paths under `roots`."""
    files, recorded_paths = dict[str, str](), set[str]()
    for root in roots:
        location = os.path.realpath(root)
        if os.path.isfile(root):
            files.setdefault(location, root.as_posix())
            continue
        found = list(iter_document_paths(root, exclude)) if os.path.isdir(root) else []
        for path in found:
            files.setdefault(os.path.realpath(path), path.as_posix())
        covered = _find_recorded_paths(root, records)
        if not os.path.isdir(root):  # a missing directory may only be unmounted
            covered = {p for p in covered if location == records[p].location or root == Path(p)}
            if not covered:
                raise InputError(f"cannot read {root!s:.300}: no such file or directory")
        elif not found and not covered:
            raise InputError(f"{root} has no documents: {', '.join(DOCUMENT_SUFFIXES)}")
        recorded_paths |= covered
    return files, recorded_paths


def _find_recorded_paths(root: Path, records: Mapping[str, DocumentRecord]) -> set[str]:
    """Return the documents that are under `root`, or were before the whole tree was moved."""
    location = os.path.realpath(root)
    return {
        path
        for path, record in records.items()
        if Path(record.location).is_relative_to(location)
        or (Path(path).is_relative_to(root) and not os.path.exists(record.location))
    }


def _find_moved_path(path: str, location: str, records: Mapping[str, DocumentRecord]) -> str | None:
    """Return `path` if it is recorded at another location, which must no longer exist."""
    if path not in records:
        return None
    if os.path.exists(records[path].location):
        raise InputError(
            f"the index already has another file as {path}: {records[path].location}, not "
            f"{location}. Give an absolute path to index both, or build a new index"
        )
    return path


def _is_current(
    path: str, record: DocumentRecord, checksum: str, indexed_ids: Container[object]
) -> bool:
    ids = list_passage_ids(path, record.passage_count)
    return record.checksum == checksum and all(id in indexed_ids for id in ids)


def _append_passages(
    changes: DocumentChanges, content: bytes, path: str, encoding: str | None, passage_bytes: int
) -> int:
    document = parse_document(content, path, encoding)
    passages = split_document(document, passage_bytes)
    if not passages and content.strip():
        log.warning("%s has no text to index", path)
    changes.ids += list_passage_ids(path, len(passages))
    for start, end, heading in passages:
        changes.texts.append(document.text[start:end])
        changes.metadata.append(
            {"path": path, **document.locate(start, end), HEADING_FIELD: heading}
        )
    return len(passages)


def _report_errors(changes: DocumentChanges) -> None:
    if changes.errors and len(changes.errors) == changes.found_count:
        raise next(iter(changes.errors.values()))
    for path, error in changes.errors.items():
        log.warning("Skipped %s: %s", path, str(error).replace(path, "it", 1))
