import sys
from argparse import ArgumentParser, Namespace

import malstm
from malstm.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_pair_source(parser)
    options.add_cross_encoder_option(parser)


def run(arguments: Namespace) -> None:
    model = malstm.load(arguments.model)
    line_format = '{"score": %.6f}\n' if arguments.json else "%.6f\n"
    for a, b in options.iter_pair_batches(arguments):
        scores = model.score(a, b, cross_encoder=arguments.cross_encoder)
        sys.stdout.write(line_format * len(a) % tuple(scores.tolist()))
