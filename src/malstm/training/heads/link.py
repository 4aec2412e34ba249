"""Fitting the scale and power of the link function."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from malstm.heads.link import Link

_MAX_BINS = 256
_POWER_GRID = np.geomspace(1, 6, 40)  # below 1, the slope at distance 0 is infinite


def fit_link(distances: NDArray[Any], targets: NDArray[Any]) -> Link:
    """Return the link with the least squared error against `targets` in [0, 1], by grid search."""
    # Binning by distance makes the cost of the search independent of the number of pairs.
    bins = np.array_split(np.argsort(distances), min(_MAX_BINS, len(distances)))
    x, y = (np.array([values[rows].mean() for rows in bins]) for values in (distances, targets))
    scales = max(float(x.mean()), 1e-6) * np.geomspace(0.2, 5, 160)
    similarities = np.exp(-((x / scales[:, None, None]) ** _POWER_GRID[:, None]))
    errors = (similarities - y) ** 2 @ np.array(list(map(len, bins)))
    scale_index, power_index = np.unravel_index(errors.argmin(), errors.shape)
    return Link(float(scales[scale_index]), float(_POWER_GRID[power_index]))
