"""The public `TextClassifier` class."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from malstm.classification import classifier_files
from malstm.classification.confidence import ConfidenceCalibration
from malstm.classification.examples import Label, validate_labeled_texts
from malstm.classification.metrics import Metrics, compute_metrics
from malstm.classification.regression import Features, KernelRegression
from malstm.errors import InputError
from malstm.features.extraction import get_dense_width
from malstm.model import Model
from malstm.progress import report_progress
from malstm.search.encoding import validate_texts
from malstm.text.batches import Texts
from malstm.text.cleanup import clean_texts

DEFAULT_THRESHOLD = 0.5
_BATCH_SIZE = 4096


class Prediction(NamedTuple):
    label: Label | None  # None if `confidence` is below the threshold
    best_label: Label
    confidence: float  # of `best_label`


@dataclass(frozen=True, eq=False, repr=False)
class TextClassifier:
    """A classifier of single texts, from `train_classifier`. It is immutable and thread-safe.

    It abstains when the best label's confidence is below `threshold`. `validation` has the metrics
    on examples that were held out in training.
    """

    model: Model
    classes: tuple[Label, ...]
    regression: KernelRegression
    calibration: ConfidenceCalibration
    threshold: float
    validation: Metrics

    def __post_init__(self) -> None:
        validate_threshold(self.threshold)
        # One more output is the class of the out-of-scope examples.
        output_count, width = len(self.regression.class_sizes), self.regression.dense.shape[1]
        if output_count - len(self.classes) not in (0, 1) or not self.classes:
            raise ValueError(f"expected {output_count} classes, got {len(self.classes)}")
        if width != get_dense_width(self.model):
            raise ValueError(f"expected {get_dense_width(self.model)} features, got {width}")

    def __repr__(self) -> str:
        return f"TextClassifier({len(self.classes):,} classes, threshold {self.threshold:g})"

    @overload
    def predict_labels(self, texts: str, threshold: float | None = None) -> Label | None: ...  # type: ignore[overload-overlap]
    @overload
    def predict_labels(
        self, texts: Iterable[str], threshold: float | None = None
    ) -> list[Label | None]: ...
    def predict_labels(
        self, texts: Texts, threshold: float | None = None
    ) -> Label | list[Label | None] | None:
        """Return a label or None for each text, or for one string. `threshold=0` never abstains."""
        labels = [prediction.label for prediction in self.predict_details(texts, threshold)]
        return labels[0] if isinstance(texts, str) else labels

    def predict_details(self, texts: Texts, threshold: float | None = None) -> list[Prediction]:
        """Return each text's label, best label and confidence. One string gives a list of one."""
        minimum, predictions = self._resolve_threshold(threshold), []
        for confidences in self._iter_confidences(texts):
            indices, values = confidences.argmax(axis=1).tolist(), confidences.max(axis=1).tolist()
            predictions += [
                Prediction(label if confidence >= minimum else None, label, confidence)
                for label, confidence in zip(
                    map(self.classes.__getitem__, indices), values, strict=True
                )
            ]
        return predictions

    def predict_probabilities(self, texts: Texts) -> NDArray[np.float64]:
        """Return the confidence of each of `classes`: (class_count,) or (n, class_count).

        A row sums to at most 1. The remainder is the probability that the text is out of scope.
        """
        rows = np.concatenate([np.empty((0, len(self.classes))), *self._iter_confidences(texts)])
        return rows[0] if isinstance(texts, str) else rows

    def evaluate(
        self, texts: Iterable[str], labels: Iterable[Label | None], threshold: float | None = None
    ) -> Metrics:
        """Measure the classifier on labeled texts. The label None means out of scope."""
        minimum = self._resolve_threshold(threshold)
        items, expected_labels = validate_labeled_texts(texts, labels)
        if not items:
            raise InputError("expected at least one labeled text, got none")
        # Labels are compared as text, since that is what a file holds.
        target_by_name = {str(label): target for target, label in enumerate(self.classes)}
        targets = np.full(len(items), len(self.classes))
        for position, label in enumerate(expected_labels):
            if label is not None:
                if str(label) not in target_by_name:
                    raise InputError(
                        f"the label {label!r:.60} at position {position} is not a class of this "
                        "classifier. Correct it, or mark the text as out of scope with no label"
                    )
                targets[position] = target_by_name[str(label)]
        return compute_metrics(self.predict_probabilities(items), targets, minimum)

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Write the classifier and its model atomically. A directory of other files is rejected."""
        classifier_files.write_classifier(Path(directory).expanduser(), self)

    @staticmethod
    def load(directory: str | os.PathLike[str]) -> TextClassifier:
        return classifier_files.read_classifier(Path(directory).expanduser(), TextClassifier)

    def _resolve_threshold(self, threshold: float | None) -> float:
        return self.threshold if threshold is None else validate_threshold(threshold)

    def _iter_confidences(self, texts: Texts) -> Iterator[NDArray[np.float64]]:
        """Yield (batch_size, class_count) arrays."""
        items = validate_texts(texts)
        for start in range(0, len(items), _BATCH_SIZE):
            batch = clean_texts(items[start : start + _BATCH_SIZE])
            scores = self.regression.compute_scores(Features.from_texts(self.model, batch))
            confidences = self.calibration.compute_confidences(scores)[:, : len(self.classes)]
            confidences[[not text.strip() for text in batch]] = 0
            yield confidences
            if len(items) > _BATCH_SIZE:
                report_progress("classifying", start + len(batch), len(items))


def validate_threshold(threshold: float) -> float:
    if not isinstance(threshold, Real) or not 0 <= threshold <= 1:
        raise InputError(f"expected a confidence `threshold` from 0 to 1, got {threshold!r:.60}")
    return float(threshold)
