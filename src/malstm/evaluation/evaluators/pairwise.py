"""Evaluators for label types whose rows are predicted independently of one another."""

from typing import override

import numpy as np

from malstm.data.pairs import Pairs
from malstm.evaluation.evaluators.base import Evaluator, RowErrors
from malstm.evaluation.scales import get_decision_threshold, rescale_to_labels
from malstm.metrics.statistics import (
    Values,
    compute_pearson,
    compute_ranking_metrics,
    compute_rate,
    compute_roc_auc,
    compute_spearman,
)
from malstm.model import Model


class GradedEvaluator(Evaluator):
    has_scores = True

    @override
    def compute_metrics(self, model: Model, pairs: Pairs, known: Pairs | None) -> dict[str, float]:
        return self._compare_scores(model, pairs, model.score(pairs.a, pairs.b))

    @override
    def compute_row_errors(self, model: Model, pairs: Pairs, known: Pairs | None) -> RowErrors:
        labels = np.asarray(pairs.scores)
        scores = rescale_to_labels(model, model.score(pairs.a, pairs.b), labels)
        columns = {"a": pairs.a, "b": pairs.b, "label": labels, "score": scores}
        return RowErrors(np.abs(scores - labels), columns)

    def _compare_scores(self, model: Model, pairs: Pairs, scores: Values) -> dict[str, float]:
        labels = np.asarray(pairs.scores)
        return {
            "pearson": compute_pearson(scores, labels),
            "spearman": compute_spearman(scores, labels),
            "mse": float(np.mean((rescale_to_labels(model, scores, labels) - labels) ** 2)),
        }


class BinaryEvaluator(GradedEvaluator):
    has_binary_labels = True

    @override
    def _compare_scores(self, model: Model, pairs: Pairs, scores: Values) -> dict[str, float]:
        threshold = get_decision_threshold(model)
        predictions, labels = scores >= threshold, np.asarray(pairs.scores) == 1
        true_positives = (predictions & labels).sum()
        metrics = super()._compare_scores(model, pairs, scores) | {
            "accuracy": float((predictions == labels).mean()),
            "precision": compute_rate(true_positives, predictions.sum()),
            "recall": compute_rate(true_positives, labels.sum()),
            "f1": compute_rate(2 * true_positives, predictions.sum() + labels.sum()),
            "auc": compute_roc_auc(scores, labels),
            "threshold": threshold,
        }
        has_repeated_queries = 2 * len(set(pairs.a)) <= len(pairs)
        if labels.any() and has_repeated_queries:
            metrics |= compute_ranking_metrics(pairs.a, scores, labels)
        return metrics


class TripletEvaluator(Evaluator):
    @override
    def compute_metrics(self, model: Model, pairs: Pairs, known: Pairs | None) -> dict[str, float]:
        errors = self.compute_row_errors(model, pairs, known).errors
        return {"accuracy": float((errors < 0).mean())}

    @override
    def compute_row_errors(self, model: Model, pairs: Pairs, known: Pairs | None) -> RowErrors:
        scores = model.score(pairs.a, pairs.b)
        negative_scores = model.score(pairs.a, pairs.negatives or ())
        texts = {"a": pairs.a, "b": pairs.b, "negative": pairs.negatives}
        return RowErrors(
            negative_scores - scores, {**texts, "score": scores, "negative_score": negative_scores}
        )


class ClassEvaluator(Evaluator):
    """Class names are compared case-insensitively."""

    @override
    def compute_metrics(self, model: Model, pairs: Pairs, known: Pairs | None) -> dict[str, float]:
        errors = self.compute_row_errors(model, pairs, known).errors
        return {"class_accuracy": float((errors == 0).mean())}

    @override
    def compute_row_errors(self, model: Model, pairs: Pairs, known: Pairs | None) -> RowErrors:
        probabilities = model.class_probabilities(pairs.a, pairs.b)
        predictions = [model.classes[index] for index in probabilities.argmax(axis=1)]
        confidences = probabilities.max(axis=1)
        is_incorrect = [
            predicted.lower() != expected.lower()
            for predicted, expected in zip(predictions, pairs.classes or (), strict=True)
        ]
        columns = {"a": pairs.a, "b": pairs.b, "class": pairs.classes, "answer": predictions}
        return RowErrors(confidences * is_incorrect, {**columns, "probability": confidences})
