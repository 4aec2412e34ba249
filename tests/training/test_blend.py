"""Training a model that has a cross-encoder, and the threshold that pairs and `match` share."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import malstm
from malstm.heads.blend import Blend
from tests.search.samples import generate_sentences
from tests.support import add_cross_encoder, make_random_model

START = add_cross_encoder(replace(make_random_model(), threshold=0.6))
A, B = generate_sentences(400, seed=1), generate_sentences(400, seed=2)


def train_model(labels, **options):
    pairs = malstm.Pairs(A, B, labels)
    validation = pairs.take(np.arange(250, 400))
    model = malstm.train(pairs.take(np.arange(250)), start=START, validation=validation, **options)
    return model, validation


@pytest.mark.parametrize("label_source", ["score", "predict_duplicate", "embeddings"])
@pytest.mark.parametrize("is_binary", [False, True])
def test_blend_is_no_worse_than_either_stage(label_source, is_binary):
    if label_source == "embeddings":
        values = START.score(A, B, cross_encoder=False)
    else:
        values = getattr(START, label_source)(A, B)
    labels = values > np.median(values) if is_binary else 1 + 4 * values.argsort().argsort() / 399
    model, pairs = train_model(labels.astype(float), epochs=1)

    def compute_metric(scores):
        return (roc_auc_score if is_binary else lambda *x: spearmanr(*x)[0])(pairs.scores, scores)

    scores = model.score(pairs.a, pairs.b)
    cross_stage = replace(model, cross_encoder=START.cross_encoder, blend=Blend())
    stage_scores = (
        model.score(pairs.a, pairs.b, cross_encoder=False),
        cross_stage.score(pairs.a, pairs.b),
        model.predict_duplicate(pairs.a, pairs.b),
    )
    assert compute_metric(scores) >= max(map(compute_metric, stage_scores)) - 1e-6
    assert model.scale == ((0, 1) if is_binary else (1, 5))
    assert scores.mean() == pytest.approx(pairs.scores.mean(), abs=0.1)
    record = model.training
    assert record["comparison"]["before"] == pytest.approx(
        compute_metric(START.score(pairs.a, pairs.b))
    )
    reported = (
        record["comparison"]["after"],
        record["validation"]["auc" if is_binary else "spearman"],
    )
    assert reported == pytest.approx([compute_metric(scores)] * 2)


def test_precision_applies_to_blended_score():
    values = START.score(A, B) + np.random.default_rng(0).normal(0, 0.01, len(A))
    model, _ = train_model((values > np.median(values)).astype(float), epochs=1, precision=0.9)
    assert model.training["validation"]["precision"] >= 0.85
    assert model.hybrid_distance_factor == 1


def test_triplets_select_stage_that_orders_them():
    negatives = generate_sentences(400, seed=3)
    is_ordered = START.score(A, B) > START.score(A, negatives)
    b, negatives = np.where(is_ordered, [B, negatives], [negatives, B]).tolist()
    model = malstm.train(malstm.Pairs(A, b, negatives=negatives), start=START, epochs=1)
    assert model.uses_cross_encoder
    assert model.training["validation"]["accuracy"] > 0.8


def test_useless_cross_encoder_gets_no_weight():
    things = ["parcel", "invoice", "password", "refund", "voucher", "battery", "ticket", "visa"]
    templates = ["where is my {}", "help with the {}", "I lost a {}", "{} problem", "new {} please"]
    rows = [(text.format(thing), f"About your {thing}") for thing in things for text in templates]
    pairs = malstm.Pairs(*map(list, zip(*rows, strict=True)), np.ones(len(rows)))
    model = malstm.train(pairs, start=add_cross_encoder(malstm.load()), epochs=1)
    assert model.cross_encoder is not None
    assert not model.uses_cross_encoder


def test_threshold_for_hard_pairs_leaves_match_unchanged():
    start = replace(malstm.load(), cross_encoder=None)
    cities = ["Oslo", "Rome", "Lima", "Cairo", "Hanoi", "Quito", "Dakar", "Seoul"]
    a = [f"How do I get a ticket from {x} to {y}?" for x in cities for y in cities if x != y]
    b = [text.replace("do", "can") for text in a] + [text.replace("get", "return") for text in a]
    pairs = malstm.Pairs(a * 2, b, np.repeat([1.0, 0.0], len(a)))
    model = malstm.train(pairs, start=start, learning_rate=1e-9, epochs=1)
    assert model.score_to_distance(model.threshold) < start.score_to_distance(start.threshold)
    assert model.training["validation"]["f1"] > 0.9

    def match_queries(model):
        index = malstm.Index(model)
        index.add(["How do I reset my password?", "Where is my parcel?", "Can I pay by card?"])
        queries = ["I forgot my password", "my parcel has not arrived", "card payment", "horses"]
        return [hit and hit.id for hit in index.match(queries)]

    assert match_queries(model) == match_queries(start) == [0, 1, 2, None]
    assert match_queries(replace(model, hybrid_distance_factor=1)) != [0, 1, 2, None]
