"""User-facing exceptions. The command line prints them without a traceback."""

import importlib
from types import ModuleType


class MalstmError(Exception):
    """Base class of every error whose message is written for the user."""


class InputError(MalstmError, ValueError):
    """An invalid text, file or option."""


class StorageError(MalstmError, OSError):
    """A missing or corrupt model or index, or an output path that cannot be written."""


class SaveConflictError(StorageError):
    """A save was rejected because it would discard changes that another writer saved."""


class TrainingError(MalstmError, ArithmeticError):
    """Training diverged."""


class MissingExtraError(MalstmError, ImportError):
    """An optional dependency is not installed."""


def import_optional(module: str, *, extra: str) -> ModuleType:
    """Import `module`, or raise `MissingExtraError` with the command that installs `extra`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs the package {error.name}, which comes with the '{extra}' extra. "
            f'Run: pip install "malstm[{extra}]"'
        ) from error
