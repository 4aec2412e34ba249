"""Rows of any label type as indices into a list of distinct texts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats
from malstm.data.pairs import Pairs
from malstm.training.datasets.groups import GroupIds
from malstm.training.datasets.rows import get_text_columns


@dataclass(frozen=True, eq=False)
class IndexedPairs:
    """Row i compares the texts at `text_indices[i, :2]`. See `Objective.index_pairs`.

    Its label is `targets[i]`, in [0, 1], or the class id `classes[i]`. With neither, the pair is
    positive, and a third column of `text_indices` holds its negative. `categories` has a category
    id for each text; any two texts of one category are a positive pair.
    """

    texts: list[str]
    text_indices: NDArray[np.intp]
    targets: Floats | None = None
    classes: NDArray[np.intp] | None = None
    categories: GroupIds | None = None

    @property
    def is_labeled(self) -> bool:
        return self.targets is not None or self.classes is not None


def index_texts(pairs: Pairs) -> tuple[list[str], NDArray[np.intp]]:
    """Return the distinct texts, and their indices as (row_count, text_column_count)."""
    columns = get_text_columns(pairs)
    texts = list(dict.fromkeys(text for column in columns for text in column))
    index_by_text = {text: index for index, text in enumerate(texts)}
    indices = [[index_by_text[text] for text in column] for column in columns]
    return texts, np.array(indices, np.intp).T


def encode_classes(pairs: Pairs, class_names: Sequence[str]) -> NDArray[np.intp] | None:
    """Return the index in `class_names` of each row's class, or None if either is empty."""
    if not (class_names and pairs.classes):
        return None
    index_by_name = {name: index for index, name in enumerate(class_names)}
    return np.array([index_by_name[name] for name in pairs.classes], np.intp)
