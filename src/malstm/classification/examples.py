"""Validating labeled texts, and preparing them as training examples."""

import re
from collections import Counter
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.errors import InputError
from malstm.features.sparse import Integers
from malstm.progress import log
from malstm.search.encoding import validate_texts
from malstm.text.batches import to_text_list
from malstm.text.cleanup import clean_texts
from malstm.text.rules import compute_text_key

type Label = str | int

MAX_EXAMPLES = 200_000
MAX_COEFFICIENTS = 50_000_000  # examples times classes
_LABEL_SEPARATORS = re.compile(r"[\W_]+")
_LABEL_WORD = re.compile(r"[^\W\d_]{3}|[\u3400-\u9fff]")


class Examples(NamedTuple):
    """Distinct examples, sorted by target. Target `len(classes)` means out of scope."""

    texts: list[str]
    targets: Integers
    is_class_name: NDArray[np.bool_]
    classes: tuple[Label, ...]


def validate_labeled_texts(
    texts: Iterable[str], labels: Iterable[Label | None]
) -> tuple[list[str], list[Label | None]]:
    """Return lists of equal length, in which the labels are built-in values."""
    if isinstance(texts, str):
        raise InputError("expected a sequence of `texts`, got one string")
    if isinstance(labels, str | bytes | dict | set) or getattr(labels, "ndim", 1) != 1:
        raise InputError(f"expected a flat sequence of `labels`, got a {type(labels).__name__}")
    if not isinstance(labels, Iterable):
        raise InputError(f"expected a flat sequence of `labels`, got {labels!r:.60}")
    items, values = validate_texts(texts), to_text_list(labels)  # type: ignore[arg-type]
    if len(items) != len(values):
        raise InputError(f"expected a label for each of {len(items):,} texts, got {len(values):,}")
    return items, [_convert_label(value, position) for position, value in enumerate(values)]


def prepare_examples(texts: list[str], labels: list[Label | None]) -> Examples:
    """Clean the texts, drop repeats, and add the name of each class as one more example."""
    classes = _list_classes(labels)
    for position, text in enumerate(texts):
        if not text.strip():
            raise InputError(f"the text at position {position} is blank. Fill it in, or remove it")
    target_by_label = {label: target for target, label in enumerate([*classes, None])}
    names = {
        label: _LABEL_SEPARATORS.sub(" ", label).strip()
        for label in classes
        if isinstance(label, str) and _LABEL_WORD.search(label)
    }
    examples: dict[tuple[int, str], tuple[str, bool]] = {}
    cleaned = clean_texts([*texts, *names.values()])
    for position, (text, label) in enumerate(zip(cleaned, [*labels, *names], strict=True)):
        key = (target_by_label[label], compute_text_key(text))
        examples.setdefault(key, (text, position >= len(texts)))
    keys = sorted(examples)  # so that the order of the rows has no effect
    _warn_of_conflicts([examples[key][0] for key in keys if not examples[key][1]])
    return Examples(
        [examples[key][0] for key in keys],
        np.array([target for target, _ in keys], np.int64),
        np.array([examples[key][1] for key in keys]),
        classes,
    )


def _convert_label(value: Any, position: int) -> Label | None:
    label = value.item() if isinstance(value, np.generic) else value
    if label is None or isinstance(label, bool):
        return label
    if isinstance(label, str) and label.strip():
        return str.__str__(label)
    if isinstance(label, Integral) or (isinstance(label, float) and label.is_integer()):
        return int(label)
    raise InputError(
        f"expected the label at position {position} to be a string that is not blank, an integer, "
        f"or None for an out-of-scope text; got {label!r:.60}"
    )


def _list_classes(labels: list[Label | None]) -> tuple[Label, ...]:
    counts = Counter(label for label in labels if label is not None)
    if len(counts) < 2:
        raise InputError(f"expected at least 2 distinct labels, got {len(counts)}")
    if len({isinstance(label, str) for label in counts}) > 1:
        raise InputError("expected `labels` to be all strings or all integers, got both")
    if len(labels) > MAX_EXAMPLES or len(labels) * len(counts) > MAX_COEFFICIENTS:
        raise InputError(
            f"got {len(labels):,} examples of {len(counts):,} classes; the limits are "
            f"{MAX_EXAMPLES:,} examples and {MAX_COEFFICIENTS:,} for examples times classes. "
            "Train on a sample, or search an index instead"
        )
    return tuple(sorted(counts))


def _warn_of_conflicts(texts: list[str]) -> None:
    """`texts` are distinct within each class, so a repeat has two labels."""
    counts = Counter(map(compute_text_key, texts))
    if conflicts := [key for key, count in counts.items() if count > 1]:
        log.warning(
            f"{len(conflicts):,} of the texts have more than one label, such as "
            f"{conflicts[0]!r:.80}. They get a low confidence"
        )
