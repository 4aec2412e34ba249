"""The link function, from Manhattan distance to similarity."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Link:
    """similarity = exp(-(distance / scale) ** power). The paper has scale = power = 1."""

    scale: float = 1.0
    power: float = 1.0

    def __post_init__(self) -> None:
        if not (0 < self.scale < math.inf and 0 < self.power <= 16):
            raise ValueError(f"expected a positive scale and a power up to 16, got {self}")

    def compute_similarity(self, distances: NDArray[Any]) -> NDArray[Any]:
        return np.exp(-((distances / self.scale) ** self.power))

    def compute_slope(self, distances: NDArray[Any]) -> NDArray[Any]:
        """Return the derivative of the similarity with respect to the distance."""
        ratio = np.maximum(distances / self.scale, 1e-6)
        return (
            self.compute_similarity(distances)
            * ratio ** (self.power - 1)
            * (-self.power / self.scale)
        )

    def compute_distance(self, similarity: float) -> float:
        """Return the distance that has this `compute_similarity`."""
        if similarity <= 0:
            return math.inf
        return self.scale * (-math.log(min(similarity, 1.0))) ** (1 / self.power)
