"""The small network that turns a candidate's features into evidence for a match."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file

from malstm.compute.matrices import Floats

WEIGHTS_PATH = Path(__file__).with_name("network.safetensors")


class Network(NamedTuple):
    """One hidden layer over standardized features. Fitted by `python -m recipes.linkage`."""

    means: Floats  # (feature_count,)
    deviations: Floats  # (feature_count,)
    hidden_weights: Floats  # (feature_count, unit_count)
    hidden_biases: Floats  # (unit_count,)
    output_weights: Floats  # (unit_count,)
    output_bias: Floats  # (1,)

    def standardize_features(self, features: Floats) -> Floats:
        return (features - self.means) / self.deviations

    def compute_logits(self, features: Floats) -> Floats:
        """Return the log likelihood ratios of "this candidate" against "no partner"."""
        inputs = self.standardize_features(features).reshape(-1, len(self.means))
        hidden = np.maximum(inputs @ self.hidden_weights + self.hidden_biases, 0)
        return (hidden @ self.output_weights + self.output_bias).reshape(features.shape[:-1])


@cache
def load_network() -> Network:
    return Network(**load_file(WEIGHTS_PATH))
