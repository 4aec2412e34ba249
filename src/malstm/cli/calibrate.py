import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import malstm
from malstm.cli import options
from malstm.errors import InputError
from malstm.progress import log

if TYPE_CHECKING:
    from malstm.data.table import Table, TextColumns

_EXPECTED_COLUMN_NAMES = "expected expectedid answerid faqid intent label category 意图 标签"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("index", help="a saved index, in which the threshold is saved")
    parser.add_argument(
        "file", help="a table of queries, each with its expected id, or a blank if out of scope"
    )
    parser.add_argument(
        "--precision",
        type=float,
        default=0.9,
        help="the share of answers that must be correct (default: %(default)s)",
    )
    parser.add_argument(
        "--expected",
        action=options.ColumnAction,
        metavar="COLUMN",
        help="the column of expected ids (default: inferred)",
    )
    parser.add_argument(
        "--field", metavar="NAME", help="compare them with this metadata field, not with the id"
    )
    parser.add_argument(
        "--out-of-scope",
        action="append",
        default=[],
        metavar="VALUE",
        help="an expected value that means out of scope, as a blank does; may be repeated",
    )
    options.add_mode_option(parser)
    parser.add_argument(
        "--plot", metavar="FILE", help="plot precision against coverage: .png, .svg or .pdf"
    )
    parser.add_argument("--dry-run", action="store_true", help="do not save the threshold")
    options.add_json_option(parser)
    options.add_file_options(parser, options.TEXT_COLUMNS)


def run(arguments: Namespace) -> None:
    index = malstm.Index.load(arguments.index)
    queries, expected_ids, column_name = _read_queries(arguments)
    field = arguments.field or (column_name if column_name in index.fields else None)
    report = index.calibrate_threshold(
        queries, expected_ids, arguments.precision, field=field, mode=arguments.mode
    )
    if arguments.plot is not None:
        from malstm.explain import plots

        plots.save(plots.plot_precision_coverage(report), arguments.plot, [arguments.file])
    if not arguments.dry_run:
        index.save(arguments.index)
        log.info(f"Saved the threshold {report.threshold:.4f} in {arguments.index}.")
    print(json.dumps(asdict(report)) if arguments.json else report)


def _read_queries(arguments: Namespace) -> tuple[list[str], list[Any], str]:
    """Return the queries, their expected values, and the name of the column of those."""
    from malstm.data.cells import cell_to_text
    from malstm.data.reading import open_texts

    queries, cells = list[str](), list[Any]()
    with open_texts(arguments.file, **options.get_file_options(arguments)) as (table, text_columns):
        if table.is_empty:
            raise InputError(f"{table.source} has no rows")
        column_index = _find_expected_column(table, text_columns, arguments.expected)
        for rows in table.batches():
            queries += table.texts(rows, text_columns)
            cells += rows.columns[column_index]
    cells = [cell.strip() if isinstance(cell, str) else cell for cell in cells]
    expected = [None if cell_to_text(cell) in arguments.out_of_scope else cell for cell in cells]
    return queries, expected, table.names[column_index]


def _find_expected_column(table: Table, text_columns: TextColumns, column: str | None) -> int:
    from malstm.data.schema.column_names import normalize_name

    text_indices = text_columns if isinstance(text_columns, tuple) else (text_columns,)
    candidates = [index for index in range(len(table.names)) if index not in text_indices]
    if column is not None:
        if (index := table.get_column_index(column)) not in candidates:
            raise table.make_schema_error("--expected names the queries' column; give --column")
        return index
    if len(candidates) > 1:
        names = _EXPECTED_COLUMN_NAMES.split()
        candidates = [index for index in candidates if normalize_name(table.names[index]) in names]
    if len(candidates) != 1:
        raise table.make_schema_error(
            "cannot infer the column of expected ids; name it with --expected"
        )
    return candidates[0]
