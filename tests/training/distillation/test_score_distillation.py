import logging
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import malstm
from malstm.compute.matrices import normalize_l2
from malstm.data.pairs import Pairs
from malstm.errors import InputError
from malstm.heads.link import Link
from malstm.metrics.statistics import compute_pearson
from malstm.text.rules import compute_text_key
from malstm.text.tokens import Tokens
from malstm.training.augmentation.corpus import build_augmented_corpus
from malstm.training.core import loop
from malstm.training.core.neighbors import find_nearest_neighbors
from malstm.training.core.optimizers import Optimizer
from malstm.training.datasets.leakage import LeakageFilter
from malstm.training.distillation import score_recipe
from malstm.training.distillation.classification_head import ClassificationHead
from malstm.training.distillation.extrapolation import extrapolate_embeddings
from malstm.training.distillation.projections import sample_rotation
from malstm.training.distillation.score_distillation import (
    BatchComposition,
    DistillationDataset,
    ScoreDistillationTask,
    TeacherOutputs,
)
from malstm.training.distillation.teacher import Teacher
from malstm.training.objectives.registry import get_objective
from malstm.training.settings import Settings
from tests.training.distillation.samples import (
    SLOT_VALUES,
    TEXTS,
    TRAINING_PAIRS,
    VALIDATION_PAIRS,
    index_examples,
)


def run_distillation(
    initial_model, rows=TRAINING_PAIRS, validation_pairs=VALIDATION_PAIRS, **options
):
    scale = get_objective(rows).resolve_scale([rows])
    return score_recipe.distill_scores(
        initial_model, rows, validation_pairs, scale, Settings(**options)
    )


def test_teacher_outputs_for_held_out_pairs_do_not_affect_gradients():
    examples = index_examples(TRAINING_PAIRS, (1, 5), ["other", "same"])
    rng = np.random.default_rng(0)
    leakage_filter = LeakageFilter([VALIDATION_PAIRS])
    corpus = build_augmented_corpus(examples, (), {}, leakage_filter, 20, 0)
    teacher_embeddings = rng.normal(size=(len(corpus.texts), 8)).astype(np.float16)
    teacher_outputs = TeacherOutputs(
        teacher_embeddings, Link(8.0, 2.0), ClassificationHead(8, 2, 1.0, 1.0, rng)
    )
    keys = list(map(compute_text_key, corpus.texts))
    held_out_keys = {
        frozenset(map(compute_text_key, pair))
        for pair in zip(VALIDATION_PAIRS.a, VALIDATION_PAIRS.b, strict=True)
    }
    is_held_out = np.array([[frozenset((a, b)) in held_out_keys for b in keys] for a in keys])

    class PerturbedDataset(DistillationDataset):
        def compute_similarities(self, texts):
            perturbation = 9 * is_held_out[np.ix_(texts, texts)].astype(np.float32)
            return super().compute_similarities(texts) + perturbation

        def compute_class_probabilities(self, first, second):
            perturbation = is_held_out[first, second, None].astype(np.float32)
            return super().compute_class_probabilities(first, second) + perturbation

    def compute_gradients(dataset_type, leakage_filter):
        head = ClassificationHead(4, 2, 1.0, 1.0, np.random.default_rng(0))
        tokens = Tokens.from_sequences([[0]] * len(keys))
        task = ScoreDistillationTask(
            dataset_type(examples, corpus, [teacher_outputs], leakage_filter),
            tokens,
            Link(),
            head,
            BatchComposition(),
            9,
        )
        vectors = np.random.default_rng(0).random((BatchComposition().text_count, 4), np.float32)
        return np.array(
            [batch.loss(vectors)[1] for batch in task.iter_batches(np.random.default_rng(0))]
        )

    assert np.array_equal(
        compute_gradients(PerturbedDataset, leakage_filter),
        compute_gradients(DistillationDataset, leakage_filter),
    )
    assert not np.allclose(
        compute_gradients(PerturbedDataset, LeakageFilter([])),
        compute_gradients(DistillationDataset, LeakageFilter([])),
    )


def test_classification_head_gradients_match_pytorch():
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    head = ClassificationHead(5, 3, 0.5, 2.0, rng)
    u, v, weights = (rng.random(shape, np.float32) for shape in ((7, 5), (7, 5), 7))
    targets = rng.dirichlet([1, 1, 1], 7).astype(np.float32)
    loss, *actual = head.compute_loss(u, v, targets, weights)

    leaves = [torch.tensor(x, requires_grad=True) for x in (u, v, *head.parameters.values())]
    a, b, first, second = (2 * leaf for leaf in leaves)
    hidden = (torch.hstack([(a - b).abs(), a * b, a - b]) @ first[:-1] + first[-1]).relu()
    losses = torch.nn.functional.cross_entropy(
        hidden @ second[:-1] + second[-1], torch.tensor(targets), reduction="none"
    )
    (total := losses @ torch.tensor(weights)).backward()
    assert loss == pytest.approx(total.item(), rel=1e-5)
    actual += [head.gradients[name].values for name in head.parameters]
    for gradient, leaf in zip(actual, leaves, strict=True):
        np.testing.assert_allclose(gradient, leaf.grad, atol=1e-4)


def test_nearest_neighbors_match_scikit_learn():
    neighbors = pytest.importorskip("sklearn.neighbors")
    vectors = np.random.default_rng(0).normal(size=(90, 6)).astype(np.float32)
    search = neighbors.NearestNeighbors(n_neighbors=5, metric="cosine").fit(vectors)
    assert np.array_equal(find_nearest_neighbors(vectors, 5), search.kneighbors(vectors)[1])


def test_extrapolation_recovers_rotated_teacher():
    pytest.importorskip("sklearn")
    rng = np.random.default_rng(0)
    sources = np.concatenate([np.arange(50), rng.integers(50, size=950)])
    fast = normalize_l2(rng.normal(size=(1000, 8)))
    slow = (fast @ sample_rotation(8, rng)).astype(np.float16)
    extended = extrapolate_embeddings(slow[:600], fast.astype(np.float16), sources)
    assert np.array_equal(extended[:600], slow[:600])
    np.testing.assert_allclose(extended, slow, atol=0.02)


PAIRS_BY_LABEL_TYPE = {
    "graded": TRAINING_PAIRS,
    "binary": Pairs(TRAINING_PAIRS.a, TRAINING_PAIRS.b, TRAINING_PAIRS.scores > 3),
    "classes": replace(TRAINING_PAIRS, scores=None),
    "positive": Pairs(TEXTS[::2], TEXTS[1::2]),
    "triplets": Pairs(TEXTS[::3], TEXTS[1::3], negatives=TEXTS[:1:-3]),
    "categories": Pairs(
        TEXTS, [verb for _, verb, _ in SLOT_VALUES[1:]] + ["singleton"], categorised=True
    ),
}


@pytest.mark.parametrize("label_type", PAIRS_BY_LABEL_TYPE)
def test_distillation_supports_every_label_type(label_type, teacher, initial_model):
    rows = PAIRS_BY_LABEL_TYPE[label_type].take(range(len(PAIRS_BY_LABEL_TYPE[label_type]))[-40:])
    assert rows.shape == label_type
    model = run_distillation(initial_model, rows, rows.take([0, 1]), teacher=teacher)
    assert model.fingerprint != initial_model.fingerprint
    assert np.isfinite(model.encode(TEXTS)).all()


def test_second_run_reuses_teacher_embeddings(teacher, initial_model, tmp_path, monkeypatch):
    (tmp_path / "unlabeled.txt").write_text("Snow is falling\n\nRain is falling\n")
    settings = {"teacher": [teacher, teacher], "unlabelled": tmp_path / "unlabeled.txt"}
    encoded_texts, encode = [], Teacher.encode
    monkeypatch.setattr(
        Teacher, "encode", lambda self, texts: encoded_texts.extend(texts) or encode(self, texts)
    )

    def run_recipe():
        encoded_texts.clear()
        return run_distillation(initial_model, checkpoint=tmp_path, **settings).fingerprint

    first = run_recipe()
    assert "Snow is falling" in encoded_texts
    assert run_recipe() == first
    assert "Snow is falling" not in encoded_texts


def test_interrupted_fine_tuning_resumes_unless_teacher_changed(
    teacher, initial_model, tmp_path, monkeypatch, caplog
):
    copy, step = shutil.copytree(teacher, tmp_path / "teacher"), Optimizer.step
    run_recipe = partial(
        run_distillation, initial_model, TRAINING_PAIRS.take(range(40)), teacher=copy
    )
    expected = run_recipe().fingerprint

    def step_or_interrupt(self, *arguments):
        if self.steps == 3:  # in the teacher's second epoch
            raise KeyboardInterrupt
        return step(self, *arguments)

    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Optimizer, "step", step_or_interrupt)
        run_recipe(checkpoint=tmp_path)
    caplog.set_level(logging.INFO, "malstm")
    assert run_recipe(checkpoint=tmp_path).fingerprint == expected
    assert "Resuming teacher fine-tuning after epoch 1" in caplog.text
    caplog.clear()
    network = Teacher(teacher).network
    for tensor in network.parameters():
        tensor.data *= 2
    network.save(str(copy))
    assert run_recipe(checkpoint=tmp_path).fingerprint != expected
    assert "Resuming" not in caplog.text


def test_train_accepts_teacher(teacher, initial_model):
    rows = replace(TRAINING_PAIRS, classes=None)
    model = malstm.train(rows, start=initial_model, teacher=teacher, validation=VALIDATION_PAIRS)
    scores = model.score(VALIDATION_PAIRS.a, VALIDATION_PAIRS.b)
    assert compute_pearson(scores, VALIDATION_PAIRS.scores) > 0.8
    assert model.training["teacher"] == teacher


def test_invalid_input_raises_input_error(teacher, initial_model, tmp_path):
    untied = replace(initial_model, document_weights=initial_model.weights)
    for model, validation_pairs, name, message in [
        (untied, VALIDATION_PAIRS, teacher, "tied"),
        (initial_model, TRAINING_PAIRS, teacher, "nothing to distill"),
        (initial_model, VALIDATION_PAIRS, tmp_path, "cannot load the teacher"),
    ]:
        with pytest.raises(InputError, match=message):
            run_distillation(model, TRAINING_PAIRS, validation_pairs, teacher=name)


def test_static_embedding_teacher_is_rejected(teacher, initial_model, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    table = StaticEmbedding(Teacher(teacher).network.tokenizer, embedding_dim=4)
    SentenceTransformer(modules=[table]).save(str(tmp_path))
    with pytest.raises(InputError, match="expected a transformer"):
        run_distillation(initial_model, teacher=tmp_path)
