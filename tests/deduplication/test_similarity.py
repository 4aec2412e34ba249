from itertools import islice, product

import numpy as np
import pytest

from malstm import deduplicate
from malstm.deduplication import candidates, similarity
from malstm.errors import InputError
from tests.search.samples import WORDS, compute_all_scores, generate_sentences
from tests.support import add_cross_encoder, make_random_model


def get_drops(result, count):
    drops = {row: (group.kept, score) for group in result.groups for row, score in group.dropped}
    assert sorted(result.kept + result.dropped) == list(range(count))
    return drops


def compute_pair_scores(model, texts, references):
    if model.cross_encoder is None:
        return compute_all_scores(model, texts, references)
    a, b = zip(*product(texts, references), strict=True)
    return model.predict_duplicate(a, b).reshape(len(texts), -1)


@pytest.fixture(params=["embedding", "semantic"])
def reason(request):
    return request.param


@pytest.fixture
def stage_model(model, reason):
    return add_cross_encoder(model) if reason == "semantic" else model


@pytest.mark.parametrize("across", [False, True])
def test_drops_are_nested_and_reach_threshold(stage_model, reason, texts, monkeypatch, across):
    monkeypatch.setattr(candidates, "_BLOCK_SIZE", 37)
    monkeypatch.setattr(candidates, "_MIN_PAIRS_FOR_PROJECTION", 0)
    items, against = [*texts[:120], "", "", texts[0].upper()], texts[110:200] if across else None
    scores = compute_pair_scores(stage_model, items, against or items)
    previous = set(deduplicate(items, against=against).dropped)
    exact_count = len(previous)
    for threshold in (1, *np.quantile(scores[scores < 1], [0.999, 0.99, 0.9, 0.5])):
        result = deduplicate(items, stage_model, threshold=threshold, against=against)
        drops = get_drops(result, len(items))
        assert previous <= drops.keys() == result.reasons.keys()
        previous = set(drops)
        for row, (kept, score) in drops.items():
            assert across or (kept < row and kept in result.kept)
            assert score == pytest.approx(scores[row, kept], abs=1e-5)
            assert score >= threshold
            is_exact = items[row].lower() == (against or items)[kept]
            assert result.reasons[row] == ("exact" if is_exact else reason)
    assert len(previous) > exact_count + 20
    assert {120, 121} <= set(result.kept)


def test_against_selects_nearest_reference(model, texts):
    scores = compute_all_scores(model, texts[:300], texts[300:500])
    threshold = np.median(scores.max(axis=1))
    drops = get_drops(
        deduplicate(texts[:300], model, threshold=threshold, against=texts[300:500]), 300
    )
    expected = {row: best.argmax() for row, best in enumerate(scores) if best.max() >= threshold}
    assert {row: kept for row, (kept, _) in drops.items()} == expected


def test_cross_encoder_can_be_disabled(model, texts):
    options = {"threshold": 0.95}
    result = deduplicate(texts[:200], add_cross_encoder(model), cross_encoder=False, **options)
    assert result == deduplicate(texts[:200], model, **options)


@pytest.mark.parametrize(
    "pair",
    [
        ("the output is 5 mW", "a output is 5 MW"),
        ("the dog ls -r", "a dog ls -R"),
        ("the limit is 10² units", "a limit is 102 units"),
        ("the dose is .5", "a dose is 5"),
        ("the man took 1/2", "a man took 1-2"),
        ("the balance is -5", "a balance is 5"),
        ("the chapter IV", "a chapter VI"),
        ("the price is ₹500", "a price is ₩500"),
        ("the site https://example.org/Ab", "a site https://example.org/aB"),
        ("Tell us", "Tell US"),
        ("the man is not a dog", "a dog is not the man"),
    ],
)
def test_semantic_level_keeps_differences_that_tokens_hide(model, monkeypatch, pair):
    monkeypatch.setattr(similarity, "_MAX_RELATIVE_DISTANCE", 100)
    monkeypatch.setattr(similarity, "_NEAR_RELATIVE_DISTANCE", 100)
    options = {"model": add_cross_encoder(model), "level": "semantic", "threshold": 0}
    assert deduplicate(pair, **options).kept == [0, 1]
    assert deduplicate(pair, guards=False, **options).kept == [0]


def test_guards_allow_moved_clause(model, monkeypatch):
    monkeypatch.setattr(similarity, "_MAX_RELATIVE_DISTANCE", 100)
    monkeypatch.setattr(similarity, "_NEAR_RELATIVE_DISTANCE", 100)
    pair = "If it rains, the match is off", "The match is off if it rains"
    assert deduplicate(pair, add_cross_encoder(model), threshold=0).kept == [0]


def test_similarity_is_not_transitive(model, texts):
    scores = compute_all_scores(model, texts[:200], texts[:200])
    np.fill_diagonal(scores, 0)
    b = np.sort(scores)[:, -2].argmax()
    a, c = np.argsort(scores[b])[-2:]
    threshold = scores[b, a] - 1e-3
    assert scores[a, c] < threshold
    result = deduplicate([texts[a], texts[b], texts[c]], model, threshold=threshold)
    assert get_drops(result, 3) == {2: (1, pytest.approx(scores[b, c], abs=1e-6))}


def test_every_row_is_accounted_for(model, texts):
    [group] = deduplicate(["hi"] * 150, model, guards=True).groups
    assert (group.kept, group.dropped) == (0, [(row, 1.0) for row in range(1, 150)])
    assert deduplicate(texts, model, threshold=1).kept == list(range(len(texts)))
    for items, against in product([["hi"], []], [None, [], ["a dog"]]):
        assert deduplicate(items, model, threshold=1, against=against).kept == [0][: len(items)]


def test_thousands_of_near_copies_make_one_group(model):
    texts = [" ".join(words) + " the dog" * 4 for words in islice(product(*[WORDS] * 5), 3000)]
    threshold = model.score(texts[0], texts).min() - 1e-4
    result = deduplicate(texts, model, threshold=threshold)
    assert (result.kept, len(result.groups[0].dropped)) == ([0], 2999)


def test_copies_are_dropped_at_highest_threshold(model):
    copies = ["Can't log in, 256GB", " can’t  Log in, 256 GB!!", "can't log\tin , ２５６GB ..."]
    copies += ["会员怎么退", "会员 怎么退？", "会员怎么退。"]
    assert deduplicate(copies, model, threshold=1).kept == [0, 3]


def test_unlearned_scripts_are_compared_by_spelling(bundled):
    texts = [
        "Где моя посылка",
        "Как оплатить заказ",
        "주문을 취소하고 싶어요",
        "배송이 너무 느립니다",
    ]
    assert deduplicate(texts, bundled, threshold=0.5).dropped == []
    assert deduplicate(texts[1::2], bundled, threshold=0.5, against=texts[::2]).dropped == []
    [(kept, [(row, score)])] = deduplicate([*texts, "Где моя посылк"], threshold=0.5).groups
    assert (kept, row) == (0, 4)
    assert score == bundled.predict_duplicate(texts[0], "Где моя посылк")


@pytest.mark.parametrize(
    "pair", [("1 23", "12 3"), ("now here", "nowhere"), ("1.5", "15"), ("C", "C#"), ("?", "!")]
)
def test_significant_spacing_and_punctuation_are_kept(model, pair):
    assert deduplicate(pair, model, threshold=1).kept == [0, 1]


@pytest.mark.parametrize(
    "starts", [("order 1", "order 2"), ("man, dog", "Dog man"), ("会员", "员会")]
)
def test_guards_apply_only_when_requested(model, starts):
    texts = [start + " the dog is approved" * 9 for start in starts]
    assert deduplicate(texts, model, guards=True).kept == [0, 1]
    assert deduplicate(texts, model, guards=False).kept == [0]
    assert deduplicate(texts, model, threshold=model.duplicate_threshold).kept == [0]


def test_guards_ignore_punctuation(model):
    texts = [
        start + " the dog is approved" * 9 for start in ("hi, man 1", "hi man 1", "(hi) man 1")
    ]
    assert deduplicate(texts, model, guards=True).kept == [0]


def test_invalid_input_is_rejected(model):
    with pytest.raises(InputError, match="no saved threshold for duplicates"):
        deduplicate(["hi"], make_random_model(), guards=True)
    with pytest.raises(InputError, match="needs a cross-encoder"):
        deduplicate(["hi"], model, level="semantic")
    with pytest.raises(InputError, match="position 1"):
        deduplicate(["hi", None], model)


@pytest.mark.parametrize(
    "pair",
    [
        ("Oslo to Rome", "Rome to Oslo"),
        ("I can log in", "I can't log in"),
        ("SSD 256GB", "SSD 512GB"),
    ],
)
def test_guards_keep_minimal_pairs(bundled, pair):
    assert deduplicate(pair, bundled, guards=True).kept == [0, 1]


REPORT = " ".join(generate_sentences(120))  # about 600 words
PLAN = "我们上周在会上讨论了明年的计划，各个部门都提出了自己的意见。" * 20


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (f"{REPORT} approved", f"{REPORT} denied"),
        ("word " * 600 + "approved", "word " * 600 + "denied"),
        *(
            (f"{REPORT}. {one}. {REPORT}", f"{REPORT}. {other}. {REPORT}")
            for one, other in [
                ("The patient is allergic to it", "The patient is not allergic to it"),
                ("It was 5 degrees outside", "It was -5 degrees outside"),
                ("Baltic merchants, emphatic, watermelons", "Baltic merchants, crew, watermelons"),
                ("Take 1.5 grams", "Take 1,5 grams"),
                ("She flew from Oslo to Rome today", "She flew from Rome to Oslo, today, too"),
                ("", "The contract ends when either party gives notice in writing " * 6),
            ]
        ),
        (f"{PLAN}我同意这个方案。{PLAN}", f"{PLAN}我不同意这个方案。{PLAN}"),
    ],
    ids=range(9),
)
def test_guards_keep_long_texts_with_one_change(bundled, first, second):
    variants = [text.replace(" ", ", ", 1).replace("，", "", 1) for text in (second, first)]
    groups = deduplicate([first, second, *variants], bundled, guards=True).groups
    assert [(kept, [row.id for row in dropped]) for kept, dropped in groups] == [(0, [3]), (1, [2])]
    assert deduplicate([second, variants[1]], bundled, against=[first], guards=True).kept == [0]
    across = deduplicate(variants, bundled, against=[first, second], guards=True).groups
    assert [(kept, [row.id for row in dropped]) for kept, dropped in across] == [(0, [1]), (1, [0])]
    assert across[0].dropped[0].score == 1  # an exact duplicate


def test_guards_drop_paraphrased_long_text(bundled):
    edits = ["The new office is a very quiet place", "The new office is a really quiet place"]
    assert deduplicate(
        [f"{REPORT}. {edit}. {REPORT}" for edit in edits], bundled, guards=True
    ).kept == [0]


@pytest.mark.parametrize(
    "texts",
    [
        ("Alert when disk usage > 90", "Alert when disk usage < 90"),
        ("Why does x == y fail", "Why does x != y fail"),
        ("The delivery was 👍", "The delivery was 👎"),
        ("How do I sort a list in C++", "How do I sort a list in C#"),
        ("The ticket costs $40", "The ticket costs €40"),
    ],
)
def test_guards_keep_texts_with_different_symbols(bundled, texts):
    assert deduplicate([*texts, texts[1] + "."], bundled, guards=True).kept == [0, 1]


def test_semantic_level_drops_typo_and_keeps_look_alikes():
    texts = ["How do I reset my password?", "How do I reset my pasword?", "Oslo to Rome"]
    texts += ["Rome to Oslo", "I can log in", "I can't log in", "how do i reset my password"]
    assert deduplicate(texts, level="semantic").reasons == {1: "semantic", 6: "exact"}


def test_single_string_is_rejected(bundled):
    with pytest.raises(InputError, match="got one string"):
        deduplicate(["a"], bundled, against="tickets.csv")
