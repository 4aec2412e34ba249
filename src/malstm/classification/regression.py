"""A kernel logistic regression over the three views of a text.

The similarity of two texts is the mean cosine of their views, and the kernel is its exponential.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from malstm.classification.solver import fit_dual_coefficients
from malstm.compute.matrices import Floats
from malstm.features.extraction import (
    VIEW_COUNT,
    TermMatrix,
    compute_idf_weights,
    extract_dense_features,
    extract_term_matrix,
)
from malstm.features.sparse import Integers, SparseMatrix
from malstm.model import Model
from malstm.search.keyword.analyzer import Hashes

MAX_GRAM_ROWS = 10_240  # 420 MB. More examples are divided between several regressions.
_KERNEL_SHARPNESS = 1.5
_INVERSE_REGULARIZATION = 300.0
_TOLERANCE = 0.05
_MARGIN_SIZE_RATIO, _MAX_MARGIN = 6, 1.5
_UNKNOWN_TERM_FACTOR = 0.7  # about log(2), the concentration weight of a term with no examples
_MAX_BATCH_SIMILARITIES = 1 << 22


class Features(NamedTuple):
    dense: Floats
    term_matrix: TermMatrix

    @staticmethod
    def from_texts(model: Model, texts: list[str]) -> Features:
        return Features(extract_dense_features(model, texts), extract_term_matrix(texts))

    def take_rows(self, rows: Integers) -> Features:
        frequencies = self.term_matrix.frequencies.take_rows(rows)
        return Features(self.dense[rows], self.term_matrix._replace(frequencies=frequencies))


class Scores(NamedTuple):
    """Both are (texts, classes)."""

    logits: Floats
    similarities: Floats  # to the nearest example of the class


@dataclass(frozen=True, eq=False)
class KernelRegression:
    """The examples are sorted by class. `kernel_sharpness` multiplies the similarity."""

    dense: Floats  # (examples, width)
    postings: SparseMatrix  # (terms, examples)
    terms: Hashes  # sorted
    term_weights: Floats  # (terms,), to be multiplied by the root of the background IDF
    unknown_term_weight: float
    kernel_sharpness: float
    class_sizes: Integers  # (classes,)
    coefficients: Floats  # (examples, classes)

    def __post_init__(self) -> None:
        example_count, term_count = self.postings.column_count, len(self.postings)
        expected = {
            "dense": (np.float32, (example_count, self.dense.shape[-1])),
            "terms": (np.uint64, (term_count,)),
            "term_weights": (np.float32, (term_count,)),
            "class_sizes": (np.int64, (len(self.class_sizes),)),
            "coefficients": (np.float32, (example_count, len(self.class_sizes))),
        }
        for name, (dtype, shape) in expected.items():
            array = getattr(self, name)
            if array.dtype != dtype or array.shape != shape or not np.isfinite(array).all():
                raise ValueError(
                    f"expected {name} to be finite {np.dtype(dtype)} {shape}, "
                    f"got {array.dtype} {array.shape}"
                )
        if self.class_sizes.min() < 1 or sum(self.class_sizes.tolist()) != example_count:
            raise ValueError(f"expected positive class_sizes that sum to {example_count}")

    @staticmethod
    def fit(features: Features, targets: Integers) -> KernelRegression:
        """`targets` must be sorted, and include every class from 0 up."""
        frequencies, terms, _ = features.term_matrix
        class_sizes = np.bincount(targets)
        term_weights, unknown_term_weight = _compute_term_weights(frequencies, targets)
        term_vectors = features.term_matrix.vectorize(terms, term_weights, unknown_term_weight)
        coefficients = np.zeros((len(targets), len(class_sizes)), np.float32)
        subsets = _split_examples(class_sizes)
        for rows in subsets:
            dense, subset_vectors = features.dense[rows], term_vectors.take_rows(rows)
            gram = _compute_similarities(dense, subset_vectors, dense, subset_vectors.transpose())
            coefficients[rows] += fit_dual_coefficients(
                _apply_kernel(gram, _KERNEL_SHARPNESS),
                targets[rows],
                _compute_logit_offsets(np.bincount(targets[rows])),
                _INVERSE_REGULARIZATION,
                _TOLERANCE,
            ) / len(subsets)
            del gram
        return KernelRegression(
            features.dense,
            term_vectors.transpose(),
            terms,
            term_weights,
            unknown_term_weight,
            _KERNEL_SHARPNESS,
            class_sizes,
            coefficients,
        )

    def compute_scores(self, features: Features) -> Scores:
        term_vectors = features.term_matrix.vectorize(
            self.terms, self.term_weights, self.unknown_term_weight
        )
        shape = (len(term_vectors), len(self.class_sizes))
        scores = Scores(np.empty(shape, np.float32), np.empty(shape, np.float32))
        batch_size = max(_MAX_BATCH_SIMILARITIES // len(self.dense), 64)
        for start in range(0, shape[0], batch_size):
            rows = np.arange(start, min(start + batch_size, shape[0]))
            similarities = _compute_similarities(
                features.dense[rows], term_vectors.take_rows(rows), self.dense, self.postings
            )
            scores.similarities[rows] = np.maximum.reduceat(similarities, self._class_starts, 1)
            kernel_values = _apply_kernel(similarities, self.kernel_sharpness)
            scores.logits[rows] = kernel_values @ self.coefficients
        return scores

    @cached_property
    def _class_starts(self) -> Integers:
        return self.class_sizes.cumsum() - self.class_sizes


def _compute_similarities(
    dense: Floats, term_vectors: SparseMatrix, example_dense: Floats, postings: SparseMatrix
) -> Floats:
    similarities = dense @ example_dense.T
    term_vectors.add_product(postings, similarities)
    similarities /= VIEW_COUNT
    return similarities


def _apply_kernel(similarities: Floats, sharpness: float) -> Floats:
    """Overwrite `similarities` with exp(sharpness * (similarities - 1))."""
    similarities -= 1
    similarities *= sharpness
    return np.exp(similarities, out=similarities)


def _compute_logit_offsets(class_sizes: Integers) -> Floats:
    """Return the logit adjustment of each class, which applies only in training.

    The log prior explains the class frequencies, so prediction treats all classes as equally
    likely. A much smaller class also covers less of its own variety, and gets a further margin.
    """
    log_ratios = np.log(class_sizes.max() / class_sizes)
    margins = (log_ratios - np.log(_MARGIN_SIZE_RATIO)).clip(0, _MAX_MARGIN)
    return -(log_ratios + margins).astype(np.float32)


def _compute_term_weights(frequencies: SparseMatrix, targets: Integers) -> tuple[Floats, float]:
    """Weight each term by its IDF and by its concentration in one class.

    Also return the weight of a term that no example has.
    """
    term_count, class_count = frequencies.column_count, targets[-1] + 1
    keys, counts = np.unique(
        frequencies.columns * class_count + targets[frequencies.rows], return_counts=True
    )
    max_class_counts = np.zeros(term_count, np.int64)
    np.maximum.at(max_class_counts, keys // class_count, counts)
    document_counts = np.bincount(frequencies.columns, minlength=term_count)
    weights = compute_idf_weights(document_counts, len(targets)) * np.log(
        2 + max_class_counts**2 / document_counts.clip(1)
    )
    unknown_weight = _UNKNOWN_TERM_FACTOR * float(compute_idf_weights(0, len(targets)))
    weights[document_counts == 0] = unknown_weight
    return weights.astype(np.float32), unknown_weight


def _split_examples(class_sizes: Integers) -> list[Integers]:
    """Return subsets of about MAX_GRAM_ROWS rows that cover all examples.

    Large classes are divided between the subsets, and small classes are repeated in each.
    """
    subset_count = -(-int(class_sizes.sum()) // MAX_GRAM_ROWS)
    min_quota = MAX_GRAM_ROWS // (2 * len(class_sizes))
    quotas = np.maximum(-(-class_sizes // subset_count), class_sizes.clip(max=min_quota))
    starts = class_sizes.cumsum() - class_sizes
    return [
        np.concatenate(
            [
                start + (subset * quota + np.arange(quota)) % size
                for start, size, quota in zip(starts, class_sizes, quotas, strict=True)
            ]
        )
        for subset in range(subset_count)
    ]
