"""The objective of each label type."""

from malstm.data.pairs import LabelType, Pairs
from malstm.training.objectives.base import Objective
from malstm.training.objectives.classification import ClassObjective
from malstm.training.objectives.ranking import (
    CategoryObjective,
    PositiveObjective,
    TripletObjective,
)
from malstm.training.objectives.regression import BinaryObjective, GradedObjective

OBJECTIVES: dict[LabelType, Objective] = {
    objective.label_type: objective
    for objective in (
        GradedObjective(),
        BinaryObjective(),
        ClassObjective(),
        PositiveObjective(),
        TripletObjective(),
        CategoryObjective(),
    )
}


def get_objective(pairs: Pairs) -> Objective:
    return OBJECTIVES[pairs.shape]
