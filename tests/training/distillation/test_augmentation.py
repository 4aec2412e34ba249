from random import Random

import pytest

from malstm.data.pairs import Pairs
from malstm.text.rules import compute_text_key
from malstm.training.augmentation.corpus import build_augmented_corpus
from malstm.training.augmentation.grammar import convert_to_passive, toggle_negation
from malstm.training.augmentation.text_edits import TextAugmenter, join_words, split_words
from malstm.training.datasets.leakage import LeakageFilter
from tests.training.distillation.samples import TEXTS, generate_graded_pairs, index_examples


def test_leakage_filter_ignores_order_case_spacing_and_punctuation():
    leakage_filter = LeakageFilter([Pairs(["Hi there."], ["bye"], negatives=["no"])])
    rows = Pairs(["BYE", "hi  there", "bye", "other"], ["hi there", "No!", "no", "bye"])
    assert leakage_filter.filter_pairs(rows).a == ["bye", "other"]


def test_augmented_corpus_excludes_held_out_texts():
    examples = index_examples(generate_graded_pairs(12), (1, 5))
    held_out_texts = [text for text in TEXTS if text not in examples.texts]
    unlabeled = [*map(str.upper, held_out_texts), "Rain is falling", " "]

    held_out_keys = set(map(compute_text_key, held_out_texts))
    # Without the filter, augmentation alone generates some of the held-out texts.
    unfiltered = build_augmented_corpus(examples, unlabeled[-2:], {}, LeakageFilter([]), 500, 0)
    assert held_out_keys.intersection(map(compute_text_key, unfiltered.texts))
    leakage_filter = LeakageFilter([Pairs(held_out_texts, held_out_texts[::-1])])
    texts = build_augmented_corpus(examples, unlabeled, {}, leakage_filter, 500, 0).texts
    assert held_out_keys.isdisjoint(map(compute_text_key, texts))
    assert "Rain is falling" in texts and len(texts) > 200 and all(map(str.strip, texts))


@pytest.mark.parametrize(
    ("active", "expected"),
    [
        ("a man is slicing onions", "onions are being sliced by a man"),
        (
            "boys are not riding a horse in a field",
            "a horse is not being ridden by boys in a field",
        ),
        ("a dog is running on the grass", "a dog is running on the grass"),
    ],
)
def test_convert_to_passive(active, expected):
    assert convert_to_passive(split_words(active)) == split_words(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "a man is singing",
            {"A man is not singing", "There is no man singing", "Nobody is singing"},
        ),
        ("it isn't late", {"It is late"}),
        ("我不能登录", {"我能登录"}),
        ("我有会员卡", {"我没有会员卡", "我有不会员卡"}),
    ],
)
def test_toggle_negation(text, expected):
    results = {join_words(toggle_negation(split_words(text), Random(seed))) for seed in range(30)}
    assert results == expected


def test_augmenter_applies_learned_rewrite_to_other_texts():
    example_pair = split_words("怎么开通会员"), split_words("如何开通会员")
    augmenter, other = TextAugmenter([example_pair], {}, Random(0)), split_words("怎么退款")
    assert "如何退款" in {join_words(augmenter.edit_pair(other, other)[0]) for _ in range(60)}


@pytest.mark.parametrize("text", ["x", "?!", "😀", "word " * 500, "\ud800 a", "a a a a"])
def test_augmentation_handles_degenerate_texts(text):
    corpus = build_augmented_corpus(
        index_examples(Pairs([text], ["ok"]), (0, 1)), (), {}, LeakageFilter([]), 50, 0
    )
    assert corpus.texts[:2] == [text, "ok"] and all(corpus.texts)
    assert corpus.pairs.max() < len(corpus.texts)


def test_source_indices_point_to_original_texts():
    corpus = build_augmented_corpus(
        index_examples(Pairs(["a b c"], ["x y z"]), (0, 1)), (), {}, LeakageFilter([]), 9, 0
    )
    assert len(corpus.texts) > 5
    for text, source in zip(corpus.texts, corpus.find_source_indices(), strict=True):
        assert set(split_words(text)) <= set(corpus.texts[source].split())
