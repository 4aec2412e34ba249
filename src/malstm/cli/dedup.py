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


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", help=collection_options.FILE_HELP)
    parser.add_argument(
        "--level",
        choices=["exact", "semantic"],
        help="exact (default): the same text except for formatting, with no model; semantic: also "
        "texts of which the cross-encoder is sure that they mean the same",
    )
    parser.add_argument(
        "--against", metavar="FILE", help="drop only rows that duplicate a text of this file"
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="SCORE",
        help="the lowest probability of a semantic duplicate; a lower one drops more rows",
    )
    parser.add_argument(
        "--guards",
        action=BooleanOptionalAction,
        help="keep texts whose numbers, symbols or word order differ (default: on with the "
        "cross-encoder)",
    )
    options.add_cross_encoder_option(parser)
    collection_options.add_output_options(parser, "the kept rows")
    parser.add_argument(
        "--dropped",
        metavar="FILE",
        help="a table of the dropped rows, what each duplicates, and why",
    )
    options.add_model_option(parser)
    options.add_file_options(parser, options.TEXT_COLUMNS)
    collection_options.add_second_file_options(parser, "against", "the other file")


def run(arguments: Namespace) -> None:
    from malstm.data.source_table import load_source_table

    inputs = _validate_paths(arguments)
    criteria = options.get_explicit_options(arguments, "level", "threshold", "guards")
    if not arguments.cross_encoder:
        criteria["cross_encoder"] = False
    model = None if arguments.model is None else malstm.load(arguments.model)
    if model is not None and criteria in ({}, {"level": "exact"}):
        log.warning("--model has no effect on exact duplicates. To use it, add --level semantic")
    source = load_source_table(arguments.file, **options.get_file_options(arguments))
    against = collection_options.read_against_texts(arguments)

    with ExitStack() as stack:  # opening validates both paths before the long job
        write_kept = stack.enter_context(
            collection_options.open_source_output(arguments, source, inputs)
        )
        write_dropped = arguments.dropped and stack.enter_context(
            source.open_writer(arguments.dropped, inputs=inputs)
        )
        result = malstm.deduplicate(source.texts, model, against=against, **criteria)
        drops = sorted((row, kept, score) for kept, rows in result.groups for row, score in rows)
        write_kept(result.kept)
        if write_dropped:
            references = source.texts if against is None else against
            added_columns: dict[str, list[Any]] = {
                "position": [row for row, _, _ in drops],
                "kept_position": [kept for _, kept, _ in drops],
                "kept_text": [references[kept] for _, kept, _ in drops],
                "score": [round(score, 6) for _, _, score in drops],
                "reason": [result.reasons[row] for row, _, _ in drops],
            }
            write_dropped(added_columns["position"], added_columns)

    criterion = "as exact duplicates"
    if result.threshold is not None:
        exact_count = [*result.reasons.values()].count("exact")
        criterion = (
            f"at a threshold of {result.threshold:.3g}, {exact_count:,} of them exact duplicates"
        )
    log.info(
        f"kept {len(result.kept):,} of {len(source):,} rows and dropped {len(drops):,} {criterion}"
    )
    if against is None and drops:
        _report_disagreements(source, [(row, kept) for row, kept, _ in drops])


def _report_disagreements(source: SourceTable, pairs: list[tuple[int, int]]) -> None:
    """Warn of each other column in which dropped rows differ from their kept row, except ids."""
    from malstm.data.cells import cells_to_texts
    from malstm.data.schema.column_names import ID_NAME_PATTERN

    for index, name in enumerate(source.names):
        if index in source.text_columns or ID_NAME_PATTERN.fullmatch(name):
            continue
        column = source.get_column(index)
        dropped, kept = (cells_to_texts([column[pair[side]] for pair in pairs]) for side in (0, 1))
        if count := sum(a != b for a, b in zip(dropped, kept, strict=True)):
            subject = (
                "1 dropped row disagrees" if count == 1 else f"{count:,} dropped rows disagree"
            )
            log.warning(
                f"{subject} with the kept row in column {name!r}. To keep such rows, pass "
                "--column for both that column and the text"
            )


def _validate_paths(arguments: Namespace) -> list[str]:
    """Return the input paths."""
    inputs = [arguments.file, *filter(None, [arguments.against])]
    if inputs == ["-", "-"]:
        raise InputError("only one of the two files can be standard input")
    outputs = {os.path.realpath(path) for path in (arguments.out or "-", arguments.dropped or "")}
    if arguments.dropped and len(outputs) == 1:
        raise InputError("the kept and the dropped rows need a file each; see --out and --dropped")
    return inputs
