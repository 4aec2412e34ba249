"""`distill`: train an LSTM to reproduce the teachers' embeddings of unlabeled text."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from malstm.compute.matrices import Floats, compute_paired_distances, multiply_matrices
from malstm.errors import InputError
from malstm.heads.link import Link
from malstm.model import Model, load
from malstm.text.scripts import detect_corpus_scripts
from malstm.text.tokenizer import Tokenizer
from malstm.training.cards import render_model_card
from malstm.training.core.checkpoints import Checkpoint
from malstm.training.core.loop import Schedule, Task, Validation, find_best_epoch, fit_encoders
from malstm.training.core.neighbors import order_by_neighborhood
from malstm.training.core.optimizers import OptimizerSettings
from malstm.training.core.rehearsal import RehearsalTask, load_rehearsal_texts
from malstm.training.core.trainable_model import TrainableModel
from malstm.training.datasets.subwords import learn_pieces
from malstm.training.datasets.texts import TextSource
from malstm.training.distillation.embedding_distillation import EmbeddingDistillationTask
from malstm.training.distillation.projections import (
    PCAProjection,
    sample_rotation,
    solve_procrustes,
)
from malstm.training.distillation.sharded_corpus import ShardedCorpus, open_corpus
from malstm.training.distillation.student_initialization import (
    OUTPUT_DIMENSIONS,
    TEACHER_DIMENSIONS,
    add_tokens_from_teacher,
    initialize_student,
)
from malstm.training.distillation.teacher import (
    SHARD_SIZE,
    Teacher,
    TeacherName,
    validate_teacher_names,
)
from malstm.training.heads.link import fit_link
from malstm.training.settings import check_counts

_SAMPLE_SIZE = 100_000  # texts used to learn the vocabulary and fit the PCA
_FRESH_OPTIMIZER = OptimizerSettings("adam", 4e-3, 5.0)
_WARM_START_OPTIMIZER = OptimizerSettings("adam", 1e-3, 15.0)
_REHEARSAL_WEIGHT = 4.0


def distill(
    texts: TextSource,
    teacher: TeacherName | Sequence[TeacherName],
    *,
    start: Model | str | os.PathLike[str] | None = None,
    fresh: bool = False,
    epochs: int = 5,
    vocabulary: int = 30_000,
    seed: int = 0,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Model:
    """Distill the embeddings of sentence-transformers models, by name or path, in bounded memory.

    `texts` is a file, or an iterable of texts in which a `Path` stands for that file's texts. The
    student is `start`, by default the bundled model, with rehearsal to retain word order and
    negation; with `fresh` it is newly initialized. It gains at most `vocabulary` subword tokens.
    """
    check_counts(epochs=epochs, vocabulary=vocabulary, seed=seed)
    teacher_names = validate_teacher_names(teacher)
    base_model = _load_base_model(start, fresh=fresh)
    rng = np.random.default_rng(seed)
    optimizer = _FRESH_OPTIMIZER if fresh else _WARM_START_OPTIMIZER
    schedule = Schedule(epochs, optimizer=optimizer, decay=True, seed=seed)
    with open_corpus(texts, [Teacher(name) for name in teacher_names]) as corpus:
        sample, sample_embeddings = corpus.sample_texts(_SAMPLE_SIZE, rng)
        max_components = base_model.dimensions if base_model else OUTPUT_DIMENSIONS
        pca = PCAProjection.fit(sample_embeddings, min(TEACHER_DIMENSIONS, max_components))
        targets, subwords = pca.transform(sample_embeddings), learn_pieces(sample, vocabulary)
        encode_tokens = partial(_encode_tokens, corpus, pca)
        if base_model:
            # Aligning the targets with the current embeddings minimizes the initial loss.
            axes = solve_procrustes(targets, base_model.encode(sample))
            model = add_tokens_from_teacher(base_model, subwords, encode_tokens, axes)
        else:
            tokenizer, rotation = Tokenizer(subwords), sample_rotation(OUTPUT_DIMENSIONS, rng)
            token_targets = encode_tokens(tokenizer.get_token_strings())
            weights = initialize_student(token_targets, tokenizer.encode(sample), rotation, rng)
            model, axes = Model(tokenizer, weights), rotation[:TEACHER_DIMENSIONS]

        other_texts = [corpus.validation_texts, load_rehearsal_texts() if base_model else ()]
        student = TrainableModel(
            model, itertools.chain(corpus.iter_shards(), other_texts), tied=True
        )
        distillation_task = EmbeddingDistillationTask(corpus, student, pca, axes)
        task: Task = distillation_task
        if base_model:
            task = RehearsalTask(task, base_model, student.tokenize_texts, _REHEARSAL_WEIGHT)
        history = fit_encoders(
            student.encoders,
            task,
            schedule,
            _create_validation(distillation_task),
            Checkpoint(checkpoint, corpus.cache_key, model.fingerprint, model.link),
            "embedding distillation",
        )

    best_epoch = find_best_epoch(history)
    record = {
        "recipe": "distill",
        "teacher": ", ".join(teacher_names),
        "seed": seed,
        "rows": len(corpus),
        "scripts": detect_corpus_scripts(sample, known=base_model.scripts if base_model else ()),
        "history": history,
        "best_epoch": best_epoch,
        "validation": {"cosine_with_teacher": history[best_epoch]["validation"]},
    }
    model = replace(student.build_model(), classifier=None, cross_encoder=None, training=record)
    if not base_model:
        model = replace(model, link=_fit_link_to_cosines(model.encode(sample), targets, rng))
    return replace(model, card=render_model_card(model))


def _load_base_model(start: Model | str | os.PathLike[str] | None, *, fresh: bool) -> Model | None:
    if fresh:
        if start is not None:
            raise InputError("`fresh` (--fresh) and `start` (--model) are mutually exclusive")
        return None
    model = start if isinstance(start, Model) else load(start)
    if not (model.tied and model.weights.pooling == "gated"):
        raise InputError("expected `start` to be a tied model with gated pooling; or use --fresh")
    return model


def _encode_tokens(corpus: ShardedCorpus, pca: PCAProjection, tokens: list[str]) -> Floats:
    """Return the teachers' embedding of each token by itself, in PCA axes and mean-centered."""
    shards = itertools.batched(tokens, SHARD_SIZE, strict=False)
    embeddings = np.vstack([pca.transform(corpus.encode_shard(shard)) for shard in shards])
    return embeddings - embeddings.mean(axis=0)


def _create_validation(task: EmbeddingDistillationTask) -> Validation:
    """The metric is the mean cosine between the student's and the teachers' embeddings."""
    texts = task.corpus.validation_texts
    targets = multiply_matrices(task.pca.transform(task.corpus.encode_shard(texts)), task.axes)
    return Validation(
        "cosine", lambda: float(np.vecdot(task.student.encode_query(texts), targets).mean())
    )


def _fit_link_to_cosines(embeddings: Floats, targets: Floats, rng: np.random.Generator) -> Link:
    """Fit the link that maps distances between `embeddings` to cosines between `targets`."""
    order = order_by_neighborhood(targets, rng)  # consecutive rows give both near and far pairs
    embeddings, targets = embeddings[order], targets[order]
    distances = compute_paired_distances(embeddings[1:], embeddings[:-1])
    return fit_link(distances, np.vecdot(targets[1:], targets[:-1]).clip(0))
