from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import malstm
from malstm.cli import collection_options, options
from malstm.errors import InputError
from malstm.progress import log, report_progress


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", help=f"{collection_options.FILE_HELP}; or a directory of Parquet shards"
    )
    parser.add_argument(
        "--out",
        metavar="FILE",
        help="a .npy, .jsonl or .json file, or a directory for shards (default: standard output)",
    )
    parser.add_argument(
        "--side",
        choices=["query", "document"],
        help="for untied models (default: query, but document for shards)",
    )
    collection_options.add_scheduler_option(parser)
    options.add_model_option(parser)
    options.add_file_options(parser, options.TEXT_COLUMNS)


def run(arguments: Namespace) -> None:
    if Path(arguments.file).is_dir() or arguments.scheduler is not None:
        _embed_shards(arguments)
    else:
        _embed_file(arguments)


def _embed_file(arguments: Namespace) -> None:
    from malstm.data.formats.embedding_files import write_embeddings
    from malstm.data.reading import stream_texts

    model = malstm.load(arguments.model)

    def iter_embeddings() -> Iterator[Any]:
        text_count = 0
        for texts in stream_texts(arguments.file, **options.get_file_options(arguments)):
            yield model.encode(texts, **options.get_explicit_options(arguments, "side"))
            report_progress("texts", text_count := text_count + len(texts))

    write_embeddings(
        arguments.out or "-", iter_embeddings(), model.dimensions, inputs=[arguments.file]
    )


def _embed_shards(arguments: Namespace) -> None:
    from malstm.search.shards import embed_shards

    if arguments.out in (None, "-") or Path(arguments.out).suffix in (".npy", ".jsonl", ".json"):
        raise InputError("shards are written to a directory, as Parquet: pass --out DIR")
    options.reject_options(arguments, options.LAYOUT_OPTIONS, "to Parquet shards")
    settings = options.get_explicit_options(arguments, "column", "side", "scheduler")
    outputs = embed_shards(arguments.file, arguments.out, malstm.load(arguments.model), **settings)
    log.info(f"{len(outputs):,} shards with embeddings are in {arguments.out}")
