"""One seed of the reproduction: the models that rows share, and their metrics on SICK test."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from malstm.data.pairs import Pairs
from malstm.filesystem.atomic_writes import replace_directory
from malstm.filesystem.manifests import CONFIG_FILE
from malstm.metrics.statistics import compute_pearson, compute_spearman
from malstm.model import Model
from malstm.reproduce.sources import Sources
from malstm.training.objectives.registry import get_objective
from malstm.training.paper.recipe import VALIDATION_FRACTION
from malstm.training.train import train

type RunMetrics = dict[str, Any]  # JSON values
type RunResult = tuple[RunMetrics, Model | ComparisonModel | None]

AUGMENTED_PAIR_COUNT = 10_000
COMPARISON_FORMAT = "malstm comparison"  # a directory format that `malstm.load` rejects
_REPORTED_RECORD_KEYS = ("history", "best_epoch", "teacher")


@dataclass(frozen=True)
class ComparisonModel:
    """The parameters of a row that is not a Manhattan LSTM, so cannot be saved as a `Model`."""

    arrays: dict[str, NDArray[Any]]
    tokenizer_json: str | None = None

    def save(self, directory: Path) -> None:
        with replace_directory(directory, COMPARISON_FORMAT) as staging:
            config = {"format": COMPARISON_FORMAT, "format_version": 1}
            (staging / CONFIG_FILE).write_text(json.dumps(config))
            (staging / "model.safetensors").write_bytes(safetensors.numpy.save(self.arrays))
            if self.tokenizer_json:
                (staging / "tokenizer.json").write_text(self.tokenizer_json, encoding="utf-8")


@dataclass(frozen=True)
class Experiment:
    """`model_cache` holds the results of `train_full_recipe`, so that two rows can share one."""

    sources: Sources
    seed: int
    checkpoint: Path | None = None
    model_cache: dict[str, Model] = field(default_factory=dict)

    def train_full_recipe(self, **overrides: Any) -> Model:
        """Train with every option of the paper recipe enabled, except as `overrides` says."""
        if (key := str(overrides)) not in self.model_cache:
            options = {"synonyms": "wordnet", "augment": AUGMENTED_PAIR_COUNT} | overrides
            if "pretrain" not in overrides:
                options["pretrain"] = [self.sources.sts]
            self.model_cache[key] = self.train_model(
                self.sources.sick, calibrate=True, classifier=True, refit=True, **options
            )
        return self.model_cache[key]

    def train_model(self, pairs: Pairs, **options: Any) -> Model:
        options |= {"seed": self.seed, "checkpoint": self.checkpoint}
        return train(pairs, recipe="paper", vectors=self.sources.vector_path, **options)

    def split_sick(self) -> tuple[Pairs, Pairs]:
        """Return the training and validation pairs that `train_model` uses for SICK."""
        pairs = self.sources.sick
        return get_objective(pairs).split_pairs(pairs, VALIDATION_FRACTION, self.seed)

    def compute_test_metrics(
        self, scores: NDArray[Any], classes: list[str] | None = None
    ) -> RunMetrics:
        """Evaluate predictions on SICK test, and with the prefix "unseen_" on `unseen_mask`."""
        test, metrics = self.sources.test, dict[str, Any]()
        for prefix, mask in (("", np.ones(len(test), bool)), ("unseen_", self.sources.unseen_mask)):
            predictions, labels = scores[mask], np.asarray(test.scores)[mask]
            metrics |= {
                f"{prefix}pairs": len(labels),
                f"{prefix}pearson": compute_pearson(predictions, labels),
                f"{prefix}spearman": compute_spearman(predictions, labels),
                f"{prefix}mse": float(np.mean((predictions - labels) ** 2)),
            }
            if classes is not None:
                is_correct = np.array(classes) == np.array(test.classes)
                metrics[f"{prefix}class_accuracy"] = float(is_correct[mask].mean())
        return metrics

    def evaluate_model(self, model: Model) -> RunResult:
        test = self.sources.test
        classes = list(model.classify(test.a, test.b)) if model.classifier else None
        record = {
            key: model.training[key] for key in _REPORTED_RECORD_KEYS if key in model.training
        }
        return self.compute_test_metrics(model.score(test.a, test.b), classes) | record, model
