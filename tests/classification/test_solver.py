import numpy as np
import pytest

from malstm.classification.solver import fit_dual_coefficients
from malstm.features.sparse import SparseMatrix


@pytest.mark.parametrize("inverse_regularization", [0.1, 5.0, 300.0])
def test_solver_matches_scikit_learn(inverse_regularization):
    linear_model = pytest.importorskip("sklearn.linear_model")
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(150, 400)) / 20).astype(np.float32)
    targets, offsets = rng.integers(0, 7, 150), np.zeros(7, np.float32)
    coefficients = fit_dual_coefficients(
        features @ features.T, targets, offsets, inverse_regularization, 1e-4
    )
    expected = linear_model.LogisticRegression(
        alpha=1 / inverse_regularization, fit_intercept=False, tol=1e-10, max_iter=2000
    ).fit(features.astype(np.float64), targets)
    np.testing.assert_allclose(coefficients.T @ features, expected.coef_, atol=5e-3)


def test_solution_with_offsets_satisfies_optimality_condition():
    rng = np.random.default_rng(1)
    features = (rng.normal(size=(90, 200)) / 14).astype(np.float32)
    gram, targets = features @ features.T, rng.integers(0, 3, 90)
    offsets = np.array([2, 0, -1], np.float32)
    coefficients = fit_dual_coefficients(gram, targets, offsets, 10.0, 1e-5)
    probabilities = np.exp(gram @ coefficients + offsets)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(coefficients, 10 * (np.eye(3)[targets] - probabilities), atol=5e-3)


def to_sparse(dense):
    rows, columns = np.nonzero(dense)
    return SparseMatrix.from_entries(rows, columns, dense[rows, columns], dense.shape)


@pytest.mark.parametrize("seed", range(3))
def test_sparse_products_match_numpy(seed):
    rng = np.random.default_rng(seed)
    left, right = (
        (rng.normal(size=shape) * (rng.random(shape) < 0.15)).astype(np.float32)
        for shape in [(20, 9), (13, 9)]
    )
    rows = rng.integers(0, 20, 30)
    for factor in (to_sparse(right).transpose(), right.T.copy()):
        out = np.ones((30, 13), np.float32)
        to_sparse(left).take_rows(rows).add_product(factor, out)
        np.testing.assert_allclose(out, 1 + left[rows] @ right.T, atol=1e-5)
    with pytest.raises(ValueError, match="cannot add"):
        to_sparse(left).add_product(right, out)
