"""Validation of `k` and of score thresholds."""

from numbers import Integral, Real
from typing import NamedTuple

from malstm.errors import InputError
from malstm.model import Model


class MatchRule(NamedTuple):
    """A match scores at least `threshold`, and leads any different answer by `margin`.

    Saved as a JSON array, so the order of the fields is part of the index format.
    """

    threshold: float
    margin: float
    answer_field: str | None = None  # hits with the same value in it have the same answer


def validate_k(k: int) -> int:
    if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
        raise InputError(f"expected k to be an integer from 1 up, got {k!r}")
    return int(k)


def resolve_threshold(
    model: Model, threshold: float | None, default: float | None, task: str
) -> float:
    """Validate and return `threshold` or, if it is None, the model's `default` for `task`."""
    min_score, max_score = model.scale
    value = default if threshold is None else threshold
    if value is None:
        raise InputError(
            f"this model has no saved threshold for {task}. Give a threshold (--threshold), "
            f"which is a score from {min_score:g} to {max_score:g}"
        )
    if not isinstance(value, Real) or not min_score <= value <= max_score:
        raise InputError(
            f"expected a threshold on the model's scale, from {min_score:g} to {max_score:g}, "
            f"got {value!r}"
        )
    return float(value)


def convert_match_rule(rule: MatchRule, source: Model, target: Model) -> MatchRule:
    """Convert `rule` between two models with the same embeddings and any calibrations."""
    distance = source.score_to_distance(rule.threshold)
    if source.distance_to_score(distance) == target.distance_to_score(distance):
        return rule  # the round trip would round it
    scale_ratio = (target.scale[1] - target.scale[0]) / (source.scale[1] - source.scale[0])
    return rule._replace(
        threshold=float(target.distance_to_score(distance)), margin=rule.margin * scale_ratio
    )
