"""Pre-training on other labeled pairs, as the paper did on earlier STS data."""

import os
from dataclasses import replace
from typing import Any

from malstm.data.pairs import Pairs
from malstm.data.reading import read_pairs
from malstm.errors import InputError
from malstm.lstm.weights import Weights
from malstm.progress import log
from malstm.text.tokenizer import Tokenizer
from malstm.training.core.checkpoints import Checkpoint
from malstm.training.core.loop import fit_encoders
from malstm.training.datasets.labels import compute_targets
from malstm.training.datasets.leakage import LeakageFilter
from malstm.training.datasets.rows import concatenate_pairs
from malstm.training.datasets.texts import check_rows
from malstm.training.objectives.registry import get_objective
from malstm.training.paper.components import (
    create_pair_task,
    create_schedule,
    create_trainable_encoder,
)
from malstm.training.settings import Settings

_MAX_EPOCHS = 20


def read_pretraining_pairs(settings: Settings, validation_pairs: Pairs) -> Pairs | None:
    """Concatenate `settings.pretrain`, each rescaled to [0, 1], without `validation_pairs`."""
    sources = settings.pretrain
    if isinstance(sources, str | os.PathLike | Pairs):
        sources = [sources]
    if not sources:
        return None
    pairs = concatenate_pairs(*map(_read_rescaled_pairs, sources))
    if not len(pairs := LeakageFilter([validation_pairs]).filter_pairs(pairs)):
        raise InputError("every `pretrain` pair is also a validation pair. Pass other pairs.")
    return pairs


def pretrain_weights(
    weights: Weights, tokenizer: Tokenizer, pairs: Pairs, settings: Settings
) -> tuple[Weights, dict[str, Any]]:
    """Return `weights` trained on `pairs`, and the entries for the model's training record."""
    log.info("Pre-training on %s rows.", f"{len(pairs):,}")
    encoder = create_trainable_encoder(weights, settings)
    task = create_pair_task(tokenizer, pairs, (0, 1), settings)
    schedule = create_schedule(settings)
    schedule = replace(
        schedule, epochs=min(schedule.epochs, _MAX_EPOCHS), early_stopping_epochs=None
    )
    checkpoint = Checkpoint(
        settings.checkpoint, weights, task.tokens, task.targets, task.batch_size
    )
    fit_encoders([encoder], task, schedule, None, checkpoint, "pre-training")
    record = {"pretraining_rows": len(pairs), "pretraining_epochs": schedule.epochs}
    return encoder.export_weights().quantize(), record


def _read_rescaled_pairs(source: Any) -> Pairs:
    check_rows(pairs := read_pairs(source))
    objective = get_objective(pairs)
    if not objective.has_scores:
        raise InputError(
            "`pretrain` requires graded labels, or binary labels of both classes; "
            f"{source!s:.80} has the label type '{objective.label_type}'"
        )
    targets = compute_targets(pairs, objective.resolve_scale([pairs]))
    return Pairs(pairs.a, pairs.b, targets.astype(float))
