import numpy as np
import pytest

from malstm.lstm import reference
from tests.support import CONFIGURATIONS, make_random_weights


@pytest.mark.parametrize("shape", CONFIGURATIONS.values(), ids=CONFIGURATIONS)
def test_gradients_match_finite_differences(shape):
    rng = np.random.default_rng(0)
    weights = {
        name: array.astype(np.float64)
        for name, array in make_random_weights(**shape).get_arrays().items()
    }
    ids = np.array([3, 7, 3, 0, 39, 12])
    vector, backward = reference.encode_sentence(weights, ids)
    d_vector = rng.normal(size=vector.shape)
    for name, gradient in backward(d_vector).items():
        for _ in range(3):
            step = 1e-6 * rng.normal(size=gradient.shape)
            upper_value, lower_value = (
                reference.encode_sentence(weights | {name: weights[name] + sign * step}, ids)[0]
                @ d_vector
                for sign in (1, -1)
            )
            assert (upper_value - lower_value) / 2 == pytest.approx(
                (gradient * step).sum(), rel=1e-5
            ), name
