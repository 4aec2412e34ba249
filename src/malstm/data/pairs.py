"""Labeled text pairs in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from malstm.errors import InputError

type LabelType = Literal["graded", "binary", "classes", "positive", "triplets", "categories"]


@dataclass(frozen=True, eq=False, repr=False)
class Pairs:
    """Rows of two texts, with optional labels.

    `scores` are graded labels on any scale, or binary labels 0 and 1. `classes` are names such as
    "entailment"; SICK has both. `negatives[i]` is a text that does not match `a[i]`. If
    `categorised` is true, `b[i]` is the name of the category of `a[i]`.
    """

    a: list[str]
    b: list[str]
    scores: NDArray[np.float64] | None = None
    classes: list[str] | None = None
    negatives: list[str] | None = None
    categorised: bool = False

    def __post_init__(self) -> None:
        for name in ("b", "scores", "classes", "negatives"):
            column = getattr(self, name)
            if column is not None and len(column) != len(self.a):
                raise InputError(f"expected {len(self.a)} values in `{name}`, got {len(column)}")
        if self.scores is not None:
            object.__setattr__(self, "scores", np.asarray(self.scores, np.float64))
            if (invalid := np.flatnonzero(~np.isfinite(self.scores))).size:
                raise InputError(f"the label at position {invalid[0]} is not a finite number")

    def __len__(self) -> int:
        return len(self.a)

    def __repr__(self) -> str:
        return f"Pairs({len(self):,} rows, {self.shape})"

    @property
    def shape(self) -> LabelType:
        """The label type of the rows."""
        if self.categorised:
            return "categories"
        if self.negatives is not None:
            return "triplets"
        if self.scores is None:
            return "positive" if self.classes is None else "classes"
        if (self.scores == 1).all():
            return "positive"
        return "binary" if np.isin(self.scores, (0, 1)).all() else "graded"

    def take(self, rows: Sequence[int] | NDArray[np.integer]) -> Pairs:
        """Return the rows at the given positions, in that order."""
        return replace(
            self,
            a=[self.a[row] for row in rows],
            b=[self.b[row] for row in rows],
            scores=None if self.scores is None else self.scores[np.asarray(rows, np.intp)],
            classes=None if self.classes is None else [self.classes[row] for row in rows],
            negatives=None if self.negatives is None else [self.negatives[row] for row in rows],
        )
