"""The paper's recipe: a new LSTM over word vectors, trained with mean squared error.

Pre-training, synonym augmentation, calibration, the entailment classifier and refitting are each
enabled by an option.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from malstm.compute.matrices import Floats
from malstm.data.pairs import Pairs
from malstm.errors import InputError
from malstm.evaluation.metrics import evaluate
from malstm.heads.calibration import Calibration
from malstm.model import Model
from malstm.progress import log
from malstm.text.scripts import detect_corpus_scripts
from malstm.text.tokenizer import Tokenizer
from malstm.training.augmentation.synonyms import (
    Synonyms,
    augment_pairs,
    filter_by_cosine,
    find_synonyms,
    is_wordnet,
    list_replacements,
)
from malstm.training.core.checkpoints import Checkpoint, History
from malstm.training.core.loop import find_best_epoch, fit_encoders
from malstm.training.datasets.rows import concatenate_pairs
from malstm.training.datasets.words import build_word_vocabulary, load_word_vectors
from malstm.training.heads.classifier import attach_classifier, check_classes
from malstm.training.heads.score_mapping import attach_calibration
from malstm.training.objectives.registry import get_objective
from malstm.training.paper.components import (
    create_pair_task,
    create_schedule,
    create_trainable_encoder,
    create_validation,
    initialize_paper_weights,
)
from malstm.training.paper.pretraining import pretrain_weights, read_pretraining_pairs
from malstm.training.settings import Settings

VALIDATION_FRACTION = 0.3


def train_paper(training_pairs: Pairs, validation_pairs: Pairs, settings: Settings) -> Model:
    """Train on `training_pairs`, and keep the epoch with the best metric on `validation_pairs`."""
    objective = get_objective(training_pairs)
    if not objective.has_scores:
        raise InputError(
            "the paper recipe requires graded labels, or binary labels of both classes; got the "
            f"label type '{objective.label_type}'. For such data, omit `recipe`."
        )
    all_pairs = concatenate_pairs(training_pairs, validation_pairs)
    final_pairs = all_pairs if settings.refit else training_pairs
    if settings.classifier:
        check_classes(final_pairs.classes)
    scale = objective.resolve_scale([training_pairs, validation_pairs], settings.scale)
    pretraining_pairs = read_pretraining_pairs(settings, validation_pairs)
    rng = np.random.default_rng(settings.seed)
    tokenizer, embeddings, synonyms = _build_vocabulary(all_pairs, pretraining_pairs, settings, rng)
    initial_weights, record = initialize_paper_weights(embeddings, settings, rng), dict[str, Any]()
    if pretraining_pairs is not None:
        initial_weights, record = pretrain_weights(
            initial_weights, tokenizer, pretraining_pairs, settings
        )

    scripts = detect_corpus_scripts(all_pairs.a + all_pairs.b)

    def fit_model(pairs: Pairs, epochs: int | None = None) -> tuple[Model, History]:
        """Train for exactly `epochs`, or with early stopping if it is None."""
        original_count = len(pairs)
        if settings.synonyms is not None:
            augmented = _generate_synonym_pairs(pairs, synonyms, settings)
            pairs, record["augmented_rows"] = concatenate_pairs(pairs, augmented), len(augmented)
        pairs = objective.balance_pairs(pairs)
        encoder_count = 1 if settings.tied else 2
        encoders = [
            create_trainable_encoder(initial_weights, settings) for _ in range(encoder_count)
        ]
        task = create_pair_task(tokenizer, pairs, scale, settings)
        schedule = create_schedule(settings)
        inputs = tokenizer.pieces, initial_weights, pairs, validation_pairs, scale, task.batch_size
        checkpoint = Checkpoint(settings.checkpoint, *inputs)
        if epochs is None:
            if (
                schedule.early_stopping_epochs
            ):  # added rows lengthen an epoch; keep the same number of steps
                stopping_epochs = math.ceil(
                    schedule.early_stopping_epochs * original_count / len(pairs)
                )
                schedule = replace(schedule, early_stopping_epochs=stopping_epochs)
            validation = create_validation(encoders, tokenizer, validation_pairs)
            history = fit_encoders(encoders, task, schedule, validation, checkpoint)
        else:
            schedule = replace(schedule, epochs=epochs, early_stopping_epochs=None)
            history = fit_encoders(encoders, task, schedule, None, checkpoint, "refitting")
        weights = [encoder.export_weights().quantize() for encoder in encoders]
        model = Model(
            tokenizer,
            weights[0],
            None if settings.tied else weights[1],
            calibration=Calibration.create_linear(*scale),
            training={"scripts": scripts},  # `score` needs them while the heads are fitted
        )
        return model, history

    model, history = fit_model(training_pairs)
    record |= {"history": history, "best_epoch": find_best_epoch(history), "scripts": scripts}
    if settings.calibrate:
        model = attach_calibration(model, validation_pairs, scale)
    model = objective.fit_threshold(model, training_pairs, validation_pairs, settings.precision)
    if settings.refit:
        # The refitted model trains on the validation pairs, so the metrics come from this one.
        record["validation"] = evaluate(model, replace(validation_pairs, classes=None))
        refitted, _ = fit_model(all_pairs, record["best_epoch"])
        model = replace(refitted, calibration=model.calibration, threshold=model.threshold)
        record |= {"rows": len(all_pairs), "refitted": True}
    if settings.classifier:
        model = attach_classifier(model, final_pairs, signed=False, seed=settings.seed)
    return replace(model, training=record)


def _build_vocabulary(
    pairs: Pairs, pretraining_pairs: Pairs | None, settings: Settings, rng: np.random.Generator
) -> tuple[Tokenizer, Floats, Synonyms]:
    """Return the tokenizer, its token embeddings, and the synonyms, whose words it includes."""
    texts, source = pairs.a + pairs.b, settings.synonyms
    # With word vectors to filter WordNet's synonyms, each word's second sense is usable too.
    use_cosine_filter = bool(source and settings.vectors and is_wordnet(source))
    max_senses = 2 if use_cosine_filter else 1
    synonyms = {} if source is None else find_synonyms(source, texts, max_senses=max_senses)
    if pretraining_pairs is not None:
        texts += pretraining_pairs.a + pretraining_pairs.b
    word_vectors = load_word_vectors([*texts, *list_replacements(synonyms)], settings.vectors)
    if use_cosine_filter:
        synonyms = filter_by_cosine(synonyms, word_vectors)
    return *build_word_vocabulary(
        [*texts, *list_replacements(synonyms)], word_vectors, rng
    ), synonyms


def _generate_synonym_pairs(pairs: Pairs, synonyms: Synonyms, settings: Settings) -> Pairs:
    count = settings.augment or 2 * len(pairs)
    augmented = augment_pairs(pairs, synonyms, count, np.random.default_rng(settings.seed))
    if not len(augmented):
        raise InputError(
            "no word of the training pairs has a synonym in `synonyms`. WordNet is English only; "
            "for another language, pass a file with lines such as: 汽车, 轿车"
        )
    log.info("Generated %s pairs by synonym replacement.", f"{len(augmented):,}")
    return augmented
