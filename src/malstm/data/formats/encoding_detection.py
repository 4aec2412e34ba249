"""Encoding detection: a byte-order mark, then UTF-8, then a statistical guess."""

import codecs
import re
from contextlib import suppress
from typing import BinaryIO

from malstm.data.limits import MAX_LINE_CHARACTERS
from malstm.errors import InputError
from malstm.progress import log

_BYTE_ORDER_MARKS = {  # UTF-32 comes first: its little-endian mark starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
# The factor by which a guess must outscore the best guess that decodes to different text.
# Windows-1252 needs no margin, because it is by far the most common.
_REQUIRED_MARGINS = {
    "cp1252": 1.0,
    **dict.fromkeys(["cp1250", "cp1251", "mac-roman"], 1.3),
    **dict.fromkeys(["gb18030", "big5hkscs", "cp932", "cp949"], 2.0),
}
_SAMPLE_BYTES = 1 << 15
_NON_ASCII_AFTER_LOWERCASE = re.compile(r"(?<=[a-z])[^\x00-\x7f]")


def resolve_encoding(file: BinaryIO, source_name: str, encoding: str | None) -> str:
    """Return the codec for `file`: `encoding` if given, otherwise the detected one.

    The codec never consumes or emits a byte-order mark, so decoding and encoding are inverses.
    """
    file.seek(0)
    prefix = file.read(4)
    marked = next((name for mark, name in _BYTE_ORDER_MARKS.items() if prefix.startswith(mark)), "")
    if encoding is None:
        return marked or _detect_encoding(_sample_non_ascii_lines(file), source_name)
    try:
        "a".encode(encoding)  # rejects binary codecs such as "hex"
        encoding = codecs.lookup(encoding).name.removesuffix("-sig")
    except (LookupError, ValueError) as error:
        raise InputError(f"unknown text --encoding {encoding!r}") from error
    if encoding not in ("utf-16", "utf-32"):
        return encoding
    if not marked.startswith(encoding):
        raise InputError(
            f"{source_name} has no {encoding} byte-order mark. Pass --encoding {encoding}-le or "
            f"{encoding}-be, or another encoding"
        )
    return marked


def _detect_encoding(sample: bytes, source_name: str) -> str:
    if _is_utf8(sample):
        return "utf-8"
    guesses = _rank_encodings(sample)
    if guesses:
        (encoding, confidence), *others = guesses
        if not others or confidence >= _REQUIRED_MARGINS[encoding] * others[0][1]:
            log.warning(f"{source_name} is not UTF-8; reading it as {encoding} (see --encoding)")
            return encoding
    hint = " or ".join(encoding for encoding, _ in guesses[:2])
    raise InputError(
        f"{source_name} is not UTF-8 text, and its encoding cannot be inferred reliably. "
        f"Pass --encoding{f' (perhaps {hint})' if hint else ''}, or save it as UTF-8"
    )


def _is_utf8(sample: bytes) -> bool:
    """Return whether `sample` is UTF-8, allowing invalid sequences if valid ones are as many."""
    text = sample.decode(errors="ignore")
    error_count = len(sample.decode(errors="replace")) - len(text)
    if not error_count:
        return True
    with suppress(UnicodeDecodeError):
        sample.decode("gb2312")  # about one character in five is also valid UTF-8
        return False
    return error_count <= len(text) - len(text.encode("ascii", "ignore"))


def _rank_encodings(sample: bytes) -> list[tuple[str, float]]:
    """Return an encoding and its confidence for each plausible decoding, best first."""
    import chardet

    results = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_REQUIRED_MARGINS, compat_names=False
    )
    guesses: dict[str, tuple[str, float]] = {}
    for result in results:
        if (encoding := result["encoding"]) not in _REQUIRED_MARGINS:
            continue
        with suppress(UnicodeDecodeError):
            text = sample.decode(encoding)
            # Mac Roman read as Windows-1252 gives "cafŽ" and "donÕt".
            characters = _NON_ASCII_AFTER_LOWERCASE.findall(text)
            if 4 * sum(map(str.isupper, characters)) <= len(characters):
                is_cp1252 = sample.decode("cp1252", "replace") == text
                guesses.setdefault(
                    text, ("cp1252" if is_cp1252 else encoding, result["confidence"])
                )
    return list(guesses.values())


def _sample_non_ascii_lines(file: BinaryIO) -> bytes:
    """Only non-ASCII lines distinguish encodings, and the first may be anywhere in the file."""
    file.seek(0)
    sample = b""
    while len(sample) < _SAMPLE_BYTES and (block := file.read(1 << 16)):
        block += file.readline(MAX_LINE_CHARACTERS)
        if not block.isascii():
            sample += b"".join(line for line in block.splitlines(True) if not line.isascii())
        if len(block) > MAX_LINE_CHARACTERS:  # the line may be unbounded
            break
    return sample
