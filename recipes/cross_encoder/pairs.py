"""Training pairs and the labels that their source or their generating rule gives them."""

import math
import zlib
from collections.abc import Iterable
from pathlib import Path
from random import Random
from typing import NamedTuple

import pyarrow as pa

NAN = math.nan


class Label(NamedTuple):
    """Targets in [0, 1]; NaN leaves a target to the teacher.

    `confidence` is the weight of `duplicate` against the teacher's probability.
    """

    duplicate: float = NAN
    confidence: float = 0.0
    similarity: float = NAN


UNKNOWN = Label()
EQUIVALENT = Label(1, 0.7, 0.96)
LIKELY_EQUIVALENT = Label(1, 0.25)
CONTRAST = Label(0, 0.75, 0.55)
LIKELY_CONTRAST = Label(0, 0.35)
CHANGED_DETAIL = Label(0, 0.95)
UNRELATED = Label(0, 0.9)


class Pair(NamedTuple):
    """Pairs made from one sentence or row share a `group`, which decides the validation split."""

    a: str
    b: str
    kind: str
    group: int
    label: Label


def hash_text(text: str) -> int:
    return zlib.crc32(text.encode())


def shuffle_weighted[T](weights: dict[T, float], rng: Random) -> list[T]:
    """Return the keys in an order sampled without replacement in proportion to `weights`."""
    return sorted(weights, key=lambda key: rng.expovariate(weights[key]))


def build_table(pairs: Iterable[Pair]) -> pa.Table:
    """Return one row per pair of two different texts, with the label's fields as columns."""
    rows = [(*pair[:4], *pair.label) for pair in pairs if pair.a and pair.b and pair.a != pair.b]
    types = [pa.large_string(), pa.large_string(), pa.string(), pa.uint32(), *[pa.float32()] * 3]
    columns = zip(*rows, strict=True) if rows else [()] * len(types)
    arrays = [pa.array(column, dtype) for column, dtype in zip(columns, types, strict=True)]
    return pa.table(arrays, names=[*Pair._fields[:4], *Label._fields])


def read_data_lines(name: str) -> list[str]:
    """Return the lines of data/`name`.txt that are not comments."""
    lines = (
        (Path(__file__).with_name("data") / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    )
    return [line for line in lines if line and not line.startswith("#")]
