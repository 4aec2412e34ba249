"""Objectives that regress the similarity on `pairs.scores`: graded and binary labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, override

import numpy as np
from numpy.typing import NDArray

from malstm.data.pairs import Pairs
from malstm.errors import InputError
from malstm.evaluation.nearest import TextEncoder, compute_pair_distances
from malstm.metrics.statistics import Values, compute_roc_auc, compute_spearman
from malstm.model import Model
from malstm.training.core.loop import Task
from malstm.training.core.rehearsal import load_rehearsal_texts
from malstm.training.core.tasks import PairTask
from malstm.training.datasets.groups import GroupIds
from malstm.training.datasets.indexed_pairs import IndexedPairs
from malstm.training.datasets.labels import Scale, check_same_scale, compute_targets, resolve_scale
from malstm.training.datasets.rows import concatenate_pairs, count_distinct_rows, sample_pairs
from malstm.training.heads.blend import BALANCED_WEIGHTS, calibrate_blend, select_blend
from malstm.training.heads.link import fit_link
from malstm.training.heads.score_mapping import calibrate_model
from malstm.training.heads.thresholds import choose_threshold, compute_hybrid_distance_factor
from malstm.training.objectives.base import Objective, TaskInputs, spread_labels_across_split
from malstm.training.objectives.validation import ValidationMetric
from malstm.training.settings import Settings

_MIN_DIRECTION_ROWS = 30
_MIN_CALIBRATION_ROWS, _MAX_EXTRA_CALIBRATION_ROWS = 25, 5000
_MAX_UNRELATED_PAIRS = 10


class _RegressionObjective(Objective):
    rehearsal_weight = 4.0

    @override
    def check_labels(self, encoder: TextEncoder, sample: Pairs) -> None:
        if len(sample) < _MIN_DIRECTION_ROWS:
            return
        distances = compute_pair_distances(encoder, sample.a, sample.b)
        if (correlation := compute_spearman(-distances, np.asarray(sample.scores))) < -0.5:
            raise InputError(
                f"the labels decrease as similarity increases (Spearman {correlation:.2f}). If "
                "they are class ids, name the column with --classes; if distances, reverse them"
            )

    @override
    def resolve_scale(self, datasets: Sequence[Pairs], explicit: Scale | None = None) -> Scale:
        return resolve_scale(datasets, explicit)

    @override
    def _get_split_labels(self, pairs: Pairs) -> NDArray[Any]:
        return np.asarray(pairs.scores)

    @override
    def index_pairs(
        self, pairs: Pairs, scale: Scale, class_names: Sequence[str] = ()
    ) -> IndexedPairs:
        indexed = super().index_pairs(pairs, scale, class_names)
        return replace(indexed, targets=compute_targets(pairs, scale))

    @override
    def create_task(self, inputs: TaskInputs) -> Task:
        pairs, sample = inputs.pairs, inputs.sample
        distances = compute_pair_distances(inputs.initial_encoder, sample.a, sample.b)
        link = fit_link(distances, compute_targets(sample, inputs.scale))
        tokens = inputs.student.tokenize_texts(pairs.a + pairs.b)
        return PairTask.from_scores(
            tokens, compute_targets(pairs, inputs.scale), link, inputs.batch_size
        )

    @override
    def create_validation_metric(self, pairs: Pairs, validation_pairs: Pairs) -> ValidationMetric:
        def compute_negated_distances(encoder: TextEncoder) -> Values:
            return -compute_pair_distances(encoder, validation_pairs.a, validation_pairs.b)

        name, statistic = self._validation_statistic
        return ValidationMetric(name, compute_negated_distances, validation_pairs.scores, statistic)

    @override
    def create_score_metric(self, validation_pairs: Pairs) -> ValidationMetric:
        def compute_scores(model: Any) -> Values:
            return model.score(validation_pairs.a, validation_pairs.b)

        name, statistic = self._validation_statistic
        return ValidationMetric(name, compute_scores, validation_pairs.scores, statistic)

    _validation_statistic: ClassVar[tuple[str, Any]]

    @override
    def fit_score_heads(
        self, model: Model, pairs: Pairs, validation_pairs: Pairs, scale: Scale, settings: Settings
    ) -> Model:
        # Unchanged weights have not seen the training rows, and very few rows would fit noise.
        is_small = count_distinct_rows(validation_pairs) < _MIN_CALIBRATION_ROWS
        calibration_pairs = validation_pairs
        if is_small or not model.training["improved"]:
            extra_pairs = sample_pairs(pairs, _MAX_EXTRA_CALIBRATION_ROWS)
            calibration_pairs = concatenate_pairs(validation_pairs, extra_pairs)
        anchored_pairs = _append_unrelated_pairs(calibration_pairs, scale[0])
        model = calibrate_model(model, anchored_pairs, scale)
        statistic, labels = self._validation_statistic[1], np.asarray(validation_pairs.scores)
        model = select_blend(
            model,
            validation_pairs.a,
            validation_pairs.b,
            lambda scores: statistic(scores, labels),
            BALANCED_WEIGHTS,
        )
        model = calibrate_blend(model, anchored_pairs)
        return self.fit_threshold(model, pairs, calibration_pairs, settings.precision)


class GradedObjective(_RegressionObjective):
    label_type = "graded"
    description = "graded pairs; the loss is the squared error of the similarity"
    _unsupported_options: ClassVar = {"precision": "requires labels that define a match"}
    _validation_statistic = "Spearman", compute_spearman

    @override
    def check_validation_labels(
        self, pairs: Pairs, validation_pairs: Pairs, settings: Settings
    ) -> None:
        if settings.scale is None:
            check_same_scale(pairs, validation_pairs)

    @override
    def _adjust_split(
        self, is_validation: NDArray[np.bool_], groups: GroupIds, labels: NDArray[Any]
    ) -> NDArray[np.bool_]:
        """Keep a label other than 0 and 1 in the training set, which is otherwise binary."""
        is_nonbinary = ~np.isin(labels, (0, 1))
        if is_nonbinary[~is_validation].any():
            return is_validation
        return is_validation & (groups != groups[is_nonbinary][0])


class BinaryObjective(_RegressionObjective):
    label_type = "binary"
    description = "pairs with binary labels; the loss is the squared error of the probability"
    _validation_statistic = "AUC", compute_roc_auc

    @override
    def _adjust_split(
        self, is_validation: NDArray[np.bool_], groups: GroupIds, labels: NDArray[Any]
    ) -> NDArray[np.bool_]:
        for label in (0, 1):
            if len(set(groups[labels == label])) == 1:
                raise InputError(f"only one row has the label {label}; give at least two of each")
        return spread_labels_across_split(is_validation, groups, labels)

    @override
    def balance_pairs(self, pairs: Pairs) -> Pairs:
        """With few positives, all distances would grow until the gradient vanishes."""
        minority, majority = sorted(
            (np.flatnonzero(pairs.scores == label) for label in (0, 1)), key=len
        )
        repeats = len(majority) // max(len(minority), 1)
        return pairs.take(np.concatenate([majority, minority.repeat(repeats)]))

    @override
    def fit_threshold(
        self, model: Model, pairs: Pairs, validation_pairs: Pairs, precision: float | None
    ) -> Model:
        """Maximize F1 on `validation_pairs`, or recall subject to `precision`.

        Labeled pairs are usually hard ones, whose best threshold would make `Index.match` refuse
        most correct answers. So without `precision`, `match` keeps its earlier strictness.
        """
        scores = model.score(validation_pairs.a, validation_pairs.b)
        labels = np.asarray(validation_pairs.scores)
        threshold = choose_threshold(scores, labels, precision)
        factor = compute_hybrid_distance_factor(model, threshold) if precision is None else 1.0
        return replace(model, threshold=threshold, hybrid_distance_factor=factor)


def _append_unrelated_pairs(pairs: Pairs, lowest_score: float) -> Pairs:
    """Anchor the low end of the calibration, in case `pairs` has no dissimilar texts."""
    texts = load_rehearsal_texts()[: 3 * min(len(pairs), _MAX_UNRELATED_PAIRS) : 3]
    scores = np.append(np.asarray(pairs.scores), [lowest_score] * len(texts))
    return Pairs(pairs.a + pairs.a[: len(texts)], pairs.b + texts, scores)
