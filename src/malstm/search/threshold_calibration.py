"""Choosing the match threshold from queries whose correct answers are known."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malstm.errors import InputError
from malstm.metrics.statistics import compute_decision_curve
from malstm.reporting.tables import align_columns
from malstm.search.encoding import validate_texts
from malstm.search.expected_answers import create_hit_checker, normalize_expected_ids
from malstm.search.matching import RIVAL_DEPTH, measure_margin, select_match
from malstm.search.ranking import Mode

if TYPE_CHECKING:
    from malstm.search.index import Index

# The lowest threshold whose observed precision reaches the target is optimistic, so the target must
# be reached by a lower bound, this many standard errors down.
_SELECTION_Z_SCORE = 0.25
_MARGINS = (0, 0.025, 0.05, 0.1, 0.2)  # candidates, as shares of the model's scale
_INTERVAL_Z_SCORE = 1.96  # 95%
_MAX_INTERVAL_HALF_WIDTH = 0.1
_TABLE_ROW_COUNT = 10


class QueryOutcome(NamedTuple):
    score: float | None  # of the best hit; None if the query has no match at any threshold
    is_correct: bool
    is_in_scope: bool
    lead: float = math.inf  # of the score over that of the best different answer


@dataclass(frozen=True)
class OperatingPoint:
    """What `match` does at `threshold`, measured on the calibration queries.

    `precision` is the share of its answers that are correct, and `interval` the 95% Wilson interval
    of that. `coverage` is the share of the in-scope queries that get an answer.
    """

    threshold: float
    precision: float
    interval: tuple[float, float]
    coverage: float
    answered_count: int


@dataclass(frozen=True)
class ThresholdReport(OperatingPoint):
    """The chosen operating point. `curve` has one for each distinct score, highest first.

    At every point, a match must also lead any different answer by `margin`.
    """

    margin: float
    target_precision: float
    query_count: int
    out_of_scope_count: int
    warnings: tuple[str, ...]
    curve: tuple[OperatingPoint, ...] = field(repr=False)
    answer_field: str | None = (
        None  # the metadata field of the expected values, unless they are ids
    )

    def __str__(self) -> str:
        """Format evenly spaced points of `curve`, and the chosen one, as a table."""
        positions = np.linspace(0, len(self.curve) - 1, _TABLE_ROW_COUNT + 1)[1:].round()
        points = {self.curve[int(i)].threshold: self.curve[int(i)] for i in positions}
        rows = [["threshold", "precision", "95% interval", "coverage", "answered", ""]]
        rows += [
            [
                f"{threshold:.4f}",
                f"{point.precision:.3f}",
                "{:.3f}-{:.3f}".format(*point.interval),
                f"{point.coverage:.3f}",
                f"{point.answered_count:,}",
                "<- chosen" if point is self else "",
            ]
            for threshold, point in sorted((points | {self.threshold: self}).items(), reverse=True)
        ]
        lines = ["  ".join(row).rstrip() for row in align_columns(rows, ">>>>><")]
        if self.margin:
            lines.append(f"A match must also lead any different answer by {self.margin:g}.")
        return "\n".join(lines)


def calibrate_on_queries(
    index: Index,
    queries: Iterable[str],
    expected_ids: Iterable[Any],
    precision: float,
    field: str | None,
    mode: Mode,
) -> ThresholdReport:
    """See `Index.calibrate_threshold`. This does not change `index`."""
    if not isinstance(precision, Real) or not 0 < precision < 1:
        raise InputError(f"expected a precision above 0 and below 1, got {precision!r:.60}")
    texts, model = validate_texts(queries), index.model
    expected = normalize_expected_ids(expected_ids, len(texts))
    field, is_expected_hit = create_hit_checker(index, expected, field)
    margins = [share * (model.scale[1] - model.scale[0]) for share in _MARGINS]
    rankings, outcomes = index.iter_rankings(texts, RIVAL_DEPTH, mode=mode, margin=0), []
    for ranking, values in zip(rankings, expected, strict=True):
        hit = select_match(model, ranking, model.scale[0])
        is_correct = hit is not None and is_expected_hit(hit, values)
        lead = measure_margin(model, ranking.hits, margins[-1], field)
        outcomes.append(QueryOutcome(hit.score if hit else None, is_correct, bool(values), lead))
    return replace(choose_operating_point(outcomes, float(precision), margins), answer_field=field)


def choose_operating_point(
    outcomes: Sequence[QueryOutcome], precision: float, margins: Sequence[float] = (0,)
) -> ThresholdReport:
    """Choose the threshold and margin that answer most queries at `precision`.

    If none reaches it, choose the most precise. In a tie, choose the first of `margins`.
    """
    max_lead = max((outcome.lead for outcome in outcomes if outcome.is_correct), default=None)
    if max_lead is None:
        raise InputError(
            f"none of the {len(outcomes):,} queries has its expected id as its match, so no "
            "threshold can be chosen. Check the expected ids"
        )
    results = [_choose_threshold(outcomes, precision, m) for m in margins if m <= max_lead]
    return max(results, key=lambda result: (result[0], result[1].answered_count))[1]


def _choose_threshold(
    outcomes: Sequence[QueryOutcome], precision: float, margin: float
) -> tuple[float, ThresholdReport]:
    """Return the precision that is reached, at most `precision`, and the report."""
    answerable = [o for o in outcomes if o.score is not None and o.lead >= margin]
    scores, is_correct, is_in_scope, _ = map(np.array, zip(*answerable, strict=True))
    in_scope_count = sum(outcome.is_in_scope for outcome in outcomes)
    decisions = compute_decision_curve(scores, is_correct)
    thresholds, precisions = decisions["threshold"], decisions["precision"]
    answered_counts = np.searchsorted(np.sort(-scores), -thresholds, side="right")
    coverages = is_in_scope[np.argsort(-scores)].cumsum()[answered_counts - 1] / in_scope_count
    bounds = _compute_wilson_interval(precisions, answered_counts, _INTERVAL_Z_SCORE)
    intervals = zip(*(bound.tolist() for bound in bounds), strict=True)
    columns = (thresholds.tolist(), precisions.tolist(), intervals, coverages.tolist())
    curve = tuple(map(OperatingPoint, *columns, answered_counts.tolist(), strict=True))
    lower_bounds, _ = _compute_wilson_interval(precisions, answered_counts, _SELECTION_Z_SCORE)
    reached_precision = min(precision, lower_bounds.max())
    point = curve[np.flatnonzero(lower_bounds >= reached_precision)[-1]]
    out_of_scope_count = len(outcomes) - in_scope_count
    return reached_precision, ThresholdReport(
        **vars(point),
        margin=margin,
        target_precision=precision,
        query_count=len(outcomes),
        out_of_scope_count=out_of_scope_count,
        warnings=_list_warnings(point, precision, len(outcomes), out_of_scope_count),
        curve=curve,
    )


def _compute_wilson_interval(
    rates: NDArray[np.float64], counts: NDArray[np.intp], z_score: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    prior_weights = z_score**2 / counts
    centers = rates + prior_weights / 2
    radii = np.sqrt(prior_weights * rates * (1 - rates) + prior_weights**2 / 4)
    lower, upper = np.clip([centers - radii, centers + radii] / (1 + prior_weights), 0, 1)
    return lower, upper


def _list_warnings(
    point: OperatingPoint, precision: float, query_count: int, out_of_scope_count: int
) -> tuple[str, ...]:
    warnings = []
    if point.precision < precision:
        warnings.append(
            f"No threshold reaches a precision of {precision:g}; using the best, "
            f"{point.precision:.3f}. Add texts for the queries that get a wrong answer, or "
            "fine-tune the model."
        )
    half_width = min(_MAX_INTERVAL_HALF_WIDTH, 1 - precision)
    min_answered_count = precision * (1 - precision) * (_INTERVAL_Z_SCORE / half_width) ** 2
    if point.answered_count < min_answered_count:
        min_query_count = math.ceil(query_count * min_answered_count / point.answered_count)
        warnings.append(
            f"Too few queries: {point.answered_count:,} of {query_count:,} are answered, so the "
            f"true precision may be from {point.interval[0]:.2f} to {point.interval[1]:.2f}. About "
            f"{min_query_count:,} queries would measure it to within {half_width:.2g}."
        )
    if not out_of_scope_count:
        warnings.append(
            "No query is out of scope, so the threshold may be too low to reject unrelated "
            "queries. Include them in their real proportion, with no expected id."
        )
    return tuple(warnings)
