import numpy as np
import pytest
from sklearn.isotonic import isotonic_regression

from malstm.errors import InputError
from malstm.training.heads.calibration import (
    Bins,
    compute_leave_one_out_error,
    fit_calibration,
    fit_isotonic_regression,
    fit_local_linear,
)

GRID = np.linspace(0, 1, 501)


def predict_local_linear(point, x, y, bandwidth):
    weights = np.exp(-0.25 * ((x - point) / bandwidth) ** 2)  # polyfit squares them
    return np.polyfit(x - point, y, 1, w=weights)[1]


def test_local_linear_fit_and_error_match_refitting():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 25, 60) / 25
    y = x**2 + rng.normal(0, 0.1, 60)
    bins = Bins.from_points(x, y)
    expected = [predict_local_linear(point, x, y, 0.1) for point in np.unique(x)]
    assert fit_local_linear(bins, 0.1)[0] == pytest.approx(expected, abs=1e-6)
    leave_one_out_predictions = [
        predict_local_linear(x[i], np.delete(x, i), np.delete(y, i), 0.1) for i in range(60)
    ]
    assert compute_leave_one_out_error(bins, 0.1) == pytest.approx(
        np.mean((leave_one_out_predictions - y) ** 2)
    )


def test_isotonic_regression_matches_sklearn():
    values, weights = np.random.default_rng(0).random((2, 200))
    values += np.linspace(0, 2, 200)
    assert fit_isotonic_regression(values, weights) == pytest.approx(
        isotonic_regression(values, sample_weight=weights)
    )


@pytest.mark.parametrize(("row_count", "tolerance"), [(2000, 0.08), (1_000_000, 0.01)])
def test_binary_labels_give_probabilities(row_count, tolerance):
    def compute_probability(x):
        return 1 / (1 + np.exp(-14 * (x - 0.6)))

    rng = np.random.default_rng(0)
    x = rng.beta(2, 1.2, row_count)
    calibration = fit_calibration(x, rng.random(row_count) < compute_probability(x), (0, 1))
    assert calibration.compute_scores(GRID) == pytest.approx(
        compute_probability(GRID), abs=tolerance
    )


def test_narrow_similarity_range_is_resolved():
    x = np.random.default_rng(0).uniform(0.998, 0.999, 3000)
    labels = 1 + 4 * ((x - 0.998) * 1000) ** 2
    assert fit_calibration(x, labels, (1, 5)).compute_scores(x) == pytest.approx(labels, abs=0.03)


def test_small_sample_is_separated_without_overconfidence():
    x = np.array([0.2, 0.3, 0.35, 0.4, 0.5, 0.7, 0.75, 0.8, 0.9, 0.95])
    scores = fit_calibration(x, x > 0.6, (0, 1)).compute_scores(x)
    assert ((scores > 0.5) == (x > 0.6)).all()
    assert 0 < scores.min() < scores.max() < 1


@pytest.mark.parametrize("seed", range(40))
def test_calibration_is_strictly_increasing_within_scale(seed):
    rng = np.random.default_rng(seed)
    row_count = rng.choice([0, 1, 3, 10, 100])
    x = (rng.random(row_count) ** rng.choice([0, 0.01, 1, 60])).round(rng.choice([0, 1, 30]))
    labels = [rng.uniform(-0.3, 4.1, row_count), 4.1 - 4 * x, np.full(row_count, 4.1)][seed % 3]
    scores = fit_calibration(x, labels, (-0.3, 4.1)).compute_scores(GRID)
    assert (np.diff(scores) > 0).all()
    assert scores[0] >= -0.3
    assert scores[-1] == 4.1


def test_nan_similarity_is_rejected():
    with pytest.raises(InputError, match="from 0 to 1"):
        fit_calibration([0.1, np.nan, 0.3], [1, 2, 3], (1, 5))
