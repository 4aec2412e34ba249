import json
import os
from argparse import ArgumentParser, Namespace
from typing import Any

import malstm
from malstm.cli import collection_options, options, text_classifier
from malstm.errors import InputError
from malstm.progress import log
from malstm.reporting.formatting import format_value

_ADDED_COLUMNS = ("predicted_label", "best_label", "confidence")
_TEXT_CLASSIFIER_OPTIONS = ("file", "threshold", "out", *options.TEXT_COLUMNS)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("texts", nargs="*", metavar="TEXT", help="texts to label, or the two texts of a pair")
    add("--file", metavar="FILE", help=f"texts to label: {collection_options.FILE_HELP}")
    add("--pairs", metavar="FILE", help="a file of pairs, or - for standard input")
    add("--model", metavar="DIR", help="the output of `malstm train --classifier`")
    add(
        "--threshold",
        type=float,
        metavar="CONFIDENCE",
        help="give no label to a text below this, from 0 to 1 (default: the classifier's, 0.5)",
    )
    collection_options.add_output_options(parser, "the labeled texts")
    options.add_file_options(parser, (*options.TEXT_COLUMNS, *options.PAIR_COLUMNS))


def run(arguments: Namespace) -> None:
    classifier = text_classifier.load_if_classifier(arguments.model)
    if classifier is None:
        _classify_pairs(arguments)
        return
    options.reject_options(
        arguments, ("pairs", *options.PAIR_COLUMNS), "to a classifier of single texts; use --file"
    )
    if bool(arguments.texts) == (arguments.file is not None):
        raise InputError("give either texts, each in quotes, or --file FILE")
    (_label_texts if arguments.texts else _label_file)(classifier, arguments)


def _label_texts(classifier: malstm.TextClassifier, arguments: Namespace) -> None:
    options.reject_options(
        arguments, (*options.TEXT_COLUMNS, *options.LAYOUT_OPTIONS), "without --file FILE"
    )
    for text in arguments.texts:
        if text == "-" or (os.path.splitext(text)[1] and os.path.isfile(text)):
            raise InputError(f"{text} is a file. To label its texts, pass --file {text}")
    predictions = classifier.predict_details(arguments.texts, arguments.threshold)
    with collection_options.open_output(arguments, ("text", *_ADDED_COLUMNS), []) as write_rows:
        write_rows(
            [
                (text, label, best_label, round(confidence, 4))
                for text, (label, best_label, confidence) in zip(
                    arguments.texts, predictions, strict=True
                )
            ]
        )


def _label_file(classifier: malstm.TextClassifier, arguments: Namespace) -> None:
    from malstm.data.source_table import load_source_table

    source = load_source_table(arguments.file, **options.get_file_options(arguments))
    with collection_options.open_source_output(arguments, source, [arguments.file]) as write_rows:
        predictions = classifier.predict_details(source.texts, arguments.threshold)
        labels = [prediction.label for prediction in predictions]
        best_labels = [prediction.best_label for prediction in predictions]
        confidences = [round(prediction.confidence, 4) for prediction in predictions]
        columns: list[list[Any]] = [labels, best_labels, confidences]
        log.info(f"labeled {len(labels) - labels.count(None):,} of {len(labels):,} rows")
        write_rows(range(len(source)), dict(zip(_ADDED_COLUMNS, columns, strict=True)))


def _classify_pairs(arguments: Namespace) -> None:
    model = malstm.load(arguments.model)
    if model.classifier is None:
        raise InputError(
            "this model has no classifier. Train one on texts with categories, or on pairs with "
            "class names: malstm train FILE --classifier --out DIR. Then pass --model DIR"
        )
    options.reject_options(arguments, _TEXT_CLASSIFIER_OPTIONS, "to a classifier of pairs")
    classes, encode_json = model.classes, json.JSONEncoder(ensure_ascii=False).encode
    display_names = list(map(format_value, classes))
    for a, b in options.iter_pair_batches(arguments):
        probabilities = model.class_probabilities(a, b)
        predictions = probabilities.argmax(axis=1).tolist()
        for class_index, row in zip(predictions, probabilities.tolist(), strict=True):
            if arguments.json:
                by_class = {name: round(p, 6) for name, p in zip(classes, row, strict=True)}
                print(encode_json({"label": classes[class_index], "probabilities": by_class}))
            else:
                print(f"{display_names[class_index]}\t{row[class_index]:.4f}")
