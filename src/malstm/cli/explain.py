from argparse import ArgumentParser, Namespace

import malstm
from malstm.cli import options
from malstm.errors import InputError
from malstm.progress import log


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("a", help="the first text; for an untied model, the query")
    parser.add_argument("b", help="the second text")
    parser.add_argument(
        "--unit",
        type=int,
        metavar="N",
        help="the hidden unit whose gates are shown (default: the one with the largest effect)",
    )
    parser.add_argument("--html", metavar="FILE", help="write a self-contained HTML page")
    options.add_model_option(parser)
    options.add_json_option(parser)


def run(arguments: Namespace) -> None:
    from malstm.filesystem.atomic_writes import open_atomic_file

    for ordinal, text in (("first", arguments.a), ("second", arguments.b)):
        if not any(character.isprintable() for character in "".join(text.split())):
            raise InputError(
                f"the {ordinal} text is empty. Give two texts to compare, such as: "
                'malstm explain "I can log in" "I cannot log in"'
            )
    explanation = malstm.load(arguments.model).explain(arguments.a, arguments.b)
    if arguments.html is not None:
        with open_atomic_file(arguments.html) as file:
            file.write(explanation.to_html(arguments.unit).encode())
        log.info("Wrote %s.", arguments.html)
    if arguments.json:
        print(explanation.to_json())
    elif arguments.html is None:
        print(explanation.to_text(arguments.unit))
