import os
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import malstm
from malstm.cli import collection_options, options
from malstm.errors import InputError
from malstm.progress import log

if TYPE_CHECKING:
    from malstm.data.source_table import SourceTable
    from malstm.linkage.tables import Columns, LinkTable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("left", help=f"the rows to link: {collection_options.FILE_HELP}")
    parser.add_argument("right", help="the rows to link them to")
    parser.add_argument(
        "--block", action="append", metavar="COLUMN", help="a column that must be equal; repeatable"
    )
    parser.add_argument(
        "--right-block", action="append", metavar="COLUMN", help="its name in the right file"
    )
    parser.add_argument(
        "--one-to-one",
        action=BooleanOptionalAction,
        help="whether each right row may be matched at most once (default: no)",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="PROBABILITY",
        help="the lowest score of a match (default: 0.45)",
    )
    parser.add_argument(
        "--reviewed",
        action="append",
        default=[],
        metavar="FILE",
        help="known answers to keep and learn from: an earlier output with yes or no under verdict",
    )
    collection_options.add_output_options(parser, "every left row with its match")
    parser.add_argument("--unmatched", metavar="FILE", help="a file for the unmatched right rows")
    options.add_model_option(parser)
    options.add_file_options(parser, options.TEXT_COLUMNS)
    collection_options.add_second_file_options(parser, "right", "the right file")


def run(arguments: Namespace) -> None:
    from malstm.linkage.linking import link_tables, resolve_right_blocks
    from malstm.linkage.output import build_link_columns, read_reviews

    inputs = _validate_paths(arguments)
    settings = options.get_explicit_options(arguments, "one_to_one", "threshold")
    model = None if arguments.model is None else malstm.load(arguments.model)
    right_blocks = resolve_right_blocks(arguments.block, arguments.right_block)
    left_source, left = _load_side(arguments, arguments.left, "", arguments.block)
    with collection_options.prefix_options_in_errors("right"):
        right_source, right = _load_side(arguments, arguments.right, "right_", right_blocks)
    settings["reviewed"] = [item for path in arguments.reviewed for item in read_reviews(path)]

    with ExitStack() as stack:  # opening validates both paths before the long job
        write_links = stack.enter_context(
            collection_options.open_source_output(arguments, left_source, inputs)
        )
        write_unmatched = arguments.unmatched and stack.enter_context(
            right_source.open_writer(arguments.unmatched, inputs=inputs)
        )
        result = link_tables(left, right, model, **settings)
        write_links(range(len(left_source)), build_link_columns(result, right_source, right))
        if write_unmatched:
            write_unmatched(result.unmatched_right)
    log.info(
        f"matched {len(result.matches):,} of {len(left_source):,} left rows; "
        f"{len(result.close_calls):,} are marked for review; "
        f"{len(result.unmatched_right):,} of {len(right_source):,} right rows are unmatched"
    )


def _load_side(
    arguments: Namespace, path: str, prefix: str, block_on: Columns
) -> tuple[SourceTable, LinkTable]:
    from malstm.data.opening import open_table
    from malstm.data.source_table import SourceTable
    from malstm.linkage.tables import build_link_table, list_columns, select_columns

    layout: dict[str, Any] = {n: getattr(arguments, prefix + n) for n in options.LAYOUT_OPTIONS}
    columns = getattr(arguments, f"{prefix}column")
    requested = [*list_columns(columns), *list_columns(block_on)]
    with open_table(
        path,
        requested_columns=requested,
        allow_plain_text=not requested,
        keep_records=True,
        **layout,
    ) as table:
        if table.is_empty:
            raise InputError(f"{table.source} has no rows")
        indices, block_indices = select_columns(table, columns, block_on, arguments.column)
        source = SourceTable(table, tuple(indices))
    return source, build_link_table(source, block_indices)


def _validate_paths(arguments: Namespace) -> list[str]:
    """Return the input paths."""
    inputs = [arguments.left, arguments.right, *arguments.reviewed]
    if inputs.count("-") > 1:
        raise InputError("only one of the files can be standard input")
    outputs = [os.path.realpath(p) for p in (arguments.out or "-", arguments.unmatched) if p]
    if len(set(outputs)) < len(outputs):
        raise InputError(
            "the links and the unmatched rows need a file each; see --out and --unmatched"
        )
    return inputs
