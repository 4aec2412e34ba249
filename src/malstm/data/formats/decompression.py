"""Opening a path, a pipe or standard input as seekable, decompressed bytes."""

import gzip
import io
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

from malstm.data.limits import MAX_COMPRESSION_RATIO, check_compression_ratio
from malstm.errors import InputError

_UNSUPPORTED_SIGNATURES = {
    "bzip2": re.compile(rb"BZh[1-9]1AY&SY"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
    "Zstandard": re.compile(rb"\x28\xb5\x2f\xfd"),
    "7-Zip": re.compile(rb"7z\xbc\xaf\x27\x1c"),
    "RAR": re.compile(rb"Rar!\x1a\x07"),
}
_GZIP_READ_AHEAD_BYTES = 1 << 17  # `gzip` reads this far past what it has decompressed
ZIP_SIGNATURE = b"PK\x03\x04"


def get_source_name(path: str) -> str:
    return "standard input" if path == "-" else path


def make_archive_error(source_name: str, format_name: str) -> InputError:
    return InputError(
        f"{source_name} is a {format_name} archive, and only gzip is read directly. "
        "Extract it, and pass the extracted file"
    )


@contextmanager
def open_bytes(path: str) -> Iterator[BinaryIO]:
    """Open `path`, or standard input for "-". A pipe is spooled to disk to make it seekable."""
    source_name = get_source_name(path)
    with ExitStack() as stack:
        try:
            file: Any = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
            if path == "-" or not file.seekable():
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
                file.seek(0)
            signature = file.read(10)
            file.seek(0)
        except OSError as error:
            raise InputError(f"cannot read {source_name}: {error.strerror}") from error
        for format_name, pattern in _UNSUPPORTED_SIGNATURES.items():
            if pattern.match(signature):
                raise make_archive_error(source_name, format_name)
        try:
            if signature.startswith(b"\x1f\x8b"):
                compressed = file
                file = io.BufferedReader(_BoundedGzipFile(compressed, source_name), 1 << 17)
                stack.enter_context(file)
                # A decompression bomb reaches the limit here, before any row is processed.
                while file.read(1 << 22):
                    consumed_bytes = compressed.tell() - _GZIP_READ_AHEAD_BYTES
                    if file.tell() <= MAX_COMPRESSION_RATIO * consumed_bytes:
                        break
                file.seek(0)
            yield file
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{source_name} is truncated or corrupt (gzip: {error})") from error


class _BoundedGzipFile(gzip.GzipFile):
    def __init__(self, compressed: BinaryIO, source_name: str) -> None:
        super().__init__(fileobj=compressed, mode="rb")
        self._compressed, self._source_name = compressed, source_name

    def readinto(self, buffer: Any) -> int:
        check_compression_ratio(self._source_name, self._compressed.tell(), self.tell())
        return super().readinto(buffer)
