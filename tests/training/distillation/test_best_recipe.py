import itertools
from dataclasses import replace

import numpy as np
import pytest

import malstm
from malstm.reproduce.best import DISTILLED, UNTAUGHT, train_best
from malstm.reproduce.sources import Sources
from malstm.training.distillation import score_recipe
from malstm.training.distillation.teacher_fine_tuning import (
    FineTuningConfig,
)
from tests.training.distillation.samples import (
    SLOT_WORDS,
    generate_graded_pairs,
)


def test_best_recipe_learns_without_using_test_labels(teacher, tmp_path):
    pytest.importorskip("sklearn")
    (tmp_path / "sick").mkdir()
    (tmp_path / "sick/readme.txt").touch()
    vectors = tmp_path / "vectors.txt"
    words = ["a", "is", *itertools.chain(*SLOT_WORDS)]
    table = np.random.default_rng(0).normal(size=(len(words), 12))
    lines = (" ".join([word, *map(str, row)]) for word, row in zip(words, table, strict=True))
    vectors.write_text("\n".join(lines) + "\n")
    pairs = generate_graded_pairs(260)
    config = FineTuningConfig(epochs=12, learning_rate=4e-3)
    teacher_configs = (
        score_recipe.TeacherConfig(teacher, config),
        score_recipe.TeacherConfig(teacher, config, max_augmented_texts=60),
    )
    recipe = replace(
        DISTILLED, teachers=teacher_configs, augmented_count=100, epochs=1, steps_per_epoch=250
    )

    def train_on_sick_files(pairs):
        # The training and trial files repeat some of the test pairs, as SICK's do.
        rows_by_split = {
            "train": range(170),
            "trial": range(190, 260),
            "test_annotated": range(160, 200),
        }
        for name, rows in rows_by_split.items():
            lines = [
                f"{row}\t{pairs.a[row]}\t{pairs.b[row]}\t{pairs.scores[row]}\t{pairs.classes[row]}\n"
                for row in rows
            ]
            header = "pair_ID\tsentence_A\tsentence_B\trelatedness_score\tentailment_judgment\n"
            (tmp_path / f"sick/SICK_{name}.txt").write_text(header + "".join(lines))
        return train_best(Sources(tmp_path, vectors), 0, recipe)

    model, test = train_on_sick_files(pairs), pairs.take(range(160, 200))
    assert (model.weights.hidden_size, model.dimensions, model.scale) == (50, 50, (1, 5))
    metrics = malstm.evaluate(model, test)
    assert metrics["pearson"] > 0.9 and metrics["class_accuracy"] > 0.85
    baseline = train_best(Sources(tmp_path, vectors), 0, UNTAUGHT)
    assert malstm.evaluate(baseline, test)["pearson"] > 0.8

    scores, classes = pairs.scores.copy(), list(pairs.classes)
    scores[160:200], classes[160:200] = 5, ["wrong"] * 40
    relabeled_model = train_on_sick_files(replace(pairs, scores=scores, classes=classes))
    assert np.array_equal(relabeled_model.score(test.a, test.b), model.score(test.a, test.b))
    assert relabeled_model.classify(test.a, test.b) == model.classify(test.a, test.b)
