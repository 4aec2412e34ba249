"""The sources of `malstm search`: a saved index, a file of texts, or Parquet shards."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import malstm
from malstm.cli import options
from malstm.model import Model
from malstm.progress import log
from malstm.search.filters import Where
from malstm.search.ranking import Ranking
from malstm.search.tables import index_file


class SearchSource(NamedTuple):
    model: Model
    threshold: float | None
    fields: Sequence[str]
    rank_queries: Callable[[list[str], int, Where], Iterable[Ranking]]
    inputs: list[str]  # the paths that the output must not overwrite


def open_index(arguments: Namespace, *, is_saved: bool) -> SearchSource:
    options.reject_options(arguments, ("work", "scheduler"), "to a source other than shards")
    model = None if arguments.model is None else malstm.load(arguments.model)
    if is_saved:
        options.reject_options(arguments, ("id",), "to a saved index")
        index = malstm.Index.load(arguments.source, model)
    else:
        reader_options = options.get_file_options(arguments)
        index = index_file(arguments.source, model, id_column=arguments.id, **reader_options)
    if arguments.exact or arguments.mode == "keyword" or index.method == "exact":
        log.info(f"exact search of {len(index):,} texts")
    else:
        log.info(f"approximate search of {len(index):,} texts; measured recall {index.recall:.3f}")

    def rank_queries(queries: list[str], k: int, where: Where) -> Iterable[Ranking]:
        return index.iter_rankings(
            queries, k, mode=arguments.mode, where=where, exact=arguments.exact
        )

    threshold = index.get_threshold(arguments.mode)
    return SearchSource(index.model, threshold, index.fields, rank_queries, [arguments.source])


def open_shards(arguments: Namespace) -> SearchSource:
    from malstm.search.shards import files
    from malstm.search.shards.searching import list_metadata_fields, rank_shards

    options.reject_options(arguments, ("id", *options.LAYOUT_OPTIONS), "to Parquet shards")
    model, shards = malstm.load(arguments.model), files.find_shards(arguments.source)
    column = files.resolve_text_column(shards, arguments.column)
    work_directory = arguments.work
    if work_directory is None and arguments.out not in (None, "-"):
        work_directory = f"{arguments.out}.work"
    log.info(f"exact search of {len(shards):,} shards")

    def rank_queries(queries: list[str], k: int, where: Where) -> Iterable[Ranking]:
        settings = (arguments.mode, where, column, work_directory, arguments.scheduler)
        return rank_shards(arguments.source, queries, k, model, *settings)

    fields = list_metadata_fields(arguments.source, shards, column)
    return SearchSource(model, model.threshold, fields, rank_queries, list(map(str, shards)))
