"""Fine-tuning the encoder on an objective's loss, with defaults that suit every label type."""

from dataclasses import replace
from itertools import chain

import numpy as np

from malstm.data.pairs import Pairs
from malstm.model import Model
from malstm.progress import log
from malstm.training.core.checkpoints import Checkpoint
from malstm.training.core.loop import Schedule, Validation, find_best_epoch, fit_encoders
from malstm.training.core.optimizers import OptimizerSettings
from malstm.training.core.rehearsal import RehearsalTask, load_rehearsal_texts
from malstm.training.core.trainable_model import TrainableModel
from malstm.training.datasets.labels import Scale
from malstm.training.datasets.rows import get_text_columns, sample_pairs
from malstm.training.datasets.subwords import add_pieces, find_new_words
from malstm.training.fine_tuning.cached_encoder import CachedEncoder
from malstm.training.objectives.base import Objective, TaskInputs
from malstm.training.settings import Settings

LEARNING_RATE, EMBEDDING_RATE_MULTIPLIER, BATCH_SIZE = 8e-4, 12.0, 64
STATISTICS_SAMPLE_ROWS = 10_000  # for the label check, the link and the ranking temperature
_VOCABULARY_SAMPLE_ROWS = 50_000
_TARGET_TRAINING_ROWS, _MAX_EPOCHS = 120_000, 8  # the rows are summed over all epochs


def fine_tune_encoder(
    objective: Objective,
    initial_encoder: CachedEncoder,
    pairs: Pairs,
    validation_pairs: Pairs,
    scale: Scale,
    settings: Settings,
) -> Model:
    """Return the initial model with the weights of the best epoch. Its heads are not refitted."""
    initial_model = initial_encoder.model
    columns = get_text_columns(sample_pairs(pairs, _VOCABULARY_SAMPLE_ROWS))[:2]
    if new_words := find_new_words(initial_model, list(chain(*columns))):
        log.info("Words added to the vocabulary: %d.", len(new_words))
    texts = [*get_text_columns(pairs), *get_text_columns(validation_pairs), load_rehearsal_texts()]
    student = TrainableModel(add_pieces(initial_model, new_words), texts, tied=settings.tied)

    max_batch_size = BATCH_SIZE * (1 + len(pairs) // 100_000)
    batch_size = settings.batch_size or int(np.clip(len(pairs) // 16, 8, max_batch_size))
    sample = sample_pairs(pairs, STATISTICS_SAMPLE_ROWS)
    task = objective.create_task(
        TaskInputs(student, initial_encoder, pairs, sample, scale, batch_size)
    )
    if student.tied:
        task = RehearsalTask(
            task, initial_model, student.tokenize_texts, objective.rehearsal_weight
        )

    metric = objective.create_validation_metric(pairs, validation_pairs)
    validation = Validation(metric.name, lambda: metric.evaluate_encoder(student))
    identity = initial_model.fingerprint, initial_model.link, pairs, validation_pairs, scale
    checkpoint = Checkpoint(settings.checkpoint, *identity, batch_size)
    schedule = _create_schedule(settings, len(pairs))
    history = fit_encoders(student.encoders, task, schedule, validation, checkpoint)
    record = {"history": history, "best_epoch": find_best_epoch(history)}
    return replace(student.build_model(), training={**record, "new_words": len(new_words)})


def _create_schedule(settings: Settings, row_count: int) -> Schedule:
    optimizer_name = settings.optimiser or "adam"
    learning_rate = settings.learning_rate or (LEARNING_RATE if optimizer_name == "adam" else None)
    return Schedule(
        epochs=settings.epochs or int(np.clip(_TARGET_TRAINING_ROWS // row_count, 2, _MAX_EPOCHS)),
        optimizer=OptimizerSettings(optimizer_name, learning_rate, EMBEDDING_RATE_MULTIPLIER),
        decay=True,
        seed=settings.seed,
    )
