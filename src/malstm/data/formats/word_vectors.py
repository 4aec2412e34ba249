"""Word-vector files: word2vec binary and text, GloVe and fastText .vec, optionally gzipped."""

import itertools
import os
import re
from collections.abc import Callable, Collection, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from malstm.data.formats.decompression import ZIP_SIGNATURE, make_archive_error, open_bytes
from malstm.errors import InputError
from malstm.text import rules
from malstm.text.tokenizer import to_word_piece

COMMON_WORDS = 50_000  # kept from the start of the file, which is sorted by descending frequency
MAX_DIMENSIONS = 4096
_MAX_LINE_BYTES = 32 * MAX_DIMENSIONS
_BLOCK_BYTES = 1 << 20
_FASTTEXT_MODEL_SIGNATURE = (793712314).to_bytes(4, "little")
_NUMBER = re.compile(rb"[+\-.eE]*+[0-9][0-9+\-.eE]*+")

type Vector = NDArray[np.float32]
type Entries = Iterator[tuple[bytes, Callable[[Any], Vector], Any]]  # word, parser, parser input


def read_word_vectors(
    path: str | os.PathLike[str],
    required_tokens: Collection[str] = (),
    common_count: int = COMMON_WORDS,
) -> dict[str, Vector]:
    """Return the vectors of the first `common_count` words and of `required_tokens`, by token.

    The file is streamed, so memory is proportional to the result. Phrases such as "new york" are
    skipped, because the tokenizer never joins words.
    """
    with open_bytes(os.fspath(path)) as file:
        signature = file.read(4)
        if signature == ZIP_SIGNATURE:
            raise make_archive_error(str(path), "zip")
        if signature == _FASTTEXT_MODEL_SIGNATURE:
            raise InputError(f"{path} is a fastText .bin model. Pass its .vec file instead")
        file.seek(0)
        try:
            vectors = _select_vectors(_read_entries(file), required_tokens, common_count)
        except InputError:
            raise
        except EOFError as error:
            raise InputError(f"the vector file {path} is truncated: {error}") from error
        except ValueError as error:
            raise InputError(f"cannot read the vector file {path}: {error}") from error
    if not vectors:
        raise InputError(f"the vector file {path} holds no words")
    return vectors


def _select_vectors(
    entries: Entries, required_tokens: Collection[str], common_count: int
) -> dict[str, Vector]:
    vectors: dict[str, Vector] = {}
    cased_ranks: dict[str, int] = {}  # of the tokens whose vector comes from a capitalized word
    for rank, (word_bytes, parse_vector, values) in enumerate(entries):
        word = word_bytes.decode(errors="replace")
        normalized = word.lower() if word.isascii() else rules.normalize_text(word)
        # Clitics such as "n't" and "'s" are matched inside a word.
        is_clitic = "'" in normalized[:2] and len(normalized) > 1 and normalized[0] in "n'"
        token = normalized if is_clitic else to_word_piece(normalized or " ")
        if token in vectors:
            # "the" replaces "The", but a rare "obama" does not replace "Obama".
            if word != normalized or rank > 10 * cased_ranks.pop(token, -100) + 999:
                continue
        else:
            whole_word = "a" + normalized if is_clitic else normalized
            if token not in required_tokens and (
                len(vectors) >= common_count or rules.split_words(whole_word) != [whole_word]
            ):
                continue
            if word != normalized:
                cased_ranks[token] = rank
        vectors[token] = parse_vector(values)
        if not np.abs(vectors[token]).max() < 1e6:
            raise ValueError(f"the vector of {word[:60]!r} holds NaN or a magnitude of 1e6 or more")
    return vectors


def _read_entries(file: IO[bytes]) -> Entries:
    line = file.readline(_MAX_LINE_BYTES).removeprefix(b"\xef\xbb\xbf")
    fields = line.split()
    if len(fields) != 2 or not all(field.isdigit() for field in fields):
        return _read_text_entries(file, line, 1, _count_trailing_numbers(line), None)
    word_count, dimensions = map(int, fields)
    line = file.readline(_MAX_LINE_BYTES)
    # Binary floats almost never parse as a row of numbers.
    if _count_trailing_numbers(line) >= min(dimensions, 4):
        return _read_text_entries(file, line, 2, dimensions, word_count)
    return _read_binary_entries(file, line, dimensions, word_count)


def _count_trailing_numbers(line: bytes) -> int:
    return len(list(itertools.takewhile(_NUMBER.fullmatch, line.split()[:0:-1])))


def _check_dimensions(dimensions: int) -> None:
    if not 1 <= dimensions <= MAX_DIMENSIONS:
        raise ValueError(f"expected 1 to {MAX_DIMENSIONS} numbers per word, got {dimensions}")


def _make_truncation_error(declared_count: int, entry_count: int) -> EOFError:
    return EOFError(f"its header declares {declared_count:,} words, and it has {entry_count:,}")


def _read_text_entries(
    file: IO[bytes], line: bytes, first_number: int, dimensions: int, word_count: int | None
) -> Entries:
    _check_dimensions(dimensions)
    entry_count = 0
    for number in itertools.count(first_number):
        if len(line) == _MAX_LINE_BYTES:
            raise ValueError(f"line {number} is over the limit of {_MAX_LINE_BYTES:,} bytes")
        fields = line.rsplit(None, dimensions)
        if len(fields) > dimensions and not _has_extra_value(fields):
            entry_count += 1
            yield fields[0], _parse_text_vector, (number, fields[1:])
        elif len(fields) == dimensions and line[:1].isspace():
            entry_count += 1  # the word is a space
        elif len(fields) > dimensions or (fields and line.endswith(b"\n")):
            value_count = len(line.split()) - 1
            raise ValueError(f"line {number} has {value_count} numbers, not {dimensions}")
        elif fields:
            raise EOFError(f"it ends in the middle of line {number}")
        if not (line := file.readline(_MAX_LINE_BYTES)):
            break
    if word_count is not None and entry_count < word_count:
        raise _make_truncation_error(word_count, entry_count)


def _has_extra_value(fields: list[bytes]) -> bool:
    """Return whether the word, `fields[0]`, has absorbed a value from an overlong line.

    In a phrase such as "windows 7", the number is an integer while the values are decimals.
    """
    _, *suffixes = fields[0].rsplit(None, 1) or [b""]
    if not suffixes or not _NUMBER.fullmatch(suffixes[0]):
        return False
    return not suffixes[0].isdigit() or not any(b"." in value for value in fields[1:])


def _parse_text_vector(numbered_values: tuple[int, list[bytes]]) -> Vector:
    line_number, values = numbered_values
    try:
        with np.errstate(over="ignore"):
            return np.array(list(map(float, values)), np.float32)
    except ValueError as error:
        raise ValueError(f"line {line_number}: {error}") from error


def _read_binary_entries(
    file: IO[bytes], block: bytes, dimensions: int, word_count: int
) -> Entries:
    _check_dimensions(dimensions)
    start = 0
    for entry_count in range(word_count):
        if len(block) - start < _MAX_LINE_BYTES:
            block, start = block[start:] + file.read(_BLOCK_BYTES), 0
        space = block.find(b" ", start)
        stop = space + 1 + 4 * dimensions
        if space < 0 or stop > len(block):
            raise _make_truncation_error(word_count, entry_count)
        yield block[start:space].lstrip(b"\n"), _parse_binary_vector, block[space + 1 : stop]
        start = stop


def _parse_binary_vector(values: bytes) -> Vector:
    return np.frombuffer(values, "<f4")
