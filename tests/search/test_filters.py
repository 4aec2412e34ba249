import numpy as np
import pytest

from malstm import Index
from malstm.errors import InputError
from tests.search.samples import find_top_ids, generate_sentences, get_ids

METADATA = [
    {"lang": "en", "price": 5, "day": "2024-01-31", "tags": ["a", "b"], "sale": True},
    {"lang": "zh", "price": "12.5", "day": "2024-02-01", "tags": ["b"], "sale": 1},
    {"lang": "de", "price": 20.0, "day": "", "tags": [], "code": 2**70},
    {"lang": None, "price": "n/a", "code": 2**70 + 1},
    None,
]


@pytest.fixture
def index(model):
    index = Index(model)
    index.add(["the dog"] * len(METADATA), metadata=METADATA)
    return index


@pytest.mark.parametrize("mode", ["hybrid", "vector", "keyword"])
@pytest.mark.parametrize(
    ("where", "expected_ids"),
    [
        ({}, [0, 1, 2, 3, 4]),
        ({"lang": "en"}, [0]),
        ({"lang": "fr"}, []),
        ({"lang": None}, [3, 4]),
        ({"lang": ["zh", "de"]}, [1, 2]),
        ({"lang": []}, []),
        ({"lang": {"$ne": "en"}}, [1, 2, 3, 4]),
        ({"lang": {"nin": ["en", None]}}, [1, 2]),
        ({"price": np.int64(20)}, [2]),
        ({"price": 12.5}, [1]),
        ({"price": {"gt": 5, "lte": 20}}, [1, 2]),
        ({"price": {"lt": 10**400}}, [0, 1, 2]),
        ({"day": {"lt": "2024-02"}}, [0]),
        ({"tags": "b"}, [0, 1]),
        ({"sale": True}, [0]),
        ({"code": 2**70}, [2]),
        ({"tags": "b", "price": {"gte": 10}}, [1]),
    ],
)
def test_where_selects_rows(index, where, expected_ids, mode):
    assert [hit.id for hit in index.search("dog", mode=mode, where=where)] == expected_ids


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("lang=en", "to be a dict"),
        ({"language": "en"}, "no text has the metadata field 'language'"),
        ({"price": {"above": 1}}, "expected one of"),
        ({"price": {}}, "expected an operator"),
        ({"price": {"gt": None}}, "a number or a string"),
        ({"price": {"gt": [1]}}, "one value"),
        ({"lang": {"in": "en"}}, "a list"),
        ({"lang": [["en"]]}, "a string, a number"),
        ({"price": float("nan")}, "a string, a number"),
    ],
)
def test_invalid_where_raises(index, where, message):
    with pytest.raises(InputError, match=message):
        index.search("dog", where=where)


def test_filter_follows_add_remove_and_load(index, tmp_path):
    assert index.match("the dog", where={"lang": "zh"}).id == 1
    index.add("the dog", metadata={"lang": "zh"})
    index.remove(1)
    assert get_ids(index.search(["dog"], where={"lang": "zh"})) == [[5]]
    index.save(tmp_path / "index")
    assert get_ids(Index.load(tmp_path / "index").search(["dog"], where={"lang": "zh"})) == [[5]]


@pytest.mark.parametrize("is_approximate", [False, True])
def test_filter_applies_before_top_k(model, texts, is_approximate):
    index, queries = Index(model), generate_sentences(50, seed=3)
    index.add(texts, metadata=[{"group": row % 10} for row in range(len(texts))])
    if is_approximate:
        pytest.importorskip("faiss")
        index.approximate(0.9)
    expected = 10 * np.array(find_top_ids(model, queries, texts[::10], 5))
    actual = index.search(queries, 5, mode="vector", where={"group": 0})
    assert get_ids(actual) == expected.tolist()
    for hits in index.search(queries, 5, where={"group": {"gte": 3}}):
        assert [hit.id % 10 >= 3 for hit in hits] == [True] * 5
