"""`train`: from labeled data to a trained model."""

from dataclasses import fields, replace
from typing import Any

from malstm.data.pairs import Pairs
from malstm.data.reading import read_pairs
from malstm.errors import InputError
from malstm.evaluation.metrics import collect_metrics
from malstm.model import Model
from malstm.progress import log
from malstm.training.cards import render_model_card
from malstm.training.datasets.rows import count_distinct_rows, subtract_pairs
from malstm.training.datasets.splits import MIN_ROWS
from malstm.training.datasets.texts import check_rows
from malstm.training.fine_tuning.recipe import fine_tune
from malstm.training.heads.classifier import check_classes
from malstm.training.objectives.base import Objective
from malstm.training.objectives.registry import get_objective
from malstm.training.objectives.validation import MIN_RELIABLE_ROWS
from malstm.training.paper.recipe import VALIDATION_FRACTION, train_paper
from malstm.training.settings import Settings

_MAX_VALIDATION_ROWS = 5000


def train(pairs: Any, **options: Any) -> Model:
    """Train on `Pairs`, or on any input of `read_pairs`. `options` are the fields of `Settings`.

    With `checkpoint=directory`, repeating an interrupted call resumes it, and returns the same
    model as an uninterrupted call.
    """
    if unknown_options := options.keys() - {option.name for option in fields(Settings)}:
        raise InputError(f"train has no option {min(unknown_options)!r}")
    settings, pairs = Settings(**options), read_pairs(pairs)
    check_rows(pairs)
    objective = get_objective(pairs)
    objective.check_settings(settings)
    if settings.classifier or (objective.requires_classifier and settings.recipe == "tune"):
        check_classes(pairs.classes)
    pairs, validation_pairs = _resolve_split(objective, pairs, settings)
    log.info("Understood %s.", objective.description)
    log.info(f"Training on {len(pairs):,} rows, and validating on {len(validation_pairs):,}.")

    if settings.recipe == "paper":
        model = train_paper(pairs, validation_pairs, settings)
    else:
        model = fine_tune(objective, pairs, validation_pairs, settings)
    record = {
        "recipe": settings.recipe,
        "seed": int(settings.seed),
        "shape": objective.label_type,
        "rows": len(pairs),
        **model.training,
    }
    if not settings.refit:  # a refit trains on the validation rows, and records earlier metrics
        known = objective.select_known(pairs)
        record["validation"] = collect_metrics(objective.evaluator, model, validation_pairs, known)
    if (row_count := count_distinct_rows(validation_pairs)) < MIN_RELIABLE_ROWS:
        log.warning("With only %d distinct validation rows, the metrics are uncertain.", row_count)
    model = replace(model, training=record)
    return replace(model, card=render_model_card(model))


def _resolve_split(objective: Objective, pairs: Pairs, settings: Settings) -> tuple[Pairs, Pairs]:
    """Return the training and validation sets that `settings.validation` specifies."""
    if settings.validation is None and settings.recipe == "tune":
        fraction = 0.25 if len(pairs) < 2000 else 0.1
        return objective.split_pairs(pairs, fraction, settings.seed, _MAX_VALIDATION_ROWS)
    if isinstance(settings.validation, float | None):
        return objective.split_pairs(
            pairs, settings.validation or VALIDATION_FRACTION, settings.seed
        )

    check_rows(validation_pairs := read_pairs(settings.validation))
    if not len(validation_pairs) or get_objective(validation_pairs) is not objective:
        raise InputError(f"expected validation rows like {pairs}, got {validation_pairs}")
    objective.check_validation_labels(pairs, validation_pairs, settings)
    training_pairs = subtract_pairs(pairs, validation_pairs)
    if len(training_pairs) < MIN_ROWS:
        raise InputError(
            f"training needs at least {MIN_ROWS} rows that are not also validation rows, "
            f"got {len(training_pairs)}"
        )
    if overlap_count := len(pairs) - len(training_pairs):
        log.warning("Excluding %d training rows that are also validation rows.", overlap_count)
    return training_pairs, validation_pairs
