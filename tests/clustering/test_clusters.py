from itertools import product

import numpy as np
import pytest

import malstm
from malstm.clustering import clusters, neighbors
from malstm.errors import InputError
from malstm.features.extraction import extract_dense_features
from tests.support import make_random_model

OPENINGS = ["", "Hello, ", "Help: ", "Today "]
TOPICS = {
    "password": [
        "I forgot my password",
        "my password does not work",
        "how do I reset the password",
        "the password reset link expired",
        "I cannot log in with my password",
    ],
    "parcel": [
        "where is my parcel",
        "the parcel has not arrived",
        "my parcel is late",
        "when will the parcel be delivered",
        "the courier lost my parcel",
    ],
    "refund": [
        "I want a refund",
        "when do I get the refund",
        "please refund my money",
        "the refund is too small",
        "no refund has reached my bank",
    ],
    "发票": [
        "怎么开发票",
        "我需要一张发票",
        "发票抬头写错了",
        "电子发票在哪里下载",
        "发票还没有收到",
    ],
}
ROWS = [
    (opening + text, topic)
    for topic, texts in TOPICS.items()
    for opening, text in product(OPENINGS[:2] if topic.isascii() else ["", "你好，"], texts)
]
TEXTS = [text for text, _ in ROWS]


def group_positions(labels):
    return {frozenset(np.flatnonzero(np.array(labels) == label)) for label in set(labels)}


def test_finds_topics_with_sizes_exemplars_and_keywords():
    result = malstm.cluster_texts(TEXTS)
    assert group_positions(result.labels) == group_positions([topic for _, topic in ROWS])
    for label, cluster in enumerate(result.clusters):
        assert (cluster.label, cluster.size) == (label, 10)
        assert result.labels[cluster.exemplar_position] == label
        text, topic = ROWS[cluster.exemplar_position]
        assert (cluster.exemplar, cluster.keywords[0]) == (text, topic)


def test_unrelated_and_blank_texts_are_outliers():
    result = malstm.cluster_texts([*TEXTS, "Volcanoes erupt molten basalt", "", " \n"])
    assert result.outliers.tolist() == [40, 41, 42]


def test_copies_count_in_size_and_can_form_a_cluster():
    result = malstm.cluster_texts(
        TEXTS + ["Volcanoes erupt basalt"] * 30 + ["I WANT A REFUND!"] * 5
    )
    assert [cluster.size for cluster in result.clusters] == [30, 15, 10, 10, 10]
    assert result.clusters[0].exemplar_position == 40


def test_row_order_has_no_effect():
    order = np.random.default_rng(0).permutation(len(TEXTS))
    shuffled = malstm.cluster_texts(np.array(TEXTS, object)[order])
    np.testing.assert_array_equal(shuffled.labels, malstm.cluster_texts(TEXTS).labels[order])


def test_texts_outside_sample_join_their_topic(monkeypatch):
    monkeypatch.setattr(clusters, "MAX_SAMPLE_SIZE", 45)
    monkeypatch.setattr(neighbors, "_ENCODING_BATCH_SIZE", 16)
    monkeypatch.setattr(neighbors, "_PCA_MIN_TEXTS", 45)
    rows = [(o + text, topic) for o in OPENINGS for topic in TOPICS for text in TOPICS[topic]]
    labels = malstm.cluster_texts([text for text, _ in rows]).labels
    assert group_positions(labels) == group_positions([topic for _, topic in rows])


def test_options_control_cluster_count():
    assert len(malstm.cluster_texts(TEXTS, granularity=20).clusters) > 4
    assert len(malstm.cluster_texts(TEXTS, min_cluster_size=11).outliers) == len(TEXTS)


@pytest.mark.parametrize("seed", range(12))
def test_result_is_consistent_for_any_texts(seed):
    rng = np.random.default_rng(seed)
    words = ["", "the", "man", "dog", "会员", "?", "👍", "\ud800", "x1", "\0"]
    texts = [" ".join(rng.choice(words, rng.integers(4))) for _ in range(seed**2 // 3 + seed % 3)]
    result = malstm.cluster_texts(texts, make_random_model(hidden=3))
    assert result.labels.shape == (len(texts),) and result.labels.dtype == np.int64
    sizes = [cluster.size for cluster in result.clusters]
    assert sizes == sorted(sizes, reverse=True) and sum(sizes) + len(result.outliers) == len(texts)
    assert sizes == np.bincount(result.labels[result.labels >= 0]).tolist()


def test_neighbors_match_brute_force(monkeypatch):
    monkeypatch.setattr(neighbors, "_BLOCK_ROWS", 16)
    monkeypatch.setattr(neighbors, "_ROWS_PER_TASK", 4)
    monkeypatch.setattr(neighbors, "_TERM_WEIGHT", 0)
    model = malstm.load()
    dense = extract_dense_features(model, TEXTS)
    views = np.split(dense - dense.mean(axis=0), [model.dimensions], axis=1)
    views = [view / np.linalg.norm(view, axis=1, keepdims=True) for view in views]
    similarities = sum(view @ view.T for view in views) - 10 * np.eye(len(TEXTS))
    found = neighbors.Sample(model, TEXTS).find_own_neighbors(5)
    np.testing.assert_allclose(
        np.take_along_axis(similarities, found.indices, 1),
        -np.sort(-similarities)[:, :5],
        atol=1e-5,
    )
    expected = np.take_along_axis(dense @ dense.T, found.indices[:, :3], 1).mean(axis=1)
    np.testing.assert_allclose(found.densities, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ("one text", {}, "got one string"),
        (["a", None], {}, "position 1"),
        (["a"], {"granularity": 0}, "granularity"),
        (["a"], {"granularity": float("nan")}, "granularity"),
        (["a"], {"min_cluster_size": 0}, "min_cluster_size"),
        (["a"], {"model": 5}, "expected a model"),
    ],
)
def test_invalid_input_is_rejected(texts, options, message):
    with pytest.raises(InputError, match=message):
        malstm.cluster_texts(texts, **options)
