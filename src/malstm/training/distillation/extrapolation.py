"""Predicting a slow teacher's embeddings of augmented texts from a fast teacher's."""

import itertools

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats, normalize_l2
from malstm.errors import import_optional

_RIDGE_ALPHA = 0.3
_CHUNK_SIZE = 4096


def extrapolate_embeddings(
    slow: NDArray[np.float16], fast: NDArray[np.float16], source_indices: NDArray[np.intp]
) -> NDArray[np.float16]:
    """Extend `slow`, which covers only the first texts, to the length of `fast`.

    Text i was edited from text `source_indices[i]`. Ridge regression predicts the edit's offset in
    the slow embedding from the fast embeddings of both texts and the source's slow embedding.
    """
    # An augmented text that no pair uses is its own source, and its embedding is never read.
    source_indices = np.where(source_indices < len(slow), source_indices, 0)

    def build_features(indices: NDArray[np.intp]) -> Floats:
        sources = source_indices[indices]
        return np.hstack([fast[indices], fast[sources], slow[sources]], dtype=np.float32)

    edited = np.flatnonzero(source_indices[: len(slow)] != np.arange(len(slow)))
    features = build_features(edited)
    offsets = slow[edited].astype(np.float32) - slow[source_indices[edited]]
    linear_model = import_optional("sklearn.linear_model", extra="teacher")
    ridge = linear_model.Ridge(_RIDGE_ALPHA, fit_intercept=False).fit(features, offsets)
    # Regression shrinks the offsets, so they are rescaled to their observed norm.
    scale = np.linalg.norm(offsets) / max(np.linalg.norm(ridge.predict(features)), 1e-6)
    parts = [slow]
    for chunk in itertools.batched(range(len(slow), len(fast)), _CHUNK_SIZE, strict=False):
        indices = np.array(chunk)
        predicted = slow[source_indices[indices]] + scale * ridge.predict(build_features(indices))
        parts.append(normalize_l2(predicted).astype(np.float16))
    return np.concatenate(parts)
