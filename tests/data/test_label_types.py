"""Inference of the label type and the column roles."""

import numpy as np
import pytest

from malstm.data.reading import read_pairs
from malstm.errors import InputError

A = ["Where is my card?", "How do I top up?", "Is the app down?", "Can I pay abroad?"]
B = ["My card is late.", "I want to add money.", "It will not open.", "I am going to Peru."]
C = ["It rains today.", "I like green tea.", "The bus has left.", "He plays the drums."]


@pytest.mark.parametrize(
    ("columns", "shape"),
    [
        ({"a": A, "b": B, "score": [0, 2.5, 5, 1]}, "graded"),
        ({"a": A, "b": B, "closeness": [10, 85, 100, 40]}, "graded"),
        ({"id": range(4), "question": A, "answer": B}, "positive"),
        ({"question": A, "answer": B, "category": list("xxyy")}, "positive"),
        ({"a": A, "b": B, "year": [1, 2, 2, 1], "split": list("xxyy")}, "positive"),
        ({"a": A, "b": B, "label": [1] * 4}, "positive"),
        ({"anchor": A, "positive": B, "negative": C}, "triplets"),
        ({0: A, 1: B, 2: C}, "triplets"),
        ({0: A, 1: B, 2: ["agrees", "denies", "asks", "agrees"]}, "classes"),
        ({"a": A, "b": B, "label": ["positive", "negative", "neutral", "neutral"]}, "classes"),
        ({"text": A, "intent": ["card", "money", "app", "travel"]}, "categories"),
        ({"text": A, "label": [3, 1, 3, 2]}, "categories"),
        ({0: A, 1: ["card", "card", "app", "app"]}, "categories"),
        ({0: ["cat", "cat", "cat"], 1: ["dog", "dog", "cup"], 2: [1, 1, 0]}, "binary"),
        ({0: ["SKU-1", "SKU-2"], 1: ["SKU1", "SKU9"], 2: [1, 0]}, "binary"),
    ],
)
def test_label_type_is_inferred(columns, shape):
    assert read_pairs(columns).shape == shape


@pytest.mark.parametrize(
    "labels",
    [("yes", "No"), ("TRUE", "FALSE"), ("是", "否"), (True, False), ("duplicate", "not_duplicate")],
)
def test_boolean_words_are_binary_labels(labels):
    assert read_pairs(list(zip(A, B, labels * 2, strict=True))).scores.tolist() == [1, 0, 1, 0]


def test_integer_classes_become_names():
    columns = {"a": A, "b": B, "label": [0, 2, 1, 2.0]}
    pairs = read_pairs(columns, classes="LABEL")
    assert (pairs.classes, pairs.scores) == (["0", "2", "1", "2"], None)
    assert read_pairs({"text": A, "n": [7, 7, 8, 8]}, classes="n").b == ["7", "7", "8", "8"]


def test_options_select_columns():
    columns = {"x": A, "y": B, "z": C, "p": [1, 0, 1, 0], "r": [1, 2, 2, 3]}
    with pytest.raises(InputError, match=r"--a and --b.*1: 'x', 2: 'y'"):
        read_pairs(columns)
    with pytest.raises(InputError, match="--label"):
        read_pairs(columns, a="z", b="x")
    with pytest.raises(InputError, match="no column 6"):
        read_pairs(columns, a=6)
    pairs = read_pairs(columns, a="Z", b=1, label="5")
    assert (pairs.a, pairs.b, pairs.scores.tolist()) == (C, A, [1, 2, 2, 3])
    assert read_pairs(pairs) is pairs


@pytest.mark.parametrize("source_type", ["pandas", "polars", "datasets", "dicts", "array"])
def test_read_pairs_accepts_in_memory_data(source_type):
    def build_source(labels):
        columns = {"sentence1": A, "sentence2": B, "label": labels}
        rows = list(zip(A, B, labels, strict=True))
        if source_type == "dicts":
            return (dict(zip(columns, row, strict=True)) for row in rows)
        if source_type == "array":
            return np.array(rows, object)
        library = pytest.importorskip(source_type)
        if source_type == "pandas":
            return library.DataFrame(columns, index=[7, 2, 9, 0])
        return (library.DataFrame if source_type == "polars" else library.Dataset.from_dict)(
            columns
        )

    pairs = read_pairs(build_source([1.0, 0.5, 0.0, 1.0]))
    assert (pairs.a, pairs.b, pairs.scores.tolist()) == (A, B, [1, 0.5, 0, 1])
    for missing_value in (None, float("nan")):
        with pytest.raises(InputError, match="position 2"):
            read_pairs(build_source([1.0, 0.5, missing_value, 1.0]))


def test_dataset_class_labels_are_read_as_names():
    datasets = pytest.importorskip("datasets")
    data = datasets.Dataset.from_dict({"premise": A, "hypothesis": B, "label": [0, 2, 1, 0]})
    data = data.cast_column("label", datasets.ClassLabel(names=["so", "maybe", "never"]))
    assert read_pairs(data).classes == ["so", "never", "maybe", "so"]


PUBLIC_DATASETS = [
    ("sick/SICK_*", "graded", 4500 + 500 + 4927),
    ("sts/*/*.tsv", "graded", 9092),
    ("stsb/sts-*", "graded", 5749 + 1500 + 1379),
    ("quora/*", "binary", 10_000 + 10_000 + 9998),
    ("paws/*", "binary", 8000),
    ("wikiqa/*.gz", "binary", 20_360 + 2733 + 6165),
    ("banking77/*.csv", "categories", 10_003 + 3080),
    ("snli_counterfactual/*", "classes", 11_330),
    ("cannot/*", "positive", 17_352),
    ("zh/stsb_zh_cnsd/*", "graded", 5231 + 1458 + 1361),
    ("zh/lcqmc/*", "binary", 8802 + 12_500),
    ("zh/afqmc/*", "binary", 34_334 + 4316),
    ("zh/paws_x/*", "binary", 2000),
    ("zh/chinese_snli/*", "classes", 9314 + 9176),
    ("parallel/tatoeba*", "positive", 29_155),
]


@pytest.mark.parametrize(("pattern", "shape", "count"), PUBLIC_DATASETS)
def test_public_datasets_need_no_options(public_data, pattern, shape, count):
    sets = [read_pairs(path) for path in public_data.glob(pattern)]
    assert {pairs.shape for pairs in sets} == {shape}
    assert sum(map(len, sets)) == count


def test_sick_has_scores_and_classes(public_data):
    pairs = read_pairs(public_data / "sick/SICK_test_annotated.txt")
    assert set(pairs.classes) == {"NEUTRAL", "ENTAILMENT", "CONTRADICTION"}
    assert (pairs.scores.min(), pairs.scores.max()) == (1, 5)


def test_quora_invalid_bytes_are_logged_by_line(public_data, caplog):
    pairs = read_pairs(public_data / "quora/deep1994_dev.tsv")
    assert "‘need to improve" in pairs.b[2]
    assert "Lines: 3, 64, 123" in caplog.text


@pytest.mark.parametrize(
    ("files", "shape", "count"),
    [
        ("snli/s1.dev snli/s2.dev snli/labels.dev", "classes", 9842),
        ("snli/s1.test snli/s2.test snli/labels.test", "classes", 9824),
        ("parallel/ntrex/*.eng.txt parallel/ntrex/*.zho-CN.txt", "positive", 1997),
    ],
)
def test_public_parallel_files_are_joined(public_data, files, shape, count):
    pairs = read_pairs("+".join(str(next(public_data.glob(name))) for name in files.split()))
    assert (pairs.shape, len(pairs)) == (shape, count)
