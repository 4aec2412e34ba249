import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.neighbors import KNeighborsClassifier

import malstm
from malstm.cli.main import main
from malstm.errors import InputError
from malstm.evaluation import nearest
from malstm.evaluation.error_analysis import find_worst_rows
from malstm.evaluation.report import render_html_report
from malstm.heads.calibration import Calibration
from malstm.metrics.statistics import compute_decision_curve
from tests.support import make_random_model

RNG = np.random.default_rng(0)
A, B = (
    [" ".join(RNG.choice(["the", "man", "dog", "is", "not"], 5)) for _ in range(200)] for _ in "ab"
)
MODEL = make_random_model()


def test_graded_metrics_match_scipy():
    model = replace(MODEL, calibration=Calibration.create_linear(1, 5))
    labels, scores = RNG.integers(1, 6, 200).astype(float), model.score(A, B)
    assert malstm.evaluate(model, malstm.Pairs(A, B, labels)) == pytest.approx(
        {
            "pairs": 200,
            "pearson": stats.pearsonr(scores, labels)[0],
            "spearman": stats.spearmanr(scores, labels)[0],
            "mse": metrics.mean_squared_error(labels, scores),
        }
    )


def test_scores_are_rescaled_to_label_range():
    labels = np.resize([0.0, 2.5, 5.0], 200)
    expected = metrics.mean_squared_error(labels, 5 * MODEL.score(A, B))
    assert malstm.evaluate(MODEL, malstm.Pairs(A, B, labels))["mse"] == pytest.approx(expected)


def test_binary_metrics_match_sklearn():
    labels, scores = RNG.integers(0, 2, 200), MODEL.score(A, B)
    model = replace(MODEL, threshold=float(np.median(scores)))
    actual, predictions = (
        malstm.evaluate(model, malstm.Pairs(A, B, labels)),
        scores >= model.threshold,
    )
    assert actual["auc"] == pytest.approx(metrics.roc_auc_score(labels, scores))
    assert actual["f1"] == pytest.approx(metrics.f1_score(labels, predictions))
    assert actual["accuracy"] == pytest.approx(metrics.accuracy_score(labels, predictions))


def test_decision_curve_with_ties_matches_sklearn():
    scores, labels = RNG.integers(0, 9, 100) / 8, RNG.integers(0, 2, 100)
    curve = compute_decision_curve(scores, labels)
    for index, threshold in enumerate(curve["threshold"]):
        for name in ("precision", "recall", "f1", "accuracy"):
            oracle = getattr(metrics, f"{name}_score")
            assert curve[name][index] == pytest.approx(oracle(labels, scores >= threshold))


def test_map_matches_sklearn():
    queries, labels = np.repeat(["a man", "a dog", "hi", "word"], 10), np.resize([1, 0, 0], 40)
    answers = [f"{text} {index}" for index, text in enumerate(B[:40])]
    scores = MODEL.score(queries, answers).reshape(4, 10)
    expected = np.mean(
        list(map(metrics.average_precision_score, labels.reshape(4, 10), scores, strict=False))
    )
    actual = malstm.evaluate(MODEL, malstm.Pairs(queries.tolist(), answers, labels))
    assert actual["map"] == pytest.approx(expected)


def test_category_accuracy_matches_nearest_neighbor_classifier():
    texts = [f"{text} {index}" for index, text in enumerate(A)]
    pairs = malstm.Pairs(texts, [text[:3] for text in texts], categorised=True)
    known, queries = pairs.take(range(150)), pairs.take(range(150, 200))
    oracle = KNeighborsClassifier(1, metric="manhattan").fit(MODEL.encode(known.a), known.b)
    expected = oracle.score(MODEL.encode(queries.a), queries.b)
    assert malstm.evaluate(MODEL, queries, known=known)["accuracy"] == pytest.approx(expected)
    assert len(find_worst_rows(MODEL, queries, 50, known)) == round(50 * (1 - expected))


def test_undefined_metric_is_none():
    assert malstm.evaluate(MODEL, malstm.Pairs(A[:3], B[:3], np.full(3, 2.0)))["pearson"] is None


@pytest.mark.parametrize("labels", [[1, 0, 1], [5, 0, 4.5]])
def test_worst_rows_are_sorted_and_escaped_in_report(labels):
    markup = "<script>alert(1)</script>"
    pairs = malstm.Pairs(["hi", markup, "a man"], ["hi", markup, "a man is"], np.array(labels))
    worst = find_worst_rows(MODEL, pairs, 2)
    assert [row["row"] for row in worst] == [2, 3]
    page = render_html_report(MODEL, pairs, markup, malstm.evaluate(MODEL, pairs), worst)
    assert "<script>" not in page
    assert page.count("&lt;script&gt;") == 4


def test_other_relevant_answers_are_not_errors():
    pairs = malstm.Pairs(["a man", "a man", "a man", "dog"], ["a man", "A MAN", "a man is", "dog"])
    assert malstm.evaluate(malstm.load(), pairs)["recall_at_1"] == 1


@pytest.mark.parametrize("max_score", [1, 100])
def test_mse_is_independent_of_model_scale(max_score):
    pairs = malstm.Pairs(A, B, np.resize([1.0, 3, 5], 200))
    models = (
        replace(MODEL, calibration=Calibration.create_linear(*s)) for s in [(0, max_score), (1, 5)]
    )
    assert np.ptp([malstm.evaluate(model, pairs)["mse"] for model in models]) < 1e-9


def test_large_dataset_is_searched_in_blocks(monkeypatch):
    monkeypatch.setattr(nearest, "MAX_CANDIDATES", 10)
    texts = malstm.Pairs(A, A, categorised=True)
    actual, vectors = nearest.find_nearest_texts(MODEL, texts), MODEL.encode(A)
    for block in nearest._split_into_blocks(len(A)):
        reference = KNeighborsClassifier(1, p=1).fit(vectors[block], block)
        distances = np.abs(vectors[block] - vectors[actual[block]]).sum(axis=1)
        np.testing.assert_allclose(distances, reference.kneighbors()[0][:, 0], rtol=1e-4)


KNOWN = malstm.Pairs(
    ["How do I reset my password?", "Where is my parcel?", "Can I get a refund?"],
    ["password", "delivery", "refund"],
    categorised=True,
)
OFF_TOPIC = "Volcanic basalt cools into hexagonal columns"


@pytest.mark.parametrize("out_of_scope_label", ["", "other"])
def test_correct_refusal_counts_as_correct(out_of_scope_label):
    model = replace(malstm.load(), threshold=0.9)
    rows = [
        (KNOWN.a[0], "password"),  # correct answer
        (KNOWN.a[1], "refund"),  # incorrect answer
        (OFF_TOPIC, "refund"),  # incorrect refusal
        (OFF_TOPIC + " slowly", out_of_scope_label),  # correct refusal
        (KNOWN.a[2], out_of_scope_label),  # missing refusal
    ]
    pairs = malstm.Pairs(*map(list, zip(*rows, strict=True)), categorised=True)
    assert malstm.evaluate(model, pairs, known=KNOWN) == pytest.approx(
        {
            "pairs": 5,
            "out_of_scope": 2,
            "accuracy": 2 / 5,
            "in_scope_accuracy": 1 / 3,
            "out_of_scope_recall": 1 / 2,
            "precision": 1 / 3,
            "threshold": 0.9,
        }
    )
    errors = [(row["row"], row["answer"]) for row in find_worst_rows(model, pairs, 9, KNOWN)]
    assert errors == [(2, "delivery"), (5, "refund"), (3, None)]


def test_positive_pairs_with_empty_answer_are_out_of_scope():
    pairs = malstm.Pairs([*KNOWN.a, OFF_TOPIC], [*KNOWN.a, ""])
    assert malstm.evaluate(malstm.load(), pairs)["accuracy"] == 1
    always_answers = replace(malstm.load(), threshold=0.0)
    assert malstm.evaluate(always_answers, pairs)["out_of_scope_recall"] == 0


def test_known_positive_pairs_add_candidates():
    pairs = malstm.Pairs(["a man"], ["a man is"])
    assert malstm.evaluate(MODEL, pairs)["mrr"] == 1
    assert malstm.evaluate(MODEL, pairs, known=malstm.Pairs(["hi"], ["a man"]))["mrr"] == 0.5


@pytest.mark.parametrize(
    ("pairs", "known"),
    [
        (malstm.Pairs(["a", "b"], ["x", ""], categorised=True), None),
        (malstm.Pairs(["a", "b"], ["", ""]), None),
        (malstm.Pairs(["a", "b"], ["c", "d"]), KNOWN),
        (malstm.Pairs(["a", "b"], ["c", "d"], [0, 1]), KNOWN),
    ],
)
def test_missing_or_mismatched_known_is_rejected(pairs, known):
    with pytest.raises(InputError, match="`known`"):
        malstm.evaluate(MODEL, pairs, known=known)


@pytest.mark.parametrize(
    ("header", "answers"), [("text,category", KNOWN.b), ("question,answer", KNOWN.a)]
)
def test_evaluate_command_reads_blank_cells_as_out_of_scope(header, answers, tmp_path, capsys):
    known, queries = tmp_path / "known.csv", tmp_path / "queries.csv"
    rows = [f"{text},{answer}\n" for text, answer in zip(KNOWN.a, answers, strict=True)]
    known.write_text("".join([header, "\n", *rows]))
    queries.write_text(f"{known.read_text()}{OFF_TOPIC},\n")
    options = ["--known", str(known), "--json", "--report", str(tmp_path / "report.html")]
    assert main(["evaluate", str(queries), *options]) == 0
    actual = json.loads(capsys.readouterr().out)
    assert (actual["pairs"], actual["out_of_scope"], actual["accuracy"]) == (4, 1, 1)
    assert actual == malstm.evaluate(malstm.load(), queries, known=known)


def test_category_spelling_variants_are_in_scope():
    pairs = replace(KNOWN, b=["Password", "delivery.", "\uff52efund"])
    assert malstm.evaluate(MODEL, pairs, known=KNOWN) == {"pairs": 3, "accuracy": 1}
    assert find_worst_rows(MODEL, pairs, 3, KNOWN) == []
