"""Fitting the paper's entailment head: a one-vs-rest support vector machine with an RBF kernel.

Probabilities are a softmax of the margins, with the temperature fitted on out-of-fold rows, so the
most probable class is always the SVM's prediction.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats
from malstm.data.pairs import Pairs
from malstm.errors import InputError, import_optional
from malstm.heads.classifier import Classifier, compute_pair_features
from malstm.model import Model
from malstm.progress import report_progress

MAX_EXACT_ROWS, MAX_EXACT_CLASSES = 6000, 8  # above either, the exact SVM is too slow
MAX_ROWS, MAX_CLASSES = 100_000, 1000
LANDMARK_COUNT = 1536
GAMMA_GRID = (0.1, 0.3, 1.0)  # for features whose variances sum to 1
C_GRID = (1.0, 3.0, 10.0)
_RIDGE_GRID = (1e-3, 1e-2, 0.1, 1.0, 10.0)
_GRID_SEARCH_ROWS, _FOLD_COUNT, _CHUNK_ROWS = 2400, 3, 4096

type Labels = NDArray[np.intp]
type Doubles = NDArray[np.float64]


class _KernelMachine(NamedTuple):
    gamma: float
    support_vectors: Floats  # (support_count, feature_count)
    coefficients: NDArray[Any]  # (support_count, class_count)
    intercepts: NDArray[Any]
    inverse_temperature: float


def check_classes(classes: Sequence[str] | None) -> list[str]:
    """Return the sorted, distinct class names. Call it before training, to fail early."""
    class_names = sorted(set(classes or ()))
    if not 2 <= len(class_names) <= MAX_CLASSES:
        raise InputError(
            f"a classifier needs pairs with 2 to {MAX_CLASSES:,} class names, such as entailment "
            f"and contradiction, got {len(class_names):,}. Name their column with --classes."
        )
    if len(class_names) == len(classes or ()) > 10:
        raise InputError("no two pairs have the same class name. Name the column with --classes.")
    import_optional("sklearn.svm", extra="sklearn")
    return class_names


def attach_classifier(model: Model, pairs: Pairs, *, signed: bool, seed: int) -> Model:
    u, v = model.encode_query(pairs.a), model.encode_document(pairs.b)
    classifier = fit_classifier(u, v, pairs.classes or [], signed=signed, seed=seed)
    return replace(model, classifier=classifier)


def fit_classifier(
    u: Floats, v: Floats, classes: Sequence[str], *, signed: bool, seed: int
) -> Classifier:
    """Fit `classes[i]` to the embeddings `u[i]` and `v[i]`, with a cross-validated grid search."""
    class_names = check_classes(classes)
    labels = np.searchsorted(np.array(class_names, object), np.array(classes, object))
    rows = _shuffle_rows(labels, np.random.default_rng(seed))[:MAX_ROWS]
    features = compute_pair_features(u[rows], v[rows], signed=signed).astype(np.float32, copy=False)
    scales = _compute_feature_scales(features, u.shape[1])
    features *= scales
    is_exact = len(rows) <= MAX_EXACT_ROWS and len(class_names) <= MAX_EXACT_CLASSES
    fit_machine = _fit_exact_svm if is_exact else _fit_nystroem_ridge
    machine = fit_machine(features, labels[rows], len(class_names))
    sqrt_gamma = np.float32(machine.gamma**0.5)
    return Classifier(
        tuple(class_names),
        signed,
        scales * sqrt_gamma,
        machine.support_vectors * sqrt_gamma,
        np.ascontiguousarray(machine.coefficients * machine.inverse_temperature, np.float32),
        (machine.intercepts * machine.inverse_temperature).astype(np.float32),
    )


def _shuffle_rows(labels: Labels, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return a permutation that starts with one row of each class, so a prefix has every class."""
    order = rng.permutation(len(labels))
    first_indices = np.unique(labels[order], return_index=True)[1]
    return np.concatenate([order[first_indices], np.delete(order, first_indices)])


def _compute_feature_scales(features: Floats, dimensions: int) -> Floats:
    """Return factors that equalize the variance of the blocks |u - v|, u * v and u - v."""
    blocks = features[:_CHUNK_ROWS].reshape(-1, features.shape[1] // dimensions, dimensions)
    # The second term keeps near-constant features from being scaled beyond float32 precision.
    variances = (blocks.var(axis=0) + 1e-3 * (blocks**2).mean(axis=0)).sum(axis=1) * blocks.shape[1]
    return np.repeat(np.where(variances > 0, variances, 1) ** -0.5, dimensions).astype(np.float32)


def _compute_kernel(left: Floats, right: Floats, gamma: float) -> Doubles:
    pairwise = import_optional("sklearn.metrics.pairwise", extra="sklearn")
    kernel: Doubles = pairwise.rbf_kernel(left.astype(np.float64), right.astype(np.float64), gamma)
    return kernel


def _fit_exact_svm(features: Floats, labels: Labels, class_count: int) -> _KernelMachine:
    sample, sample_labels = features[:_GRID_SEARCH_ROWS], labels[:_GRID_SEARCH_ROWS]
    # Stratified folds. StratifiedKFold would reject classes with fewer rows than folds.
    folds = np.argsort(np.argsort(sample_labels, kind="stable")) % _FOLD_COUNT
    trials = []
    for index, gamma in enumerate(GAMMA_GRID):
        report_progress("classifier", index, len(GAMMA_GRID) + 1)
        kernel = _compute_kernel(sample, sample, gamma)
        margins = {c: np.zeros((len(sample), class_count)) for c in C_GRID}
        for fold in range(_FOLD_COUNT):
            train, test = folds != fold, folds == fold
            train_kernel, test_kernel = kernel[np.ix_(train, train)], kernel[np.ix_(test, train)]
            for c in C_GRID:
                coefficients, intercepts = _fit_one_vs_rest(
                    train_kernel, sample_labels[train], class_count, c
                )
                margins[c][test] = test_kernel @ coefficients + intercepts
        trials += [(*_fit_temperature(margins[c], sample_labels), gamma, c) for c in C_GRID]
    _, inverse_temperature, gamma, c = min(trials)
    kernel = _compute_kernel(features, features, gamma)
    coefficients, intercepts = _fit_one_vs_rest(kernel, labels, class_count, c)
    is_support = coefficients.any(axis=1)
    return _KernelMachine(
        gamma, features[is_support], coefficients[is_support], intercepts, inverse_temperature
    )


def _fit_one_vs_rest(
    kernel: Doubles, labels: Labels, class_count: int, c: float
) -> tuple[Doubles, Doubles]:
    """Return the dual coefficients (row_count, class_count) and the intercepts."""
    svm = import_optional("sklearn.svm", extra="sklearn")
    coefficients, intercepts = np.zeros((len(labels), class_count)), np.zeros(class_count)
    for label in range(class_count):
        is_member = labels == label
        if is_member.all() or not is_member.any():  # a rare class can be absent from a fold
            intercepts[label] = 1 if is_member.any() else -1
            continue
        svc = svm.SVC(C=c, kernel="precomputed").fit(kernel, is_member)
        coefficients[svc.support_, label] = svc.dual_coef_[0]
        intercepts[label] = svc.intercept_[0]
    return coefficients, intercepts


def _fit_nystroem_ridge(features: Floats, labels: Labels, class_count: int) -> _KernelMachine:
    """Fit kernel ridge regression on fixed landmarks, in time linear in the number of rows.

    The normal equations are accumulated in chunks. scikit-learn's `Nystroem` would hold the whole
    (row_count, LANDMARK_COUNT) matrix.
    """
    train_count = len(labels) - min(_GRID_SEARCH_ROWS, len(labels) // 4)
    landmarks = features[: min(LANDMARK_COUNT, train_count)]
    targets = np.eye(class_count, dtype=np.float32)[labels]
    intercepts = targets.mean(axis=0)
    targets -= intercepts

    def solve_ridge(row_count: int, gamma: float, alphas: Sequence[float]) -> list[NDArray[Any]]:
        gram, moments = np.zeros((len(landmarks),) * 2), np.zeros((len(landmarks), class_count))
        for start in range(0, row_count, _CHUNK_ROWS):
            report_progress("classifier", start, row_count)
            rows = slice(start, min(start + _CHUNK_ROWS, row_count))
            kernel = _compute_kernel(features[rows], landmarks, gamma)
            gram += kernel.T @ kernel
            moments += kernel.T @ targets[rows]
        penalty = _compute_kernel(landmarks, landmarks, gamma) + 1e-3 * np.eye(len(landmarks))
        return [np.linalg.solve(gram + alpha * penalty, moments) for alpha in alphas]

    trials = []
    for gamma in GAMMA_GRID:
        test_kernel = _compute_kernel(features[train_count:], landmarks, gamma)
        solutions = solve_ridge(min(train_count, 4 * _CHUNK_ROWS), gamma, _RIDGE_GRID)
        for alpha, coefficients in zip(_RIDGE_GRID, solutions, strict=True):
            margins = test_kernel @ coefficients + intercepts
            trials.append((*_fit_temperature(margins, labels[train_count:]), gamma, alpha))
    _, inverse_temperature, gamma, alpha = min(trials)
    (coefficients,) = solve_ridge(len(labels), gamma, [alpha])
    return _KernelMachine(gamma, landmarks, coefficients, intercepts, inverse_temperature)


def _fit_temperature(margins: NDArray[Any], labels: Labels) -> tuple[float, float]:
    """Return the minimum cross-entropy of softmax(margins * scale), and that scale."""
    logits = margins - margins.max(axis=1, keepdims=True)
    # Label smoothing, as in Platt scaling, keeps separable classes from giving probability 1.
    smoothing = 1 / (len(labels) + 1)
    target_logit = (1 - smoothing) * logits[np.arange(len(labels)), labels].mean()
    target_logit += smoothing * logits.mean()
    return min(
        (float(np.log(np.exp(logits * scale).sum(axis=1)).mean() - target_logit * scale), scale)
        for scale in np.geomspace(0.1, 50, 60).tolist()
    )
