"""What `train`, `evaluate`, `classify` and `serve` do with a classifier of single texts."""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path

import malstm
from malstm.cli import options
from malstm.cli.console import print_metrics
from malstm.cli.overwrite import check_output_directory
from malstm.errors import InputError, StorageError
from malstm.filesystem.manifests import read_config
from malstm.progress import log

CLASSIFIER_KIND = "malstm classifier"  # repeated here, because importing its module loads Numba


def load_if_classifier(path: str | None) -> malstm.TextClassifier | None:
    """Return the classifier at `path`, the value of --model, or None if it holds none."""
    if path is None:
        return None
    try:
        read_config(Path(path).expanduser(), CLASSIFIER_KIND)
    except StorageError:
        return None
    return malstm.TextClassifier.load(path)


def train_and_save(arguments: Namespace, examples: malstm.Pairs) -> None:
    from malstm.training.settings import Settings

    for option in fields(Settings):
        value = getattr(arguments, option.name, None)
        is_set = value is not None and value is not option.default
        if is_set and option.name not in ("classifier", "start"):
            flag = "untied" if option.name == "tied" else option.name.replace("_", "-")
            raise InputError(f"--{flag} does not apply to a classifier of single texts")
    check_output_directory(arguments, CLASSIFIER_KIND)
    model = None if arguments.start is None else malstm.load(arguments.start)
    classifier = malstm.train_classifier(examples.a, _get_labels(examples), model)
    check_output_directory(arguments, CLASSIFIER_KIND)
    classifier.save(arguments.out)
    log.info(
        f"Saved a classifier of {len(classifier.classes):,} classes in {arguments.out}. "
        "By cross-validation:"
    )
    print_metrics(classifier.validation, as_json=arguments.json)


def evaluate_and_print(arguments: Namespace, classifier: malstm.TextClassifier) -> None:
    options.reject_options(arguments, ("known", "report"), "to a classifier of single texts")
    if arguments.errors:
        raise InputError(
            "--errors does not apply to a classifier of single texts. "
            "`malstm classify --file FILE` adds the predictions to each row"
        )
    examples = malstm.read_pairs(
        arguments.file, out_of_scope=True, **options.get_file_options(arguments)
    )
    if not examples.categorised:
        raise InputError(
            f"expected texts with categories in {arguments.file}, got pairs. Name the columns "
            "with --a and --classes"
        )
    print_metrics(classifier.evaluate(examples.a, _get_labels(examples)), as_json=arguments.json)


def _get_labels(examples: malstm.Pairs) -> list[str | None]:
    return [label or None for label in examples.b]
