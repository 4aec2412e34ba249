"""Options shared by the commands that process a collection of texts."""

import re
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from malstm.cli import options
from malstm.errors import InputError

if TYPE_CHECKING:
    from malstm.data.source_table import SelectionWriter, SourceTable
    from malstm.data.table import Table, TextColumns
    from malstm.data.writing import RowWriter

FILE_HELP = "one text per line, a table, or - for standard input"
_FILE_OPTIONS = ("column", *options.LAYOUT_OPTIONS)
_FILE_OPTION_FLAG = re.compile(rf"--(no-|)({'|'.join(_FILE_OPTIONS)}|a|b)\b")


def add_id_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--id",
        action=options.ColumnAction,
        metavar="COLUMN",
        help="the column of ids (default: 0-based positions)",
    )


def add_scheduler_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="a Dask cluster for the shards (default: local)"
    )


def add_second_file_options(parser: ArgumentParser, prefix: str, title: str) -> None:
    """Add the file options again, as --`prefix`-column and so on."""
    group = parser.add_argument_group(f"reading {title}", "As for the first file.")
    group.add_argument(f"--{prefix}-column", action=options.ColumnAction, metavar="COLUMN")
    group.add_argument(f"--{prefix}-header", action=BooleanOptionalAction)
    for name in ("delimiter", "encoding", "sheet"):
        group.add_argument(f"--{prefix}-{name}", metavar=name.upper())


@contextmanager
def open_second_file(
    path: str, arguments: Namespace, prefix: str, **defaults: Any
) -> Iterator[tuple[Table, TextColumns]]:
    """Call `open_texts` with the options that have `prefix`, and name those options in errors."""
    from malstm.data.reading import open_texts

    explicit = options.get_explicit_options(arguments, *_get_prefixed_options(prefix))
    file_options = {name.removeprefix(f"{prefix}_"): value for name, value in explicit.items()}
    with ExitStack() as stack:
        with prefix_options_in_errors(prefix):
            opened = stack.enter_context(open_texts(path, **defaults | file_options))
        yield opened


@contextmanager
def prefix_options_in_errors(prefix: str) -> Iterator[None]:
    """Make the reader's errors name --`prefix`-column in place of --column, and so on."""
    try:
        yield
    except InputError as error:
        raise InputError(_FILE_OPTION_FLAG.sub(rf"--\1{prefix}-\2", str(error))) from error


def read_against_texts(arguments: Namespace) -> list[str] | None:
    """Return the texts of --against, or None without it.

    --column applies to this file too, unless --against-column is given or it has one column.
    """
    if arguments.against is None:
        options.reject_options(arguments, _get_prefixed_options("against"), "without --against")
        return None
    with open_second_file(
        arguments.against,
        arguments,
        "against",
        default_column=arguments.column,
        include_late_keys=False,
    ) as (table, text_columns):
        return [text for rows in table.batches() for text in table.texts(rows, text_columns)]


def _get_prefixed_options(prefix: str) -> list[str]:
    return [f"{prefix}_{name}" for name in _FILE_OPTIONS]


def add_output_options(parser: ArgumentParser, contents: str) -> None:
    parser.add_argument(
        "--out",
        metavar="FILE",
        help=f"a .csv, .tsv, .jsonl, .json, .parquet or .xlsx file for {contents} "
        "(default: standard output)",
    )
    options.add_json_option(parser)


def open_output(
    arguments: Namespace,
    names: Sequence[str],
    inputs: Sequence[str | None],
    stdout_suffix: str = ".tsv",
    **writer_options: Any,
) -> AbstractContextManager[RowWriter]:
    """Open a writer of new rows for the options of `add_output_options`."""
    from malstm.data.writing import table_writer

    path, suffix = _resolve_output(arguments, stdout_suffix)
    return table_writer(path, names, inputs=filter(None, inputs), suffix=suffix, **writer_options)


def open_source_output(
    arguments: Namespace, source: SourceTable, inputs: Sequence[str | None]
) -> AbstractContextManager[SelectionWriter]:
    """Open a writer of the rows of `source` for the options of `add_output_options`."""
    path, suffix = _resolve_output(arguments, None)
    return source.open_writer(path, inputs=filter(None, inputs), suffix=suffix)


def _resolve_output(arguments: Namespace, stdout_suffix: str | None) -> tuple[str, str | None]:
    """Return the output path, and the suffix of its format unless the path determines that."""
    from malstm.data.opening import get_format_suffix

    path = arguments.out or "-"
    if path == "-":
        return path, ".jsonl" if arguments.json else stdout_suffix
    if arguments.json and "json" not in get_format_suffix(path):
        raise InputError(f"--json conflicts with --out {path}. Use a .jsonl or .json output")
    return path, None
