import json
from dataclasses import replace

import numpy as np
import pytest

import malstm
from malstm.cli.main import main
from malstm.data.pairs import Pairs
from malstm.errors import InputError, TrainingError
from malstm.training.paper import recipe
from tests.reproduce.synthetic_data import generate_graded_pairs, write_word_vectors

TRAINING_PAIRS, VALIDATION_PAIRS, TEST_PAIRS = (
    generate_graded_pairs(300),
    generate_graded_pairs(100, 1),
    generate_graded_pairs(300, 2),
)


def train_model(rows=TRAINING_PAIRS, **options):
    defaults = {"epochs": 8, "hidden": 16, "optimiser": "adam", "learning_rate": 0.01}
    return malstm.train(
        rows, recipe="paper", **{**defaults, "validation": VALIDATION_PAIRS, **options}
    )


def compute_test_metric(model, name):
    return malstm.evaluate(model, TEST_PAIRS)[name]


def test_default_options_give_plain_model():
    model = train_model()
    assert model.tied
    assert model.classifier is None
    similarities = model.similarity_pairwise(model.encode(TEST_PAIRS.a), model.encode(TEST_PAIRS.b))
    assert model.score(TEST_PAIRS.a, TEST_PAIRS.b) == pytest.approx(4 * similarities + 1, abs=1e-5)


def test_calibration_lowers_mse_and_round_trips(tmp_path):
    rows, validation_pairs = (
        replace(pairs, scores=1 + (pairs.scores - 1) ** 2 / 4)
        for pairs in (TRAINING_PAIRS, VALIDATION_PAIRS)
    )
    plain, model = (
        train_model(rows, validation=validation_pairs, epochs=1, calibrate=calibrate)
        for calibrate in (False, True)
    )
    assert (
        malstm.evaluate(model, validation_pairs)["mse"]
        < malstm.evaluate(plain, validation_pairs)["mse"]
    )
    model.save(tmp_path / "model")
    loaded = malstm.load(tmp_path / "model")
    assert (
        loaded.score(TEST_PAIRS.a, TEST_PAIRS.b) == model.score(TEST_PAIRS.a, TEST_PAIRS.b)
    ).all()
    assert loaded.score("a dog", "a dog") == 5


def test_pretraining_helps_and_is_invariant_to_label_scale():
    first, second, small_sample = (
        generate_graded_pairs(500, 3),
        generate_graded_pairs(500, 4),
        TRAINING_PAIRS.take(range(20)),
    )
    model = train_model(small_sample, pretrain=[first, second])
    assert (
        compute_test_metric(model, "pearson")
        > compute_test_metric(train_model(small_sample), "pearson") + 0.1
    )
    rescaled = train_model(
        small_sample, pretrain=[first, replace(second, scores=(second.scores - 1) * 25)]
    )
    assert rescaled.score(TEST_PAIRS.a, TEST_PAIRS.b) == pytest.approx(
        model.score(TEST_PAIRS.a, TEST_PAIRS.b), abs=1e-3
    )


def test_validation_pairs_are_neither_pretrained_on_nor_augmented(tmp_path, monkeypatch):
    validation_pairs = Pairs(
        ["a red car", "a car", "my car"], ["no car", "one car", "a bus"], [1.5, 5, 2]
    )
    (tmp_path / "list.txt").write_text("car, automobile\n")
    augmented_inputs, augment = [], recipe.augment_pairs
    monkeypatch.setattr(
        recipe, "augment_pairs", lambda *a: augmented_inputs.append(a[0]) or augment(*a)
    )
    pretraining_pairs = Pairs(
        [*validation_pairs.b, "x", "y"], [*validation_pairs.a, "y", "z"], [1, 2, 3, 4, 5]
    )
    options = {"synonyms": tmp_path / "list.txt", "augment": 30, "pretrain": [pretraining_pairs]}
    record = train_model(validation=validation_pairs, epochs=1, **options).training
    assert (record["pretraining_rows"], record["augmented_rows"]) == (2, 30)
    assert [pairs.a for pairs in augmented_inputs] == [TRAINING_PAIRS.a]


def test_synonym_augmentation_generalizes_to_unseen_word(tmp_path):
    (tmp_path / "list.txt").write_text("car, automobile\n")
    rows = [row for row in range(len(TEST_PAIRS)) if "car" in TEST_PAIRS.a[row] + TEST_PAIRS.b[row]]
    cars = TEST_PAIRS.take(rows)
    a, b = ([text.replace("car", "automobile") for text in side] for side in (cars.a, cars.b))
    plain, augmented = (
        malstm.evaluate(train_model(synonyms=synonyms), replace(cars, a=a, b=b))["mse"]
        for synonyms in (None, tmp_path / "list.txt")
    )
    assert augmented < plain / 2


def test_refit_uses_all_rows_and_reports_metrics_from_first_fit():
    original, refitted = train_model(calibrate=True), train_model(calibrate=True, refit=True)
    assert refitted.training["rows"] == len(TRAINING_PAIRS) + len(VALIDATION_PAIRS)
    assert refitted.training["validation"] == original.training["validation"]
    assert (
        malstm.evaluate(refitted, VALIDATION_PAIRS)["mse"] < original.training["validation"]["mse"]
    )


def test_untied_encoders_differ_and_share_frozen_vectors(tmp_path):
    model = train_model(
        tied=False, pretrain=[TEST_PAIRS], vectors=write_word_vectors(tmp_path / "vectors.txt")
    )
    assert not np.allclose(model.encode_query("a dog"), model.encode_document("a dog"))
    assert (model.weights.embeddings == model.document_weights.embeddings).all()


def test_classify_outputs_class_names_and_probabilities(tmp_path, capsys):
    model = train_model(classifier=True)
    assert not model.classifier.signed
    assert compute_test_metric(model, "class_accuracy") > 0.8
    model.save(tmp_path / "model")
    command = ["classify", "--model", str(tmp_path / "model")]
    assert main([*command, "a dog sees car", "the dog sees car"]) == 0
    probability = model.class_probabilities("a dog sees car", "the dog sees car").max()
    assert capsys.readouterr().out == f"ENTAILMENT\t{probability:.4f}\n"
    (tmp_path / "p.csv").write_text(
        "\n".join(["a,b", *map("{},{}".format, TEST_PAIRS.a, TEST_PAIRS.b, strict=False)])
    )
    assert main([*command, "--pairs", str(tmp_path / "p.csv"), "--json"]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [line["label"] for line in lines] == model.classify(TEST_PAIRS.a, TEST_PAIRS.b)
    assert [sum(line["probabilities"].values()) for line in lines] == pytest.approx([1] * 300, 1e-4)


def test_classify_without_classifier_names_the_option(tmp_path, capsys):
    train_model(epochs=1).save(tmp_path / "model")
    assert main(["classify", "--model", str(tmp_path / "model"), "a", "b"]) == 1
    assert "--classifier" in capsys.readouterr().err


@pytest.mark.parametrize("optimizer", ["adadelta", "adam"])
@pytest.mark.parametrize("frozen", [False, True])
def test_excessive_learning_rate_raises_training_error(tmp_path, optimizer, frozen):
    vectors = write_word_vectors(tmp_path / "vectors.txt") if frozen else None
    with pytest.raises(TrainingError, match="training diverged"):
        train_model(learning_rate=1e6, optimiser=optimizer, vectors=vectors)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"augment": 10}, "--synonyms"),
        ({"pretrain": [Pairs(["a"], ["b"])]}, "requires graded labels"),
        ({"pretrain": [VALIDATION_PAIRS]}, "also a validation pair"),
        ({"synonyms": "no such file"}, "cannot read"),
    ],
)
def test_invalid_options_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        train_model(**options)


def test_model_records_scripts_of_training_texts():
    syllables = {code: 0xAC00 + code for code in range(ord("a"), ord("z") + 1)}
    a, b = ([text.translate(syllables) for text in side] for side in (TEST_PAIRS.a, TEST_PAIRS.b))
    model = train_model(replace(TEST_PAIRS, a=a, b=b), validation=0.3, epochs=1, refit=True)
    assert model.scripts == ("Hangul",)


def test_imbalanced_binary_labels_are_learned():
    def binarize_labels(pairs):
        return Pairs(pairs.a, pairs.b, (pairs.scores == 5).astype(float))

    rows = binarize_labels(generate_graded_pairs(700, 5))
    rows = rows.take([*np.flatnonzero(rows.scores == 0), *np.flatnonzero(rows.scores)[:20]])
    model = train_model(rows, validation=binarize_labels(VALIDATION_PAIRS))
    assert malstm.evaluate(model, binarize_labels(TEST_PAIRS))["auc"] > 0.9
