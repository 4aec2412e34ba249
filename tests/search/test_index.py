from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from malstm import Index
from malstm.errors import InputError
from malstm.search.tables import index_file
from tests.search.samples import compute_all_scores, find_top_ids, generate_sentences, get_ids
from tests.support import make_random_model

QUERIES = generate_sentences(40, seed=1)


def build_index(model, texts):
    index = Index(model)
    index.add(texts)
    return index


@pytest.mark.parametrize("tied", [True, False])
def test_vector_mode_matches_brute_force(texts, tied):
    model = make_random_model(tied=tied)
    results = build_index(model, texts).search(QUERIES, k=7, mode="vector")
    assert get_ids(results) == find_top_ids(model, QUERIES, texts, 7)
    for query, hits in zip(QUERIES, results, strict=True):
        assert [hit.text for hit in hits] == [texts[hit.id] for hit in hits]
        expected = model.score(query, [hit.text for hit in hits])
        np.testing.assert_allclose([hit.score for hit in hits], expected, atol=1e-6)


def test_single_query_returns_single_result(model, texts):
    index = build_index(model, texts)
    assert index.search(texts[5], 3) == index.search(iter([texts[5]]), 3)[0]
    assert index.match(texts[5]).id == 5
    assert index.search([]) == index.match([]) == []


def test_ids_are_stable_across_remove_save_and_load(model, tmp_path):
    index = build_index(model, ["the man", "a dog", "hi"])
    index.remove(1)
    index.save(tmp_path / "index")
    loaded = Index.load(tmp_path / "index")
    assert [(hit.id, hit.text) for hit in loaded.search("hi", k=10)] == [(2, "hi"), (0, "the man")]
    assert (loaded.add([]), loaded.add("a woman")) == ([], [3])
    loaded.remove(loaded.add("the dog", ids=9))
    assert loaded.add("a man") == [10]


def test_empty_index_returns_no_hits(model, tmp_path):
    Index(model).save(tmp_path / "index")
    emptied = build_index(model, ["hi"])
    emptied.remove(0)
    for index in (Index(model), Index.load(tmp_path / "index"), emptied):
        assert (index.search(["hi"]), index.match("hi"), len(index)) == ([[]], None, 0)


def test_load_rejects_other_model_and_uses_given_threshold(model, tmp_path):
    build_index(model, ["hi"]).save(tmp_path / "index")
    with pytest.raises(InputError, match="another model"):
        Index.load(tmp_path / "index", make_random_model(tied=False))
    assert Index.load(tmp_path / "index").match("a dog") is None
    assert Index.load(tmp_path / "index", replace(model, threshold=0.0)).match("a dog").id == 0


def test_match_applies_threshold(model, texts):
    index, best = build_index(model, texts), compute_all_scores(model, QUERIES, texts).max(axis=1)
    threshold = float(np.median(best))
    assert [bool(hit) for hit in index.match(QUERIES, threshold, mode="vector")] == list(
        best >= threshold
    )
    with pytest.raises(InputError, match="no saved threshold"):
        build_index(make_random_model(), ["hi"]).match("hi")
    for invalid_threshold in (80, float("nan"), "0.5"):
        with pytest.raises(InputError, match="from 0 to 1"):
            index.match("hi", invalid_threshold)


def test_blank_text_matches_only_blank_text(model):
    assert build_index(model, ["hi"]).match(["", " \n"], threshold=0) == [None, None]
    assert [bool(hit) for hit in build_index(model, [""]).match(["hi", " "], threshold=0)] == [0, 1]


def test_greeting_matches_nothing_in_billing_faq(bundled):
    index = index_file(str(Path(__file__).parents[2] / "examples" / "faq.csv"), bundled)
    assert index.match(["Hello!", "Good morning, how are you?", "你好"]) == [None] * 3
    assert "temporary hold" in index.match("Why have I been charged twice?").metadata["answer"]


def test_ids_texts_and_metadata_round_trip(model, tmp_path):
    texts, explicit_ids = ["hi \ud800", "", "会员\0\n"], ["1", np.int64(1), 2**70]
    metadata = [{"tags": ["a"], "n": np.float32(0.5)}, None, {"答": None}]
    index = Index(model)
    index.add(texts, explicit_ids, metadata)
    metadata[0]["tags"].append("later")
    index.save(tmp_path / "index")
    for version in (index, Index.load(tmp_path / "index")):
        assert {hit.id: (hit.text, hit.metadata) for hit in version.search("hi")} == {
            "1": (texts[0], {"tags": ["a"], "n": 0.5}),
            1: ("", {}),
            2**70: (texts[2], {"答": None}),
        }
        assert version.fields == ("tags", "n", "答")


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda index: index.add(["a", "b"], ids=[7, 7]), "7 2 times"),
        (lambda index: index.add(["a", "b"], ids=[7, 2]), "already in the index"),
        (lambda index: index.add(["a", "b"], ids=[7]), "each of 2 texts"),
        (lambda index: index.add(["a", "b"], ids=[7, 1.5]), "as id 1"),
        (lambda index: index.add(["a"], ids=[7], metadata=[{"x": {1}}]), "JSON"),
        (lambda index: index.add(["a"], ids=[7], metadata=["answer"]), "dict"),
        (lambda index: index.add(["a"] * 9000 + [None]), "position 9000"),
        (lambda index: index.remove([2, 99]), "no id 99"),
        (lambda index: index.search("a", k=0), "from 1 up"),
        (lambda index: index.search("a", mode="bm25"), "'hybrid', 'vector' or 'keyword'"),
        (lambda index: index.search(["a", None], mode="keyword"), "position 1"),
        (lambda index: index.approximate(), "1,000 texts or more"),
        (lambda index: Index(["a"]), "expected a model"),
    ],
)
def test_invalid_input_raises_and_leaves_index_unchanged(model, invalid_call, message):
    index = Index(model)
    index.add("hi", ids=2)
    with pytest.raises(InputError, match=message):
        invalid_call(index)
    assert (len(index), get_ids(index.search(["a"], k=10**12))) == (1, [[2]])


def test_random_updates_match_freshly_built_index(model, texts, tmp_path):
    rng, index, expected = np.random.default_rng(0), Index(model), {}
    unused_texts = iter(texts)
    for action in rng.choice(["add", "remove", "reload"], 40, p=[0.5, 0.35, 0.15]):
        if action == "add" or len(expected) < 2:
            added = [next(unused_texts) for _ in range(rng.integers(2, 50))]
            expected |= zip(index.add(added), added, strict=True)
        elif action == "remove":
            removed_ids = rng.choice(list(expected), rng.integers(len(expected)), replace=False)
            index.remove(removed_ids)
            expected = {id: text for id, text in expected.items() if id not in removed_ids}
        else:
            index.save(tmp_path / "index")
            index = Index.load(tmp_path / "index", model)
        best = find_top_ids(model, QUERIES, list(expected.values()), 5)
        assert (
            get_ids(index.search(QUERIES, 5, mode="vector"))
            == np.array(list(expected))[best].tolist()
        )
        rebuilt = Index(model)
        rebuilt.add(list(expected.values()), list(expected))
        for mode in ("hybrid", "keyword"):
            queries = [*QUERIES, "the servise is aproved"]
            assert index.search(queries, 5, mode=mode) == rebuilt.search(queries, 5, mode=mode)


def test_concurrent_search_add_and_remove(model, texts):
    index = build_index(model, texts[:20])

    def add_search_remove(start):
        added = index.add(texts[start : start + 20])
        top_ids = [hits[0].id for hits in index.search(texts[:20] + texts[start : start + 20], 1)]
        index.remove(added)
        return top_ids == [*range(20), *added]

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(add_search_remove, range(20, 1400, 20)))


def test_approximate_search_reaches_stated_recall(model, texts, tmp_path):
    pytest.importorskip("faiss")
    index, queries = build_index(model, texts), generate_sentences(300, seed=2)
    index.approximate(recall=0.9)
    expected_ids, results = (
        find_top_ids(model, queries, texts, 10),
        index.search(queries, mode="vector"),
    )
    recall = np.mean(
        [len({*a} & {*b}) / 10 for a, b in zip(expected_ids, get_ids(results), strict=True)]
    )
    assert (index.method, "approximate" in repr(index)) == ("approximate", True)
    assert 0.9 <= index.recall < 1
    assert recall == pytest.approx(index.recall, abs=0.04)
    assert get_ids(index.search(queries, exact=True, mode="vector")) == expected_ids
    assert len(index.search("hi", k=1400)) == 1400

    removed_ids = {hits[0].id for hits in results}
    index.remove(removed_ids)
    index.add("denied vip", ids="late")
    before = index.search([*queries, "denied vip"])
    assert before[-1][0].id == "late"
    assert not removed_ids & {hit.id for hits in before for hit in hits}
    index.save(tmp_path / "index")
    loaded = Index.load(tmp_path / "index")
    assert (loaded.method, loaded.recall) == ("approximate", index.recall)
    assert loaded.search([*queries, "denied vip"]) == before

    loaded.remove([id for id in [*range(len(texts)), "late"] if id in loaded])
    loaded.save(tmp_path / "index")
    emptied = Index.load(tmp_path / "index")
    assert emptied.search("hi") == []
    emptied.add(["the man", "hi"], ids=["man", "hi"])
    assert get_ids(emptied.search(["hi"])) == [["hi", "man"]]
