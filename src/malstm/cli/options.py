"""Options that several commands share."""

from argparse import Action, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterable, Iterator
from typing import Any

from malstm.errors import InputError
from malstm.progress import report_progress

_COLUMN_DESCRIPTIONS = {
    "a": "the first text",
    "b": "the second text",
    "label": "the graded label, binary label or category",
    "classes": "the class, such as entailment",
    "negative": "the text that does not match",
    "column": "the text; repeat it to join several",
}
PAIR_COLUMNS = ("a", "b")
LABELED_COLUMNS = ("a", "b", "label", "classes", "negative")
TEXT_COLUMNS = ("column",)
LAYOUT_OPTIONS = ("header", "delimiter", "encoding", "sheet")


class ColumnAction(Action):
    """Stores a column. A repeated text-column option gives a list; other repeats are errors."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, value: Any, option: str | None = None
    ) -> None:
        if (previous := getattr(namespace, self.dest)) is not None:
            if not self.dest.endswith("column"):
                parser.error(f"{option} takes one column, got {previous!r} and {value!r}")
            value = [*previous, value] if isinstance(previous, list) else [previous, value]
        setattr(namespace, self.dest, value)


def add_model_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model", metavar="DIR", help="a saved model or hf://org/name (default: the bundled one)"
    )


def add_cross_encoder_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--no-cross-encoder",
        dest="cross_encoder",
        action="store_false",
        help="score by the embeddings alone, which is faster and less accurate",
    )


def add_mode_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--mode",
        choices=("hybrid", "vector", "keyword"),
        default="hybrid",
        help="rank by embeddings, by keywords, or by both (default: hybrid)",
    )


def add_json_option(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_file_options(parser: ArgumentParser, columns: tuple[str, ...]) -> None:
    group = parser.add_argument_group(
        "reading the file", "Inferred from the file by default. COLUMN is a name or 1-based number."
    )
    for name in columns:
        group.add_argument(
            f"--{name}",
            action=ColumnAction,
            metavar="COLUMN",
            help=f"the column of {_COLUMN_DESCRIPTIONS[name]}",
        )
    group.add_argument("--header", action=BooleanOptionalAction, help="whether there is a header")
    group.add_argument("--delimiter", help="one character, or 'tab'")
    group.add_argument("--encoding", help="such as utf-8 or gb18030")
    group.add_argument("--sheet", help="a workbook's sheet, by name or number")


def get_file_options(arguments: Namespace) -> dict[str, Any]:
    """Return the keyword arguments for `read_pairs` and `open_texts`."""
    return get_explicit_options(arguments, *_COLUMN_DESCRIPTIONS, *LAYOUT_OPTIONS)


def get_explicit_options(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Return the options among `names` that the user set."""
    return {n: value for n in names if (value := getattr(arguments, n, None)) is not None}


def reject_options(arguments: Namespace, names: Iterable[str], reason: str) -> None:
    """Raise if the user set one of `names`. `reason` completes "--name does not apply ..."."""
    for name, value in get_explicit_options(arguments, *names).items():
        option = f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
        raise InputError(f"{option} does not apply {reason}")


def add_pair_source(parser: ArgumentParser) -> None:
    """Add the arguments for either two texts or a file of pairs."""
    parser.add_argument("texts", nargs="*", metavar="TEXT", help="two texts")
    parser.add_argument("--pairs", metavar="FILE", help="a file of pairs, or - for standard input")
    add_model_option(parser)
    add_json_option(parser)
    add_file_options(parser, PAIR_COLUMNS)


def iter_pair_batches(arguments: Namespace) -> Iterator[tuple[list[str], list[str]]]:
    """Yield batches of the pairs that the arguments of `add_pair_source` specify."""
    if len(arguments.texts) != (2 if arguments.pairs is None else 0):
        raise InputError("give either two texts, each in quotes, or --pairs FILE")
    if arguments.pairs is None:
        reject_options(arguments, (*PAIR_COLUMNS, *LAYOUT_OPTIONS), "without --pairs FILE")
        yield arguments.texts[:1], arguments.texts[1:]
        return
    from malstm.data.reading import stream_pairs

    pair_count = 0
    for pairs in stream_pairs(arguments.pairs, **get_file_options(arguments)):
        yield pairs.a, pairs.b
        report_progress("pairs", pair_count := pair_count + len(pairs))
