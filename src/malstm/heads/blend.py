"""How the cross-encoder's score and the embeddings' score make one score."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from malstm.heads.calibration import Calibration


@dataclass(frozen=True, eq=False)
class Blend:
    """A weighted mean of the two stages, then `calibration`. Every score is in [0, 1].

    The default is the cross-encoder's own score, which already reads the embeddings' cosine.
    """

    embedding_weight: float = 0.0
    calibration: Calibration = field(default_factory=Calibration.create_linear)

    def __post_init__(self) -> None:
        scale = self.calibration.lowest, self.calibration.highest
        if not 0 <= self.embedding_weight <= 1 or scale != (0, 1):
            raise ValueError(
                "expected a blend with `embedding_weight` in [0, 1] and a calibration onto (0, 1), "
                f"got {self.embedding_weight} and {scale}"
            )

    def compute_scores(
        self, cross_scores: NDArray[np.float64], embedding_scores: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        mean = cross_scores + self.embedding_weight * (embedding_scores - cross_scores)
        return self.calibration.compute_scores(mean)
