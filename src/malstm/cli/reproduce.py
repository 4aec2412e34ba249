import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from malstm.cli import options
from malstm.progress import log


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", required=True, metavar="DIR", type=Path, help="for the report and the models")
    add("--data", metavar="DIR", help="the data directory (default: that of `malstm data`)")
    add("--vectors", metavar="FILE", help="English word vectors: word2vec, GloVe or fastText")
    add(
        "--only",
        nargs="+",
        action="extend",
        metavar="ROW",
        help="run only these rows, such as paper, long-range or best (default: all except best)",
    )
    add(
        "--seeds",
        type=int,
        metavar="N",
        help="report the mean and standard deviation of N runs (default 1)",
    )
    options.add_json_option(parser)


def run(arguments: Namespace) -> None:
    from malstm.reporting.tables import format_markdown_table
    from malstm.reproduce.running import REPORT_FILE, reproduce
    from malstm.reproduce.tables import build_tables

    explicit_options = options.get_explicit_options(arguments, "data", "vectors", "only", "seeds")
    results = reproduce(arguments.out, **explicit_options)
    if arguments.json:
        print(json.dumps(results))
    else:
        print("\n\n".join(map(format_markdown_table, build_tables(results).values())))
    log.info("Wrote %s.", arguments.out / REPORT_FILE)
