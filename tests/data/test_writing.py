import csv
import gzip
import json

import numpy as np
import pytest

from malstm.data.formats.embedding_files import write_embeddings
from malstm.data.formats.formula_escaping import is_formula
from malstm.data.reading import open_table
from malstm.data.writing import table_writer
from malstm.errors import InputError, StorageError

ROWS = [("007", 'He said "hi",\ntwice'), ("008", "怎么退款\t？")]


@pytest.mark.parametrize(
    "suffix", [".csv", ".tsv", ".jsonl", ".json", ".csv.gz", ".parquet", ".xlsx"]
)
def test_written_table_round_trips(tmp_path, suffix):
    if library := {".parquet": "pyarrow", ".xlsx": "openpyxl"}.get(suffix):
        pytest.importorskip(library)
    path = tmp_path / f"out{suffix}"
    for written in (ROWS, []):
        with table_writer(path, ["id", "text"]) as write:
            write(written[:1])
            write(written[1:])
        with open_table(path) as table:
            assert [row for rows in table.batches() for row in rows] == written


@pytest.mark.parametrize(("suffix", "delimiter"), [(".csv", ","), (".tsv", "\t")])
def test_formulas_are_escaped(tmp_path, suffix, delimiter):
    formulas, literals = ["=1+1", "+A1", "-A1", "@SUM(1)", " =1", "\t=1"], ["-3.5", "a=b", "a\r=1"]
    with table_writer(tmp_path / f"out{suffix}", ["=name"]) as write:
        write((text,) for text in formulas + literals)
    with open(tmp_path / f"out{suffix}", newline="") as file:
        cells = [cell for (cell,) in csv.reader(file, delimiter=delimiter)]
    assert cells == ["'" + text for text in ["=name", *formulas]] + literals


def test_json_output_keeps_values_and_duplicate_columns(tmp_path):
    with table_writer(tmp_path / "out.jsonl.gz", ["score", "score", "text"]) as write:
        write([(float("nan"), np.float32(0.5), "=1\ud800")])
    record = json.loads(gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()))
    assert record == {"score": None, "score_2": 0.5, "text": "=1\ud800"}


def test_parquet_types_are_unified_across_batches(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    with table_writer(tmp_path / "out.parquet", ["tag", "score"]) as write:
        write([(None, 1)])
        write([("x", 0.5)])
    actual = parquet.read_table(tmp_path / "out.parquet").to_pydict()
    assert actual == {"tag": [None, "x"], "score": [1, 0.5]}


def test_failed_write_preserves_existing_file(write_file, tmp_path):
    path = write_file("earlier\n", "out.txt")
    with pytest.raises(InputError, match="line break"), table_writer(path, ["text"]) as write:
        write([("fine",)])
        write([("two\nlines",)])
    assert path.read_text() == "earlier\n"
    assert list(tmp_path.iterdir()) == [path]


def test_invalid_output_path_is_rejected(write_file, tmp_path):
    path = write_file("text\n")
    for target, error, cause in [
        (path, InputError, "also the input"),
        (tmp_path / "out.doc", InputError, "ends in"),
        (path / "out.csv", StorageError, "cannot write"),
    ]:
        with pytest.raises(error, match=cause), table_writer(target, ["text"], inputs=[path]):
            pass


def test_stdout_defaults_to_tsv(capsysbinary):
    with table_writer("-", ["text", "score"]) as write:
        write([("Hi", -0.5)])
    assert capsysbinary.readouterr().out == b"text\tscore\nHi\t-0.5\n"


def test_workbook_output_stores_texts_as_strings(tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    texts = ["=1+1", "#N/A", "007", "-3", "bell\a and\rreturn", "_x0041_", " 怎么退款 "]
    with table_writer(path := tmp_path / "out.xlsx", ["=text", "id", "score"]) as write:
        write((text, 10**17 + 1, 0.5) for text in texts)
    cells = list(openpyxl.load_workbook(path).active.columns)
    assert {cell.data_type for cell in cells[0] + cells[1]} == {"s"}
    assert cells[0][5].value == "bell_x0007_ and_x000D_return"  # as ECMA-376 escapes them
    with open_table(path, header=True) as table:
        assert list(next(table.batches())) == [(text, str(10**17 + 1), 0.5) for text in texts]
    with pytest.raises(InputError, match="32,767"), table_writer(path, ["text"]) as write:
        write([("a" * 40_000,)])


@pytest.mark.parametrize(
    "text",
    [
        *["+44 20 7946 0958", "+1 (555) 010-9999", "-5%", "@bob", "-", "=", "=)", "--verbose"],
        *["- a bullet (see note)", "@bob thanks!", "-B12 deficiency", "=== title ===", "\t1"],
    ],
)
def test_literal_is_not_formula(text):
    assert not is_formula(text)


@pytest.mark.parametrize(
    "text",
    [
        *['=HYPERLINK("http://example.com")', "-2+3+cmd|' /C calc'!A0", "@SUM(1+9)", "+$A$1"],
        *["-1+LOG10(5)", "+Sheet1!A1", "＝ＳＵＭ（１）", "\n=A1", "+a1&b1", "=Total", "-\0SUM(1)"],
    ],
)
def test_function_reference_or_command_is_formula(text):
    assert is_formula(text)


def test_json_suffix_writes_one_array(tmp_path):
    with table_writer(path := tmp_path / "out.json", ["id", "text"]) as write:
        write(ROWS[:1])
        write(ROWS[1:])
    assert [tuple(record.values()) for record in json.loads(path.read_bytes())] == ROWS
    write_embeddings(str(path), [np.ones((2, 2), "f4"), np.zeros((1, 2), "f4")], 2)
    assert json.loads(path.read_bytes()) == [[1, 1], [1, 1], [0, 0]]


def test_parquet_output_keeps_values_of_mixed_types(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    with table_writer(path := tmp_path / "out.parquet", ["uint", "big", "mixed", "wide"]) as write:
        write([(1, 10**21, 404, 2**60 + 1)])
        write([(2**64 - 1, 1, "x", 0.5)])
    assert parquet.read_table(path).to_pydict() == {
        "uint": [1, 2**64 - 1],
        "big": [str(10**21), "1"],
        "mixed": ["404", "x"],
        "wide": [str(2**60 + 1), "0.5"],
    }
