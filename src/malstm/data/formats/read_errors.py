"""Conversion of third-party parser exceptions to `InputError`."""

from collections.abc import Iterator
from contextlib import contextmanager

from malstm.errors import InputError, MalstmError


@contextmanager
def wrap_read_errors(source_name: str, format_name: str) -> Iterator[None]:
    """PyArrow and openpyxl raise many unrelated exception types for a corrupt file."""
    try:
        yield
    except MalstmError, MemoryError:
        raise
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise InputError(f"{source_name} is not a readable {format_name} file: {cause}") from error
