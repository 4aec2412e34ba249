"""Byte codes whose Manhattan distance is a lower bound on that of the vectors."""

from dataclasses import dataclass

import numpy as np

from malstm.compute.distance_intrinsics import MAX_CODE_BYTES
from malstm.compute.matrices import Floats, compute_manhattan_distances, multiply_matrices
from malstm.search.vector.kernels import Integers

SAMPLE_SIZE = 1024
_CANDIDATE_COST = 25_000  # one float distance takes as long as comparing this many code bytes


@dataclass(frozen=True, eq=False)
class ScalarQuantizer:
    """byte = clip(round((vector @ projection - offset) / step)). A poor fit costs only time.

    `projection` sums signed groups of dimensions. Since |a + b| <= |a| + |b|, it gives a shorter
    code and a looser bound, which is faster for a search with a small radius.
    """

    offset: Floats
    step: float
    projection: Floats | None = None

    @staticmethod
    def fit(vectors: Floats, radius: float | None = None) -> ScalarQuantizer:
        """Fit to a sample of the non-empty `vectors`. A `radius` enables the projection."""
        sample = np.array(vectors[:: -(-len(vectors) // SAMPLE_SIZE)])
        min_step = max(1e-3 * float(np.abs(sample).max()), 1e-12)  # well above float32 rounding
        projection = None if radius is None else _select_projection(sample, radius)
        if projection is not None:
            sample = multiply_matrices(sample, projection)
        sample = sample[:, :MAX_CODE_BYTES]  # omitting dimensions only loosens the bound
        minimum, maximum = sample.min(axis=0), sample.max(axis=0)
        step = max(float((maximum - minimum).mean()) / 255, min_step)
        offset = np.asarray((minimum + maximum) / 2 - 127.5 * step, np.float32)
        return ScalarQuantizer(offset, step, projection)

    @property
    def word_count(self) -> int:
        """The number of 64-bit words in a code."""
        return -(-len(self.offset) // 8)

    def compute_codes(self, vectors: Floats) -> Integers:
        """Return (len(vectors), word_count), with eight bytes per word."""
        if self.projection is not None:
            vectors = multiply_matrices(vectors, self.projection)
        values = vectors[:, :MAX_CODE_BYTES] - self.offset
        values *= 1 / self.step
        codes = np.zeros((len(vectors), 8 * self.word_count), np.uint8)
        codes[:, : len(self.offset)] = np.rint(values, out=values).clip(0, 255, out=values)
        return codes.view(np.int64)


def _select_projection(sample: Floats, radius: float) -> Floats | None:
    """Halve the code length while the bytes saved outweigh the additional candidates."""

    def estimate_cost(projected: Floats) -> float:
        candidates = compute_manhattan_distances(projected[::2], projected[1::2]) <= radius * 1.05
        return projected.shape[1] + _CANDIDATE_COST * float(candidates.mean())

    best_projection, best_cost = None, estimate_cost(sample)
    projection = np.eye(sample.shape[1], dtype=np.float32)
    while sample.shape[1] > 16:
        pairing = _pair_dimensions(sample)
        projection = multiply_matrices(projection, pairing)
        sample = multiply_matrices(sample, pairing)
        if (cost := estimate_cost(sample)) >= best_cost:
            break
        best_projection, best_cost = projection, cost
    return best_projection


def _pair_dimensions(sample: Floats) -> Floats:
    """Return (d, d / 2), which sums the dimensions of highest absolute covariance in pairs."""
    centered = sample - sample.mean(axis=0)
    covariance = multiply_matrices(centered.T, centered)
    dimensions = len(covariance)
    magnitudes = np.abs(covariance) - np.diag(np.full(dimensions, np.inf))
    pairing = np.zeros((dimensions, -(-dimensions // 2)), np.float32)
    for column in range(dimensions // 2):
        first, second = divmod(int(magnitudes.argmax()), dimensions)
        pairing[first, column] = 1
        pairing[second, column] = np.copysign(1, covariance[first, second])
        magnitudes[[first, second]] = magnitudes[:, [first, second]] = -np.inf
    pairing[~pairing.any(axis=1), -1] = 1  # the unpaired dimension, if d is odd
    return pairing
