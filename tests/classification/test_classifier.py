import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import malstm
from malstm.classification import examples, regression
from malstm.errors import InputError, StorageError
from malstm.filesystem.manifests import write_config
from tests.support import make_random_model

ROOT = Path(__file__).parents[2]
TICKETS = malstm.read_pairs(ROOT / "examples" / "tickets.csv")
FORMAT_1 = ROOT / "tests" / "saved" / "classifier-1"
QUERIES = {
    "where is my parcel now": "track_order",
    "i forgot my pasword": "reset_password",
    "please cancel the order": "cancel_order",
    "我的密码忘了": "reset_password",
}
UNRELATED = ["Who painted the Mona Lisa?", "tides and the moon", "长城有多长", "zzzz qqqq", "", " "]


@pytest.fixture(scope="module")
def classifier():
    return malstm.train_classifier(TICKETS.a, TICKETS.b)


def test_predicts_new_texts_and_abstains_on_unrelated_ones(classifier):
    assert classifier.predict_labels(list(QUERIES)) == list(QUERIES.values())
    assert classifier.predict_labels(UNRELATED) == [None] * len(UNRELATED)
    assert set(classifier.predict_labels(UNRELATED, threshold=0)) <= set(TICKETS.b)
    assert classifier.predict_labels("please cancel the order") == "cancel_order"
    assert classifier.predict_labels([]) == []
    assert classifier.predict_probabilities([]).shape == (0, 6)


def test_prediction_is_independent_of_batch(classifier):
    texts = [*QUERIES, *UNRELATED]
    probabilities = classifier.predict_probabilities(texts)
    expected = [classifier.predict_probabilities(text) for text in texts]
    np.testing.assert_allclose(probabilities, expected, atol=1e-3)
    assert probabilities.min() >= 0 and probabilities.sum(axis=1).max() <= 1 + 1e-9


def test_row_order_and_repeats_have_no_effect(classifier):
    shuffled = TICKETS.take([*np.random.default_rng(0).permutation(len(TICKETS)), 0, 0, 1])
    other = malstm.train_classifier(shuffled.a, shuffled.b)
    np.testing.assert_array_equal(
        other.predict_probabilities(list(QUERIES)), classifier.predict_probabilities(list(QUERIES))
    )


def test_large_class_does_not_take_queries_of_small_neighbor():
    items = ["order", "parcel", "package", "delivery", "shoes", "jacket", "lamp", "book", "phone"]
    openings = ["", "hello, ", "please ", "can you ", "I want to ", "help me ", "how do I "]
    large = [
        f"{opening}{verb} my {item}"
        for opening in openings
        for verb in ("track", "locate", "find", "follow", "check on")
        for item in items
    ]
    small = ["cancel my order", "please stop my parcel", "I want to cancel the purchase"]
    classifier = malstm.train_classifier(large + small, [0] * len(large) + [1] * len(small))
    queries = [f"{opening}cancel my {item}" for opening in openings for item in items[1:]]
    assert np.mean(classifier.predict_labels(queries, threshold=0)) >= 0.9
    assert not any(classifier.predict_labels([f"track the {item}" for item in items], threshold=0))


def test_out_of_scope_examples_make_similar_texts_abstain():
    negatives = ["How do I create an account?", "I want to open a new account", "sign me up"]
    classifier = malstm.train_classifier(TICKETS.a + negatives, TICKETS.b + [None] * 3)
    assert classifier.classes == tuple(sorted(set(TICKETS.b)))
    assert classifier.predict_labels("how can I create a new account") is None
    assert classifier.predict_labels("how can I create a new account", 0) in classifier.classes
    assert classifier.predict_labels(list(QUERIES)) == list(QUERIES.values())


@pytest.mark.parametrize("labels", [np.array([7, 3]), [True, False], ["1", "02"], [7.0, 3.0]])
def test_labels_keep_their_values_with_one_example_each(labels, tmp_path):
    texts = ["the man is approved", "会员怎么"]
    malstm.train_classifier(texts, labels, make_random_model(tied=False)).save(tmp_path / "saved")
    predicted = malstm.TextClassifier.load(tmp_path / "saved").predict_labels(texts, threshold=0)
    assert predicted == list(labels)
    assert {type(label) for label in predicted} in ({int}, {bool}, {str})


def test_texts_without_terms_can_be_classified():
    classifier = malstm.train_classifier(["?!", ":-)"], [0, 1])
    assert classifier.predict_labels(["?!", ":-)"], threshold=0) == [0, 1]


def test_examples_beyond_one_gram_matrix_are_all_used(monkeypatch):
    monkeypatch.setattr(regression, "MAX_GRAM_ROWS", 24)
    classifier = malstm.train_classifier(TICKETS.a, TICKETS.b)
    assert np.abs(classifier.regression.coefficients).sum(axis=1).min() > 0
    assert classifier.evaluate(TICKETS.a, TICKETS.b)["accuracy"] >= 0.9


def test_evaluate_counts_correct_refusal(classifier):
    texts = [*QUERIES, UNRELATED[0], "I forgot my password"]
    metrics = classifier.evaluate(texts, [*QUERIES.values(), None, "refund"])
    assert metrics == {
        "rows": 6,
        "threshold": 0.5,
        "accuracy": 0.8,
        "balanced_accuracy": 0.75,
        "coverage": 1.0,
        "precision": 0.8,
        "out_of_scope_recall": 1.0,
    }
    with pytest.raises(InputError, match="'typo' at position 0 is not a class"):
        classifier.evaluate(["a"], ["typo"])


def test_conflicting_labels_are_reported(caplog):
    malstm.train_classifier(["Same text", "same text!", "other"], ["a", "b", "b"])
    assert "more than one label" in caplog.text


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        ([], [], "at least 2 distinct labels, got 0"),
        (["a", "b"], ["x", None], "at least 2 distinct labels, got 1"),
        (["a", "b"], ["x"], "a label for each of 2 texts, got 1"),
        ("ab", ["x", "y"], "got one string"),
        (["a", "b"], "xy", "flat sequence of `labels`"),
        (["a", "b"], None, "flat sequence of `labels`"),
        (["a", None], ["x", "y"], "string at position 1"),
        (["a", " "], ["x", "y"], "position 1 is blank"),
        (["a", "b"], ["x", float("nan")], "label at position 1"),
        (["a", "b"], ["x", ""], "label at position 1"),
        (["a", "b"], [0.5, 1], "label at position 0"),
        (["a", "b"], [["x"], ["y"]], "label at position 0"),
        (["a", "b"], ["x", 1], "all strings or all integers"),
        (["a"] * 11, [0, 1] * 5 + [0], "the limits are 10 examples"),
    ],
)
def test_invalid_examples_are_rejected(texts, labels, message, monkeypatch):
    monkeypatch.setattr(examples, "MAX_EXAMPLES", 10)
    with pytest.raises(InputError, match=message):
        malstm.train_classifier(texts, labels)


@pytest.mark.parametrize("threshold", [-0.1, 2, float("nan"), "0.5"])
def test_invalid_threshold_is_rejected(classifier, threshold):
    with pytest.raises(InputError, match="from 0 to 1"):
        classifier.predict_labels(["a"], threshold=threshold)


def test_save_and_load_preserve_predictions(classifier, tmp_path):
    replace(classifier, threshold=0.7).save(tmp_path / "saved")
    loaded = malstm.TextClassifier.load(tmp_path / "saved")
    assert (loaded.threshold, loaded.validation) == (0.7, classifier.validation)
    np.testing.assert_allclose(
        loaded.predict_probabilities(TICKETS.a), classifier.predict_probabilities(TICKETS.a), 1e-4
    )
    (tmp_path / "notes.txt").write_text("kept")
    with pytest.raises(StorageError):
        classifier.save(tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "kept"


def test_format_1_gives_its_recorded_results():
    expected = json.loads((FORMAT_1 / "results.json").read_bytes())
    classifier = malstm.TextClassifier.load(FORMAT_1 / "classifier")
    assert classifier.predict_labels(expected["texts"]) == expected["labels"]
    np.testing.assert_allclose(
        classifier.predict_probabilities(expected["texts"]), expected["probabilities"], atol=1e-3
    )


@pytest.fixture
def saved_directory(tmp_path):
    return shutil.copytree(FORMAT_1 / "classifier", tmp_path / "classifier")


@pytest.mark.parametrize("name", ["classifier.safetensors", "model/model.safetensors"])
def test_corrupt_file_is_rejected(saved_directory, name):
    content = bytearray((saved_directory / name).read_bytes())
    content[-3] ^= 1
    (saved_directory / name).write_bytes(content)
    with pytest.raises(StorageError, match="corrupt"):
        malstm.TextClassifier.load(saved_directory)


@pytest.mark.parametrize(
    ("change", "message"), [({"threshold": 0.1}, "checksum"), ({"format_version": 2}, "Upgrade")]
)
def test_changed_config_is_rejected(saved_directory, change, message):
    path = saved_directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change))
    with pytest.raises(StorageError, match=message):
        malstm.TextClassifier.load(saved_directory)


def test_inconsistent_tensors_with_valid_checksums_are_rejected(saved_directory):
    path = saved_directory / "classifier.safetensors"
    tensors = safetensors.numpy.load_file(path)
    config = json.loads((saved_directory / "config.json").read_bytes())
    changes = [{name: tensor[:-1]} for name, tensor in tensors.items()]
    for change in [*changes, {"posting_examples": tensors["posting_examples"] + 1000}]:
        safetensors.numpy.save_file(tensors | change, path)
        write_config(saved_directory, config, config["crc32"])
        with pytest.raises(StorageError, match="corrupt: expected"):
            malstm.TextClassifier.load(saved_directory)
