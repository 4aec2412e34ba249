from argparse import ArgumentParser, Namespace
from pathlib import Path

import malstm
from malstm.cli import options
from malstm.cli.console import print_metrics
from malstm.cli.overwrite import add_overwrite_option, check_output_directory
from malstm.progress import log

_DISTILL_OPTIONS = ("start", "fresh", "epochs", "vocabulary", "seed")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="TEXTS", help="files with one text per line, or tables")
    add(
        "--teacher",
        required=True,
        action="append",
        metavar="NAME",
        help="a sentence-transformers model name or directory; repeat for several teachers",
    )
    add("--out", required=True, metavar="DIR", type=Path, help="the output directory")
    add_overwrite_option(parser)
    add("--model", dest="start", metavar="DIR", help="the initial model (default: the bundled one)")
    add("--fresh", action="store_true", help="initialize a new model instead")
    add("--epochs", type=int, metavar="N", help="default 5")
    add("--vocabulary", type=int, metavar="N", help="maximum new subword tokens (default 30000)")
    add("--seed", type=int, help="default 0")
    options.add_json_option(parser)
    options.add_file_options(parser, options.TEXT_COLUMNS)


def run(arguments: Namespace) -> None:
    from malstm.data.reading import stream_texts
    from malstm.persistence import model_files
    from malstm.training.core.checkpoints import manage_checkpoint_directory

    # Checkpoints are stored next to --out, so resuming an unfinished run needs no --overwrite.
    check_output_directory(arguments, model_files.KIND)
    file_options = options.get_file_options(arguments)
    streams = [stream_texts(file, **file_options) for file in arguments.files]
    texts = (text for stream in streams for batch in stream for text in batch)
    explicit_options = options.get_explicit_options(arguments, *_DISTILL_OPTIONS)
    with manage_checkpoint_directory(arguments.out) as checkpoint:
        model = malstm.distill(texts, arguments.teacher, checkpoint=checkpoint, **explicit_options)
        check_output_directory(arguments, model_files.KIND)
        model.save(arguments.out)
    log.info("Saved the model in %s. On the validation texts:", arguments.out)
    print_metrics(model.training["validation"], as_json=arguments.json)
