"""Linear maps from the teachers' embedding space to the student's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats, multiply_matrices, normalize_l2
from malstm.errors import import_optional


@dataclass(frozen=True)
class PCAProjection:
    """`components` is (features, dimensions), padded with zeros if the data has lower rank."""

    mean: Floats
    components: Floats

    @staticmethod
    def fit(sample: Floats, dimensions: int) -> PCAProjection:
        decomposition = import_optional("sklearn.decomposition", extra="teacher")
        component_count = min(dimensions, *sample.shape)
        pca = decomposition.PCA(component_count, svd_solver="covariance_eigh")
        with np.errstate(invalid="ignore"):  # the variance ratio of a constant sample is 0 / 0
            pca.fit(sample)
        padding = (0, 0), (0, dimensions - component_count)
        return PCAProjection(pca.mean_, np.pad(pca.components_.T, padding))

    def transform(self, vectors: NDArray[Any]) -> Floats:
        """Project `vectors` onto the components, and L2-normalize the result."""
        return normalize_l2(multiply_matrices(vectors - self.mean, self.components))


def sample_rotation(dimensions: int, rng: np.random.Generator) -> Floats:
    """Return a random orthogonal matrix: in PCA axes, L1 distance ranks worse than cosine."""
    return np.linalg.qr(rng.normal(size=(dimensions, dimensions)))[0].astype(np.float32)


def solve_procrustes(source: Floats, target: Floats) -> Floats:
    """Return the matrix with orthonormal rows that best maps `source`'s rows to `target`'s."""
    left, _, right = np.linalg.svd(multiply_matrices(source.T, target), full_matrices=False)
    return multiply_matrices(left, right)
