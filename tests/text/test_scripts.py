import random
from dataclasses import replace

import pytest

import malstm
from malstm.text.scripts import detect_corpus_scripts, detect_vocabulary_scripts

UNRELATED = [
    ("Где моя посылка", "Как оплатить заказ"),
    ("주문을 취소하고 싶어요", "배송이 너무 느립니다"),
    ("Καλημέρα σε όλους", "Το τρένο άργησε"),
    ("ありがとうございます", "パスワードをリセット"),
    ("תודה רבה", "איפה החבילה"),
    ("ขอบคุณมาก", "รถไฟมาช้า"),
]


@pytest.fixture(scope="module")
def model():
    return malstm.load()


def test_unrelated_texts_in_unlearned_scripts_score_low(model):
    a, b = zip(*UNRELATED, strict=True)
    assert model.scripts == ("Han",)
    assert model.score(a, b).max() < 0.2
    assert model.score(iter(a), iter(b)).tolist() == [model.score(*pair) for pair in UNRELATED]
    assert model.score(a, a).tolist() == [1] * len(a)
    assert model.score("Где моя посылка", "ГДЕ МОЯ ПОСЫЛКА") == 1


def test_cap_is_proportional_to_unlearned_text(model):
    a = ["Where is my parcel", "怎么退款 café 👍", "the α particle has a mass", "где моя посылка"]
    b = ["Where's my package", "如何退款", "the alpha particle has a mass", "где моя"]
    assert model.limit_scores(a, b, [1] * 4) == pytest.approx([1, 1, 1 - 1 / 20, 6 / 13])
    assert model.limit_scores(a, b, [0.1] * 4).tolist() == [0.1] * 4


def test_recorded_script_is_not_capped(model):
    trained = replace(model, training={"scripts": ["Han", "Hangul"]})
    texts = [a for a, _ in UNRELATED[:2]]
    assert trained.find_unlearned_texts(texts).tolist() == [True, False]
    assert trained.limit_scores(*zip(*UNRELATED[:2], strict=True), [1, 1]).tolist() == [0, 1]


def test_single_letter_tokens_do_not_imply_learned_script():
    letters = [*map(chr, range(0x430, 0x450)), *map(chr, range(0xAC00, 0xAFFF))]
    pieces = [*(f" word{index}" for index in range(30_000)), "会员", *letters]
    assert detect_vocabulary_scripts(pieces) == ["Han"]
    rng = random.Random(0)
    words = [" " + "".join(rng.choices(letters[:32], k=5)) for _ in range(200)]
    assert detect_vocabulary_scripts(pieces + words) == ["Cyrillic", "Han"]
    assert detect_vocabulary_scripts(letters[32:]) == ["Hangul"]


def test_corpus_scripts_ignore_stray_characters():
    texts = ["the α particle"] * 500 + ["배송이 너무 느립니다"] * 20 + ["Где моя посылка"]
    assert detect_corpus_scripts(texts, ["Han"]) == ["Han", "Hangul"]
    assert detect_corpus_scripts([]) == []
