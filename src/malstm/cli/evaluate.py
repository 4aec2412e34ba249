from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import malstm
from malstm.cli import options, text_classifier
from malstm.cli.console import print_metrics
from malstm.data.formats.parallel import expand_input_paths


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", help="labeled pairs, triplets, or texts with categories")
    add(
        "--known",
        metavar="FILE",
        help="texts with categories to match against, or positive pairs with more candidates",
    )
    add("--errors", type=int, default=0, metavar="N", help="also list the N worst rows")
    add(
        "--report", metavar="FILE.html", help="write an HTML report with a chart and the worst rows"
    )
    options.add_model_option(parser)
    options.add_json_option(parser)
    options.add_file_options(parser, options.LABELED_COLUMNS)


def run(arguments: Namespace) -> None:
    from malstm.evaluation.error_analysis import find_worst_rows
    from malstm.evaluation.report import render_html_report
    from malstm.filesystem.atomic_writes import open_atomic_file

    if classifier := text_classifier.load_if_classifier(arguments.model):
        text_classifier.evaluate_and_print(arguments, classifier)
        return
    model, input_paths = malstm.load(arguments.model), [arguments.file, arguments.known]
    file_options, error_count = options.get_file_options(arguments), max(arguments.errors, 0)
    # Opened first, so that an unwritable path fails before the evaluation.
    report_context = (
        open_atomic_file(arguments.report, expand_input_paths(filter(None, input_paths)))
        if arguments.report
        else nullcontext()
    )
    with report_context as file:
        pairs = malstm.read_pairs(arguments.file, out_of_scope=True, **file_options)
        known = malstm.read_pairs(arguments.known, **file_options) if arguments.known else None
        metrics = malstm.evaluate(model, pairs, known=known)
        worst_rows = (
            find_worst_rows(model, pairs, error_count or 50, known) if error_count or file else []
        )
        if file:
            page = render_html_report(model, pairs, Path(arguments.file).name, metrics, worst_rows)
            file.write(page.encode(errors="replace"))
    error_fields: dict[str, Any] = {"errors": worst_rows} if error_count and arguments.json else {}
    print_metrics(metrics | error_fields, as_json=arguments.json)
    for row in worst_rows if error_count and not arguments.json else ():
        print()
        print_metrics(row, as_json=False)
