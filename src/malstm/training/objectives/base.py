"""The interface of a training objective, and the behavior that label types share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from malstm.data.pairs import LabelType, Pairs
from malstm.errors import InputError
from malstm.evaluation.evaluators.base import Evaluator
from malstm.evaluation.evaluators.registry import EVALUATORS
from malstm.evaluation.nearest import TextEncoder
from malstm.model import Model
from malstm.training.core.loop import Task
from malstm.training.core.trainable_model import TrainableModel
from malstm.training.datasets.groups import GroupIds
from malstm.training.datasets.indexed_pairs import IndexedPairs, encode_classes, index_texts
from malstm.training.datasets.labels import Scale
from malstm.training.datasets.splits import (
    MIN_ROWS,
    assign_split_groups,
    order_groups_by_stratum,
    select_evenly,
)
from malstm.training.objectives.validation import ValidationMetric
from malstm.training.settings import Settings


@dataclass(frozen=True)
class TaskInputs:
    """What an objective builds its batches and its loss from."""

    student: TrainableModel
    initial_encoder: TextEncoder  # the student's weights before training
    pairs: Pairs
    sample: Pairs  # a shuffled subset of `pairs`, for statistics
    scale: Scale
    batch_size: int


class Objective(ABC):
    """Stateless. Select it from the whole data set: a subset can have another label type."""

    label_type: ClassVar[LabelType]
    description: ClassVar[str]  # of the data and the loss, for the log
    rehearsal_weight: ClassVar[float]  # relative to this objective's loss
    requires_classifier: ClassVar[bool] = False

    @property
    def evaluator(self) -> Evaluator:
        return EVALUATORS[self.label_type]

    @property
    def has_scores(self) -> bool:
        """Whether `pairs.scores` are regression targets: true for graded and binary labels."""
        return self.evaluator.has_scores

    # Input validation

    def check_settings(self, settings: Settings) -> None:
        """Raise `InputError` for an option that does not apply to this label type."""
        for name, reason in self._unsupported_options.items():
            if getattr(settings, name) is not None:
                raise InputError(f"`{name}` {reason}, got the label type '{self.label_type}'")

    _unsupported_options: ClassVar[dict[str, str]] = {"scale": "requires graded labels"}

    def check_labels(self, encoder: TextEncoder, sample: Pairs) -> None:  # noqa: B027
        """Raise `InputError` if the labels of `sample` contradict the distances of `encoder`."""

    def check_validation_labels(  # noqa: B027
        self, pairs: Pairs, validation_pairs: Pairs, settings: Settings
    ) -> None:
        """Raise `InputError` if the labels of a separate validation set do not suit `pairs`."""

    # Data preparation

    def resolve_scale(self, datasets: Sequence[Pairs], explicit: Scale | None = None) -> Scale:
        """Return the (lowest, highest) label. Label types without scores use (0, 1)."""
        return 0.0, 1.0

    def split_pairs(
        self, pairs: Pairs, fraction: float, seed: int, max_rows: int | None = None
    ) -> tuple[Pairs, Pairs]:
        """Return (training, validation), stratified by label and grouped against leakage.

        The validation set has about `fraction` of the rows, and at most about `max_rows`.
        """
        groups = self._assign_split_groups(pairs)
        if (group_count := int(groups.max(initial=-1)) + 1) < MIN_ROWS:
            raise InputError(f"training needs at least {MIN_ROWS} distinct rows, got {group_count}")
        labels = self._get_split_labels(pairs)
        candidates = self._filter_validation_groups(*order_groups_by_stratum(groups, labels, seed))
        fraction = min(fraction, (max_rows or len(pairs)) / len(pairs))
        count = min(max(2, round(fraction * group_count)), len(candidates), group_count - 2)
        is_validation = np.isin(groups, select_evenly(candidates, count))
        is_validation = self._adjust_split(is_validation, groups, labels)
        return pairs.take(np.flatnonzero(~is_validation)), pairs.take(np.flatnonzero(is_validation))

    def _assign_split_groups(self, pairs: Pairs) -> GroupIds:
        return assign_split_groups(pairs, by_query=2 * len(set(pairs.a)) <= len(pairs))

    def _get_split_labels(self, pairs: Pairs) -> NDArray[Any]:
        return np.zeros(len(pairs))

    def _filter_validation_groups(self, groups: GroupIds, strata: GroupIds) -> GroupIds:
        """Return those of `groups`, sorted by `strata`, that may join the validation set."""
        return groups

    def _adjust_split(
        self, is_validation: NDArray[np.bool_], groups: GroupIds, labels: NDArray[Any]
    ) -> NDArray[np.bool_]:
        return is_validation

    def balance_pairs(self, pairs: Pairs) -> Pairs:
        """Oversample a minority label, for training from random weights."""
        return pairs

    def index_pairs(
        self, pairs: Pairs, scale: Scale, class_names: Sequence[str] = ()
    ) -> IndexedPairs:
        """Convert `pairs` to text indices. `class_names` orders the classes; empty omits them."""
        return IndexedPairs(*index_texts(pairs), classes=encode_classes(pairs, class_names))

    # Loss and validation

    @abstractmethod
    def create_task(self, inputs: TaskInputs) -> Task:
        """Return the source of training batches, each with its loss function."""

    def select_known(self, pairs: Pairs) -> Pairs | None:
        """Return the training rows that validation rows are matched against, if any."""
        return None

    @abstractmethod
    def create_validation_metric(self, pairs: Pairs, validation_pairs: Pairs) -> ValidationMetric:
        """Return the metric that selects the best epoch."""

    def create_score_metric(self, validation_pairs: Pairs) -> ValidationMetric | None:
        """Return the validation metric as a function of `Model.score`, if it can be one."""
        return None

    # Heads

    def fit_score_heads(
        self, model: Model, pairs: Pairs, validation_pairs: Pairs, scale: Scale, settings: Settings
    ) -> Model:
        """Return the fine-tuned `model` with its link, calibration, blend and threshold fitted."""
        return self.fit_threshold(model, pairs, validation_pairs, settings.precision)

    def fit_threshold(
        self, model: Model, pairs: Pairs, validation_pairs: Pairs, precision: float | None
    ) -> Model:
        """Return `model` with a new `threshold`, if this label type determines one."""
        return model


def spread_labels_across_split(
    is_validation: NDArray[np.bool_], groups: GroupIds, labels: NDArray[Any]
) -> NDArray[np.bool_]:
    """Move one group of each label that has several groups, all on one side of the split."""
    for label in np.unique(labels):
        has_label = labels == label
        if len(set(groups[has_label])) > 1 and len(set(is_validation[has_label])) == 1:
            is_validation = is_validation ^ (groups == groups[has_label][0])
    return is_validation
