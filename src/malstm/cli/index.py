from argparse import ArgumentParser, Namespace
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import malstm
from malstm.cli import collection_options, options
from malstm.cli.console import print_metrics
from malstm.cli.overwrite import add_overwrite_option, check_output_directory
from malstm.errors import InputError, import_optional
from malstm.filesystem.manifests import CONFIG_FILE
from malstm.search.documents.records import DEFAULT_PASSAGE_BYTES

if TYPE_CHECKING:
    from malstm.search.index import Index
    from malstm.search.updates import UpdateCounts

_DOCUMENT_OPTIONS = ("exclude", "passage_bytes")
_TABLE_OPTIONS = ("id", "column", "header", "delimiter", "sheet", "sync")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="PATH",
        help=f"one file of rows ({collection_options.FILE_HELP}), or documents: directories, and "
        "Markdown, HTML or PDF files",
    )
    parser.add_argument("--out", metavar="DIR", required=True, help="the directory of the index")
    add_overwrite_option(parser)
    collection_options.add_id_option(parser)
    parser.add_argument(
        "--approximate",
        action="store_true",
        help="build an IVF-PQ index: faster on millions of texts, with recall below 1",
    )
    options.add_model_option(parser)
    options.add_json_option(parser)
    group = parser.add_argument_group("changing the index in --out", "Only new texts are encoded.")
    group.add_argument("--update", action="store_true", help="add or replace rows by --id")
    group.add_argument(
        "--sync",
        action="store_true",
        default=None,
        help="--update, and remove the rows that the file lacks",
    )
    group.add_argument(
        "--remove",
        action="extend",
        nargs="+",
        metavar="ID",
        help="remove these rows, or the documents at these paths",
    )
    group = parser.add_argument_group("documents", "A second run updates the index.")
    group.add_argument(
        "--documents", action="store_true", help="read a text file as a document, not as rows"
    )
    group.add_argument(
        "--exclude",
        action="append",
        metavar="GLOB",
        help="omit matching files and directories; may be repeated",
    )
    group.add_argument(
        "--passage-bytes",
        type=int,
        metavar="N",
        help=f"the maximum size of a passage (default: {DEFAULT_PASSAGE_BYTES})",
    )
    options.add_file_options(parser, options.TEXT_COLUMNS)


def run(arguments: Namespace) -> None:
    from malstm.search.index_files import KIND
    from malstm.search.tables import index_file

    has_documents = _has_documents(arguments)
    _validate_options(arguments, has_documents)
    if arguments.approximate:
        import_optional("faiss", extra="ann")
    model = None if arguments.model is None else malstm.load(arguments.model)
    saved_index = _load_index_to_update(arguments, model, has_documents)
    counts = None
    if saved_index is not None:
        index = saved_index
        counts = _update_index(index, arguments, has_documents)
    else:
        check_output_directory(arguments, KIND)
        if has_documents:
            counts = _update_index(index := malstm.Index(model), arguments, has_documents)
            if not len(index):
                raise InputError("the documents have no text")
        else:
            file_options = options.get_file_options(arguments)
            index = index_file(arguments.paths[0], model, id_column=arguments.id, **file_options)
    if arguments.approximate:
        index.approximate()
    if saved_index is None:
        check_output_directory(arguments, KIND)
    if counts is None or counts.added or counts.replaced or counts.removed or arguments.approximate:
        index.save(arguments.out)
    metrics: dict[str, Any] = {"texts": len(index), "method": index.method, "recall": index.recall}
    print_metrics(metrics | (asdict(counts) if counts else {}), as_json=arguments.json)


def _has_documents(arguments: Namespace) -> bool:
    """A text file alone is read as rows, one on each line."""
    from malstm.search.documents.reading import DOCUMENT_SUFFIXES, STRUCTURED_SUFFIXES, get_suffix

    paths = arguments.paths
    if arguments.documents or not paths:
        return bool(paths)
    suffixes = STRUCTURED_SUFFIXES if len(paths) == 1 else DOCUMENT_SUFFIXES
    others = [
        p for p in paths if not Path(p).expanduser().is_dir() and get_suffix(p) not in suffixes
    ]
    if others and len(paths) > 1:
        raise InputError(
            f"expected one file of rows, or only documents and directories, got {others[0]} among "
            f"{len(paths)} paths. Pass --documents to read it as a text document"
        )
    return not others


def _validate_options(arguments: Namespace, has_documents: bool) -> None:
    if not arguments.paths:
        if not arguments.remove:
            raise InputError("give a file of rows, documents, or --remove")
        options.reject_options(arguments, (*_TABLE_OPTIONS, "encoding"), "without a file")
    if has_documents:
        options.reject_options(arguments, _TABLE_OPTIONS, "to documents")
    else:
        options.reject_options(arguments, _DOCUMENT_OPTIONS, "without documents")
    if arguments.overwrite and (arguments.update or arguments.sync or arguments.remove):
        raise InputError("--overwrite builds a new index, so omit --update, --sync and --remove")


def _load_index_to_update(
    arguments: Namespace, model: malstm.Model | None, has_documents: bool
) -> Index | None:
    """Return None if a new index is to be built, as it is by the first run of --sync."""
    is_saved = (Path(arguments.out).expanduser() / CONFIG_FILE).exists()
    if arguments.update or arguments.remove or (arguments.sync and is_saved):
        return malstm.Index.load(arguments.out, model)
    if not (has_documents and is_saved) or arguments.overwrite:
        return None
    index = malstm.Index.load(arguments.out, model)
    if len(index) and not index.document_paths:
        raise InputError(
            f"{arguments.out} already holds an index of rows. Pass --update to add the documents "
            "to it, or --overwrite to replace it"
        )
    return index


def _update_index(index: Index, arguments: Namespace, has_documents: bool) -> UpdateCounts:
    from malstm.search.tables import update_from_file
    from malstm.search.updates import UpdateCounts

    removed_count, counts = _remove_rows(index, arguments.remove or []), UpdateCounts()
    if has_documents:
        document_options = options.get_explicit_options(arguments, *_DOCUMENT_OPTIONS, "encoding")
        counts = index.add_documents(arguments.paths, **document_options)
    elif arguments.paths:
        counts = update_from_file(
            index,
            arguments.paths[0],
            id_column=arguments.id,
            sync=bool(arguments.sync),
            **options.get_file_options(arguments),
        )
    return replace(counts, removed=counts.removed + removed_count)


def _remove_rows(index: Index, values: list[str]) -> int:
    """Remove rows by id, and documents by path. Return how many of both were removed."""
    from malstm.search.records import resolve_id

    ids = dict.fromkeys(resolve_id(value, index) for value in values)
    paths = [str(id) for id in ids if id not in index] if index.document_paths else []
    row_ids = [id for id in ids if id not in paths]
    index.remove(row_ids)
    return len(row_ids) + (index.remove_documents(paths).removed if paths else 0)
