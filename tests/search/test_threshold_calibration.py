import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import malstm
from malstm.cli.main import main
from malstm.errors import InputError
from malstm.heads.calibration import Calibration
from malstm.search.threshold_calibration import QueryOutcome, choose_operating_point

TEXT_COUNT = 30


@pytest.fixture
def index(model, texts):
    index = malstm.Index(model)
    unique_texts = list(dict.fromkeys(texts))[:TEXT_COUNT]
    index.add(unique_texts, metadata=[{"topic": f"t{row}"} for row in range(TEXT_COUNT)])
    return index


@pytest.fixture
def labeled_queries(index, texts):
    queries = [f"{row.text} {word}" for row in index.get_rows() for word in ("hi", "a dog")]
    return [*queries, *texts[-40:]], [*np.arange(TEXT_COUNT).repeat(2).tolist(), *[None] * 40]


def simulate_outcomes(rng, count):
    """A score is the probability of a correct hit, so the precision at t is (1 + t) / 2."""
    scores = rng.random(count)
    return [QueryOutcome(s, bool(rng.random() < s), bool(s > 0.1)) for s in scores.tolist()]


@pytest.mark.parametrize("mode", ["hybrid", "vector", "keyword"])
def test_report_describes_what_match_does(index, labeled_queries, mode):
    queries, expected_ids = labeled_queries
    report = index.calibrate_threshold(queries, expected_ids, precision=0.8, mode=mode)
    assert index.match(queries, mode=mode) == index.match(queries, report.threshold, mode=mode)
    for point in (report, *report.curve[::9], report.curve[-1]):
        hits = index.match(queries, point.threshold, mode=mode)
        answered = [(hit.id, id) for hit, id in zip(hits, expected_ids, strict=True) if hit]
        assert point.answered_count == len(answered)
        assert point.precision == pytest.approx(np.mean([a == b for a, b in answered]))
        assert point.coverage == pytest.approx(sum(id is not None for _, id in answered) / 60)
    assert report.precision >= 0.8
    assert (index.threshold == report.threshold) == (mode == "hybrid")


def test_true_precision_reaches_target_and_is_within_interval():
    rng = np.random.default_rng(0)
    reports = [choose_operating_point(simulate_outcomes(rng, 300), 0.8) for _ in range(200)]
    precisions = [(1 + report.threshold) / 2 for report in reports]
    assert 0.795 <= np.mean(precisions) <= 0.83
    is_within = [
        r.interval[0] <= p <= r.interval[1] for r, p in zip(reports, precisions, strict=True)
    ]
    assert np.mean(is_within) >= 0.92
    assert all(bool(r.warnings) == (r.answered_count < 62) for r in reports)


def test_margin_is_chosen_only_if_it_answers_more_queries():
    outcomes = [QueryOutcome(score, True, True, 0.3) for score in np.linspace(0.5, 0.9, 50)]
    assert choose_operating_point(outcomes, 0.9, [0, 0.1]).margin == 0
    close_calls = [QueryOutcome(0.8, False, True, 0.05)] * 20
    report = choose_operating_point(outcomes + close_calls, 0.9, [0, 0.1, 0.2, 0.4])
    assert (report.margin, report.answered_count, report.precision) == (0.1, 50, 1)


def test_saved_margin_rejects_a_close_call_and_leaves_search_unchanged(model, tmp_path):
    index = malstm.Index(model)
    queries = ["the man is approved", "vip 会员"]
    index.add([queries[0], *queries], metadata=[{"intent": intent} for intent in "abc"])
    hits = index.search(queries, 1, mode="vector")
    report = index.calibrate_threshold(queries * 20, [None, 2] * 20, mode="vector")
    assert (report.precision, report.coverage) == (1, 1)
    assert report.margin > 0
    index.save(tmp_path / "index")
    index = malstm.Index.load(tmp_path / "index")
    assert index.match(queries, 0, mode="vector") == [None, hits[1][0]]
    assert index.search(queries, 1, mode="vector") == hits


def test_margin_ignores_hits_with_the_same_value_of_the_field(model):
    index, queries = malstm.Index(model), ["the man is approved", "vip 会员"]
    index.add(queries * 2, metadata=[{"topic": t, "row": i} for i, t in enumerate("abcb")])
    report = index.calibrate_threshold(queries * 20, [None, "b"] * 20, mode="vector")
    assert (report.answer_field, report.precision, report.coverage) == ("topic", 1, 1)
    assert [hit and hit.id for hit in index.match(queries, mode="vector")] == [None, 1]


def test_interval_equals_scipy():
    stats = pytest.importorskip("scipy.stats")
    for point in choose_operating_point(simulate_outcomes(np.random.default_rng(0), 30), 0.8).curve:
        result = stats.binomtest(
            round(point.precision * point.answered_count), point.answered_count
        )
        assert point.interval == pytest.approx(result.proportion_ci(method="wilson"), abs=1e-4)


def test_weak_evidence_is_reported(index, caplog):
    text = next(index.get_rows()).text
    report = index.calibrate_threshold([text] * 4, [0, 0, 0, 1])
    assert report.precision == 0.75
    for message in ("No threshold reaches", "Too few queries", "No query is out of scope"):
        assert message in caplog.text


def test_expected_ids_take_several_forms(index, labeled_queries):
    queries, ids = labeled_queries
    report = index.calibrate_threshold(queries, ids)
    for expected_ids in (
        np.array(ids, float),
        [{id} - {None} for id in ids],
        ["" if id is None else str(id) for id in ids],
        [None if id is None else f"t{id}" for id in ids],
    ):
        assert index.calibrate_threshold(iter(queries), expected_ids).curve == report.curve


def test_row_with_the_same_answer_is_correct(model):
    index = malstm.Index(model)
    answers = [{"answer": answer} for answer in ("yes", "yes", "", "")]
    index.add(queries := ["the man", "a dog", "vip service", "会员"], metadata=answers)
    assert index.calibrate_threshold(queries, [0, 0, 2, 2]).curve[-1].precision == 0.75


@pytest.mark.parametrize(
    ("expected_ids", "options", "message"),
    [
        ([0], {}, "for each of 2 queries"),
        ([0, 99], {}, "query 2 expects the id '99'"),
        (["t0", "t99"], {}, "query 2 expects the topic 't99'"),
        ([None, None], {}, "in-scope"),
        ([1, None], {}, "none of the 2 queries"),
        ([0, None], {"precision": 90}, "precision"),
        ([0, None], {"field": "label"}, "label"),
    ],
)
def test_invalid_input_keeps_the_threshold(index, expected_ids, options, message):
    with pytest.raises(InputError, match=message):
        index.calibrate_threshold([next(index.get_rows()).text, "hi"], expected_ids, **options)
    assert index.threshold == index.model.threshold


def test_saved_threshold_follows_the_scale_of_the_model(index, labeled_queries, tmp_path):
    threshold = index.calibrate_threshold(*labeled_queries).threshold
    index.save(tmp_path / "index")
    assert malstm.Index.load(tmp_path / "index").threshold == threshold
    rescaled = replace(
        index.model, calibration=Calibration.create_linear(1, 5), threshold=2, duplicate_threshold=2
    )
    loaded = malstm.Index.load(tmp_path / "index", rescaled)
    assert loaded.threshold == pytest.approx(1 + 4 * threshold)


def test_command_saves_the_threshold_that_search_uses(
    index, labeled_queries, tmp_path, monkeypatch, capsys
):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    index.save("index")
    rows = [f"{q},{'oos' if id is None else id}\n" for q, id in zip(*labeled_queries, strict=True)]
    Path("queries.csv").write_text("query,expected\n" + "".join(rows), "utf-8")
    command = ["calibrate", "index", "queries.csv"]
    assert main(command) == 1
    assert "query 61 expects the id 'oos'" in capsys.readouterr().err
    assert main([*command, "--out-of-scope", "oos", "--dry-run", "--plot", "plot.svg"]) == 0
    assert capsys.readouterr().out.count("<- chosen") == 1
    assert "coverage" in Path("plot.svg").read_text()
    assert malstm.Index.load("index").threshold == index.model.threshold
    assert main([*command, "--out-of-scope", "oos", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["threshold"] == index.calibrate_threshold(*labeled_queries).threshold
    assert main(["search", "index", "--queries", "queries.csv", "--match", "--json"]) == 0
    hits = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert sum(hit["id"] is not None for hit in hits) == report["answered_count"]
