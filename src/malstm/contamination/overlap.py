"""The public function."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from malstm.contamination.results import Overlap, OverlapMatch
from malstm.contamination.scanner import Columns, OverlapScanner, merge_matches
from malstm.contamination.sources import iter_batches, iter_rows, open_text_columns
from malstm.distributed.dask_tasks import run_on_cluster
from malstm.errors import InputError
from malstm.model import Model, resolve_model
from malstm.progress import report_progress
from malstm.search.shards.files import find_shards
from malstm.search.thresholds import resolve_threshold


def find_overlap(
    texts: Any,
    against: Any,
    model: Model | None = None,
    *,
    paraphrases: bool = True,
    threshold: float | None = None,
    scheduler: str | None = None,
    **reader_options: Any,
) -> Overlap:
    """Find the rows of `texts` that recur in `against`: exact, edited, contained or paraphrased.

    Each side is an iterable of strings or of pairs, `Pairs`, or a table. `against` is read once, in
    batches. It may also be the path of a file, or of a directory of Parquet shards, which run on
    the Dask cluster at `scheduler` (default: a local one). `reader_options` select its columns
    (`column`, or `a` and `b`) and layout.

    `threshold` is the lowest score of a paraphrase (default: the model's `duplicate_threshold`).
    With `paraphrases=False` no model is used.
    """
    if isinstance(texts, str):
        raise InputError(
            "expected a list of texts, got one string. For a file, run: malstm overlap"
        )
    if paraphrases:
        model = resolve_model(model)
        threshold = resolve_threshold(model, threshold, model.duplicate_threshold, "paraphrases")
    elif model is not None or threshold is not None:
        raise InputError("a model and a threshold apply only to paraphrases, which are turned off")
    is_path = isinstance(against, str | os.PathLike)
    if scheduler is not None and not is_path:
        raise InputError("`scheduler` applies only if `against` is a directory of Parquet shards")
    columns = list(map(list, zip(*iter_rows(texts, "texts"), strict=True)))
    if not columns:
        return Overlap([], 0, 0)

    scanner = OverlapScanner(columns, model, threshold or 0.0)
    if is_path and (scheduler is not None or os.path.isdir(against)):
        best, source_count = _scan_shards(scanner, against, scheduler, reader_options)
    else:
        batches = iter_batches(iter_rows(against, "against", **reader_options))
        best, source_count = scanner.scan_batches(_report_batches(batches))
    return Overlap([best[position] for position in sorted(best)], len(columns[0]), source_count)


def _report_batches(batches: Iterable[Columns]) -> Iterator[Columns]:
    row_count = 0
    for columns in batches:
        report_progress("other rows", row_count)
        yield columns
        report_progress("other rows", row_count := row_count + len(columns[0]))


@dataclass(frozen=True)
class _ShardJob:
    scanner: OverlapScanner
    reader_options: dict[str, Any]

    def __call__(self, shard: Path) -> tuple[dict[int, OverlapMatch], int]:
        rows = iter_rows(shard, "against", **self.reader_options)
        return self.scanner.scan_batches(iter_batches(rows))


def _scan_shards(
    scanner: OverlapScanner,
    directory: str | os.PathLike[str],
    scheduler: str | None,
    reader_options: dict[str, Any],
) -> tuple[dict[int, OverlapMatch], int]:
    """Sources are counted through the shards in their natural order."""
    shards = find_shards(directory)
    job = _ShardJob(scanner, _resolve_shard_columns(shards, reader_options))
    results = dict(run_on_cluster(job, shards, len(shards), scheduler))
    best: dict[int, OverlapMatch] = {}
    source_count = 0
    for shard in shards:
        matches, row_count = results[shard]
        located = (m._replace(shard=str(shard), shard_row=m.source) for m in matches.values())
        merge_matches(best, located, source_count)
        source_count += row_count
    return best, source_count


def _resolve_shard_columns(shards: list[Path], reader_options: dict[str, Any]) -> dict[str, Any]:
    """Infer the columns once, so that every shard is read the same way."""
    for shard in shards:
        with open_text_columns(shard, **reader_options) as (table, selected):
            if not table.is_empty:
                names = [
                    [table.names[i] for i in (column if isinstance(column, tuple) else [column])]
                    for column in selected
                ]
                is_pair = len(names) == 2
                return {"a": names[0][0], "b": names[1][0]} if is_pair else {"column": names[0]}
    return reader_options
