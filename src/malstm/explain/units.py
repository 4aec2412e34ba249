"""Hidden states over many texts, and the unit that best detects negation."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats
from malstm.errors import InputError
from malstm.metrics.statistics import compute_roc_auc
from malstm.model import Model
from malstm.text.rules import normalize_text

_NEGATION_PATTERN = re.compile(
    r"\b(no|not|never|none|nobody|nothing|nowhere|neither|nor|cannot|without)\b|n't\b"
    r"|不(?![错少仅但久过断])|没|无法|并非|并未|尚未|从未"
)


class DiscriminativeUnit(NamedTuple):
    """`auc` is the ROC AUC of the unit's final state, or of its negative if that is higher."""

    unit: int
    auc: float


def compute_final_states(model: Model, texts: Sequence[str]) -> Floats:
    """Return each direction's final state, (texts, directions * hidden): the paper's embedding."""
    unpooled_weights = replace(model.weights, gate=None, gate_bias=None, projection=None)
    return Model(model.tokenizer, unpooled_weights).encode(texts)


def detect_negation(texts: Sequence[str]) -> NDArray[np.bool_]:
    """Return whether each text contains a common English or Chinese negation word."""
    matches = [_NEGATION_PATTERN.search(normalize_text(text)) for text in texts]
    return np.array([match is not None for match in matches], np.bool_)


def find_discriminative_unit(states: Floats, labels: NDArray[np.bool_]) -> DiscriminativeUnit:
    """Return the column of `states` that best separates `labels`, with either sign."""
    aucs = np.array([compute_roc_auc(column, labels) for column in states.T])
    unit = int(np.abs(aucs - 0.5).argmax())
    return DiscriminativeUnit(unit, float(max(aucs[unit], 1 - aucs[unit])))


def negation_unit(model: Model, texts: Sequence[str]) -> DiscriminativeUnit:
    """Return the hidden unit that best separates the negated `texts` from the others."""
    is_negated = detect_negation(texts)
    if is_negated.all() or not is_negated.any():
        raise InputError(
            "finding the negation unit requires texts both with and without a negation, got "
            f"{is_negated.sum():,} negated of {len(texts):,}. Pass other texts, or set `unit`."
        )
    return find_discriminative_unit(compute_final_states(model, texts), is_negated)
