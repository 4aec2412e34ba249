import numpy as np
import pytest

from malstm.data.pairs import Pairs
from malstm.errors import InputError, StorageError
from malstm.training.augmentation.synonyms import (
    augment_pairs,
    filter_by_cosine,
    find_synonyms,
    read_synonyms,
)
from malstm.training.augmentation.wordnet import locate_wordnet


def augment_one_pair(a, b, synonyms, count=50):
    augmented = augment_pairs(
        Pairs([a], [b], [3.5], ["neutral"]), synonyms, count, np.random.default_rng(0)
    )
    assert set(augmented.scores) <= {3.5}
    assert set(augmented.classes) <= {"neutral"}
    return list(zip(augmented.a, augmented.b, strict=True))


def test_shared_word_is_replaced_in_both_texts_with_article_agreement():
    assert augment_one_pair(
        "A car stops", "The car's door hit a car.", {"car": ["automobile"]}
    ) == [("an automobile stops", "the car's door hit an automobile.")]


def test_every_occurrence_in_long_text_is_replaced():
    [(a, _)] = augment_one_pair("a car, an owl. " * 5000, "x", {"car": ["automobile"]})
    assert a == "an automobile, an owl. " * 5000


def test_longest_phrase_matches_and_substrings_do_not():
    synonyms = {"log": ["journal"], "log in": ["sign in"], "cat": ["feline"]}
    assert augment_one_pair("I log in", "a catalog", synonyms) == [("i sign in", "a catalog")]


def test_chinese_words_match_without_spaces_except_single_characters():
    synonyms = {"购买": ["选购"], "好": ["棒"]}
    assert augment_one_pair("怎么购买会员", "我的爱好", synonyms) == [("怎么选购会员", "我的爱好")]


def test_augmented_pairs_are_distinct_with_distinct_texts():
    pairs = augment_one_pair("big dog", "large dog", {"big": ["large", "huge"], "dog": ["hound"]})
    assert sorted(pairs) == [
        ("big hound", "large hound"),
        ("huge dog", "large dog"),
        ("huge hound", "large hound"),
    ]
    assert (
        len(augment_one_pair("big dog", "cat", {"big": ["large", "huge"], "dog": ["hound"]}, 2))
        == 2
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_synonyms_accepts_common_delimiters_and_encodings(tmp_path, encoding):
    lines = "# a, note\nCar, automobile\nlog in\tsign in\n\n购买，选购\nsofa couch\nalone\n"
    (tmp_path / "list.txt").write_text(lines, encoding)
    forward = {"car": "automobile", "log in": "sign in", "购买": "选购", "sofa": "couch"}
    expected = forward | {b: a for a, b in forward.items()}
    assert read_synonyms(tmp_path / "list.txt") == {a: [b] for a, b in expected.items()}


def test_empty_synonym_file_and_missing_wordnet_raise_actionable_errors(tmp_path, monkeypatch):
    (tmp_path / "list.txt").write_text("car\n")
    with pytest.raises(InputError, match="car, automobile"):
        read_synonyms(tmp_path / "list.txt")
    monkeypatch.setenv("WNSEARCHDIR", str(tmp_path))
    with pytest.raises(StorageError, match="apt install wordnet-base"):
        find_synonyms("wordnet", ["a car"])


def test_cosine_filter_drops_distant_and_unknown_words():
    vectors = {" car": [1, 0], " auto": [2, 2], " gondola": [1, 2]}
    vectors = {word: np.array(vector, np.float32) for word, vector in vectors.items()}
    assert filter_by_cosine({"car": ["auto", "gondola", "motorcar"]}, vectors) == {"car": ["auto"]}


def test_wordnet_preserves_inflection_and_skips_rare_senses_and_function_words():
    try:
        locate_wordnet()
    except StorageError:
        pytest.skip("needs WordNet")
    text = "No children are jumping in a car and he bought bigger cars but not a dog"
    synonyms = find_synonyms("wordnet", [text])
    assert "kids" in synonyms["children"]
    assert "leaping" in synonyms["jumping"]
    assert "automobile" in synonyms["car"]
    assert "automobiles" in synonyms["cars"]
    assert synonyms["bought"] == ["purchased"]
    assert synonyms["bigger"] == ["larger"]
    assert not {"gondola", "automobiles"} & set(synonyms["car"])
    assert not {"no", "not", "are", "in", "a", "he", "dog"} & synonyms.keys()
