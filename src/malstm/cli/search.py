import contextlib
import json
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from malstm.cli import collection_options, options
from malstm.errors import InputError
from malstm.filesystem.manifests import CONFIG_FILE
from malstm.progress import log, report_progress

if TYPE_CHECKING:
    from malstm.model import Model
    from malstm.search.ranking import Ranking
    from malstm.search.records import Hit

type _QueryBatch = tuple[list[str], list[tuple[Any, ...]]]  # the queries, and their rows

_HITS_PER_BATCH = 20_000
_CONDITION_PATTERN = re.compile(r"([^<>!=]++)(<=|>=|!=|==?|<|>)(.*)", re.DOTALL)
_OPERATORS = {"=": "in", "==": "in", "!=": "nin", "<": "lt", "<=": "lte", ">": "gt", ">=": "gte"}
_READER_OPTIONS = ("column", *options.LAYOUT_OPTIONS)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source", help="an index, a file of texts, or a directory of Parquet shards"
    )
    parser.add_argument("query", nargs="?", help="one query, in quotes; or give --queries")
    parser.add_argument("--queries", metavar="FILE", help=collection_options.FILE_HELP)
    parser.add_argument("-k", "--k", type=int, help="hits per query (10, or 1 with --match)")
    parser.add_argument(
        "--match",
        action="store_true",
        help="omit hits below the saved threshold and, for -k 1, a tie of different answers",
    )
    parser.add_argument("--threshold", type=float, metavar="SCORE", help="--match at this score")
    options.add_mode_option(parser)
    parser.add_argument(
        "--where",
        action="append",
        metavar="CONDITION",
        help="filter by another column, as in lang=en or 'price<10'. May be repeated: "
        "several values for = are alternatives, and other conditions must all hold",
    )
    parser.add_argument("--exact", action="store_true", help="bypass an approximate index")
    collection_options.add_id_option(parser)
    collection_options.add_output_options(parser, "the hits")
    collection_options.add_scheduler_option(parser)
    parser.add_argument("--work", metavar="DIR", help="caches finished shards (default: OUT.work)")
    options.add_model_option(parser)
    options.add_file_options(parser, options.TEXT_COLUMNS)
    collection_options.add_second_file_options(parser, "query", "the queries")


def run(arguments: Namespace) -> None:
    from malstm.cli.search_sources import open_index, open_shards
    from malstm.search.hit_table import HitTable
    from malstm.search.thresholds import resolve_threshold, validate_k

    if (arguments.query is None) == (arguments.queries is None):
        raise InputError("give either one query, in quotes, or --queries FILE")
    if arguments.source == arguments.queries == "-":
        raise InputError("only one of the texts and the queries can come from standard input")
    is_matching = arguments.match or arguments.threshold is not None
    k = validate_k((1 if is_matching else 10) if arguments.k is None else arguments.k)
    where, path = _parse_conditions(arguments.where or []), Path(arguments.source)
    is_saved = (path / CONFIG_FILE).is_file()
    is_sharded = not is_saved and (path.is_dir() or arguments.scheduler is not None)
    if arguments.queries is None:
        unused = [f"query_{name}" for name in _READER_OPTIONS]
        unused += _READER_OPTIONS if is_saved else ()
        options.reject_options(arguments, unused, "without --queries")
    # A saved index needs no reader options, so they apply to the queries.
    query_options = options.get_file_options(arguments) if is_saved else {}
    # Every search of shards reads them all, so the queries form one batch.
    batch_size = None if is_sharded else -(-_HITS_PER_BATCH // k)

    with _open_queries(arguments, query_options, batch_size) as (column_names, batches):
        source = open_shards(arguments) if is_sharded else open_index(arguments, is_saved=is_saved)
        model, threshold = source.model, None
        if is_matching:
            threshold = resolve_threshold(model, arguments.threshold, source.threshold, "matching")
        table, inputs = HitTable(column_names, source.fields), [*source.inputs, arguments.queries]
        with collection_options.open_output(arguments, table.column_names, inputs) as write_rows:
            for queries, query_rows in batches:
                rankings = source.rank_queries(queries, k, where)
                results = [_select_hits(model, ranking, k, threshold) for ranking in rankings]
                write_rows(table.build_rows(queries, query_rows, results))
                report_progress("queries", table.query_count)
    if table.unmatched_count:
        counts = f" for {table.unmatched_count:,} of {table.query_count:,} queries"
        log.info("no match%s", counts if table.query_count > 1 else "")


def _select_hits(model: Model, ranking: Ranking, k: int, threshold: float | None) -> list[Hit]:
    from malstm.search.matching import passes_threshold, select_match

    if threshold is None:
        return ranking.hits
    if k == 1:
        return [hit] if (hit := select_match(model, ranking, threshold)) else []
    return [hit for hit in ranking.hits if passes_threshold(ranking.query, hit, threshold)]


def _parse_conditions(conditions: list[str]) -> dict[str, dict[str, Any]]:
    """Convert the --where options to the `where` of `Index.search`."""
    where: dict[str, dict[str, Any]] = {}
    for condition in conditions:
        if not (match := _CONDITION_PATTERN.fullmatch(condition)):
            raise InputError(
                f"expected --where such as lang=en or 'price<10', with one of "
                f"{' '.join(_OPERATORS)}, got {condition!r:.60}"
            )
        name, symbol, text = map(str.strip, match.groups())
        tests, operator, value = where.setdefault(name, {}), _OPERATORS[symbol], _parse_value(text)
        if operator in ("in", "nin"):
            tests.setdefault(operator, []).extend([text, value])
        elif operator in tests:
            raise InputError(f"--where has two conditions {name}{symbol}; give one")
        else:
            tests[operator] = value
    return where


def _parse_value(text: str) -> Any:
    """Return the JSON scalar that `text` spells, or else `text`."""
    with contextlib.suppress(ValueError, RecursionError):
        if not isinstance(value := json.loads(text, parse_constant=str), dict | list):
            return value
    return text


@contextlib.contextmanager
def _open_queries(
    arguments: Namespace, reader_options: dict[str, Any], batch_size: int | None
) -> Iterator[tuple[list[str], Iterable[_QueryBatch]]]:
    """Yield the queries' column names and their batches. A `batch_size` of None gives one batch."""
    if arguments.queries is None:
        yield ["query"], [([arguments.query], [(arguments.query,)])]
        return
    with collection_options.open_second_file(
        arguments.queries, arguments, "query", **reader_options
    ) as (table, column):
        batches: Iterable[_QueryBatch] = (
            (table.texts(rows, column), list(rows))
            for rows in table.batches(batch_size or _HITS_PER_BATCH)
        )
        if batch_size is None:
            parts = list(batches)
            texts = [text for part, _ in parts for text in part]
            batches = [(texts, [row for _, part in parts for row in part])]
        yield ["query"] if table.names == ["text"] else table.names, batches
