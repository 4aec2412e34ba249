import os
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import malstm
from malstm.cli import collection_options, options
from malstm.errors import InputError
from malstm.progress import log

if TYPE_CHECKING:
    from malstm.contamination.results import Overlap

_READER_OPTIONS = (*options.TEXT_COLUMNS, *options.PAIR_COLUMNS, *options.LAYOUT_OPTIONS)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", help=f"the test set: {collection_options.FILE_HELP}")
    parser.add_argument(
        "other", nargs="?", help="the training data: a file, or a directory of Parquet shards"
    )
    parser.add_argument("--against", metavar="OTHER", help="the training data, as an option")
    collection_options.add_output_options(parser, "the affected rows and their sources")
    parser.add_argument("--clean", metavar="FILE", help="a file for the rows without a match")
    parser.add_argument(
        "--paraphrases",
        action=BooleanOptionalAction,
        help="whether to look for paraphrases too, which takes a model (default: yes)",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="SCORE",
        help="the lowest score of a paraphrase (default: the model's duplicate threshold)",
    )
    options.add_model_option(parser)
    collection_options.add_scheduler_option(parser)
    options.add_file_options(parser, (*options.TEXT_COLUMNS, *options.PAIR_COLUMNS))
    collection_options.add_second_file_options(parser, "against", "the training data")
    for name in options.PAIR_COLUMNS:
        parser.add_argument(
            f"--against-{name}",
            action=options.ColumnAction,
            metavar="COLUMN",
            help=f"as --{name}, for pairs in the training data",
        )


def run(arguments: Namespace) -> None:
    from malstm.contamination.sources import open_text_columns
    from malstm.data.cells import cells_to_texts
    from malstm.data.source_table import SourceTable

    inputs = _validate_paths(arguments)
    settings = options.get_explicit_options(arguments, "paraphrases", "threshold", "scheduler")
    model = None if arguments.model is None else malstm.load(arguments.model)
    file_options = options.get_file_options(arguments)
    with open_text_columns(arguments.file, keep_records=True, **file_options) as (table, selected):
        source = SourceTable(table, selected[0])
    if not len(source):
        raise InputError(f"{table.source} has no rows")
    rows: list[Any] = source.texts
    if isinstance(second := selected[-1], int) and len(selected) == 2:
        rows = list(zip(rows, cells_to_texts(source.get_column(second)), strict=True))
    explicit = {name: getattr(arguments, f"against_{name}") for name in _READER_OPTIONS}
    settings |= {name: value for name, value in explicit.items() if value is not None}
    indices = [index for c in selected for index in (c if isinstance(c, tuple) else [c])]
    if table.has_header and len(indices) == len(selected):
        settings["preferred_names"] = [table.names[index] for index in indices]

    with ExitStack() as stack:  # opening validates both paths before the long job
        write_matches = stack.enter_context(
            collection_options.open_source_output(arguments, source, inputs)
        )
        write_clean = arguments.clean and stack.enter_context(
            source.open_writer(arguments.clean, inputs=inputs)
        )
        with collection_options.prefix_options_in_errors("against"):
            result = malstm.find_overlap(rows, inputs[1], model, **settings)
        if not result.source_count:
            raise InputError(f"{inputs[1]} has no rows")
        fields = ["position", "kind", "score", *["side"] * (len(selected) == 2), "source"]
        fields += ["shard", "shard_row"] * os.path.isdir(inputs[1]) + ["source_text"]
        added = {field: [getattr(match, field) for match in result.matches] for field in fields}
        added["score"] = [round(score, 6) for score in added["score"]]
        write_matches(added["position"], added)
        if write_clean:
            write_clean(result.clean)
    _report_shares(result, has_pairs=len(selected) == 2)


def _report_shares(result: Overlap, *, has_pairs: bool) -> None:
    log.info(
        f"{len(result.matches):,} of {result.row_count:,} rows recur in the other "
        f"{result.source_count:,} rows"
    )
    for kind, count in result.counts.items():
        line = f"  {kind:<10} {count:>9,} {result.shares[kind]:>7.1%}"
        both_count = sum(match.kind == kind and match.side == "both" for match in result.matches)
        log.info(f"{line}  ({both_count:,} with both texts)" if has_pairs else line)


def _validate_paths(arguments: Namespace) -> list[str]:
    """Return the paths of the test set and of the training data."""
    inputs = [arguments.file, *filter(None, [arguments.other, arguments.against])]
    if len(inputs) != 2:
        raise InputError("expected one test set and one other side: malstm overlap TEST TRAIN")
    if inputs == ["-", "-"]:
        raise InputError("only one of the two files can be standard input")
    outputs = [os.path.realpath(path) for path in (arguments.out or "-", arguments.clean) if path]
    if len(set(outputs)) < len(outputs):
        raise InputError("the affected and the clean rows need a file each; see --out and --clean")
    shard_directory = os.path.join(os.path.realpath(inputs[1]), "")
    for path in filter(None, [arguments.out, arguments.clean]):
        if path != "-" and os.path.realpath(path).startswith(shard_directory):
            raise InputError(f"the output {path} is inside the input {inputs[1]}; choose another")
    return inputs
