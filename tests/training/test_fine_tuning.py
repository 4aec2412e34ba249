import csv
import json
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import malstm
from malstm.cli.main import main
from malstm.errors import InputError
from malstm.training.heads.thresholds import choose_threshold, compensate_contraction
from tests.support import make_random_model

ROOT = Path(__file__).parents[2]
RNG = np.random.default_rng(0)
# Invented words, unknown to the bundled model: each topic has two synonyms.
TOPICS = ["zorp blick", "quand fesh", "mivel trosk", "dweep yarl", "krunt ovish", "plome stagg"]
TEMPLATES = ["I need my {}", "where is the {}", "help with {} please", "{} again", "a {} question"]
SUFFIXES = ["", " today", " at home", " for work", " in the app", " this week"]


def sample_texts(count, synonym_index=None):
    """Return random texts and their topic indices."""
    topics = RNG.integers(len(TOPICS), size=count)
    return [sample_topic_text(topic, synonym_index) for topic in topics], topics


def sample_topic_text(topic, synonym_index=None):
    word = TOPICS[topic].split()[RNG.integers(2) if synonym_index is None else synonym_index]
    return str(RNG.choice(TEMPLATES)).format(word) + str(RNG.choice(SUFFIXES))


def make_binary_pairs(count):
    a, topics = sample_texts(count, synonym_index=0)
    labels = RNG.integers(2, size=count)
    second_topics = np.where(labels, topics, (topics + RNG.integers(1, 6, count)) % 6)
    return malstm.Pairs(a, [sample_topic_text(topic, 1) for topic in second_topics], labels)


def make_pairs(label_type):
    a, topics = sample_texts(400, synonym_index=0)
    b = [sample_topic_text(topic, 1) for topic in topics]
    pairs = make_binary_pairs(400)
    return {
        "binary": pairs,
        "graded": replace(pairs, scores=pairs.scores * 3 + RNG.uniform(1, 2, 400)),
        "classes": replace(pairs, scores=None, classes=[str(int(s) + 7) for s in pairs.scores]),
        "positive": malstm.Pairs(a, b, np.ones(400)),
        "triplets": malstm.Pairs(
            a, b, negatives=[sample_topic_text((t + 1) % 6, 1) for t in topics]
        ),
        "categories": malstm.Pairs(
            a + b, [TOPICS[t] for t in [*topics, *topics]], categorised=True
        ),
    }[label_type]


@pytest.mark.parametrize("label_type", ["binary", "graded", "classes", "positive", "triplets"])
def test_each_label_type_learns_domain_synonyms(label_type, caplog):
    test_pairs = make_binary_pairs(300)
    with caplog.at_level(logging.INFO, "malstm"):
        model = malstm.train(make_pairs(label_type))
    assert model.training["shape"] == label_type
    assert "Understood" in caplog.text
    assert "95% interval" in caplog.text
    assert " zorp" in model.tokenizer.pieces
    if label_type == "classes":
        assert (
            np.mean(
                np.array(model.classify(test_pairs.a, test_pairs.b), int) == test_pairs.scores + 7
            )
            > 0.9
        )
    else:
        assert malstm.evaluate(malstm.load(), test_pairs)["auc"] < 0.65
        assert malstm.evaluate(model, test_pairs)["auc"] > 0.9


def test_categories_are_separated_by_threshold():
    pairs = make_pairs("categories")
    model = malstm.train(pairs)
    assert model.training["validation"]["accuracy"] > 0.95
    assert model.score("I need my zorp", "zorp again") > model.threshold
    assert model.score("I need my zorp", "I need my dweep") < model.threshold


def test_binary_labels_give_probabilities_and_saved_threshold(tmp_path):
    noisy = make_binary_pairs(1500)
    noisy.scores[::5] = 1 - noisy.scores[::5]
    malstm.train(noisy).save(tmp_path / "model")
    model, test_pairs = malstm.load(tmp_path / "model"), make_binary_pairs(300)
    scores = model.score(test_pairs.a, test_pairs.b)
    assert scores[test_pairs.scores == 1].mean() == pytest.approx(0.8, abs=0.1)
    assert scores[test_pairs.scores == 0].mean() == pytest.approx(0.2, abs=0.1)
    assert np.mean((scores >= model.threshold) == test_pairs.scores) > 0.9


def test_choose_threshold_reaches_precision(caplog):
    scores, truth = np.arange(10, 0, -1) / 10, np.array([1, 1, 1, 0, 1, 1, 0, 0, 1, 0])
    assert choose_threshold(scores, truth, 0.99) == pytest.approx(0.75)
    assert choose_threshold(scores, truth, 0.8) == pytest.approx(0.45)
    choose_threshold(scores, 1 - truth, 0.9)
    assert "No threshold gives a precision of 0.9" in caplog.text


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, 5), (1, 5), (-100, 100)])
def test_scores_are_in_label_units(low, high):
    pairs = malstm.read_pairs(ROOT / "examples/pairs.csv")
    pairs = replace(pairs, scores=low + (pairs.scores - 1) / 4 * (high - low))
    model = malstm.train(pairs, epochs=1)
    assert model.scale == (low, high)
    assert model.score("the same", "the same") == high
    assert np.abs(model.score(pairs.a, pairs.b) - pairs.scores).mean() < 0.2 * (high - low)


def test_small_dataset_preserves_negation_and_word_order():
    with (ROOT / "benchmarks/contrasts_dev.tsv").open(encoding="utf-8") as file:
        _, a, b, c = zip(*list(csv.reader(file, delimiter="\t", quoting=3))[1:], strict=True)
    triplets = malstm.Pairs(list(a), list(b), negatives=list(c))
    before, after = malstm.load(), malstm.train(make_pairs("binary"))
    assert after.training["improved"]
    accuracies = [malstm.evaluate(model, triplets)["accuracy"] for model in (before, after)]
    assert accuracies[1] > accuracies[0] - 0.04


def test_initial_weights_are_kept_without_improvement(caplog):
    texts = ["a red car", "the sea is calm", "prices rose", "我爱你", "open the door", "it rains"]
    easy = malstm.Pairs(texts * 2, texts + texts[1:] + texts[:1], np.repeat([1, 0], 6))
    model = malstm.train(easy)
    assert model.fingerprint == malstm.load().fingerprint
    assert "did not beat the starting model" in caplog.text


def test_small_sorted_dataset_is_marked_uncertain(caplog):
    pairs = make_binary_pairs(40)
    model = malstm.train(pairs.take(np.argsort(pairs.scores)))
    assert model.training["comparison"]["uncertain"]
    assert model.training["validation"]["auc"] is not None
    assert "uncertain" in caplog.text


def test_untied_fine_tuning_trains_two_encoders():
    model = malstm.train(make_pairs("positive"), tied=False)
    assert not np.allclose(model.encode_query("zorp"), model.encode_document("zorp"), atol=1e-3)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", "b", 1.0), ("c", "d", float("nan")), ("e", "f", 2.0)], "label"),
        ([("a", "b", 1.0), ("c", "d", 2.0)], "at least 4"),
        ([(f"a {n}", f"b {n}", 0) for n in range(20)], "every label is 0"),
        (malstm.Pairs(TEMPLATES, TEMPLATES, [1, 2, 3, 4, 999]), "label 999 lies far"),
        (malstm.Pairs(TEMPLATES, TEMPLATES, [0, 1, 1, 0, 999]), "label 999 lies far"),
        (malstm.Pairs(TOPICS * 2, TOPICS * 2, classes=list("abcdefghijkl")), "same class name"),
        ([("a", "b", 1.0), ("c", "word." * 60_000, 2.0)], "position 1 has 300,000"),
    ],
)
def test_invalid_training_data_is_rejected(rows, message):
    with pytest.raises(InputError, match=message):
        malstm.train(rows)


def test_rare_label_is_in_both_splits_and_unrelated_texts_score_low():
    pairs = malstm.read_pairs(ROOT / "examples/pairs.csv")
    rows = np.argsort(pairs.scores)[[0, 1, *range(200, 300)]]
    rare = replace(pairs.take(rows), scores=np.array([0, 0] + [1] * 100))
    model = malstm.train(rare, epochs=1)
    assert model.training["validation"]["auc"] is not None
    assert model.score("The parcel is late", "I like green tea") < model.threshold
    with pytest.raises(InputError, match="only one row has the label 0"):
        malstm.train(rare.take(range(1, 102)))


def test_small_faq_keeps_threshold():
    assert malstm.train(ROOT / "examples/faq.csv", epochs=1).threshold == malstm.load().threshold


def test_inverted_labels_are_rejected():
    pairs = malstm.read_pairs(ROOT / "examples/pairs.csv")
    with pytest.raises(InputError, match="--classes"):
        malstm.train(replace(pairs, scores=6 - pairs.scores))


def test_validation_rows_are_excluded_from_training():
    pairs = malstm.read_pairs(ROOT / "examples/pairs.csv")
    swapped = replace(pairs, a=pairs.b, b=pairs.a).take(range(100))
    assert malstm.train(pairs, validation=swapped, epochs=1).training["rows"] == 200


@pytest.mark.parametrize("categories", [["same"] * 8, list("abcdefgh")])
def test_degenerate_categories_are_rejected(categories):
    with pytest.raises(InputError, match="two or more categories"):
        malstm.train(malstm.Pairs(list("12345678"), categories, categorised=True))


def test_class_labels_require_classifier():
    with pytest.raises(InputError, match="--no-classifier"):
        malstm.train(make_pairs("classes"), classifier=False)


def test_constant_class_column_is_skipped():
    model = malstm.train(replace(make_binary_pairs(40), classes=["checked"] * 40), epochs=1)
    assert model.classifier is None


def test_tiny_dataset_is_calibrated_on_all_rows():
    pairs = malstm.read_pairs(ROOT / "examples/pairs.csv").take(range(0, 300, 19))
    # The weights are unchanged, so the scores must not depend on the split.
    first_model, second_model = (
        malstm.train(pairs, seed=s, epochs=1, learning_rate=1e-12) for s in (0, 1)
    )
    assert first_model.score(pairs.a, pairs.b) == pytest.approx(
        second_model.score(pairs.a, pairs.b), abs=0.3
    )


def test_calibration_preserves_threshold_distance():
    texts = [f"parcel number {n} is late" for n in range(12)]
    model = malstm.train(malstm.Pairs(texts, texts, np.arange(12) % 5 + 1), epochs=1)
    before = malstm.load()
    assert model.score_to_distance(model.duplicate_threshold) == pytest.approx(
        before.score_to_distance(before.duplicate_threshold), rel=1e-3
    )


@pytest.mark.parametrize("label_type", ["positive", "triplets", "categories", "classes"])
def test_labels_without_refusals_keep_threshold(label_type):
    model = malstm.train(make_pairs(label_type), epochs=2)
    assert model.training["improved"]
    assert model.threshold == malstm.load().threshold


@pytest.mark.parametrize("label_type", ["positive", "triplets", "categories"])
def test_threshold_is_fitted_for_precision_or_when_absent(label_type):
    pairs, initial_model = make_pairs(label_type), malstm.load()
    loose, strict = (malstm.train(pairs, epochs=1, precision=p) for p in (0.01, 0.999))
    assert loose.threshold < strict.threshold
    assert malstm.train(pairs, epochs=1, start=replace(initial_model, threshold=None)).threshold


@pytest.mark.parametrize("tied", [True, False])
def test_faq_training_preserves_match_accuracy(public_data, tied):
    cases = public_data.parent / "cases"
    faq = malstm.read_pairs(cases / "faq.csv")
    with (cases / "queries.tsv").open(encoding="utf-8") as file:
        _, texts, questions = zip(
            *list(csv.reader(file, delimiter="\t", quoting=3))[1:], strict=True
        )
    queries, known = malstm.Pairs(list(texts), list(questions)), malstm.Pairs(faq.a, faq.a)
    before, after = (
        malstm.evaluate(model, queries, known=known)
        for model in (malstm.load(), malstm.train(faq, validation=0.5, tied=tied))
    )
    assert after["in_scope_accuracy"] > before["in_scope_accuracy"] - 0.03
    assert after["accuracy"] > before["accuracy"] - 0.03


@pytest.mark.parametrize(
    ("label_type", "key"),
    [("positive", "mrr"), ("categories", "accuracy"), ("graded", "spearman"), ("binary", "auc")],
)
def test_comparison_and_validation_report_same_metric(label_type, key):
    record = malstm.train(make_pairs(label_type), epochs=1).training
    assert record["improved"]
    assert record["validation"][key] == pytest.approx(record["comparison"]["after"], abs=1e-6)


def test_initial_model_encodes_each_list_of_texts_once(monkeypatch):
    initial_model, calls, encode = malstm.load(), [], malstm.Model.encode

    def record_call(model, texts, **options):
        if model is initial_model:
            calls.append(tuple(texts))
        return encode(model, texts, **options)

    monkeypatch.setattr(malstm.Model, "encode", record_call)
    malstm.train(make_pairs("binary"), start=initial_model, epochs=1)
    assert len(calls) == len(set(calls)) > 0


def test_train_command_requires_overwrite_before_reading_input(tmp_path, capsys):
    output_directory = tmp_path / "model"
    malstm.load().save(output_directory)
    options = ["--out", str(output_directory), "--epochs", "1", "--json"]
    assert main(["train", str(tmp_path / "missing.csv"), *options]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert malstm.load(output_directory).scale == malstm.load().scale
    assert main(["train", str(ROOT / "examples/pairs.csv"), *options, "--overwrite"]) == 0
    model = malstm.load(output_directory)
    assert (model.scale, model.training["validation"]) == (
        (1, 5),
        json.loads(capsys.readouterr().out),
    )


def test_fine_tuning_records_new_script():
    to_hangul = {ord("a") + offset: 0xAC00 + 28 * offset for offset in range(26)}
    pairs = make_binary_pairs(400)
    a, b = ([text.translate(to_hangul) for text in texts] for texts in (pairs.a, pairs.b))
    model = malstm.train(replace(pairs, a=a, b=b))
    assert set(model.scripts) == {"Hangul", *malstm.load().scripts}
    assert model.training["validation"]["auc"] == pytest.approx(
        model.training["comparison"]["after"]
    )


@pytest.mark.parametrize(("factor", "expected_ratio"), [(0.8, 0.8), (0.99, 1), (1.2, 1)])
def test_threshold_follows_contraction_of_embeddings(factor, expected_ratio):
    initial_model = replace(make_random_model(), threshold=0.5)

    class ScaledModel(malstm.Model):
        def encode(self, texts, **options):
            return factor * initial_model.encode(texts, **options)

    scaled = ScaledModel(
        initial_model.tokenizer, initial_model.weights, link=initial_model.link, threshold=0.5
    )
    model = compensate_contraction(initial_model, scaled, TEMPLATES)
    expected = expected_ratio * initial_model.score_to_distance(0.5)
    assert model.score_to_distance(model.threshold) == pytest.approx(expected, rel=1e-4)
