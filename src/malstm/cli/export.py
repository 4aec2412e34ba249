from argparse import ArgumentParser, Namespace

import malstm
from malstm.cli import options
from malstm.cli.console import print_metrics
from malstm.cli.overwrite import add_overwrite_option, check_output_directory
from malstm.export.files import KIND
from malstm.progress import log


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", required=True, help="the output directory")
    add_overwrite_option(parser)
    parser.add_argument(
        "--tolerance",
        type=float,
        help="maximum absolute error in ONNX Runtime (default: 1e-4)",
    )
    options.add_model_option(parser)
    options.add_json_option(parser)


def run(arguments: Namespace) -> None:
    from malstm.export.onnx import export_onnx

    check_output_directory(arguments, KIND)
    model = malstm.load(arguments.model)
    errors = export_onnx(
        model, arguments.out, **options.get_explicit_options(arguments, "tolerance")
    )
    log.info("Wrote %s. Maximum absolute errors in ONNX Runtime:", arguments.out)
    formatted = (
        errors if arguments.json else {name: f"{error:.1e}" for name, error in errors.items()}
    )
    print_metrics(formatted, as_json=arguments.json)
