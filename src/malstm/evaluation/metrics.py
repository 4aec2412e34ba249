"""`evaluate`: the metrics of a model on labeled data."""

import math
from typing import Any

from malstm.data.pairs import Pairs
from malstm.data.reading import read_pairs
from malstm.errors import InputError
from malstm.evaluation.evaluators.base import Evaluator
from malstm.evaluation.evaluators.registry import EVALUATORS, get_evaluator
from malstm.model import Model, resolve_model

type Metrics = dict[str, float | None]


def evaluate(model: Model, pairs: Any, *, known: Any = None) -> Metrics:
    """Return metrics by name, for `Pairs` or any input of `read_pairs`. An undefined one is None.

    Graded labels give pearson, spearman and mse, in label units. Binary labels add accuracy,
    precision, recall, f1 and auc, and map and mrr if first texts repeat. Class names give
    class_accuracy, and triplets accuracy. Positive pairs give recall_at_1 and mrr, among the second
    texts of `pairs` and `known`. Texts with categories give the accuracy of the nearest neighbor's
    category, among `known` or else among the other rows.

    A row is out of scope if its second text or category is empty, or if `known` lacks its category.
    With such rows the metrics are those of `Index.match`, and a correct refusal counts as correct.
    """
    model, pairs = resolve_model(model), read_pairs(pairs, out_of_scope=True)
    if not len(pairs):
        raise InputError("there are too few rows to evaluate: 0")
    known = None if known is None else read_pairs(known)
    evaluator = get_evaluator(pairs)
    evaluator.check_inputs(pairs, known)
    return collect_metrics(evaluator, model, pairs, known)


def collect_metrics(
    evaluator: Evaluator, model: Model, pairs: Pairs, known: Pairs | None
) -> Metrics:
    """Return the metrics of `evaluator`, and class_accuracy if `pairs` also has class names."""
    metrics = {"pairs": len(pairs), **evaluator.compute_metrics(model, pairs, known)}
    if pairs.classes is not None and model.classifier and "class_accuracy" not in metrics:
        metrics |= EVALUATORS["classes"].compute_metrics(model, pairs, known)
    return {name: None if math.isnan(value) else value for name, value in metrics.items()}
