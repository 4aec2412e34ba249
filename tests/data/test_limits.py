"""Input over a limit is rejected with the limit named. benchmarks/limits.py measures the cost."""

import gzip
import json
import zipfile

import pytest

from malstm.data import limits
from malstm.data.formats.decompression import open_bytes
from malstm.data.formats.word_vectors import read_word_vectors
from malstm.data.reading import read_pairs, stream_texts
from malstm.errors import InputError


@pytest.fixture
def low_decompression_limit(monkeypatch):
    monkeypatch.setattr(limits, "UNCHECKED_DECOMPRESSED_BYTES", 1_000_000)


@pytest.mark.parametrize(
    "read", [read_pairs, read_word_vectors, lambda path: next(stream_texts(path))]
)
def test_gzip_bomb_is_rejected_before_any_row(write_file, low_decompression_limit, read):
    with pytest.raises(InputError, match="over 100 times its size"):
        read(write_file(gzip.compress("é 1\n".encode() * 1_000_000), "bomb.gz"))


def test_gzip_bomb_larger_than_the_read_buffer_is_rejected_on_opening(write_file):
    path = write_file(gzip.compress(b"a,three,1\n" * 1_000_000) * 20, "bomb.gz")
    with pytest.raises(InputError, match="over 100 times its size"), open_bytes(str(path)):
        pass


def test_workbook_and_parquet_bombs_are_rejected(tmp_path, low_decompression_limit):
    pytest.importorskip("openpyxl")
    with zipfile.ZipFile(tmp_path / "b.xlsx", "w", zipfile.ZIP_DEFLATED) as workbook:
        workbook.writestr("xl/sharedStrings.xml", " " * 2_000_000)
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.table({"text": arrow.repeat("a", 500_000)}), tmp_path / "b.parquet")
    parquet.write_table(arrow.table({"text": ["a" * 1000] * 5000}), tmp_path / "long.parquet")
    for name in ("b.xlsx", "b.parquet", "long.parquet"):
        with pytest.raises(InputError, match="over 100 times its size"):
            read_pairs(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("wide.csv", "a,b" + ",c" * 5000),
        ("wide.jsonl", "\n".join(json.dumps({f"key{n}": "a"}) for n in range(5000))),
        ("wide.json", json.dumps([["a"] * 5000])),
    ],
    ids=["csv", "keys", "arrays"],
)
def test_too_many_columns_are_rejected(write_file, name, content):
    with pytest.raises(InputError, match="limit of 4,096 columns"):
        read_pairs(write_file(content, name))


def test_overlong_vector_line_is_rejected(write_file):
    with pytest.raises(InputError, match="line 2 is over the limit"):
        read_word_vectors(write_file("the 1 2\nof" + " 1" * 100_000))
