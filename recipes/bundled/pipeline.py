"""The stages that run on the training device. Each is skipped if its result is on disk."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

from recipes.bundled.corpus import Corpus
from recipes.bundled.objectives import TrainingData
from recipes.bundled.ragged import DEVICE, cache_arrays
from recipes.bundled.sampling import Sampler
from recipes.bundled.settings import Settings
from recipes.bundled.student import Student
from recipes.bundled.targets import compute_targets
from recipes.bundled.training import train_student, validate_student
from recipes.bundled.training_data import (
    Vocabulary,
    build_training_data,
    merge_token_targets,
    tokenize_corpus,
)


def prepare_student(
    corpus: Corpus,
    vocabulary: Vocabulary,
    foreign_words: dict[str, float],
    settings: Settings,
    work_directory: Path,
) -> tuple[Student, TrainingData]:
    """Return an untrained student and its training data."""
    torch.set_float32_matmul_precision("high")
    token_arrays = cache_arrays(
        work_directory / "tokens.npz", partial(tokenize_corpus, corpus, vocabulary, foreign_words)
    )
    token_strings = [text.strip() for text in vocabulary.row_strings]
    text_targets, *token_targets = cache_arrays(
        work_directory / "targets.npz",
        partial(compute_targets, corpus, token_strings, settings, work_directory),
    )
    data = build_training_data(vocabulary, token_arrays, text_targets)
    clean_ids = data.tokens.ids[: data.tokens.starts[len(text_targets)]]
    token_counts = torch.bincount(clean_ids, minlength=len(token_strings)).cpu()
    torch.manual_seed(0)
    student = Student(merge_token_targets(vocabulary, *token_targets), token_counts, settings)
    return student.to(DEVICE), data


def fit_student(
    student: Student, data: TrainingData, corpus: Corpus, settings: Settings, checkpoint: Path
) -> dict[str, np.ndarray]:
    """Train `student`, print its validation metrics and return its arrays."""
    training, validation = (
        Sampler(corpus, data.targets, is_validation=split) for split in (False, True)
    )
    train_student(student, data, training, settings, checkpoint)
    metrics = validate_student(student, data, validation, settings)
    print("validation:", ", ".join(f"{name} {value:.3f}" for name, value in metrics.items()))
    return student.export_arrays()
