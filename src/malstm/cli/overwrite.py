"""The --overwrite option of the commands that save a directory."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from malstm.errors import StorageError


def add_overwrite_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="replace what an earlier run saved in --out"
    )


def check_output_directory(arguments: Namespace, kind: str) -> None:
    """Raise `StorageError` unless a `kind` may be saved to `arguments.out`.

    Call it before the job, to fail early, and again just before saving, since another run may
    have saved there in the meantime.
    """
    from malstm.filesystem.atomic_writes import check_replaceable, is_occupied

    directory = Path(arguments.out).expanduser()
    check_replaceable(directory, kind)
    if not arguments.overwrite and is_occupied(directory):
        raise StorageError(
            f"{directory} already holds a {kind}. Pass --overwrite to replace it, or choose "
            "another --out"
        )
