"""`train_classifier`: fit the regression, then calibrate its confidence by cross-validation."""

from collections.abc import Iterable

import numpy as np

from malstm.classification.classifier import DEFAULT_THRESHOLD, TextClassifier
from malstm.classification.confidence import ConfidenceCalibration, read_background_texts
from malstm.classification.examples import (
    Examples,
    Label,
    prepare_examples,
    validate_labeled_texts,
)
from malstm.classification.metrics import compute_metrics
from malstm.classification.regression import Features, KernelRegression, Scores
from malstm.features.sparse import Integers
from malstm.model import Model, resolve_model

_FOLD_COUNT = 5
_SUFFICIENT_HELD_OUT_COUNT = 280  # the remaining folds are skipped


def train_classifier(
    texts: Iterable[str], labels: Iterable[Label | None], model: Model | None = None
) -> TextClassifier:
    """Train a classifier of single texts on the embeddings of `model`, which is not changed.

    `labels` are strings or integers, with None for an example of an out-of-scope text. The result
    is deterministic, and treats all classes as equally likely whatever their example counts.
    """
    model = resolve_model(model)
    examples = prepare_examples(*validate_labeled_texts(texts, labels))
    features = Features.from_texts(model, examples.texts)
    held_out, targets = _cross_validate(features, examples)
    regression = KernelRegression.fit(features, examples.targets)
    background = regression.compute_scores(Features.from_texts(model, read_background_texts()))
    class_count = len(examples.classes)
    calibration = ConfidenceCalibration.fit(
        held_out,
        targets,
        background._replace(similarities=background.similarities[:, :class_count]),
    )
    confidences = calibration.compute_confidences(held_out)[:, :class_count]
    validation = compute_metrics(confidences, targets, DEFAULT_THRESHOLD)
    return TextClassifier(
        model, examples.classes, regression, calibration, DEFAULT_THRESHOLD, validation
    )


def _cross_validate(features: Features, examples: Examples) -> tuple[Scores, Integers]:
    """Return the scores and targets of held-out examples."""
    targets, folds = examples.targets, _assign_folds(examples)
    no_rows = np.empty((0, targets[-1] + 1), np.float32)
    scores, held_out_targets = [Scores(no_rows, no_rows)], [targets[:0]]
    for fold in range(_FOLD_COUNT):
        if sum(map(len, held_out_targets)) >= _SUFFICIENT_HELD_OUT_COUNT:
            break
        held_out, kept = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        if len(held_out):
            regression = KernelRegression.fit(features.take_rows(kept), targets[kept])
            scores.append(regression.compute_scores(features.take_rows(held_out)))
            held_out_targets.append(targets[held_out])
    return Scores(*map(np.concatenate, zip(*scores, strict=True))), np.concatenate(held_out_targets)


def _assign_folds(examples: Examples) -> Integers:
    """Return stratified folds, with -1 for a class name and for a class's only example."""
    targets, is_example = examples.targets, ~examples.is_class_name
    class_sizes = np.bincount(targets, is_example)
    rows = np.random.default_rng(0).permutation(
        np.flatnonzero(is_example & (class_sizes[targets] > 1))
    )
    folds = np.full(len(targets), -1)
    folds[rows[targets[rows].argsort(kind="stable")]] = np.arange(len(rows)) % _FOLD_COUNT
    return folds
