"""Each variant of a file gives the clean file's result, or an error that names the line."""

import csv
import gzip
import io
import json
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from malstm.data.reading import open_texts, read_pairs, stream_pairs, stream_texts
from malstm.errors import InputError

HEADER = ["sentence1", "sentence2", "score"]
ENGLISH_ROWS = [
    ("The café opens at nine, I think.", "It costs £20; that is cheap.", 4.5),
    ('She said "no" twice.', "null", 0.25),
    ("NA", "The train isn’t on time.", 3.0),
    ("Cats sleep all day.", "Dogs bark at night.", 1.0),
]
CHINESE_ROWS = [("怎么退款？", "如何申请退款", 1), ("今天天气很好", "我想买一部手机", 0)]
property_settings = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def format_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def list_rows(pairs):
    return list(zip(pairs.a, pairs.b, pairs.scores.tolist(), strict=True))


CLEAN_CSV = format_csv([HEADER, *ENGLISH_ROWS])
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ENGLISH_ROWS]
DECIMAL_COMMA_ROWS = [(a, b, str(score).replace(".", ",")) for a, b, score in ENGLISH_ROWS]
VARIANTS = {
    "clean": CLEAN_CSV,
    "no header": format_csv(ENGLISH_ROWS),
    "tabs": format_csv([HEADER, *ENGLISH_ROWS], delimiter="\t"),
    "bare tabs": "\n".join("\t".join(map(str, row)) for row in ENGLISH_ROWS),
    "semicolons": format_csv([HEADER, *DECIMAL_COMMA_ROWS], delimiter=";").encode("cp1252"),
    "semicolons, no header": format_csv(DECIMAL_COMMA_ROWS, delimiter=";"),
    "sep line": "sep=;\n" + format_csv([HEADER, *DECIMAL_COMMA_ROWS], delimiter=";"),
    "utf-16": CLEAN_CSV.encode("utf-16"),
    "old mac": CLEAN_CSV.replace("\r\n", "\r"),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "title": "Support pairs,,\nExported on,Monday\n\n" + CLEAN_CSV,
    "empty rows": "\n" + CLEAN_CSV.replace("\r\n", "\n,,\n \n"),
    "upper case": format_csv([["Sentence 1", "SENTENCE_2", " Score"], *ENGLISH_ROWS]),
    "unfamiliar names": format_csv([["old", "new wording", "closeness"], *ENGLISH_ROWS]),
    "ids": format_csv(
        [["", "id", *HEADER], *((i, f"P{i}", *r) for i, r in enumerate(ENGLISH_ROWS))]
    ),
    "ids, no header": format_csv((i, *row) for i, row in enumerate(ENGLISH_ROWS)),
    "numbered columns": format_csv([range(3), *ENGLISH_ROWS]),
    "reordered": format_csv(row[::-1] for row in [HEADER, *ENGLISH_ROWS]),
    "json lines": "\n\n".join(map(json.dumps, RECORDS)),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_read_pairs_parses_every_file_variant(write_file, variant):
    assert list_rows(read_pairs(write_file(VARIANTS[variant]))) == ENGLISH_ROWS


@pytest.mark.parametrize("indent", [None, 2])
def test_read_pairs_parses_json_array(write_file, indent):
    assert (
        list_rows(read_pairs(write_file(json.dumps(RECORDS, indent=indent), "p.json")))
        == ENGLISH_ROWS
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
@pytest.mark.parametrize("header", [[], [("句子1", "句子2", "标签")]])
def test_read_pairs_detects_chinese_encodings(write_file, encoding, header):
    assert (
        list_rows(read_pairs(write_file(format_csv(header + CHINESE_ROWS).encode(encoding))))
        == CHINESE_ROWS
    )


def test_read_pairs_parses_workbook_and_parquet(tmp_path):
    workbook = pytest.importorskip("openpyxl").Workbook()
    for row in [["Our pairs"], [], HEADER, *ENGLISH_ROWS, [None, None], ["Only one", None, 1]]:
        workbook.active.append(row)
    workbook.save(tmp_path / "bad.xlsx")
    with pytest.raises(InputError, match="row 9, column 'sentence2'"):
        read_pairs(tmp_path / "bad.xlsx")
    workbook.active.delete_rows(9)
    workbook.save(tmp_path / "p.xlsx")
    assert list_rows(read_pairs(tmp_path / "p.xlsx")) == ENGLISH_ROWS
    table = pytest.importorskip("pyarrow").Table.from_pylist(RECORDS)
    pytest.importorskip("pyarrow.parquet").write_table(table, tmp_path / "p.parquet")
    assert list_rows(read_pairs(tmp_path / "p.parquet")) == ENGLISH_ROWS
    for name in ("p.xlsx", "p.parquet"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:300])
        with pytest.raises(InputError, match=f"{name} is not a readable"):
            read_pairs(tmp_path / name)


def test_reading_stdin_imports_no_optional_library():
    script = (
        "import sys; from malstm.data.reading import read_pairs; print(len(read_pairs('-')), "
        "{'pandas', 'pyarrow', 'openpyxl', 'chardet'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], input=VARIANTS["gzip"])
    assert output.split() == [b"4", b"set()"]


def test_invalid_utf8_bytes_are_replaced_and_logged(write_file, caplog):
    pairs = read_pairs(write_file(CLEAN_CSV.encode().replace(b"Cats", b"Cats\xe2\x80")))
    assert list_rows(pairs)[:3] == ENGLISH_ROWS[:3]
    assert pairs.a[3] == "Cats\ufffd sleep all day."
    assert caplog.messages[0].endswith("Lines: 5")


def test_encoding_is_detected_from_late_non_ascii_line(write_file):
    path = write_file(
        ("plain words\n" * 50_000 + "It costs £20 at the café.").encode("cp1252"), "t.txt"
    )
    assert list(stream_texts(path))[-1][-1] == "It costs £20 at the café."


def test_encoding_option_overrides_detection(write_file):
    path = write_file("Привет,Здравствуйте,1\n".encode("koi8-r"))
    assert read_pairs(path, encoding="koi8-r").a == ["Привет"]
    for invalid in ("utf-8", "utf-16", "klingon"):
        with pytest.raises(InputError, match="--encoding"):
            read_pairs(path, encoding=invalid)


def test_unbalanced_tsv_quotes_are_literal(write_file):
    pairs = read_pairs(write_file('"Go on\tContinue\t1\nStop\tHalt\t1\nA nail of 5"\tA pin\t0\n'))
    assert pairs.a == ['"Go on', "Stop", 'A nail of 5"']


@pytest.mark.parametrize("delimiter", ",\t")
def test_quoted_line_breaks_keep_rows_and_line_numbers(write_file, delimiter):
    rows = [HEADER, ("One\ntwo", "Three\n\nfour", 1), ("Five", "Six", 0)]
    assert list_rows(read_pairs(write_file(format_csv(rows, delimiter=delimiter)))) == rows[1:]
    with pytest.raises(InputError, match="line 7, column 'sentence1': the text is blank"):
        read_pairs(write_file(format_csv([*rows, (" ", "Seven", 1)], delimiter=delimiter)))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("One,Two,NaN", "missing ..NaN"),
        ("One,Two,", "the label is missing"),
        ("One,Two,high", "got 'high'"),
        ('One,Two,"1,000"', "decimal or thousands"),
        ("One,Two", "expected 3 cells, got 2"),
        ("sentence1,sentence2,score", "header is repeated"),
        ("One,and,Two,1", "expected 3 cells, got 4"),
        ('"One,Two,1\nThree,Four,0', "quote"),
        pytest.param("x" * 1_000_001 + ",Two,1", "limit of 1,000,000", id="long cell"),
        pytest.param("x" * 17_000_000, "limit of 16,000,000", id="long line"),
    ],
)
def test_invalid_row_error_names_line(write_file, row, cause):
    with pytest.raises(InputError, match=f"pairs.csv, line 6.*{cause}"):
        read_pairs(write_file(CLEAN_CSV + row))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        ("a,b,label\n", "no rows"),
        (VARIANTS["gzip"][:-20], "gzip"),
        ('{"a": "Hi.", "b": "Yo."}\n{"a": ', "line 2: not valid JSON"),
        ('{"query": "Hi.", "pos": ["Yo.", "Hey."]}', "line 1, column 'pos': expected one value"),
        ("foo,bar\nIt rains today.,It is wet.\nI am tired.,I need sleep.\n", "--no-header"),
        ("It rains.,It is wet.,oops\nI am tired.,I need sleep.,1\n", "line 1"),
        ("句子2,标签\n怎么退款,1\n天气很好,0\n", "one text of two"),
    ],
)
def test_invalid_file_error_names_cause(write_file, content, cause):
    with pytest.raises(InputError, match=cause):
        read_pairs(write_file(content))


def test_data_row_is_not_inferred_as_header(write_file):
    path = write_file(
        "Hi there!,Hello\nforgot my apple id,reset my apple id\nquestion,query is it?\n"
    )
    assert len(read_pairs(path)) == 3
    assert len(read_pairs(write_file("Is it on?,question\nWho is it?,question\nGo.,order\n"))) == 3


def test_plain_text_yields_every_line(write_file):
    lines = ["text", 'a, "b"\tc', "", "d\u2028e\x0cf", " "]
    batches = list(stream_texts(write_file("\r\n".join(lines) + "\r\n", "t.txt")))
    assert batches == [lines]


def test_open_texts_keeps_other_columns(write_file):
    path = write_file("id,Complaint,team\n007,It broke.,a\n\n008,,a\n009,It is late.,a\n")
    assert list(stream_texts(path)) == [["It broke.", "", "It is late."]]
    assert list(stream_texts(path, column="TEAM")) == list(stream_texts(path, column=3))
    with open_texts(path) as (table, column):
        (rows,) = table.batches()
    assert (table.names, column) == (["id", "Complaint", "team"], 1)
    assert list(rows.lines) == [2, 4, 5]
    assert next(iter(rows)) == ("007", "It broke.", "a")
    with pytest.raises(InputError, match="--column"):
        list(stream_texts(write_file(CLEAN_CSV)))


@pytest.mark.parametrize("table", ['id,text\n1,"Hi, you."\n', '{"id": 1, "text": "Hi, you."}\n'])
def test_table_is_detected_without_suffix(write_file, table):
    assert list(stream_texts(write_file(table, "export"))) == [["Hi, you."]]
    assert list(stream_texts(write_file(table, "t.txt"), header=False)) == [table.splitlines()]


def test_late_json_key_becomes_column(write_file):
    path = write_file('{"text": "Hi."}\n' * 20_000 + '{"text": "Yo.", "tag": 1}', "t.jsonl")
    with open_texts(path) as (table, _):
        assert [row for rows in table.batches() for row in rows][-1] == ("Yo.", 1)


@pytest.mark.parametrize("name", ["pairs.csv", "pairs.json"])
def test_stream_pairs_yields_batches_and_ignores_labels(write_file, name):
    rows = [{"a": f"Row {n}\n" + "of words, " * 30, "b": "Two.", "label": "?"} for n in range(8000)]
    table = format_csv([rows[0], *(row.values() for row in rows)])
    batches = list(stream_pairs(write_file(json.dumps(rows) if "json" in name else table, name)))
    assert len(batches) > 2
    assert [text for pairs in batches for text in pairs.a] == [row["a"].strip() for row in rows]


cell_strategy = st.text('ab ,;"\n中é', max_size=12).map(lambda text: f"x{text}.")


@property_settings
@given(
    st.lists(st.tuples(cell_strategy, cell_strategy, st.integers(0, 5)), min_size=1),
    st.sampled_from(",;\t"),
)
def test_read_pairs_round_trips_csv_module_output(write_file, rows, delimiter):
    assert (
        list_rows(read_pairs(write_file(format_csv([HEADER, *rows], delimiter=delimiter)))) == rows
    )


def test_sheet_is_inferred_or_selected_by_option(tmp_path, caplog):
    workbook = pytest.importorskip("openpyxl").Workbook()
    workbook.active.append(["Exported on Monday"])
    for title, rows in {"Train": ENGLISH_ROWS, "测试": CHINESE_ROWS}.items():
        sheet = workbook.create_sheet(title)
        for row in [HEADER, *rows]:
            sheet.append(row)
    workbook.save(path := tmp_path / "p.xlsx")
    assert list_rows(read_pairs(path)) == ENGLISH_ROWS
    assert "reading 'Train' of the sheets 'Sheet', 'Train', '测试'; see --sheet" in caplog.text
    assert (
        list_rows(read_pairs(path, sheet="测试"))
        == list_rows(read_pairs(path, sheet="3"))
        == CHINESE_ROWS
    )
    with pytest.raises(InputError, match="no sheet 'dev'"):
        read_pairs(path, sheet="dev")


def test_read_pairs_joins_parallel_files(write_file):
    columns = ["\n".join(map(str, column)) for column in zip(*ENGLISH_ROWS, strict=True)]
    joined = "+".join(
        str(write_file(text, name)) for text, name in zip(columns, "abc", strict=True)
    )
    assert list_rows(read_pairs(joined)) == ENGLISH_ROWS
    with pytest.raises(InputError, match=r"FILE\+FILE"):
        read_pairs(joined.split("+")[1], delimiter="tab")
    write_file("1\n2\n", "c")
    with pytest.raises(InputError, match="c ends at line 2"):
        read_pairs(joined)
    assert list_rows(read_pairs(write_file(CLEAN_CSV, "a+b"))) == ENGLISH_ROWS


def test_stream_texts_parses_json_string_array(write_file):
    assert list(stream_texts(write_file('["One.", "Two."]', "t.json"))) == [["One.", "Two."]]
    with pytest.raises(InputError, match="item 3: not valid JSON"):
        list(stream_texts(write_file('["One.", "Two.", "Thr', "t.json")))


@pytest.mark.parametrize("text", ["The distance X−H is ≈110 pm.", "½ ± ©", "a\u200bb 👍"])
def test_valid_utf8_is_decoded_as_utf8(write_file, text):
    assert list(stream_texts(write_file(text, "t.txt"))) == [[text]]


def test_binary_input_is_rejected(write_file):
    for content in (CLEAN_CSV.encode("utf-16-le"), bytes(range(256)) * 9):
        with pytest.raises(InputError, match="--encoding"):
            list(stream_texts(write_file(content, "t.txt")))
    assert (
        list_rows(read_pairs(write_file(CLEAN_CSV.encode("utf-16-le")), encoding="utf-16-le"))
        == ENGLISH_ROWS
    )


def test_inferred_columns_are_logged(write_file, caplog):
    caplog.set_level("INFO", "malstm")
    read_pairs(write_file(VARIANTS["unfamiliar names"]))
    read_pairs(write_file(VARIANTS["ids, no header"]))
    assert caplog.messages[0].endswith("--a 'old' --b 'new wording' --label 'closeness'.")
    assert caplog.messages[1].endswith("--a 2 --b 3 --label 4.")
