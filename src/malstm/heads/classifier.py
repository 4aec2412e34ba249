"""An RBF support vector machine over a pair's embeddings. Inference needs only NumPy arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats, copy_aligned, multiply_matrices

_CHUNK_SIZE = 1024  # pairs whose kernel values are in memory at once


def compute_pair_features(u: Floats, v: Floats, *, signed: bool) -> Floats:
    """Return the paper's |u - v| and u * v and, if `signed`, u - v, which encodes the order."""
    return np.hstack([np.abs(u - v), u * v, *([u - v] if signed else [])])


@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """probabilities = softmax(exp(-|features * scales - support|^2) @ coefficients + intercepts)

    The kernel's width is folded into `scales` (features,) and `support` (vectors, features), and
    the map from margins to probabilities into `coefficients` (vectors, classes) and `intercepts`.
    """

    classes: tuple[str, ...]
    signed: bool
    scales: Floats
    support: Floats
    coefficients: Floats
    intercepts: Floats

    def __post_init__(self) -> None:
        class_count = len(self.classes)
        support_count = len(self.support)
        feature_count = len(self.scales)
        expected = [
            (feature_count,),
            (support_count, feature_count),
            (support_count, class_count),
            (class_count,),
        ]
        for (name, array), shape in zip(self.get_arrays().items(), expected, strict=True):
            if array.shape != shape or array.dtype != np.float32 or not np.isfinite(array).all():
                raise ValueError(f"expected the classifier's {name} to be finite float32 {shape}")
        if class_count < 2 or not all(isinstance(name, str) for name in self.classes):
            raise ValueError(f"expected two or more class names, got {self.classes}")

    @property
    def dimensions(self) -> float:
        """The size of the sentence embeddings that it accepts."""
        return len(self.scales) / (3 if self.signed else 2)

    def get_arrays(self) -> dict[str, Floats]:
        names = ("scales", "support", "coefficients", "intercepts")
        return {name: getattr(self, name) for name in names}

    @cached_property
    def _support_operands(self) -> tuple[Floats, Floats]:
        """The transposed support vectors, and their squared L2 norms."""
        return copy_aligned(self.support.T), np.vecdot(self.support, self.support)

    def predict_probabilities(self, u: Floats, v: Floats) -> NDArray[np.float32]:
        """Return the (n, classes) probabilities for embeddings `u` and `v`, each (n, d)."""
        logits = np.empty((len(u), len(self.classes)), np.float32)
        support, squared_norms = self._support_operands
        for start in range(0, len(u), _CHUNK_SIZE):
            rows = slice(start, start + _CHUNK_SIZE)
            x = compute_pair_features(u[rows], v[rows], signed=self.signed) * self.scales
            kernel = np.exp(
                2 * multiply_matrices(x, support) - squared_norms - np.vecdot(x, x)[:, None]
            )
            logits[rows] = multiply_matrices(kernel, self.coefficients) + self.intercepts
        exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
        exponentials /= exponentials.sum(axis=1, keepdims=True)
        return exponentials
