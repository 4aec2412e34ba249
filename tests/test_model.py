"""Contract tests for every model configuration."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import malstm
from malstm.errors import InputError
from tests.support import CONFIGURATIONS, make_random_model

TEXTS = [f"the dog is {number} " + "not " * (number % 17) for number in range(5000)]


@pytest.fixture(scope="module", params=["paper", "both ways", "gated", "bundled"])
def model(request):
    if request.param == "bundled":
        return malstm.load()
    return make_random_model(**CONFIGURATIONS[request.param])


def test_shapes_and_types(model):
    assert model.encode("hi").shape == (model.dimensions,)
    assert model.encode([]).shape == (0, model.dimensions)
    assert model.encode(["hi", "a"]).dtype == np.float32
    assert type(model.score("hi", "a")) is float
    assert model.score([], []).shape == (0,)
    assert_array_equal(model.score("hi", ["a", "man"]), model.score(["hi", "hi"], ["a", "man"]))


def test_embedding_is_independent_of_batch(model):
    alone = model.encode("hi")
    assert_array_equal(model.encode(["word " * 300, "hi"])[1], alone)
    for index in (0, 1, 23, 24, 2500, 5000):
        assert_array_equal(model.encode([*TEXTS[:index], "hi", *TEXTS[index:]])[index], alone)


def test_unusual_texts_give_finite_embeddings(model):
    texts = ["", " ", "\u200b", "\ud800", "\0", "<pad>", "[UNK]", "</s>", "a\u2028b", "a\nb"]
    vectors = model.encode(texts)
    assert vectors.shape == (len(texts), model.dimensions)
    assert np.isfinite(vectors).all()
    assert_array_equal(vectors[5], model.encode("< pad >"))
    assert_array_equal(model.score(texts, texts), model.scale[1])


@pytest.mark.parametrize(
    "pair",
    [
        ("饕餮", "魑魅"),
        ("zxqv", "wkjp"),
        ("service 👍", "service 👎"),
        ("C++", "C#"),
        ("word " * 600 + "approved", "word " * 600 + "denied"),
    ],
    ids=["rare characters", "unknown words", "emoji", "symbols", "long"],
)
def test_different_texts_stay_different(model, pair):
    u, v = model.encode(pair)
    assert np.abs(u - v).sum() > 1e-2


@pytest.mark.parametrize("pair", [("ＶＩＰ会员怎么退", "vip 会员 怎么退"), ("can't", "can’t")])
def test_normalized_variants_have_equal_embeddings(model, pair):
    assert_array_equal(*model.encode(pair))


def test_sequences_are_encoded_in_positional_order(model):
    expected = model.encode(["hi", "man"])
    assert_array_equal(model.encode(text for text in ["hi", "man"]), expected)
    assert_array_equal(model.encode(np.array(["hi", "man"])), expected)
    arrow_array = pytest.importorskip("pyarrow").chunked_array([["hi"], ["man"]])
    assert_array_equal(model.encode(arrow_array), expected)
    series = pytest.importorskip("pandas").Series(["hi", "man"], index=[7, 2])
    assert_array_equal(model.encode(series), expected)


@pytest.mark.parametrize("invalid", [None, float("nan"), b"bytes", 3, ["a"]])
def test_non_string_error_names_position(model, invalid):
    with pytest.raises(InputError, match="position 4321"):
        model.encode([*TEXTS[:4321], invalid, *TEXTS])
    with pytest.raises(InputError, match="position 1"):
        model.score(["a", "b"], ["a", invalid])


def test_scores_are_symmetric_and_agree_with_similarities(model):
    a, b = TEXTS[:50], TEXTS[50:100]
    u, v = model.encode(a), model.encode(b)
    distances = np.abs(u[:, None].astype(float) - v).sum(axis=2)
    expected = np.exp(-((distances / model.link.scale) ** model.link.power))
    assert_allclose(model.similarity(u, v), expected, atol=1e-5)
    assert_allclose(model.similarity_pairwise(u, v), expected.diagonal(), atol=1e-5)
    assert_allclose(
        model.score(a, b, cross_encoder=False),
        model.calibration.compute_scores(expected.diagonal()),
        atol=1e-5,
    )
    assert_array_equal(model.score(a, b), model.score(b, a))


def test_invalid_arguments_are_rejected(model):
    with pytest.raises(InputError, match="got 2 and 1"):
        model.score(["a", "b"], ["a"])
    with pytest.raises(InputError, match="vectors from `encode`"):
        model.similarity(["a"], ["b"])
    with pytest.raises(InputError, match="no classifier"):
        model.classify("a", "b")


def test_first_call_is_thread_safe(model):
    fresh = replace(model)
    with ThreadPoolExecutor(8) as pool:
        for vectors in pool.map(fresh.encode, [TEXTS] * 8):
            assert_array_equal(vectors, model.encode(TEXTS))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods()[:2])
def test_other_processes_give_the_serial_result(method):
    model = make_random_model(**CONFIGURATIONS["gated"])
    expected = model.encode(TEXTS)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert_array_equal(pool.submit(model.encode, TEXTS).result(timeout=120), expected)


@pytest.mark.parametrize("thread_count", ["1", "5"])
def test_scores_are_independent_of_process_and_thread_count(tmp_path, thread_count):
    model = make_random_model(**CONFIGURATIONS["gated"])
    model.save(tmp_path / "model")
    script = """
import malstm, pickle, sys
from concurrent.futures import ThreadPoolExecutor
model, texts = malstm.load(sys.argv[1]), pickle.load(sys.stdin.buffer)
with ThreadPoolExecutor(8) as pool:
    pickle.dump(list(pool.map(model.score, [texts] * 8, [texts[::-1]] * 8)), sys.stdout.buffer)
"""
    output = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "model"],
        input=pickle.dumps(TEXTS),
        env=os.environ | {"MALSTM_THREADS": thread_count, "PYTHONHASHSEED": thread_count},
    )
    assert_array_equal(pickle.loads(output), [model.score(TEXTS, TEXTS[::-1])] * 8)


def test_novel_words_do_not_grow_memory():
    model, rng = make_random_model(hidden=4), np.random.default_rng(0)

    def encode_novel_words():
        letters = rng.integers(97, 123, (5000, 4, 9), np.uint8)
        letters[:, :, -1] = 32
        model.encode([row.tobytes().decode() for row in letters])
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    allocated = [encode_novel_words() for _ in range(12)]
    tracemalloc.stop()
    assert allocated[-1] - allocated[3] < 500_000  # 160,000 words later


def test_untied_model_has_separate_encoders():
    model = make_random_model(tied=False)
    u, v = model.encode_query(["hi"]), model.encode_document(["man"])
    assert not np.allclose(u, model.encode_document(["hi"]))
    assert model.score("hi", "man") == pytest.approx(model.similarity(u, v)[0, 0], abs=1e-6)


def test_blank_text_scores_low():
    model, texts = malstm.load(), ["Where is my parcel?", "How do I pay?", "怎么退款", "hello"]
    assert model.score(" ", texts).max() < model.threshold / 2
    assert model.score(" ", "") == 1
    assert np.linalg.norm(model.encode("")) == pytest.approx(1)


@pytest.mark.parametrize("tied", [True, False])
def test_single_string_is_broadcast(tied):
    model, texts = make_random_model(tied=tied), [f"the dog {number}" for number in range(300)]
    assert_array_equal(model.score("a man", texts), model.score(["a man"] * 300, texts))
    assert_array_equal(model.score(texts, "a man"), model.score(texts, ["a man"] * 300))
    assert model.score("a man", texts)[7] == model.score("a man", texts[7])
    assert model.score("a man", []).shape == (0,)
