import bz2
import contextlib
import gzip
import os
import random

import numpy as np
import pytest

from malstm.data.formats.word_vectors import read_word_vectors
from malstm.errors import InputError

WORDS = ["the", "new york", "2010", "会员", "n't", ",", "café"]
TOKENS = [" the", None, " 2010", "会员", "n't", " ,", " café"]
VALUES = np.random.default_rng(0).normal(size=(len(WORDS), 6)).astype("<f4")


def format_text_file(words=WORDS, values=VALUES, *, header=True, end="\n"):
    lines = [f"{w} {' '.join(map(str, row))}{end}" for w, row in zip(words, values, strict=True)]
    return (f"{len(words)} {values.shape[1]}{end}" * header + "".join(lines)).encode()


def format_binary_file(words=WORDS, values=VALUES, end=b"\n"):
    rows = zip(words, values, strict=True)
    body = b"".join(w.replace(" ", "_").encode() + b" " + row.tobytes() + end for w, row in rows)
    return f"{len(words)} {values.shape[1]}\n".encode() + body


VARIANTS = {
    "word2vec text": format_text_file(),
    "fastText": format_text_file(end=" \n"),
    "GloVe": format_text_file(header=False),
    "GloVe from Windows": b"\xef\xbb\xbf" + format_text_file(header=False, end="\r\n"),
    "word2vec binary": format_binary_file(),
    "binary without line ends": format_binary_file(end=b""),
}


def read_vector_bytes(tmp_path, content, *arguments):
    (tmp_path / "vectors").write_bytes(content)
    return read_word_vectors(tmp_path / "vectors", *arguments)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_format_gives_same_vectors(tmp_path, variant, compress):
    actual = read_vector_bytes(tmp_path, compress(VARIANTS[variant]))
    assert list(actual) == [token for token in TOKENS if token]
    np.testing.assert_array_equal(list(actual.values()), np.delete(VALUES, 1, axis=0))


@pytest.mark.parametrize("binary", [True, False])
def test_reads_gensim_output(tmp_path, binary):
    vectors = pytest.importorskip("gensim.models").KeyedVectors(6)
    vectors.add_vectors(["cat", "dog"], VALUES[:2])
    vectors.save_word2vec_format(str(tmp_path / "v"), binary=binary)
    np.testing.assert_array_equal(read_word_vectors(tmp_path / "v")[" dog"], VALUES[1])


@pytest.mark.parametrize("variant", VARIANTS)
def test_truncated_file_is_rejected(tmp_path, variant):
    for content in (VARIANTS[variant][:-20], gzip.compress(VARIANTS[variant])[:-20]):
        with pytest.raises(InputError, match="is truncated"):
            read_vector_bytes(tmp_path, content)


def test_frequent_casing_takes_precedence(tmp_path):
    words = ["The", "the", "Oslo", *(f"_{n}" for n in range(2000)), "oslo"]
    actual = read_vector_bytes(
        tmp_path,
        format_binary_file(words, np.arange(len(words), dtype="<f4")[:, None].repeat(4, 1)),
    )
    assert (actual[" the"][0], actual[" oslo"][0]) == (1, 2)


def test_keeps_common_words_and_required_tokens(tmp_path):
    words = [str(number) for number in range(3000)]
    actual = read_vector_bytes(
        tmp_path, format_binary_file(words, np.ones((len(words), 300), "<f4")), {" 2999"}, 100
    )
    assert list(actual) == [f" {number}" for number in [*range(100), 2999]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "1 to 4096 numbers"),
        (b"3 999999999\nthe abc", "1 to 4096 numbers"),
        (b"999999999999 6\n" + format_binary_file().partition(b"\n")[2], "truncated"),
        (b"the 1 2 3\nof 1 2\nto 1 2 3\n", "line 2 has 2 numbers"),
        (b"the 1 2 3\nof 1 nan 3\n", "NaN"),
        (b"the 1 2 3\nof 1 x 3\n", "line 2"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_vector_bytes(tmp_path, content)


def test_mutated_file_gives_finite_vectors_or_input_error(tmp_path):
    rng = random.Random(0)
    for _ in range(int(os.environ.get("MALSTM_FUZZ", 200))):
        content = bytearray(rng.choice(list(VARIANTS.values())))
        for _ in range(3):
            at = rng.randrange(len(content))
            content[at : at + rng.randrange(3)] = rng.choice([b" ", b"\n", rng.randbytes(2)])
        with contextlib.suppress(InputError):
            assert np.isfinite(list(read_vector_bytes(tmp_path, content).values())).all()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"the 0.1 0.2\nof 0.3 0.4 -0.5\n", "line 2 has 3 numbers, not 2"),
        (b"the 1 2\nof 3 4 5\n", "line 2 has 3 numbers, not 2"),
        (b"PK\x03\x04" + bytes(40), "zip archive"),
        (bz2.compress(b"the 1 2\n"), "bzip2 archive"),
        (b"\xba\x16\x4f\x2f\x0c" + bytes(40), r"fastText \.bin model.*\.vec"),
    ],
)
def test_extra_value_or_unsupported_format_is_rejected(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_vector_bytes(tmp_path, content)


def test_phrase_ending_in_integer_is_skipped(tmp_path):
    assert list(read_vector_bytes(tmp_path, b"the 0.1 0.2\nwindows 7 0.3 0.4\n")) == [" the"]
