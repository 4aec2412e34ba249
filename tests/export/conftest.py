from dataclasses import replace

import numpy as np
import pytest

from malstm.heads.calibration import Calibration
from malstm.heads.classifier import Classifier


@pytest.fixture
def add_heads():
    """Return a function that adds a nonlinear calibration, thresholds and a classifier."""

    def add_random_heads(model, *, signed=False):
        rng, features = np.random.default_rng(0), model.dimensions * (3 if signed else 2)
        shapes = [(features,), (11, features), (11, 3), (3,)]
        deviations = [0.3, 0.05, 2, 1]
        arrays = [rng.normal(0, s, n).astype("f4") for s, n in zip(deviations, shapes, strict=True)]
        knots = np.array([[0, 0.1, 0.3, 0.55, 0.9, 1], [1.2, 2, 2, 3.7, 4.1, 5]])
        return replace(
            model,
            calibration=Calibration(*knots, lowest=1),
            threshold=3.0,
            duplicate_threshold=4.5,
            classifier=Classifier(("entailment", "中立", "contradiction"), signed, *arrays),
            card="# Figures\n",
            training={"rows": 7},
        )

    return add_random_heads
