"""The evaluator of each label type."""

from malstm.data.pairs import LabelType, Pairs
from malstm.evaluation.evaluators.base import Evaluator
from malstm.evaluation.evaluators.pairwise import (
    BinaryEvaluator,
    ClassEvaluator,
    GradedEvaluator,
    TripletEvaluator,
)
from malstm.evaluation.evaluators.retrieval import CategoryEvaluator, PositiveEvaluator

EVALUATORS: dict[LabelType, Evaluator] = {
    "graded": GradedEvaluator(),
    "binary": BinaryEvaluator(),
    "classes": ClassEvaluator(),
    "positive": PositiveEvaluator(),
    "triplets": TripletEvaluator(),
    "categories": CategoryEvaluator(),
}


def get_evaluator(pairs: Pairs) -> Evaluator:
    return EVALUATORS[pairs.shape]
