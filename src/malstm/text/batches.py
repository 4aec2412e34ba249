"""Conversion of text inputs to lists, and their partition between threads."""

from collections.abc import Iterable

from malstm.compute.threads import get_thread_count, split_range
from malstm.errors import InputError

Texts = str | Iterable[str]

_MAX_CHUNK_SIZE = 2048  # texts tokenized at once, which bounds the memory in use
_MIN_PARALLEL_CHARACTERS = 1500


def to_text_list(texts: Texts) -> list[str]:
    """Return the items in positional order. The tokenizer validates them."""
    if isinstance(texts, list):
        return texts
    if isinstance(texts, str):
        return [texts]
    is_flat = getattr(texts, "ndim", 1) == 1 and not isinstance(texts, bytes)
    if not is_flat or not isinstance(texts, Iterable):
        raise InputError(f"expected a string or a flat sequence of strings, got {type(texts)}")
    # Iterating over an Arrow array yields Arrow scalars, not strings.
    return texts.to_pylist() if hasattr(texts, "to_pylist") else list(texts)


def broadcast_pairs(a: Texts, b: Texts) -> tuple[list[str], list[str]]:
    """Return two lists of equal length. A string is paired with each text of the other side."""
    left, right = to_text_list(a), to_text_list(b)
    if isinstance(a, str):
        left = left * len(right)
    elif isinstance(b, str):
        right = right * len(left)
    if len(left) != len(right):
        raise InputError(f"expected as many texts on each side, got {len(left)} and {len(right)}")
    return left, right


def split_into_chunks(texts: list[str]) -> list[tuple[int, int]]:
    """Return (start, stop) ranges of `texts`, an equal number per thread."""
    if len(texts) < 2 or (
        len(texts) < 64
        and sum(len(text) for text in texts if isinstance(text, str)) < _MIN_PARALLEL_CHARACTERS
    ):
        return split_range(len(texts), 1)
    thread_count = get_thread_count()
    chunks_per_thread = -(-len(texts) // (_MAX_CHUNK_SIZE * thread_count))
    return split_range(len(texts), chunks_per_thread * thread_count)
