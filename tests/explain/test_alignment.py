import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import malstm
from malstm.cross_encoder.predictor import Alignment
from malstm.explain.alignment import link_words
from malstm.training.datasets.subwords import add_pieces
from tests.support import add_cross_encoder, make_random_model

MODEL = add_cross_encoder(make_random_model(hidden=4))
A, B = "The man is approved", "a woman is not zxq"


def link_texts(a, b, synonyms=()):
    """Link by an ideal attention, which is uniform over equal words and synonyms."""
    a_words, b_words = ([f" {word}".encode() for word in text.split()] for text in (a, b))
    matches = np.array([[x == y or (x, y) in synonyms for y in b.split()] for x in a.split()])
    a_to_b, b_to_a = (m / m.sum(axis=1, keepdims=True).clip(1) for m in (matches, matches.T))
    links = link_words(a_words, b_words, [Alignment(a_words, b_words, a_to_b, b_to_a)])
    return [(link.a, link.b, link.relation) for link in links]


def test_swapped_words_are_moved_and_their_pivot_is_not():
    expected = [(0, 2, "moved"), (1, 1, "same"), (2, 0, "moved")]
    assert link_texts("Oslo to Rome", "Rome to Oslo") == expected
    links = link_texts("the dog bit the cat", "the cat bit the dog")
    assert [relation for _, _, relation in links] == ["same", "moved", "same", "same", "moved"]


def test_replaced_and_unmatched_words_keep_text_order():
    assert link_texts("I can pay now", "so I can not purchase", [("pay", "purchase")]) == [
        (None, 0, "unmatched"),
        (0, 1, "same"),
        (1, 2, "same"),
        (None, 3, "unmatched"),
        (2, 4, "replaced"),
        (3, None, "unmatched"),
    ]


def test_sentences_and_subword_tokens_map_to_words():
    a_words, b_words, identity = [b" hi", b" there"], [b" there", b" hi"], np.eye(2)
    alignments = [
        Alignment([b" h", b"i"], [b" h", b"i"], identity, identity),
        Alignment([b" the", b"re"], [b" the", b"re"], identity, identity),
    ]
    links = link_words(a_words, b_words, alignments)
    assert [(link.a, link.b, link.weight) for link in links] == [(0, 1, 1), (1, 0, 1)]


TEXTS = st.text(max_size=20) | st.lists(st.sampled_from([A, B, "会员。", "."]), max_size=60).map(
    " ".join
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(TEXTS, TEXTS)
def test_every_word_is_in_exactly_one_link(a, b):
    explanation = add_pieces(MODEL, [" zxq"]).explain(a, b)
    for side in "ab":
        indices = [getattr(link, side) for link in explanation.alignment]
        word_count = len(getattr(explanation, side).words)
        assert sorted(index for index in indices if index is not None) == [*range(word_count)]


def test_explanation_reports_both_stages():
    explanation = MODEL.explain(A, B)
    assert explanation.score == MODEL.score(A, B)
    assert explanation.embedding_score == pytest.approx(MODEL.score(A, B, cross_encoder=False))
    assert explanation.duplicate_probability == MODEL.predict_duplicate(A, B)
    effect = MODEL.score(A, B) - MODEL.score(A, "a woman is zxq")
    assert explanation.b.words[3].effect == pytest.approx(effect)
    assert explanation.to_dict()["alignment"] == list(map(vars, explanation.alignment))
    assert f"{explanation.verdict}: a duplicate with probability" in explanation.to_text()
    assert "in A in B attention relation" in " ".join(explanation.to_text().split())
    assert MODEL.explain(A, A.upper()).verdict == "The same meaning"


def test_bundled_verdict_separates_paraphrase_from_contradiction():
    model = malstm.load()
    paraphrase = model.explain("I can't sign in", "I am unable to log in")
    assert "same" in paraphrase.verdict
    assert "not" not in paraphrase.verdict
    swap = model.explain("Oslo to Rome", "Rome to Oslo")
    assert swap.verdict in ("Related, but not the same", "Different meanings")
    assert [link.relation for link in swap.alignment] == ["moved", "same", "moved"]


def test_model_without_cross_encoder_has_no_alignment():
    document = make_random_model(hidden=4).explain(A, B).to_dict()
    assert document["alignment"] is document["verdict"] is document["duplicate_probability"] is None
    assert document["embedding_score"] == document["score"]
