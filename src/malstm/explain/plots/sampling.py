"""Random samples of inputs that are too large to plot."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from malstm.progress import log


def sample_row_indices(row_count: int, max_count: int, seed: int = 0) -> NDArray[np.intp]:
    return np.random.default_rng(seed).permutation(row_count)[:max_count]


def sample_distinct_texts(texts: Iterable[str], max_count: int, seed: int = 0) -> list[str]:
    """Return up to `max_count` distinct texts, in random order."""
    distinct = list(dict.fromkeys(texts))
    if len(distinct) > max_count:
        log.info("Plotting a sample of %s of the %s texts.", f"{max_count:,}", f"{len(distinct):,}")
    return [distinct[index] for index in sample_row_indices(len(distinct), max_count, seed)]
