"""`malstm`: dispatch to a command, and print invalid input as a single error message."""

import argparse
import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

from malstm import MalstmError, __version__

# A command's module has `add_arguments(parser)` and `run(arguments)`, and is imported only when
# that command is invoked.
COMMANDS = {
    "score": "score the similarity of two texts, or of each pair in a file",
    "embed": "write the embedding of each text in a file",
    "train": "train a model on your pairs",
    "evaluate": "evaluate a model on labeled pairs",
    "classify": "label texts, or predict the relation between two, with a trained classifier",
    "explain": "show each word's effect on the score of two texts",
    "search": "find the nearest texts in an index or a file",
    "index": "build or update a search index from a file's rows, or from documents",
    "calibrate": "set an index's match threshold from queries with known answers",
    "dedup": "remove duplicate rows from a file",
    "link": "match the rows of two tables that describe the same entities",
    "overlap": "find the rows of a test set that recur in training data",
    "cluster": "group the texts of a file by topic",
    "distill": "distill a new model from transformers and unlabeled text",
    "serve": "run the HTTP server",
    "export": "export a model to ONNX",
    "plot": "plot a model's training curve, scores, hidden units or embeddings",
    "reproduce": "reproduce the paper's tables and figures",
    "data": "download a public data set",
}


def _skip_final_collection() -> None:
    """Speed up shutdown, unless Triton would report the uncollected objects as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # Invoked as the program, so process-wide settings may be changed.
        argv = sys.argv[1:]
        # Imports and rows allocate millions of objects and few cycles, so collect rarely.
        gc.set_threshold(200_000)
        atexit.register(_skip_final_collection)
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115 - None if stdout was closed
    if isinstance(sys.stdout, io.TextIOWrapper):  # Chinese must be encodable in any locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    parser = argparse.ArgumentParser(
        prog="malstm", description="Text similarity and matching for English and Chinese."
    )
    parser.add_argument("--version", action="version", version=f"malstm {__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    try:
        for name, summary in COMMANDS.items():
            subparser = subparsers.add_parser(
                name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
            )
            if argv and argv[0] == name:
                module = importlib.import_module(f"malstm.cli.{name}")
                module.add_arguments(subparser)
                subparser.add_argument("--quiet", action="store_true", help="show no progress")
        arguments = parser.parse_args(argv or ["--help"])
        if arguments.quiet:  # huggingface_hub reads this when it is imported.
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        from malstm.cli.console import show_log_messages

        with show_log_messages(quiet=arguments.quiet):
            module.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (MalstmError, OSError) as error:
        print(f"malstm: error: {error}", file=sys.stderr)
        return 1
    except MemoryError:
        print("malstm: error: out of memory. Try a subset of the data", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("malstm: interrupted", file=sys.stderr)
        return 130
    return 0
