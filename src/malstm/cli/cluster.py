import os
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack

import malstm
from malstm.cli import collection_options, options
from malstm.errors import InputError, import_optional
from malstm.progress import log, report_progress


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", help=collection_options.FILE_HELP)
    add(
        "--granularity",
        type=float,
        help="above 1 for more and smaller clusters, below 1 for fewer (default: 1)",
    )
    add(
        "--min-cluster-size",
        type=int,
        metavar="N",
        help="the rows of a smaller cluster are outliers (default: 5; fewer for under 100 rows)",
    )
    add(
        "--out",
        metavar="FILE",
        help="write every row with its cluster (-1: an outlier) to a .csv, .tsv, .jsonl, .json, "
        ".parquet or .xlsx file, or to - for standard output",
    )
    add(
        "--summary",
        metavar="FILE",
        help="write the table of clusters here (default: standard output, unless --out is -)",
    )
    add("--plot", metavar="FILE", help="draw a map of the clusters to a .png, .svg or .pdf file")
    options.add_json_option(parser)
    options.add_model_option(parser)
    options.add_file_options(parser, options.TEXT_COLUMNS)


def run(arguments: Namespace) -> None:
    from malstm.clustering.clusters import validate_options
    from malstm.clustering.output import SUMMARY_COLUMNS, build_cluster_columns, build_summary_rows
    from malstm.data.source_table import load_source_table
    from malstm.data.writing import table_writer

    settings = options.get_explicit_options(arguments, "granularity", "min_cluster_size")
    validate_options(**settings)
    summary_path = _resolve_summary_path(arguments)
    if arguments.plot:
        _check_plot_output(arguments)
    model, inputs = malstm.load(arguments.model), [arguments.file]
    source = load_source_table(arguments.file, **options.get_file_options(arguments))

    def get_suffix(path: str) -> str | None:
        return ".jsonl" if path == "-" and arguments.json else None

    with ExitStack() as stack:  # opening validates both paths before the long job
        write_summary = summary_path and stack.enter_context(
            table_writer(
                summary_path, SUMMARY_COLUMNS, inputs=inputs, suffix=get_suffix(summary_path)
            )
        )
        write_rows = arguments.out and stack.enter_context(
            source.open_writer(arguments.out, inputs=inputs, suffix=get_suffix(arguments.out))
        )
        result = malstm.cluster_texts(source.texts, model, **settings)
        # A message ends the progress bar, which would otherwise share a line with the output.
        log.info(
            f"found {len(result.clusters):,} clusters and {len(result.outliers):,} outliers in "
            f"{len(source):,} rows"
            + ("" if arguments.out else ". To save each row's cluster, pass --out FILE")
        )
        if write_rows:
            write_rows(range(len(source)), build_cluster_columns(result))
        if write_summary:
            write_summary(build_summary_rows(result))
    if arguments.plot:  # last, so that the tables are kept if it fails
        from malstm.explain.plots.clusters import plot_clusters
        from malstm.explain.plots.figures import save

        report_progress("plotting", 0)
        save(plot_clusters(model, source.texts, result), arguments.plot, inputs)


def _resolve_summary_path(arguments: Namespace) -> str | None:
    summary_path = arguments.summary or (None if arguments.out == "-" else "-")
    paths = [os.path.realpath(p) for p in (arguments.out, summary_path, arguments.plot) if p]
    if len(set(paths)) < len(paths):
        raise InputError("--out, --summary and --plot need a different path each")
    return summary_path


def _check_plot_output(arguments: Namespace) -> None:
    from malstm.explain.plots.figures import get_image_format

    get_image_format(arguments.plot)
    for module in ("matplotlib", "sklearn"):
        import_optional(module, extra="plot")
