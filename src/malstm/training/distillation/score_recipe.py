"""`train --teacher`: fine-tune transformers on the labels, then distill their pair scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from malstm.compute.matrices import compute_paired_distances
from malstm.data.pairs import Pairs
from malstm.errors import InputError
from malstm.heads.link import Link
from malstm.lstm.trainable import Differentiable
from malstm.model import Model
from malstm.progress import log, report_progress
from malstm.text.scripts import detect_corpus_scripts
from malstm.training.augmentation.corpus import build_augmented_corpus
from malstm.training.augmentation.text_edits import find_similar_words
from malstm.training.core.checkpoints import Checkpoint
from malstm.training.core.loop import Schedule, Task, fit_encoders
from malstm.training.core.optimizers import OptimizerSettings
from malstm.training.core.rehearsal import RehearsalTask, load_rehearsal_texts
from malstm.training.core.trainable_model import TrainableModel
from malstm.training.datasets.indexed_pairs import IndexedPairs
from malstm.training.datasets.labels import Scale
from malstm.training.datasets.leakage import LeakageFilter
from malstm.training.datasets.subwords import add_pieces, find_new_words
from malstm.training.datasets.texts import TextSource, iter_texts
from malstm.training.distillation.classification_head import ClassificationHead, EncoderWithHead
from malstm.training.distillation.extrapolation import extrapolate_embeddings
from malstm.training.distillation.score_distillation import (
    BatchComposition,
    DistillationDataset,
    ScoreDistillationTask,
    TeacherOutputs,
)
from malstm.training.distillation.teacher import SHARD_SIZE, Teacher, validate_teacher_names
from malstm.training.distillation.teacher_fine_tuning import (
    FineTunedTeacher,
    FineTuningConfig,
    fine_tune_teacher,
)
from malstm.training.heads.link import fit_link
from malstm.training.objectives.registry import get_objective
from malstm.training.settings import Settings

EPOCHS = 10
_AUGMENTATIONS_PER_TEXT, _MAX_AUGMENTED_TEXTS = 4, 100_000
_MAX_UNLABELED_TEXTS = 500_000
_SAMPLES_PER_TEXT = 24  # expected number of times that a corpus text is sampled over all epochs
_MIN_STEPS_PER_EPOCH = 30
_REHEARSAL_WEIGHT = 1.0
_HEAD_LEARNING_RATE = 2e-3
_SAMPLE_SIZE = 512  # pairs or texts used to fit the link and the head's input scale


@dataclass(frozen=True)
class TeacherConfig:
    """A teacher after the first encodes at most `max_augmented_texts`; the rest are predicted."""

    name: str
    fine_tuning: FineTuningConfig = field(default_factory=FineTuningConfig)
    max_augmented_texts: int | None = None


@dataclass(frozen=True)
class DistillationConfig:
    """The student's training settings. `link` maps its distances to the teachers' scores."""

    link: Link
    steps_per_epoch: int
    schedule: Schedule
    composition: BatchComposition = field(default_factory=BatchComposition)
    rehearsal_weight: float = 0.0


def distill_scores(
    start: Model, training_pairs: Pairs, validation_pairs: Pairs, scale: Scale, settings: Settings
) -> Model:
    """Fine-tune `settings.teacher` on `training_pairs`, and distill its scores into `start`.

    No pair of `validation_pairs` is trained on, nor any text that occurs only there. The result
    keeps the link, calibration and thresholds of `start`, and has no classifier.
    """
    if not start.tied:
        raise InputError(
            "score distillation requires a tied `start` model. Pass one, or omit `teacher`"
        )
    objective, leakage_filter = get_objective(training_pairs), LeakageFilter([validation_pairs])
    if not len(training_pairs := leakage_filter.filter_pairs(training_pairs)):
        raise InputError("every training pair is also a validation pair: nothing to distill from")
    class_names = [] if settings.classifier is False else sorted(set(training_pairs.classes or ()))
    examples = objective.index_pairs(training_pairs, scale, class_names)
    unlabeled = [] if settings.unlabelled is None else _sample_unlabeled_texts(settings.unlabelled)
    augmented_count = min(
        _AUGMENTATIONS_PER_TEXT * len(examples.texts) + len(unlabeled) // 4, _MAX_AUGMENTED_TEXTS
    )
    teacher_configs = [
        TeacherConfig(name, FineTuningConfig(seed=settings.seed))
        for name in validate_teacher_names(settings.teacher or ())
    ]
    checkpoint = Checkpoint(settings.checkpoint)
    dataset = build_distillation_dataset(
        start, examples, unlabeled, augmented_count, leakage_filter, teacher_configs, checkpoint
    )

    composition = BatchComposition()
    steps = _SAMPLES_PER_TEXT * len(dataset.corpus.texts) // (EPOCHS * composition.text_count)
    optimizer = OptimizerSettings(learning_rate=3e-4, embedding_rate_multiplier=10)
    config = DistillationConfig(
        _fit_student_link(start, dataset),
        max(steps, _MIN_STEPS_PER_EPOCH),
        Schedule(EPOCHS, optimizer=optimizer, decay=True, seed=settings.seed),
        composition,
        _REHEARSAL_WEIGHT,
    )
    extended_model = add_pieces(start, find_new_words(start, [*examples.texts, *unlabeled]))
    return train_student(extended_model, dataset, config, checkpoint)


def build_distillation_dataset(
    student: Model,
    examples: IndexedPairs,
    unlabeled_texts: Sequence[str],
    augmented_count: int,
    leakage_filter: LeakageFilter,
    teacher_configs: Sequence[TeacherConfig],
    checkpoint: Checkpoint,
) -> DistillationDataset:
    """Augment the texts, fine-tune each teacher and encode the corpus with it.

    This dominates the cost. `student` is used only to find similar words for augmentation.
    """
    teachers = [Teacher(config.name) for config in teacher_configs]
    for teacher in teachers:
        teacher.check_trainable()  # before any slow step
    similar_words = find_similar_words(student, [*examples.texts, *unlabeled_texts])
    seed = teacher_configs[0].fine_tuning.seed
    corpus = build_augmented_corpus(
        examples, unlabeled_texts, similar_words, leakage_filter, augmented_count, seed
    )
    all_outputs: list[TeacherOutputs] = []
    for config in teacher_configs:
        teacher, texts = teachers.pop(0), corpus.texts  # popped, to free its network after use
        if all_outputs and config.max_augmented_texts is not None:
            texts = texts[: corpus.original_text_count + config.max_augmented_texts]
        log.info(
            "Fine-tuning %s on %s rows; it will then encode %s texts.",
            config.name,
            f"{len(examples.text_indices):,}",
            f"{len(texts):,}",
        )
        # The key omits the student, so that several students can share a teacher's checkpoints.
        teacher_checkpoint = checkpoint.derive_checkpoint(
            teacher.cache_key, config.fine_tuning, examples, leakage_filter
        )
        fine_tuned = fine_tune_teacher(
            teacher, examples, leakage_filter, config.fine_tuning, teacher_checkpoint
        )
        outputs = _compute_teacher_outputs(fine_tuned, texts, teacher_checkpoint)
        if len(texts) < len(corpus.texts):
            embeddings = extrapolate_embeddings(
                outputs.embeddings, all_outputs[0].embeddings, corpus.find_source_indices()
            )
            outputs = replace(outputs, embeddings=embeddings)
        all_outputs.append(outputs)
    return DistillationDataset(examples, corpus, all_outputs, leakage_filter)


def train_student(
    start: Model, dataset: DistillationDataset, config: DistillationConfig, checkpoint: Checkpoint
) -> Model:
    """Train `start` on `dataset`. The learning rate decays to 0, and the last weights are kept."""
    texts, schedule = dataset.corpus.texts, config.schedule
    rehearsal_texts = load_rehearsal_texts() if config.rehearsal_weight else ()
    student = TrainableModel(start, [texts, rehearsal_texts], tied=True)
    encoder: Differentiable = student.encoders[0]
    head = None
    if (class_ids := dataset.examples.classes) is not None:
        head = ClassificationHead(
            start.dimensions,
            class_count=int(class_ids.max()) + 1,
            input_scale=float(start.encode(texts[:_SAMPLE_SIZE]).std()) + 1e-6,
            rate_multiplier=_HEAD_LEARNING_RATE
            / (schedule.optimizer.learning_rate or _HEAD_LEARNING_RATE),
            rng=np.random.default_rng(schedule.seed),
        )
        encoder = EncoderWithHead(encoder, head)
    task: Task = ScoreDistillationTask(
        dataset,
        student.tokenize_texts(texts),
        config.link,
        head,
        config.composition,
        config.steps_per_epoch,
    )
    if config.rehearsal_weight:
        task = RehearsalTask(task, start, student.tokenize_texts, config.rehearsal_weight)
    # The key omits a head's last gradients, which are absent after its teacher was resumed.
    teacher_state = [
        (outputs.embeddings, outputs.link, outputs.head and outputs.head.parameters)
        for outputs in dataset.teacher_outputs
    ]
    checkpoint = checkpoint.derive_checkpoint(
        start.fingerprint, start.link, replace(dataset, teacher_outputs=()), teacher_state, config
    )
    history = fit_encoders([encoder], task, schedule, None, checkpoint, "score distillation")
    record = {
        "distilled_texts": len(texts),
        "distillation_history": history,
        "scripts": detect_corpus_scripts(texts, known=start.scripts),
    }
    return replace(student.build_model(), classifier=None, training=record)


def _compute_teacher_outputs(
    fine_tuned: FineTunedTeacher, texts: list[str], checkpoint: Checkpoint
) -> TeacherOutputs:
    teacher = fine_tuned.teacher
    embeddings = np.empty((len(texts), teacher.encode(texts[:1]).shape[1]), np.float16)
    for start in range(0, len(texts), SHARD_SIZE):
        report_progress("teacher encoding", start, len(texts))
        rows = slice(start, start + SHARD_SIZE)
        shard_checkpoint = checkpoint.derive_checkpoint(texts[rows])
        if shard_checkpoint.restore([embeddings[rows]]) is None:
            embeddings[rows] = teacher.encode(texts[rows])
            shard_checkpoint.save([embeddings[rows]], [])
    report_progress("teacher encoding", len(texts), len(texts))
    return TeacherOutputs(embeddings, fine_tuned.link, fine_tuned.head)


def _fit_student_link(student: Model, dataset: DistillationDataset) -> Link:
    """Fit the link that minimizes the student's initial error against the teachers' scores."""
    pairs = np.random.default_rng(0).permutation(dataset.corpus.pairs)[:_SAMPLE_SIZE]
    text_indices = pairs.T.ravel()
    texts = [dataset.corpus.texts[index] for index in text_indices]
    embeddings, ids = student.encode(texts), dataset.leakage_filter.get_text_ids(texts)
    # Each sampled pair, and as many unrelated pairs.
    rows = np.arange(len(pairs))
    first, second = np.tile(rows, 2), np.concatenate([rows, np.roll(rows, 1)]) + len(pairs)
    is_allowed = ~dataset.leakage_filter.contains_pairs(ids[first], ids[second])
    distances = compute_paired_distances(embeddings[first], embeddings[second])
    targets = dataset.compute_similarities(text_indices)[first, second]
    return fit_link(distances[is_allowed], targets[is_allowed])


def _sample_unlabeled_texts(source: TextSource) -> list[str]:
    texts = list(iter_texts(source))
    if len(texts) <= _MAX_UNLABELED_TEXTS:
        return texts
    log.info("Using an evenly spaced sample of %s unlabeled texts.", f"{_MAX_UNLABELED_TEXTS:,}")
    return [texts[i * len(texts) // _MAX_UNLABELED_TEXTS] for i in range(_MAX_UNLABELED_TEXTS)]
