import pytest

import malstm
from malstm.errors import InputError


def read_labeled_pairs(tmp_path, header, labels, **options):
    rows = [f"first text {n},second text {n},{label}" for n, label in enumerate(labels)]
    (tmp_path / "pairs.csv").write_text("\n".join([header, *rows]))
    return malstm.read_pairs(tmp_path / "pairs.csv", **options)


def test_signed_labels_are_mapped_to_binary(tmp_path):
    assert read_labeled_pairs(tmp_path, "a,b,label", [1, -1, 1]).scores.tolist() == [1, 0, 1]


def test_integer_entailment_labels_are_classes(tmp_path):
    assert read_labeled_pairs(tmp_path, "premise,hypothesis,label", [0, 2, 1]).classes == [
        "0",
        "2",
        "1",
    ]


def test_faq_metadata_column_is_not_inferred_as_label(tmp_path):
    with pytest.raises(InputError, match="'views' labels the pairs"):
        read_labeled_pairs(tmp_path, "question,answer,views", [3, 9, 3])
    assert (
        read_labeled_pairs(tmp_path, "question,answer,views", [3, 9, 3], a=1, b=2).shape
        == "positive"
    )
    assert (
        read_labeled_pairs(tmp_path, "question,answer,status", ["live", "draft"] * 5).shape
        == "positive"
    )
    assert read_labeled_pairs(tmp_path, "question,answer,relevant", [1, 0, 1]).shape == "binary"


def test_label_column_is_inferred_despite_outlier():
    pairs = malstm.read_pairs([(f"a {n}", f"b {n}", n % 5 if n else 999) for n in range(20)])
    assert pairs.scores[:3].tolist() == [999, 1, 2]


@pytest.mark.parametrize("outlier", [11, 2, -1])
@pytest.mark.parametrize("levels", [(0, 1), ("no", "yes")])
def test_single_outlier_in_binary_labels_is_rejected(tmp_path, levels, outlier):
    labels = [*levels * 20, outlier, *levels * 20]
    with pytest.raises(InputError, match=f"line 42.*yes or no, but this is '{outlier}'"):
        read_labeled_pairs(tmp_path, "a,b,label", labels)
    assert read_labeled_pairs(tmp_path, "a,b,label", [*labels, *[outlier] * 5]).shape == "graded"
