"""The objective for pairs with class names."""

from typing import Any, ClassVar, override

import numpy as np
from numpy.typing import NDArray

from malstm.data.pairs import Pairs
from malstm.errors import InputError
from malstm.evaluation.nearest import TextEncoder
from malstm.training.core.loop import Task
from malstm.training.datasets.groups import GroupIds
from malstm.training.objectives.base import Objective, TaskInputs, spread_labels_across_split
from malstm.training.objectives.class_task import ClassTask, LinearProbe
from malstm.training.objectives.validation import ValidationMetric
from malstm.training.settings import Settings


class ClassObjective(Objective):
    label_type = "classes"
    description = "pairs with class names; the loss is a classifier's cross-entropy"
    rehearsal_weight = 20.0
    requires_classifier = True
    _unsupported_options: ClassVar = {
        "precision": "requires labels that define a match",
        "scale": "requires graded labels",
    }

    @override
    def check_settings(self, settings: Settings) -> None:
        super().check_settings(settings)
        if settings.classifier is False:
            raise InputError("class names are the only labels of these pairs: omit --no-classifier")

    @override
    def _get_split_labels(self, pairs: Pairs) -> NDArray[Any]:
        return np.asarray(pairs.classes)

    @override
    def _adjust_split(
        self, is_validation: NDArray[np.bool_], groups: GroupIds, labels: NDArray[Any]
    ) -> NDArray[np.bool_]:
        return spread_labels_across_split(is_validation, groups, labels)

    @override
    def create_task(self, inputs: TaskInputs) -> Task:
        return ClassTask(inputs.student, inputs.pairs, inputs.batch_size)

    @override
    def create_validation_metric(self, pairs: Pairs, validation_pairs: Pairs) -> ValidationMetric:
        def compare_predictions(encoder: TextEncoder) -> NDArray[np.bool_]:
            predictions = LinearProbe.fit(encoder, pairs).predict_classes(encoder, validation_pairs)
            return predictions == np.array(validation_pairs.classes, object)

        return ValidationMetric("Linear probe accuracy", compare_predictions)
