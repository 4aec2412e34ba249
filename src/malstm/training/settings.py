"""The training options. `train` takes them as keyword arguments."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from malstm.errors import InputError
from malstm.model import Model

type PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None selects the recipe's default. docs/training.md describes each option."""

    recipe: Literal["tune", "paper"] = "tune"
    seed: int = 0
    epochs: int | None = None
    batch_size: int | None = None
    optimiser: Literal["adadelta", "adam"] | None = None
    learning_rate: float | None = None
    validation: Any = None  # the validation fraction, or a separate validation set
    scale: tuple[float, float] | None = None
    tied: bool = True
    classifier: bool | None = None
    precision: float | None = None
    checkpoint: PathLike | None = None

    # The paper recipe
    vectors: PathLike | None = None
    hidden: int | None = None
    train_embeddings: bool = False
    calibrate: bool = False
    pretrain: Sequence[Any] = ()  # files or pairs, each on its own scale
    synonyms: PathLike | None = None  # "wordnet", a WordNet directory, or a file of synonyms
    augment: int | None = None  # the number of pairs to generate from the synonyms
    refit: bool = False  # retrain on all rows, for the epoch count that validation selected

    # Fine-tuning
    start: Model | PathLike | None = None
    teacher: PathLike | Sequence[PathLike] | None = None
    unlabelled: PathLike | Sequence[str] | None = None  # additional texts for the teacher to score

    def __post_init__(self) -> None:
        if self.recipe not in _RECIPE_OPTIONS:
            raise InputError(f"expected the recipe 'tune' or 'paper', got {self.recipe!r}")
        for recipe, names in _RECIPE_OPTIONS.items():
            for name in names:
                if recipe != self.recipe and getattr(self, name):
                    raise InputError(
                        f"`{name}` belongs to the recipe '{recipe}': --recipe {recipe}"
                    )
        if self.unlabelled is not None and not self.teacher:
            raise InputError("`unlabelled` texts are for a teacher to score: add --teacher NAME")
        if self.augment and self.synonyms is None:
            raise InputError("`augment` needs synonyms: add --synonyms wordnet, or --synonyms FILE")
        counts = {
            name: getattr(self, name) for name in ("epochs", "batch_size", "augment", "hidden")
        }
        check_counts(seed=self.seed, **{name: n for name, n in counts.items() if n is not None})
        if self.optimiser not in (None, "adadelta", "adam"):
            raise InputError(f"expected the `optimiser` adadelta or adam, got {self.optimiser!r}")
        if self.scale is not None and not _is_valid_scale(self.scale):
            raise InputError(f"expected `scale` as a low and a high number, got {self.scale!r}")
        fraction = self.validation if isinstance(self.validation, int | float) else None
        for name, value, upper_bound in [
            ("learning_rate", self.learning_rate, math.inf),
            ("precision", self.precision, 1),
            ("validation", fraction, 1),
        ]:
            if value is not None and not (
                isinstance(value, Real) and 0 < float(value) < upper_bound
            ):
                raise InputError(f"expected `{name}` between 0 and {upper_bound}, got {value!r}")


def _is_valid_scale(scale: Any) -> bool:
    return np.shape(scale) == (2,) and -math.inf < scale[0] < scale[1] < math.inf


def check_counts(**counts: Any) -> None:
    for name, value in counts.items():
        low, high = _INTEGER_RANGES[name]
        if not (hasattr(value, "__index__") and low <= value <= high):
            raise InputError(f"expected `{name}` from {low} to {high:,}, got {value!r}")


_RECIPE_OPTIONS = {
    "paper": ("vectors", "hidden", "pretrain", "synonyms", "augment", "refit", "calibrate"),
    "tune": ("start", "teacher", "unlabelled"),
}
_INTEGER_RANGES = {
    "seed": (0, 2**63),
    "epochs": (1, 100_000),
    "batch_size": (1, 8192),
    "augment": (1, 10_000_000),
    "hidden": (1, 2048),
    "vocabulary": (0, 1_000_000),
    "seeds": (1, 100),
}
