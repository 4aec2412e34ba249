from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import fields
from pathlib import Path

import malstm
from malstm.cli import options, text_classifier
from malstm.cli.console import print_metrics
from malstm.cli.overwrite import add_overwrite_option, check_output_directory
from malstm.errors import InputError
from malstm.progress import log


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", help="pairs, triplets, or texts with categories")
    add("--out", required=True, metavar="DIR", type=Path, help="the model's output directory")
    add_overwrite_option(parser)
    add("--recipe", choices=["tune", "paper"], help="fine-tune a model (default), or the paper's")
    add("--epochs", type=int, metavar="N", help="run exactly N epochs, and keep the best")
    add("--seed", type=int, help="default 0")
    add(
        "--validation",
        type=_parse_fraction_or_path,
        metavar="FRACTION|FILE",
        help="the validation set",
    )
    add("--scale", type=float, nargs=2, metavar=("LOW", "HIGH"), help="the labels' scale")
    add("--precision", type=float, help="set the threshold for this precision")
    add(
        "--untied",
        dest="tied",
        action="store_false",
        help="use separate query and document encoders",
    )
    add(
        "--classifier",
        action=BooleanOptionalAction,
        help="train a classifier of single texts on categories, or fit one to the classes of pairs",
    )
    add(
        "--out-of-scope",
        action="store_true",
        help="with --classifier: a text with no category is an out-of-scope example",
    )
    add("--optimiser", choices=["adadelta", "adam"])
    add("--learning-rate", type=float, metavar="RATE")
    add("--batch-size", type=int, metavar="N")
    options.add_json_option(parser)

    add = parser.add_argument_group("fine-tuning").add_argument
    add("--model", dest="start", metavar="DIR", help="start from this model, not the bundled one")
    add("--teacher", action="append", metavar="NAME", help="distill from this transformer")
    add("--unlabelled", metavar="FILE", help="additional texts for the teacher to score")

    add = parser.add_argument_group("the paper recipe").add_argument
    add("--vectors", metavar="FILE", help="word vectors; without them, embeddings are learned")
    add("--hidden", type=int, metavar="N", help="hidden units (default 50)")
    add("--train-embeddings", action="store_true", help="do not freeze the word vectors")
    add("--calibrate", action="store_true", help="fit the local-linear calibration")
    add("--pretrain", nargs="+", action="extend", metavar="FILE", help="pairs to train on first")
    add("--synonyms", metavar="wordnet|PATH", help="augment the pairs by synonym replacement")
    add("--augment", type=int, metavar="N", help="the number of augmented pairs")
    add("--refit", action="store_true", help="retrain on all rows, for the best epoch count")
    options.add_file_options(parser, options.LABELED_COLUMNS)


def _parse_fraction_or_path(value: str) -> float | str:
    try:
        return float(value)
    except ValueError:
        return value


def run(arguments: Namespace) -> None:
    from malstm.persistence import model_files
    from malstm.training.core.checkpoints import manage_checkpoint_directory
    from malstm.training.settings import Settings

    if not arguments.classifier:
        check_output_directory(arguments, model_files.KIND)
    settings = options.get_explicit_options(
        arguments, *(option.name for option in fields(Settings))
    )
    Settings(**settings)  # validate the options before reading a large file
    pairs = malstm.read_pairs(
        arguments.file, out_of_scope=arguments.out_of_scope, **options.get_file_options(arguments)
    )
    if arguments.classifier and pairs.categorised:
        text_classifier.train_and_save(arguments, pairs)
        return
    if arguments.out_of_scope:
        raise InputError("--out-of-scope applies only to texts with categories, with --classifier")
    check_output_directory(arguments, model_files.KIND)
    if isinstance(arguments.validation, str):
        settings["validation"] = malstm.read_pairs(
            arguments.validation, **options.get_file_options(arguments)
        )
    with manage_checkpoint_directory(arguments.out) as checkpoint:
        model = malstm.train(pairs, checkpoint=checkpoint, **settings)
        check_output_directory(arguments, model_files.KIND)
        model.save(arguments.out)
    log.info("Saved the model in %s. On the validation rows:", arguments.out)
    print_metrics(model.training["validation"], as_json=arguments.json)
