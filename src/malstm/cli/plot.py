from argparse import ArgumentParser, Namespace
from typing import Any

import malstm
from malstm.cli import options
from malstm.errors import InputError
from malstm.progress import log

PLOT_KINDS = {
    "training": "loss, validation metric and gradient norm by epoch",
    "scores": "predicted against true scores, and the calibration curve",
    "unit": "texts by the final state of one hidden unit",
    "map": "a t-SNE plot of text embeddings",
}


def add_arguments(parser: ArgumentParser) -> None:
    kind_help = "; ".join(f"{kind}: {description}" for kind, description in PLOT_KINDS.items())
    parser.add_argument("kind", choices=PLOT_KINDS, help=kind_help)
    parser.add_argument(
        "file",
        nargs="?",
        help="labeled pairs; for unit and map also texts, one per line or with their categories",
    )
    parser.add_argument("--out", metavar="FILE", help="a .png, .svg or .pdf (default: KIND.png)")
    parser.add_argument(
        "--unit",
        type=int,
        metavar="N",
        help="the hidden unit (default: the best negation detector)",
    )
    options.add_model_option(parser)
    options.add_file_options(parser, (*options.LABELED_COLUMNS, *options.TEXT_COLUMNS))


def run(arguments: Namespace) -> None:
    from malstm.explain import plots
    from malstm.explain.plots.figures import get_image_format

    _check_arguments(arguments)
    kind, output_path = arguments.kind, arguments.out or f"{arguments.kind}.png"
    get_image_format(output_path)  # rejects an unknown suffix before the slow steps
    model = malstm.load(arguments.model)
    if kind == "training":
        figure = plots.training_curves(model)
    elif kind == "scores":
        pairs = malstm.read_pairs(arguments.file, **options.get_file_options(arguments))
        figure = plots.predictions(model, pairs)
    elif kind == "unit":
        figure = plots.along_unit(model, _read_texts_and_categories(arguments)[0], arguments.unit)
    else:
        figure = plots.sentence_map(model, *_read_texts_and_categories(arguments))
    plots.save(figure, output_path, inputs=[arguments.file] if arguments.file else [])
    log.info("Wrote %s.", output_path)


def _check_arguments(arguments: Namespace) -> None:
    kind = arguments.kind
    if kind == "training" and arguments.file is not None:
        raise InputError("plot training takes no file; select the model with --model")
    if kind != "training" and arguments.file is None:
        raise InputError(f"plot {kind} requires a file")
    if kind != "unit" and arguments.unit is not None:
        raise InputError(f"--unit applies to plot unit, not to plot {kind}")
    if kind == "training" and (file_options := options.get_file_options(arguments)):
        raise InputError(f"plot training takes no file, so --{min(file_options)} does not apply")
    if kind == "scores" and arguments.column is not None:
        raise InputError("plot scores reads pairs; select their columns with --a and --b")
    if arguments.column is not None and (
        pair_columns := options.get_explicit_options(arguments, *options.LABELED_COLUMNS)
    ):
        raise InputError(f"--column and --{min(pair_columns)} are mutually exclusive")


def _read_texts_and_categories(arguments: Namespace) -> tuple[list[str], list[str] | None]:
    """Return the file's texts, and their categories if it has any. A pair gives both its texts."""
    from malstm.data.reading import stream_texts

    layout = options.get_explicit_options(arguments, *options.LAYOUT_OPTIONS)
    pair_columns = options.get_explicit_options(arguments, *options.LABELED_COLUMNS)
    if not pair_columns:
        # Standard input cannot be read twice, so it is read as pairs only with explicit columns.
        is_text_input = arguments.column is not None or arguments.file == "-"
        if is_text_input or _has_single_column(arguments.file, layout):
            batches = stream_texts(arguments.file, column=arguments.column, **layout)
            return [text for texts in batches for text in texts if text.strip()], None
    pairs = malstm.read_pairs(arguments.file, **layout, **pair_columns)
    return (pairs.a, pairs.b) if pairs.categorised else (pairs.a + pairs.b, None)


def _has_single_column(path: str, layout: dict[str, Any]) -> bool:
    from malstm.data.reading import open_table

    with open_table(path, allow_plain_text=not layout.get("delimiter"), **layout) as table:
        # A .txt file may still be tab-separated, as SICK's files are.
        return len(table.names) == 1 and not all("\t" in line for line in table.sample[0])
