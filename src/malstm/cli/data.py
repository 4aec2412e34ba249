from argparse import ArgumentParser, Namespace

from malstm.data import public
from malstm.progress import log


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="the dataset to download (default: list all)")
    parser.add_argument("--data", metavar="DIR", help="the data directory (default: the cache)")


def run(arguments: Namespace) -> None:
    if arguments.name is None:
        for name, terms in public.LICENSES.items():
            print(f"{name}: {terms}")
        return
    log.warning("%s", public.licence(arguments.name))
    print(public.fetch(arguments.name, arguments.data))
