"""The default recipe: distill and fine-tune, keep the result if it improves, and fit the heads."""

from dataclasses import replace
from itertools import chain
from typing import Any

from malstm.data.pairs import Pairs
from malstm.errors import MalstmError
from malstm.model import Model, load
from malstm.progress import log
from malstm.text.scripts import detect_corpus_scripts
from malstm.training.datasets.rows import count_distinct_rows, get_text_columns, sample_pairs
from malstm.training.distillation.score_recipe import distill_scores
from malstm.training.distillation.teacher import validate_teacher_names
from malstm.training.fine_tuning.cached_encoder import CachedEncoder
from malstm.training.fine_tuning.encoder import STATISTICS_SAMPLE_ROWS, fine_tune_encoder
from malstm.training.heads.classifier import attach_classifier, check_classes
from malstm.training.heads.thresholds import compensate_contraction
from malstm.training.objectives.base import Objective
from malstm.training.objectives.validation import MIN_RELIABLE_ROWS
from malstm.training.settings import Settings


def fine_tune(
    objective: Objective, pairs: Pairs, validation_pairs: Pairs, settings: Settings
) -> Model:
    initial_model = settings.start if isinstance(settings.start, Model) else load(settings.start)
    scale = objective.resolve_scale([pairs, validation_pairs], settings.scale)
    fits_classifier = _should_fit_classifier(objective, pairs, settings)
    baseline = encoder = CachedEncoder(initial_model)
    sample = sample_pairs(pairs, STATISTICS_SAMPLE_ROWS)
    objective.check_labels(baseline, sample)
    if settings.teacher:
        encoder = CachedEncoder(
            distill_scores(initial_model, pairs, validation_pairs, scale, settings)
        )
    model = fine_tune_encoder(objective, encoder, pairs, validation_pairs, scale, settings)

    metric = objective.create_validation_metric(pairs, validation_pairs)
    comparison = metric.compare_encoders(baseline, model)
    before, after = comparison["before"], comparison["after"]
    improved = None not in (before, after) and after > before
    record = {**model.training, "improved": improved}
    if settings.teacher:
        record["teacher"] = ", ".join(validate_teacher_names(settings.teacher))
    if improved:
        if initial_model.classifier and not fits_classifier:
            log.warning("The starting model's classifier is dropped: the embeddings have changed.")
        model = replace(model, classifier=None)
        documents = list(chain(*get_text_columns(sample)))
        model = compensate_contraction(initial_model, model, documents)
    else:
        log.warning("Training did not beat the starting model, so its weights are kept.")
        model = initial_model
        if model.tied and not settings.tied:
            model = replace(model, document_weights=model.weights)

    # `model.score` reads the scripts, so they are recorded before the heads are fitted.
    texts = list(chain(*get_text_columns(pairs))) if improved else []
    record["scripts"] = detect_corpus_scripts(texts, known=initial_model.scripts)
    model = replace(model, training=record)
    model = objective.fit_score_heads(model, pairs, validation_pairs, scale, settings)
    if fits_classifier:
        model = attach_classifier(model, pairs, signed=True, seed=settings.seed)
    if model.cross_encoder and (score_metric := objective.create_score_metric(validation_pairs)):
        comparison = score_metric.compare_encoders(initial_model, model)
    comparison["uncertain"] = count_distinct_rows(validation_pairs) < MIN_RELIABLE_ROWS
    _log_comparison(comparison)
    return replace(model, training=record | {"comparison": comparison})


def _should_fit_classifier(objective: Objective, pairs: Pairs, settings: Settings) -> bool:
    """Validate the class names before training. Optional ones that are invalid are skipped."""
    if settings.classifier is False or pairs.classes is None:
        return False
    try:
        check_classes(pairs.classes)
    except MalstmError as error:
        if settings.classifier or objective.requires_classifier:
            raise
        log.info("Skipping the class names: %s", error)
        return False
    return True


def _log_comparison(comparison: dict[str, Any]) -> None:
    if comparison["gain_interval"]:
        log.info(
            "%s on the validation rows: %.3f before, %.3f after (95%% interval %.3f to %.3f; "
            "of the gain, %+.3f to %+.3f).",
            *(comparison[key] for key in ("metric", "before", "after")),
            *comparison["after_interval"],
            *comparison["gain_interval"],
        )
