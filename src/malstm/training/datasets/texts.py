"""Reading and validating training texts."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from malstm.data.pairs import Pairs
from malstm.data.reading import stream_texts
from malstm.errors import InputError
from malstm.text.tokenizer import check_texts

MAX_CHARACTERS = 250_000  # per text: the backward pass stores kilobytes for each token
type TextSource = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def check_rows(pairs: Pairs) -> None:
    for texts in (pairs.a, pairs.b, pairs.negatives or ()):
        _check_text_batch(texts)


def iter_texts(source: TextSource) -> Iterator[str]:
    """Yield the non-blank texts of a file, or of an iterable of texts and `Path`s of files."""
    position = 0
    for item in [Path(source)] if isinstance(source, str | os.PathLike) else source:
        for texts in stream_texts(item) if isinstance(item, os.PathLike) else [[item]]:
            _check_text_batch(texts, position)
            position += len(texts)
            yield from filter(str.strip, texts)


def _check_text_batch(texts: Sequence[str], start_position: int = 0) -> None:
    check_texts(texts, start_position)
    for position, text in enumerate(texts, start_position):
        if len(text) > MAX_CHARACTERS:
            raise InputError(
                f"training takes texts of up to {MAX_CHARACTERS:,} characters, and the one at "
                f"position {position} has {len(text):,}. Shorten or remove it."
            )
