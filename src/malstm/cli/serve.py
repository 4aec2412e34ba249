import os
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import malstm
from malstm.cli import collection_options, options, text_classifier
from malstm.errors import InputError
from malstm.server.settings import Settings

if TYPE_CHECKING:
    from malstm.server.reloading import IndexReloader


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model_option(parser)
    parser.add_argument(
        "--index",
        metavar="PATH",
        help="a saved index, which includes its model and is reloaded when it changes, or a file "
        "of texts to index at start-up",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        help="the minimum score of a match, or a classifier's confidence (default: the saved one)",
    )
    parser.add_argument("--host", default=Settings.host, help="default: %(default)s")
    parser.add_argument(
        "--port", type=int, default=Settings.port, help="default: %(default)s; 0 picks a free port"
    )
    parser.add_argument(
        "--read-timeout",
        type=float,
        default=Settings.read_timeout,
        metavar="SECONDS",
        help="disconnect a client that stalls for this long (default: %(default)s)",
    )
    parser.add_argument(
        "--api-key",
        metavar="KEY",
        help="the bearer token that clients must send (default: $MALSTM_API_KEY, which other "
        "users of the machine cannot see)",
    )
    parser.add_argument(
        "--no-auth", action="store_true", help="serve other machines without an API key"
    )
    parser.add_argument(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="an allowed Host header, or * for any; may be repeated",
    )
    parser.add_argument(
        "--allow-origin",
        action="append",
        default=[],
        metavar="URL",
        help="an allowed CORS origin; may be repeated",
    )
    collection_options.add_id_option(parser)
    options.add_file_options(parser, options.TEXT_COLUMNS)


def run(arguments: Namespace) -> None:
    from malstm.server.running import serve

    environment_key = os.environ.get("MALSTM_API_KEY")
    settings = Settings(
        host=arguments.host,
        port=arguments.port,
        api_key=environment_key if arguments.api_key is None else arguments.api_key,
        no_auth=arguments.no_auth,
        allowed_hosts=tuple(arguments.allow_host),
        allowed_origins=tuple(arguments.allow_origin),
        threshold=arguments.threshold,
        read_timeout=arguments.read_timeout,
    )
    classifier = text_classifier.load_if_classifier(arguments.model)
    if classifier is None:
        model = None if arguments.model is None else malstm.load(arguments.model)
        index = _load_index(arguments, model)
    else:
        model, index = classifier.model, _load_index(arguments, None)
        if index is None and settings.threshold is not None:
            classifier = replace(classifier, threshold=settings.threshold)
            settings = replace(settings, threshold=None)
    model = (model or malstm.load()) if index is None else index.model
    serve(model, index, settings, classifier=classifier)


def _load_index(
    arguments: Namespace, model: malstm.Model | None
) -> malstm.Index | IndexReloader | None:
    is_file = arguments.index is not None and not Path(arguments.index).is_dir()
    file_options = options.get_file_options(arguments)
    if not is_file and (names := [*file_options, *options.get_explicit_options(arguments, "id")]):
        raise InputError(f"--{names[0]} applies only to --index FILE")
    if arguments.index is None:
        return None
    if not is_file:
        from malstm.server.reloading import IndexReloader

        return IndexReloader(arguments.index, model)
    from malstm.search.tables import index_file

    return index_file(arguments.index, model, id_column=arguments.id, **file_options)
