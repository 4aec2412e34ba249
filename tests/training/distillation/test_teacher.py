import numpy as np
import pytest

from malstm.cli.main import main
from malstm.data.pairs import Pairs
from malstm.heads.link import Link
from malstm.metrics.statistics import compute_pearson
from malstm.text.tokens import Tokens
from malstm.training.core.checkpoints import NO_CHECKPOINT
from malstm.training.datasets.leakage import LeakageFilter
from malstm.training.distillation.teacher import Teacher
from malstm.training.distillation.teacher_fine_tuning import (
    FineTuningConfig,
    TeacherFineTuningTask,
    fine_tune_teacher,
)
from malstm.training.distillation.trainable_teacher import TrainableTeacher
from tests.training.distillation.samples import (
    TEXTS,
    TRAINING_PAIRS,
    VALIDATION_PAIRS,
    index_examples,
)

pytestmark = pytest.mark.filterwarnings("error::FutureWarning", "error::DeprecationWarning:malstm")


def test_held_out_pair_is_not_an_in_batch_negative():
    examples = index_examples(Pairs(["q1", "q2"], ["d1", "d2"]), (0, 1))
    vectors = np.random.default_rng(0).random((4, 3), np.float32)

    def compute_first_loss(leakage_filter):
        task = TeacherFineTuningTask(examples, Link(25.0), None, leakage_filter, FineTuningConfig())
        return next(task.iter_batches(np.random.default_rng(0))).loss(vectors)[0]

    assert compute_first_loss(LeakageFilter([])) > 0.1
    assert compute_first_loss(LeakageFilter([Pairs(["d2", "q2"], ["q1", "d1"])])) == 0


def test_trainable_teacher_matches_sentence_transformers(teacher):
    texts = [*TEXTS[:20], "a cat is not " * 12]  # one long text is padded apart from the rest
    trainable, order = TrainableTeacher(Teacher(teacher), texts), [20, 3, 3, *range(20)]
    vectors = trainable.forward(Tokens.from_sequences([[index] for index in order]))[0]
    expected = Teacher(teacher).network.encode(texts, normalize_embeddings=True)[order]
    np.testing.assert_allclose(vectors, expected, atol=5e-3)


def test_fine_tuning_improves_teacher_correlation(teacher):
    examples = index_examples(TRAINING_PAIRS, (1, 5), ["other", "same"])
    config = FineTuningConfig(epochs=30, learning_rate=4e-3, batch_size=70)
    fine_tuned = fine_tune_teacher(
        Teacher(teacher), examples, LeakageFilter([]), config, NO_CHECKPOINT
    )

    def correlate_with_labels(teacher):
        distances = np.abs(
            teacher.encode(VALIDATION_PAIRS.a) - teacher.encode(VALIDATION_PAIRS.b)
        ).sum(axis=1)
        return compute_pearson(
            fine_tuned.link.compute_similarity(distances), VALIDATION_PAIRS.scores
        )

    assert correlate_with_labels(fine_tuned.teacher) > max(
        0.9, correlate_with_labels(Teacher(teacher)) + 0.1
    )


@pytest.mark.parametrize("quiet", [True, False])
def test_distill_shows_library_progress_bars_unless_quiet(
    quiet, teacher, tmp_path, monkeypatch, capsys
):
    import sentence_transformers
    from huggingface_hub.utils import are_progress_bars_disabled

    load_network, hub_bars_disabled = sentence_transformers.SentenceTransformer, []

    def record_and_load(name):
        hub_bars_disabled.append(are_progress_bars_disabled())
        return load_network(name)

    monkeypatch.setattr(sentence_transformers, "SentenceTransformer", record_and_load)
    monkeypatch.setenv("MALSTM_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    lines = (f"{first} and {second}" for first in TEXTS for second in TEXTS[:3])
    (tmp_path / "texts.txt").write_text("\n".join(lines))
    command = ["distill", "texts.txt", "--teacher", teacher, "--out", "model", "--fresh"]
    assert main([*command, "--epochs", "1", *["--quiet"] * quiet]) == 0
    error_output = capsys.readouterr().err
    assert error_output == "" if quiet else "Loading weights" in error_output
    assert hub_bars_disabled == [quiet]
    assert not are_progress_bars_disabled()
