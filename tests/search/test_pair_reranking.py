from dataclasses import replace

import numpy as np
import pytest

from malstm import Index
from malstm.cross_encoder.predictor import CrossEncoder, Prediction
from malstm.heads.blend import Blend
from tests.search.samples import get_ids
from tests.support import add_cross_encoder

TEXTS = ["the dog is a man", "the dog is a woman", "hi vip service"]
QUERY = "the dog is a"


@pytest.fixture
def scored_texts(monkeypatch):
    """Make the cross-encoder prefer the last text that it is given, and record those texts."""
    texts = []

    def predict(self, a, b):
        texts.extend(b)
        similarities = np.arange(len(b)) == len(b) - 1
        return Prediction(*[similarities.astype(float)] * 3, np.zeros(len(b), np.bool_))

    monkeypatch.setattr(CrossEncoder, "predict", predict)
    return texts


def create_index(model, texts=TEXTS):
    index = Index(replace(model, threshold=0.1))
    index.add(texts)
    return index


def test_cross_encoder_decides_between_close_hits(model, scored_texts):
    [[first, second, third]] = get_ids(create_index(model).search([QUERY]))
    index = create_index(add_cross_encoder(model))
    hits = index.search(QUERY)
    assert scored_texts == [TEXTS[first], TEXTS[second]]
    assert [hit.id for hit in hits] == [second, first, third]
    assert hits[0].score > hits[1].score > hits[2].score
    assert index.search(QUERY, k=1) == hits[:1] == [index.match(QUERY)]


def test_cross_encoder_is_skipped_where_it_does_not_help(model, scored_texts):
    two_stage_model = add_cross_encoder(model)
    for mode in ("vector", "keyword"):
        create_index(two_stage_model).search(QUERY, mode=mode)
    create_index(two_stage_model, TEXTS[::2]).search(QUERY)
    create_index(two_stage_model, [f"{text} " * 30 for text in TEXTS]).search(QUERY)
    create_index(replace(two_stage_model, blend=Blend(1.0))).search(QUERY)
    assert create_index(two_stage_model, []).search(QUERY) == []
    assert scored_texts == []


def test_text_still_ranks_first_for_itself(model, texts):
    index = create_index(add_cross_encoder(model), texts[:300])
    for text, [hit] in zip(texts, index.search(texts[:300], k=1), strict=False):
        assert (hit.text, hit.score) == (text, pytest.approx(1))
