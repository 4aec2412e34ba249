"""The row "best": the paper's network, distilled from transformers fine-tuned on SICK."""

from dataclasses import dataclass, replace

import numpy as np

from malstm.heads.link import Link
from malstm.lstm.weights import initialize_weights
from malstm.model import Model
from malstm.reproduce.sources import SICK_SCALE, Sources, StrPath
from malstm.training.cards import render_model_card
from malstm.training.core.checkpoints import Checkpoint
from malstm.training.core.loop import Schedule, fit_encoders
from malstm.training.core.optimizers import OptimizerSettings
from malstm.training.core.tasks import PairTask
from malstm.training.core.trainable_model import TrainableModel
from malstm.training.datasets.labels import compute_targets
from malstm.training.datasets.leakage import LeakageFilter
from malstm.training.datasets.words import build_word_vocabulary, load_word_vectors
from malstm.training.distillation.score_recipe import (
    DistillationConfig,
    TeacherConfig,
    build_distillation_dataset,
    train_student,
)
from malstm.training.distillation.teacher_fine_tuning import FineTuningConfig
from malstm.training.heads.classifier import attach_classifier, check_classes
from malstm.training.heads.score_mapping import attach_calibration
from malstm.training.objectives.registry import get_objective
from malstm.training.paper.components import BATCH_SIZE, HIDDEN_SIZE


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Hyperparameters. The teachers and the augmented texts are the same for every seed."""

    link: Link
    optimizer: OptimizerSettings
    epochs: int
    teachers: tuple[TeacherConfig, ...] = ()
    augmented_count: int = 0
    steps_per_epoch: int = 1000  # used only with teachers


# Both were selected on SICK's trial file.
DISTILLED = Recipe(
    link=Link(14.0, 1.6),
    optimizer=OptimizerSettings("adam", 0.01, 0.5),
    epochs=28,
    teachers=(
        TeacherConfig("sentence-transformers/all-MiniLM-L6-v2"),
        TeacherConfig(
            "sentence-transformers/all-mpnet-base-v2",
            FineTuningConfig(epochs=2),
            max_augmented_texts=28_005,
        ),
    ),
    augmented_count=118_000,
)
UNTAUGHT = Recipe(link=Link(4.0, 1.4), optimizer=OptimizerSettings("adam", 0.003, 0.1), epochs=12)


def train_best(
    sources: Sources, seed: int, recipe: Recipe = DISTILLED, checkpoint: StrPath | None = None
) -> Model:
    """Train one 50-unit LSTM, with its calibration and entailment classifier.

    It is trained on SICK's training file and calibrated on the trial file. The test file is read
    only to exclude its pairs, and the sentences that occur only there. Seeds with the same
    `checkpoint` directory share the teachers' outputs, which dominate the cost.
    """
    pairs, validation_pairs = sources.filtered_sick
    examples = get_objective(pairs).index_pairs(pairs, SICK_SCALE, check_classes(pairs.classes))
    word_vectors = load_word_vectors(examples.texts, sources.vector_path)

    def initialize_model(model_seed: int) -> Model:
        rng = np.random.default_rng(model_seed)
        tokenizer, embeddings = build_word_vocabulary(examples.texts, word_vectors, rng)
        weights = initialize_weights(embeddings, rng, hidden=HIDDEN_SIZE)
        return Model(tokenizer, weights, link=recipe.link)

    initial_model, root_checkpoint = initialize_model(seed), Checkpoint(checkpoint)
    schedule = Schedule(recipe.epochs, optimizer=recipe.optimizer, decay=True, seed=seed)
    if recipe.teachers:
        dataset = build_distillation_dataset(
            initialize_model(0),  # so that the augmented texts do not depend on `seed`
            examples,
            unlabeled_texts=(),
            augmented_count=recipe.augmented_count,
            leakage_filter=LeakageFilter([sources.trial, sources.test]),
            teacher_configs=recipe.teachers,
            checkpoint=root_checkpoint,
        )
        config = DistillationConfig(recipe.link, recipe.steps_per_epoch, schedule)
        model = train_student(initial_model, dataset, config, root_checkpoint)
    else:
        student = TrainableModel(initial_model, [examples.texts], tied=True)
        tokens, targets = (
            student.tokenize_texts(pairs.a + pairs.b),
            compute_targets(pairs, SICK_SCALE),
        )
        task = PairTask.from_scores(tokens, targets, recipe.link, BATCH_SIZE)
        fit_encoders(student.encoders, task, schedule)
        model = student.build_model()

    model = attach_calibration(model, validation_pairs, SICK_SCALE)
    model = attach_classifier(model, pairs, signed=True, seed=seed)
    teacher_names = ", ".join(teacher.name for teacher in recipe.teachers) or None
    record = {"seed": seed, "rows": len(pairs), "teacher": teacher_names, **model.training}
    model = replace(model, training=record)
    return replace(model, card=render_model_card(model))
