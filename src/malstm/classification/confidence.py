"""The confidence of a label: P(label | the text is in scope) * P(the text is in scope).

The first factor is a softmax with a fitted temperature. It cannot reject a text that resembles no
class, since it sums to 1. The second is a sigmoid of the similarity to the class's nearest example,
placed above the similarities that unrelated background texts reach.
"""

from dataclasses import dataclass
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from malstm.classification.regression import Scores
from malstm.features.sparse import Integers

_LOGIT_SCALES = np.geomspace(0.3, 4, 24)
_PRIOR_LOGIT_SCALE, _PRIOR_LOG_DEVIATION = 1.3, 0.3  # decides when few texts are held out
_SCOPE_DEVIATIONS = 2.0  # of the background similarities, from their median to the midpoint
_MIN_DEVIATION = 0.02
_IN_SCOPE_QUANTILE = 0.03
_PRIOR_SAMPLE_SIZE = 50  # held-out texts at which their quantile has half of the weight


@dataclass(frozen=True)
class ConfidenceCalibration:
    logit_scale: float  # the inverse temperature
    scope_midpoint: float  # the similarity at which a text is in scope with probability 0.5
    scope_width: float

    def __post_init__(self) -> None:
        if not (0 < self.logit_scale < 1e3 and 1e-3 < self.scope_width < 1e3):
            raise ValueError(f"expected a positive logit_scale and scope_width, got {self}")
        if not -1e3 < self.scope_midpoint < 1e3:
            raise ValueError(f"expected a finite scope_midpoint, got {self.scope_midpoint}")

    @staticmethod
    def fit(held_out: Scores, targets: Integers, background: Scores) -> ConfidenceCalibration:
        """`held_out` has the cross-validated scores of examples, and may have no rows."""
        similarities = background.similarities.max(axis=1)
        is_english = np.array([text.isascii() for text in read_background_texts()])
        # Texts in the language of the examples reach the higher similarities.
        median, first_quartile, third_quartile = max(
            np.quantile(similarities[mask], [0.5, 0.25, 0.75]).tolist()
            for mask in (is_english, ~is_english)
        )
        deviation = max((third_quartile - first_quartile) / 1.35, _MIN_DEVIATION)
        midpoint = median + _SCOPE_DEVIATIONS * deviation
        if len(targets):
            # With broad classes, such as news topics, in-scope texts are no nearer than the
            # background. The midpoint then moves down, so that few of them are rejected.
            in_scope = held_out.similarities[np.arange(len(targets)), targets]
            excess = max(midpoint - float(np.quantile(in_scope, _IN_SCOPE_QUANTILE)), 0)
            midpoint -= excess * len(targets) / (len(targets) + _PRIOR_SAMPLE_SIZE)
        logit_scale = _fit_logit_scale(held_out, targets)
        return ConfidenceCalibration(logit_scale, midpoint, deviation / 2)

    def compute_confidences(self, scores: Scores) -> NDArray[np.float64]:
        """Return (texts, classes). The remainder of a row's sum to 1 is P(out of scope)."""
        probabilities = np.exp(_compute_log_softmax(scores.logits * np.float64(self.logit_scale)))
        nearest = scores.similarities[np.arange(len(probabilities)), scores.logits.argmax(axis=1)]
        log_odds = (nearest.astype(np.float64) - self.scope_midpoint) / self.scope_width
        return probabilities / (1 + np.exp(-log_odds.clip(-50)))[:, None]


def read_background_texts() -> list[str]:
    """Return short English and Chinese texts on unrelated subjects, written by a language model."""
    return (files(__package__) / "background.txt").read_text("utf-8").splitlines()


def _fit_logit_scale(held_out: Scores, targets: Integers) -> float:
    """Return the maximum a posteriori scale, with equal total weight for each class."""
    weights = 1 / np.bincount(targets)[targets]
    weights *= len(targets) / max(weights.sum(), 1)
    losses = [
        (np.log(scale / _PRIOR_LOGIT_SCALE) / _PRIOR_LOG_DEVIATION) ** 2 / 2
        - weights @ _compute_log_softmax(held_out.logits * scale)[np.arange(len(targets)), targets]
        for scale in _LOGIT_SCALES
    ]
    return float(_LOGIT_SCALES[np.argmin(losses)])


def _compute_log_softmax(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
