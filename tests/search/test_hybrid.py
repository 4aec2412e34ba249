"""Hybrid search and `match` with the bundled model."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from malstm import Index
from malstm.heads.calibration import Calibration
from malstm.heads.link import Link
from malstm.search.reranking import rerank_texts
from malstm.search.tables import index_file
from tests.search.samples import generate_sentences, get_ids

ROOT = Path(__file__).parents[2]
CASES_DIRECTORY = ROOT.parent / "shared" / "cases"
FIRMS = ["Pinemark Holdings Limited", "Norvale Foods Inc.", "Kestrel Dental LLC"]
CHINESE_FAQ = ["怎么重置密码", "如何申请退款", "如何联系客服"]


def build_index(model, texts, metadata=None):
    index = Index(model)
    index.add(texts, metadata=metadata)
    return index


@pytest.fixture(scope="module")
def faq(bundled):
    return index_file(str(ROOT / "examples" / "faq.csv"), bundled)


@pytest.mark.parametrize("mode", ["hybrid", "keyword"])
@pytest.mark.parametrize("query", ["xr500b", "XR 500 B", "xr-500b pump", "ＸＲ５００Ｂ"])
def test_code_is_found_in_any_spelling(bundled, query, mode):
    codes = ["XR-500/A", "XR-050/B", "XR-500/B", "XR-5000/B", "RX-500/B"]
    index = build_index(bundled, [f"Aldo water pump {code}" for code in codes])
    assert index.search(query, mode=mode)[0].id == 2


@pytest.mark.skipif(not CASES_DIRECTORY.exists(), reason="needs the shared cases")
def test_part_queries_rank_their_part_first(bundled):
    index = index_file(str(CASES_DIRECTORY / "parts.csv"), bundled)
    with (CASES_DIRECTORY / "part_queries.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert np.mean([index.search(row["query"])[0].text == row["name"] for row in rows]) >= 0.95


@pytest.mark.parametrize("mode", ["hybrid", "keyword"])
def test_text_gets_top_score_against_itself(bundled, mode):
    texts = [*FIRMS, "<p>Hi Ann,\nrefund &amp; return?\nThanks, Bo</p>", "getUserName", "積分過期"]
    texts += ["Где моя посылка", "see https://example.com/a", "word " * 400, "👍"]
    for row, hits in enumerate(build_index(bundled, texts).search(texts, mode=mode)):
        scores = [hit.score for hit in hits]
        assert (hits[0].id, scores[0]) == (row, 1)
        assert scores == sorted(scores, reverse=True)
        assert scores[-1] >= 0


def test_text_without_terms_is_ranked_by_embedding(bundled):
    index = build_index(bundled, ["refund", "?!", "", "..."])
    assert [hits[0].id for hits in index.search(["?!", "", "..."])] == [1, 2, 3]
    assert index.search(["?!", "xyz"], mode="keyword") == [[], []]
    assert build_index(bundled, ["?!"]).search("refund")[0].id == 0


def test_score_is_stable_across_index_sizes(bundled):
    queries = ["Norvale Foods", "Tarrow Holdings Limited", "dental clinic Kestrel"]
    small, large = (
        [hits[0].score for hits in build_index(bundled, FIRMS + others).search(queries)]
        for others in ([], generate_sentences(5000))
    )
    assert small == pytest.approx(large, abs=0.05)


def test_ranking_does_not_depend_on_link_or_calibration(bundled, faq):
    rescaled = replace(
        bundled,
        link=Link(300.0, 1.0),
        calibration=Calibration.create_linear(1, 5),
        threshold=None,
        duplicate_threshold=None,
    )
    queries = ["my money back", "card declined", "How do I return an item?"]
    results = index_file(str(ROOT / "examples" / "faq.csv"), rescaled).search(queries)
    assert get_ids(results) == get_ids(faq.search(queries))
    assert results[2][0].score == 5


def test_hit_without_shared_terms_keeps_model_score(bundled):
    [hit] = build_index(bundled, ["How do I reset my password?"]).search("怎么重置密码")
    assert hit.score == pytest.approx(
        bundled.distance_to_score(
            np.abs(np.subtract(*bundled.encode([hit.text, "怎么重置密码"]))).sum()
        ),
        abs=1e-4,
    )


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("How do I resett my pasword?", "How do I reset my password?"),
        ("cancle subscripton", "How do I cancel my subscription?"),
        ("changeEmailAddress", "How do I change my email address?"),
        ("<div><b>Why was I charged twice?</b></div>", "Why was I charged twice?"),
        ("Hi team,\n\nHow do I return an item?\n\nBest regards,\nAnn", "How do I return an item?"),
        ("How can I track my order? https://example.com/o/1?x=2", "How can I track my order?"),
        ("How long does deliv-\nery take?", "How long does delivery take?"),
        ("â€œWhy is my account locked?â€\x9d", "Why is my account locked?"),
        ("How do I cancel my order?", "How do I cancel an order?"),
    ],
)
def test_noisy_query_matches_its_entry(faq, query, expected):
    assert faq.match(query).text == expected


def test_misspelled_word_finds_word_but_scores_below_exact_text(bundled):
    index = build_index(bundled, ["receive", "recipe", "relieve", "necessary", "accessory"])
    results = index.search(["recieev", "neccesary"], 1)
    assert get_ids(results) == [[0], [3]]
    assert all(hits[0].score < 1 for hits in results)


@pytest.mark.parametrize(
    ("query", "expected_id"),
    [
        ("怎么重置mima", 0),
        ("如何申请tuikuan", 1),
        ("ruhe lianxi kefu", 2),
        ("如何聯繫客服", 2),
        ("ru he shen qing tui kuan", 1),
        ("怎么重置密ma", 0),
    ],
)
def test_pinyin_and_traditional_queries_match(bundled, query, expected_id):
    assert build_index(bundled, CHINESE_FAQ).match(query).id == expected_id


def test_different_rare_name_does_not_match(bundled):
    index = build_index(bundled, FIRMS)
    absent = ["Tarrow Holdings Limited", "Quillon Foods Inc.", "Mosley Dental LLC"]
    assert index.match(absent) == [None] * 3
    assert index.match("Norvale Foods").id == 1


def test_tie_between_different_answers_does_not_match(faq):
    assert faq.match("How do I cancel?") is None
    assert {hit.text for hit in faq.search("How do I cancel?", 2)} == {
        "How do I cancel an order?",
        "How do I cancel my subscription?",
    }


@pytest.mark.parametrize(
    ("metadata", "is_match"),
    [
        (None, True),
        ([{"answer": "Three days", "row": 1}, {"answer": "Three days", "row": 2}], True),
        ([{"answer": "Three days"}, {"answer": "Ten days"}], False),
        ([{"sku": "A"}, {"sku": "B"}], False),
    ],
)
def test_repeated_text_matches_only_with_one_answer(bundled, metadata, is_match):
    index = build_index(bundled, ["How long does delivery take?"] * 2, metadata)
    assert bool(index.match("How long does delivery take?")) == is_match
    assert index.match("How long does delivery take?", mode="vector").id == 0


def test_unlearned_script_matches_by_spelling_only(bundled):
    index = build_index(bundled, ["Как оплатить заказ", "Где моя посылка"])
    assert index.match("Где моя посылка?").id == 1
    assert index.match("Хочу вернуть товар") is None


def test_rerank_weights_term_that_most_retrieved_texts_share(bundled):
    texts = ["notes on the flutter tests"] + [f"zeppelin {word}" for word in ("a", "of", "is") * 9]
    hits = rerank_texts(bundled, "notes zeppelin", texts)
    assert sorted(hit.id for hit in hits) == list(range(len(texts)))
    assert hits[0].text.startswith("zeppelin")
