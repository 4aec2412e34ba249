import os
import platform
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from malstm.cross_encoder import predictor, reference
from malstm.cross_encoder.buffers import MAX_TOKENS
from malstm.cross_encoder.predictor import REORDERED_PROBABILITY, CrossEncoder
from malstm.cross_encoder.segments import SentenceSplitter
from malstm.cross_encoder.spelling import SpellingTable
from malstm.cross_encoder.weights import CrossEncoderWeights
from malstm.errors import InputError
from malstm.lstm.encoder import Encoder
from malstm.lstm.reference import sigmoid
from malstm.text.tokenizer import Tokenizer
from tests.cross_encoder.support import create_random_weights
from tests.support import make_random_weights

WORDS = [
    "the",
    "a",
    "man",
    "woman",
    "dog",
    "is",
    "not",
    "word",
    "service",
    "approved",
    "denied",
    "pass",
]
TOKENIZER = Tokenizer(
    [*(f" {word}" for word in [*WORDS, ".", "3"]), "word", "会员", "怎么", "會員"]
)
WEIGHTS = create_random_weights(len(TOKENIZER))


def create_cross_encoder(weights=WEIGHTS, tokenizer=TOKENIZER):
    return CrossEncoder(weights, tokenizer, Encoder(make_random_weights(len(tokenizer), hidden=50)))


def generate_texts(count, seed, max_word_count=14):
    rng, words = random.Random(seed), [*WORDS, "password", "pasword", "会员怎么", "42", "👍"]
    return [" ".join(rng.choices(words, k=rng.randint(1, max_word_count))) for _ in range(count)]


def generate_sentences(count, seed):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=9)) + "." for _ in range(count)]


def compute_signatures(texts):
    tokens = TOKENIZER.encode(texts)
    signatures = SpellingTable(TOKENIZER.pieces).compute_signatures(tokens.ids, tokens.offsets)
    return np.split(signatures, tokens.offsets[1:-1])


def stack_outputs(prediction):
    return np.stack([prediction.duplicate, prediction.similarity, prediction.cosine], axis=1)


@pytest.fixture(scope="module")
def cross_encoder():
    return create_cross_encoder()


@pytest.mark.parametrize(
    "shape", [{}, {"block_count": 1, "embedding_size": 64, "width": 96, "key_size": 48}]
)
def test_kernel_matches_reference(shape):
    weights = create_random_weights(len(TOKENIZER), **shape)
    a = [*generate_texts(40, 0), "dog " * MAX_TOKENS, "man " * MAX_TOKENS, "a"]
    b = [*generate_texts(40, 1), "man " * MAX_TOKENS, "a", "the"]
    prediction = create_cross_encoder(weights).predict(a, b)
    for index, pair in enumerate(zip(a, b, strict=True)):
        tokens = TOKENIZER.encode(pair)
        raw = reference.predict_pair(weights, [tokens[0], tokens[1]], compute_signatures(pair))
        logit, similarity = raw.outputs[:2] + raw.outputs[2:] * prediction.cosine[index]
        expected = sigmoid(logit), np.clip(similarity, 0, 1)
        np.testing.assert_allclose(stack_outputs(prediction)[index, :2], expected, atol=1e-4)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_float_kernel_matches_reference():
    """Hosts without AVX2, such as ARM, multiply floats where the others multiply int16."""
    command = [sys.executable, "-m", "pytest", f"{__file__}::test_kernel_matches_reference"]
    environment = {**os.environ, "NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_outputs_do_not_depend_on_batch_side_or_thread(cross_encoder):
    a = [*generate_texts(150, 2, 30), " ".join(generate_sentences(40, 0)), "dog"]
    b = [*generate_texts(150, 3), *(" ".join(generate_sentences(n, 1)) for n in (25, 90))]
    expected = stack_outputs(cross_encoder.predict(a, b))
    np.testing.assert_array_equal(stack_outputs(cross_encoder.predict(b, a)), expected)
    with ThreadPoolExecutor(4) as pool:
        singles = list(pool.map(lambda x, y: cross_encoder.predict([x], [y]), a, b))
    np.testing.assert_array_equal(np.concatenate(list(map(stack_outputs, singles))), expected)


def test_identical_texts_score_one_and_empty_text_scores_zero(cross_encoder):
    a, b = ["The dog", "", "dog " * 999, "", "dog " * 999], ["the  dog", " ", "dog " * 999, "a", ""]
    prediction = cross_encoder.predict(a, b)
    assert prediction.duplicate.tolist() == prediction.similarity.tolist() == [1, 1, 1, 0, 0]
    assert cross_encoder.score(a, b)[:3].tolist() == [1, 1, 1]
    assert cross_encoder.score([], []).shape == (0,)


def test_score_combines_outputs_with_given_cosines(cross_encoder):
    a, b, cosines = generate_texts(5, 4), generate_texts(5, 5), np.linspace(0, 1, 5)
    expected = stack_outputs(cross_encoder.predict(a, b, cosines)) @ [0.25, 0.5, 0.25]
    np.testing.assert_allclose(cross_encoder.score(a, b, cosines), expected)
    np.testing.assert_array_equal(cross_encoder.predict(a, b, cosines).cosine, cosines)


def test_appended_tokens_do_not_change_outputs(cross_encoder):
    extended = create_cross_encoder(tokenizer=Tokenizer([*TOKENIZER.pieces, " password"]))
    arguments = ["the password"], ["a pasword"], [0.7]
    assert extended.score(*arguments) == cross_encoder.score(*arguments)
    assert extended.score(*arguments[:2]).shape == (1,)


def test_alias_reads_as_its_canonical_token():
    weights = create_random_weights(len(TOKENIZER), alias_count=1)
    weights = replace(weights, aliases=TOKENIZER.encode(["会员"]).ids[-1:])
    scores = create_cross_encoder(weights).score(["會員怎么", "会员怎么"], ["会员"] * 2, [0.5] * 2)
    assert scores[0] == scores[1]


def test_one_changed_sentence_decides_long_pair(cross_encoder):
    shared = " ".join(generate_sentences(70, 0))
    first, second = "the service is approved.", "the service is denied."
    expected = cross_encoder.predict([first], [second]).duplicate
    for template in (f"{shared} {{}}", f"{{}} {shared}"):
        actual = cross_encoder.predict([template.format(first)], [template.format(second)])
        assert actual.duplicate < 0.99
    only_changed = cross_encoder.predict([f"{first} " * 30], [f"{second} " * 30])
    np.testing.assert_allclose(only_changed.duplicate, expected)


def test_reordered_sentences_are_not_certain_duplicates(cross_encoder):
    sentences = generate_sentences(30, 0)
    prediction = cross_encoder.predict([" ".join(sentences)], [" ".join(sentences[::-1])])
    assert prediction.duplicate == REORDERED_PROBABILITY


def test_network_runs_once_per_sentence_of_long_texts(cross_encoder, monkeypatch):
    pair_counts, predict_pairs = [], predictor.predict_pairs

    def count_pairs(*arguments):
        pair_counts.append(len(arguments[-1]))
        predict_pairs(*arguments)

    monkeypatch.setattr(predictor, "predict_pairs", count_pairs)
    cross_encoder.predict(*([" ".join(generate_sentences(300, seed))] for seed in (0, 1)))
    assert 300 <= sum(pair_counts) <= 600


@pytest.mark.parametrize("seed", range(5))
def test_segments_cover_text_within_token_limit(seed):
    rng = random.Random(seed)
    text = " ".join(rng.choices([*WORDS, "."], [1] * len(WORDS) + [seed**2 / 8], k=2000))
    ids = TOKENIZER.encode([text]).ids
    segments = SentenceSplitter(TOKENIZER).split_sentences(ids)
    assert 1 <= segments.lengths.min() <= segments.lengths.max() <= MAX_TOKENS
    assert segments.lengths.sum() == len(ids)


def test_decimal_point_does_not_end_sentence():
    ids = TOKENIZER.encode(["the dog is not 3.3 word... the man is a man"]).ids
    assert SentenceSplitter(TOKENIZER).split_sentences(ids).lengths.tolist() == [11, 5]


def test_misspelled_word_has_nearest_signature():
    word, typo, other, same = compute_signatures(["password", "pasword", "service", "a password"])
    overlaps = reference.compute_dice_coefficients(word[:1, 2], np.array([typo[0, 2], other[0, 2]]))
    assert overlaps[0, 0] > 0.7 > 0.4 > overlaps[0, 1]
    assert len(word) > 1 and (word == word[0]).all() and (same[1:] == word).all()
    assert word[0, 0] != typo[0, 0]


def test_alignment_links_equal_words():
    weights = replace(
        WEIGHTS, key=WEIGHTS.key * 0, feature_weights=np.float16([[0, 12, 0, 0, 0, 0]] * 2)
    )
    (alignment,) = create_cross_encoder(weights).align_tokens("the man is a dog", "dog is man")
    assert alignment.b_tokens == [b" dog", b" is", b" man"]
    assert alignment.b_to_a.argmax(axis=1).tolist() == [4, 2, 1]
    assert (alignment.a_to_b.max(axis=1) > 0.99).tolist() == [False, True, True, False, True]


def test_alignment_of_long_and_empty_texts(cross_encoder):
    assert len(cross_encoder.align_tokens(" ".join(generate_sentences(20, 0)), "dog")) == 20
    assert cross_encoder.align_tokens("", "dog") == []


def test_invalid_arguments_are_rejected(cross_encoder):
    with pytest.raises(InputError, match="equal lengths"):
        cross_encoder.predict(["a"], ["a", "b"])
    with pytest.raises(InputError, match="position 1"):
        cross_encoder.predict(["a", "b"], ["a", None])
    with pytest.raises(ValueError, match="at least"):
        create_cross_encoder(tokenizer=Tokenizer([" a"]))


@pytest.mark.parametrize("name", WEIGHTS.get_arrays())
def test_corrupt_array_is_rejected(name):
    arrays = create_random_weights(len(TOKENIZER), alias_count=2).get_arrays()
    array = arrays[name]
    corrupt = [array[None], array.astype(np.float64)]
    corrupt += [array + 10**6, array - 10**6] if name == "aliases" else [array[1:]]
    corrupt += [array * np.nan] if array.dtype.kind == "f" else []
    for replacement in corrupt:
        with pytest.raises(ValueError, match="expected"):
            CrossEncoderWeights.from_arrays(arrays | {name: replacement})
    del arrays[name]
    with pytest.raises(ValueError, match=name):
        CrossEncoderWeights.from_arrays(arrays)
