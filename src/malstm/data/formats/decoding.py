"""Decoding of a binary file into blocks and lines of text."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from malstm.data.formats.encoding_detection import resolve_encoding
from malstm.data.limits import MAX_LINE_CHARACTERS
from malstm.errors import InputError
from malstm.progress import log

BYTE_ORDER_MARK = "\ufeff"
_BLOCK_CHARACTERS = 1 << 19
_MAX_REPORTED_LINES = 20
_LONE_CARRIAGE_RETURN = re.compile(r"\r(?!\n)")
_INVALID_MARKER = "\udcff"  # a lone surrogate, which valid text never decodes to
_ERROR_HANDLER = "malstm.mark_invalid"


def _mark_invalid_bytes(error: Any) -> tuple[str, int]:
    return _INVALID_MARKER, error.end


codecs.register_error(_ERROR_HANDLER, _mark_invalid_bytes)


class TextFile:
    """A seekable text source that supports repeated, non-overlapping passes.

    `head` is the first block, with normalized line endings.
    """

    def __init__(self, file: BinaryIO, name: str, encoding: str | None = None) -> None:
        self.name, self._file = name, file
        self.encoding = resolve_encoding(file, name, encoding)
        self.head = normalize_line_endings(next(self._decode_blocks(whole_lines=False), ""))
        if 20 * (self.head.count(_INVALID_MARKER) + self.head.count("\0")) > len(self.head) + 20:
            raise self._make_decoding_error()

    def iter_blocks(self, *, whole_lines: bool = True, warn: bool = True) -> Iterator[str]:
        """Yield the text in blocks, with its own line endings and U+FFFD for invalid bytes.

        With `warn`, log the numbers of the lines that hold invalid bytes at the end of the pass.
        """
        line, invalid_count, invalid_lines = 1, 0, list[int]()
        for block in self._decode_blocks(whole_lines):
            if len(block) >= _BLOCK_CHARACTERS + MAX_LINE_CHARACTERS:
                line += count_line_breaks(block[:_BLOCK_CHARACTERS])
                raise InputError(
                    f"{self.name}, line {line}: over the limit of {MAX_LINE_CHARACTERS:,} "
                    "characters in a line. Put each row on its own line"
                )
            if _INVALID_MARKER in block:
                lines = enumerate(normalize_line_endings(block).split("\n"), line)
                numbers = [number for number, text in lines if _INVALID_MARKER in text]
                invalid_count += len(numbers)
                invalid_lines = (invalid_lines + numbers)[:_MAX_REPORTED_LINES]
                block = block.replace(_INVALID_MARKER, "\ufffd")
            yield block + "\n" if whole_lines and block[-1] not in "\r\n" else block
            line += count_line_breaks(block)
        if warn and invalid_lines:
            log.warning(
                f"{self.name}: {invalid_count} line(s) hold bytes that are not valid "
                f"{self.encoding}; the rows are kept, and these bytes are read as U+FFFD. Lines: "
                + ", ".join(map(str, invalid_lines))
                + (", ..." if invalid_count > len(invalid_lines) else "")
            )

    def iter_line_batches(self, *, warn: bool = True) -> Iterator[tuple[range, list[str]]]:
        """Yield 1-based line numbers and the corresponding lines, without line endings."""
        start = 1
        for block in self.iter_blocks(warn=warn):
            lines = normalize_line_endings(block).split("\n")[:-1]
            yield range(start, start := start + len(lines)), lines

    def read_raw_lines(self) -> RawLines:
        """Read the whole file losslessly."""
        is_wide = self.encoding.startswith(("utf-16", "utf-32"))
        errors = "surrogatepass" if is_wide else "surrogateescape"
        self._file.seek(0)
        stream = io.TextIOWrapper(self._file, self.encoding, errors, newline="")
        try:
            return RawLines(stream.readlines(), self.encoding, errors)
        except UnicodeError as error:
            raise self._make_decoding_error() from error
        finally:
            stream.detach()

    def _decode_blocks(self, whole_lines: bool) -> Iterator[str]:
        self._file.seek(0)
        stream = io.TextIOWrapper(self._file, self.encoding, _ERROR_HANDLER, newline="")
        try:
            block = stream.read(_BLOCK_CHARACTERS).lstrip(BYTE_ORDER_MARK)
            while block:
                yield block + stream.readline(MAX_LINE_CHARACTERS + 1) if whole_lines else block
                block = stream.read(_BLOCK_CHARACTERS)
        except UnicodeError as error:
            raise self._make_decoding_error() from error
        finally:
            if not self._file.closed:
                stream.detach()

    def _make_decoding_error(self) -> InputError:
        return InputError(
            f"{self.name} is not {self.encoding} text. If it is text, pass its --encoding"
        )


class RawLines:
    """A file's lines with their endings, which encode back to the original bytes."""

    def __init__(self, lines: list[str], encoding: str, errors: str) -> None:
        self.lines, self.encoding, self._errors = lines, encoding, errors
        first_line = lines[0] if lines else ""
        self.newline = split_line_ending(first_line)[1] or "\n"
        self._prefix = BYTE_ORDER_MARK if first_line.startswith(BYTE_ORDER_MARK) else ""
        if self._prefix:
            lines[0] = first_line.lstrip(BYTE_ORDER_MARK)

    def write_records(self, file: BinaryIO, records: list[str]) -> None:
        """Write `records` in the source's encoding, terminating every record but the last."""
        file.write(self._prefix.encode(self.encoding))
        last_index = len(records) - 1
        for index, record in enumerate(records):
            if index < last_index and not record.endswith(("\n", "\r")):
                record += self.newline
            file.write(record.encode(self.encoding, self._errors))


def normalize_line_endings(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def count_line_breaks(text: str) -> int:
    count = text.count("\n")
    return count + len(_LONE_CARRIAGE_RETURN.findall(text)) if "\r" in text else count


def split_line_ending(record: str) -> tuple[str, str]:
    """Return `record` without its final line ending, and that line ending."""
    content = record.removesuffix("\n").removesuffix("\r")
    return content, record[len(content) :]
