import json
import random
import unicodedata
from pathlib import Path

import pytest

from malstm.errors import InputError
from malstm.text import rules
from malstm.text.tokenizer import MAX_TEXT_CHARACTERS, Tokenizer, to_word_piece
from malstm.text.tokenizer_json import build_description
from tests.text.library_tokenizer import load_library_tokenizer

WORDS = [
    to_word_piece(word) for word in ["the", "man", "can't", "会员", "怎么", "会", "é", ",", "25"]
]
SUBWORDS = [*WORDS, " play", "ing", "'s", "an", "é", "员怎", " 1", "👍"]
FRAGMENTS = [
    *"abnig'’ ,.#+\t\n\x00\x1f\u2028\u200b\u3000\xa0×éÉΣςİßＶ①ﬁ，？会员怎么饕あ한👍𠮷0125Ġ㋿",
    *[
        "the ",
        "Man",
        "playing",
        "can’t",
        "<pad>",
        "[UNK]",
        "e\u0301",
        "a" * 99,
        "会" * 101,
        "1" * 60,
    ],
]


@pytest.mark.parametrize("pieces", [[], WORDS, SUBWORDS], ids=["bytes", "words", "subwords"])
def test_ids_match_tokenizers_library(pieces):
    tokenizer, rng = Tokenizer(pieces), random.Random(0)
    library_tokenizer = load_library_tokenizer(tokenizer.to_json())
    texts = ["".join(rng.choices(FRAGMENTS, k=rng.randrange(12))) for _ in range(3000)]
    tokens = tokenizer.encode(texts)
    for position, text in enumerate(texts):
        assert tokens[position].tolist() == library_tokenizer.encode(text).ids, repr(text)


def test_library_ids_match_for_every_normalized_code_point():
    tokenizer = Tokenizer([])
    # Unicode 17 added U+A7F1, which only Python 3.15 normalizes.
    characters = [chr(value) for value in range(0x30000) if value != 0xA7F1]
    texts = [
        text
        for text in characters
        if unicodedata.category(text) not in ("Cn", "Cs") and rules.normalize_text(text) != text
    ]
    tokens = tokenizer.encode(texts)
    encodings = load_library_tokenizer(tokenizer.to_json()).encode_batch(texts)
    assert [t for i, t in enumerate(texts) if tokens[i].tolist() != encodings[i].ids] == []


def test_javascript_layout_is_that_of_format_1():
    saved = (Path(__file__).parents[1] / "saved/model-1/tokenizer.json").read_text("utf-8")
    pieces = Tokenizer.from_json(saved).pieces
    assert build_description(pieces, "pre_tokenizer") == json.loads(saved)


def test_nothing_is_dropped():
    tokenizer, rng = Tokenizer(SUBWORDS), random.Random(1)
    for _ in range(500):
        text = "".join(rng.choices(FRAGMENTS, k=8))
        decoded = b"".join(map(tokenizer.get_token_bytes, tokenizer.encode([text]).ids)).decode()
        assert decoded == "".join(f" {word}" for word in rules.split_words(text))


def test_known_words_are_whole_and_others_are_split():
    tokenizer = Tokenizer(SUBWORDS)
    pieces = [
        tokenizer.get_token_bytes(i).decode()
        for i in tokenizer.encode(["The man's playing 会员"]).ids
    ]
    assert pieces == [" the", " man", "'s", " play", "ing", " ", "会员"]


def test_json_round_trip():
    assert Tokenizer.from_json(Tokenizer(SUBWORDS).to_json()).pieces == tuple(SUBWORDS)


def test_foreign_tokenizer_is_rejected():
    description = json.loads(Tokenizer(WORDS).to_json())
    description["normalizer"] = None
    with pytest.raises(ValueError, match="not a malstm tokenizer"):
        Tokenizer.from_json(json.dumps(description))


def test_text_over_limit_is_rejected_with_position():
    with pytest.raises(InputError, match="position 1 has 1,000,001 characters"):
        Tokenizer([]).encode(["fine", "a" * (MAX_TEXT_CHARACTERS + 1)])


def test_text_expanding_over_limit_is_rejected_with_position():
    with pytest.raises(InputError, match="position 8 grows to 4,290,000 bytes"):
        Tokenizer([]).encode(["fine", "\ufdfa" * 130_000], first_position=7)
