"""Selected rows are written as they were read."""

import csv
import datetime
import gzip
import io
import json
import zipfile
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from malstm.data.source_table import load_source_table
from malstm.errors import InputError
from tests.data.test_reading import format_csv, property_settings


def copy_rows(path, positions, added=None, *, output_name=None, **options):
    output_path = path.with_name(output_name or f"out-{path.name}")
    with load_source_table(path, **options).open_writer(output_path, inputs=[path]) as write:
        write(positions, added)
    return output_path


@pytest.mark.parametrize(
    ("encoding", "prefix"),
    [("utf-8", ""), ("utf-8", "\ufeff"), ("utf-16-be", "\ufeff"), ("gb18030", "")],
)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_delimited_records_are_copied_byte_for_byte(write_file, encoding, prefix, delimiter):
    records = [
        prefix + ",question,phone\r\n",
        '"007","怎么退款\r如何申请",+44 20 7946 0958\r\n',
        "8,dropped,-5%\r\n",
        '9, "@bob" ,-',
    ]
    records = [record.replace(",", delimiter) for record in records]
    path = write_file("".join(records).encode(encoding))
    assert copy_rows(path, range(3)).read_bytes() == path.read_bytes()
    del records[2]
    assert copy_rows(path, [0, 2]).read_bytes() == "".join(records).encode(encoding)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.txt", "谢谢\r\n".encode("gbk")),
        ("t.txt", b"=SUM(A1)\n\n" + "é ü ñ".encode() + b" \xff\n"),
        ("t.csv", "text\nI can’t find the café\n".encode("mac-roman")),
        ("t.csv", b"sep=;\nOur export;\n\nid;text\n1;Hi.\n"),
        ("t.csv", b'text\n"a, b"\nc;d\n'),
        ("t.dat", b"id|text\n1|Hi.\n"),
        ("t.tsv", b'id\ttext\n1\t"Go on\n2\tA 5" nail\n'),
        ("t.json", b'[\n  {\n    "text": "Hi.",\n    "n": 1.10\n  },\n  {"text": "Yo."}\n]\n'),
        ("t.json", b'{"text": "Hi."}\n{"text": "Yo."}\n'),
    ],
)
def test_copying_every_row_reproduces_file(write_file, name, content):
    path = write_file(content, name)
    assert copy_rows(path, range(len(load_source_table(path)))).read_bytes() == content


def test_only_formulas_are_escaped_and_counted(write_file, caplog):
    path = write_file('id,text\n-1,"=SUM(A1,B1)"\n+A1,"a,=B1"\n')
    assert copy_rows(path, [0, 1]).read_text() == 'id,text\n-1,"\'=SUM(A1,B1)"\n\'+A1,"a,=B1"\n'
    assert "escaped 2 cell(s)" in caplog.text


@property_settings
@given(
    st.lists(st.text('ab ,;"\r\n中', max_size=6).map("x{}".format), min_size=1, max_size=5),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    st.data(),
)
def test_added_columns_agree_with_csv_module(write_file, texts, quoting, data):
    rows = [[str(index), text] for index, text in enumerate(texts)]
    path = write_file(format_csv([["id", "text"], *rows], quoting=quoting).rstrip("\r\n"))
    positions = data.draw(st.lists(st.sampled_from(range(len(rows))), max_size=6))
    output_path = copy_rows(path, positions, {"text": [texts[i] for i in positions]})
    actual = list(csv.reader(io.StringIO(output_path.read_bytes().decode(), newline="")))
    assert actual == [["id", "text", "text_2"], *([*rows[i], texts[i]] for i in positions)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,text\n1,Hi.,,\n", "id,text,score\n1,Hi.,0.5,,\n"),
        ("text\nHi, you.\n", 'text,score\n"Hi, you.",0.5\n'),
        ("1,Hi.\n", "column1,column2,score\n1,Hi.,0.5\n"),
    ],
)
def test_added_column_is_aligned_and_named(write_file, content, expected):
    assert copy_rows(write_file(content), [0], {"score": [0.5]}).read_text() == expected


def test_unencodable_added_value_switches_output_to_utf8(write_file):
    path = write_file("id,text\n1,café\n".encode("cp1252"))
    output_path = copy_rows(path, [0], {"match": ["咖啡"]}, encoding="cp1252")
    assert output_path.read_text("utf-8-sig") == "id,text,match\n1,café,咖啡\n"


def test_json_records_keep_their_keys_and_numerals(write_file):
    lines = ['{"text":"Hi.","n":1.10}', '{"text": "\\ud800", "id": 123456789012345678901}']
    path = write_file(gzip.compress("\n\n".join(lines).encode()), "t.jsonl.gz")
    assert gzip.decompress(copy_rows(path, [1, 0]).read_bytes()).decode().split("\n")[:2] == [
        lines[1],
        lines[0],
    ]
    array_path = copy_rows(path, [0], {"n": [2]}, output_name="out.json")
    assert array_path.read_text() == '[\n{"text":"Hi.","n":1.10,"n_2":2}\n]\n'
    line_path = copy_rows(array_path, [0], output_name="out.jsonl")
    assert line_path.read_text() == '{"text":"Hi.","n":1.10,"n_2":2}\n'
    assert copy_rows(path, [0], output_name="out.csv").read_text() == "text,n,id\nHi.,1.10,\n"
    assert json.loads(copy_rows(path, [], output_name="out.json").read_text()) == []


def test_stdout_uses_source_format(write_file, capsysbinary):
    with load_source_table(write_file('id;text\n1;"Hi."\n')).open_writer("-") as write:
        write([0])
    assert capsysbinary.readouterr().out == b'id;text\n1;"Hi."\n'


def test_parquet_rows_keep_their_schema(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = arrow.table(
        {
            "text": arrow.array(["a", "b", "c"], arrow.string_view()),
            "small": arrow.array([1, None, 3], arrow.int8()),
            "hash": arrow.array([2**64 - 1, 0, 1], arrow.uint64()),
            "time": arrow.array([1, 2, 3], arrow.timestamp("ns", "UTC")),
            "tags": arrow.array([[("k", 1)], [], None], arrow.map_(arrow.string(), arrow.int16())),
            "price": [Decimal("1.10")] * 3,
            "team": arrow.array(["x", "y", "x"]).dictionary_encode(),
            "blob": [b"\xff"] * 3,
        },
        metadata={"owner": "support"},
    )
    parquet.write_table(table, path := tmp_path / "t.parquet")
    table = parquet.read_table(path)  # Parquet renames the fields of a map
    assert parquet.read_table(copy_rows(path, [0, 1])).equals(table[:2], check_metadata=True)
    assert parquet.read_table(copy_rows(path, [])).schema == table.schema
    assert parquet.read_table(copy_rows(path, [2], {"score": [0.5]}))["score"].to_pylist() == [0.5]
    assert json.loads(copy_rows(path, [0], output_name="out.jsonl").read_text()) == {
        "text": "a",
        "small": 1,
        "hash": 2**64 - 1,
        "time": "1970-01-01 00:00:00.000000001Z",
        "tags": [["k", 1]],
        "price": "1.10",
        "team": "x",
        "blob": "/w==",
    }


@pytest.mark.parametrize("name", ["row", None])
def test_parquet_range_index_survives_selection(tmp_path, name):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"text": list("abc")}, pandas.RangeIndex(10, 13, name=name))
    frame.to_parquet(path := tmp_path / "t.parquet")
    actual = pandas.read_parquet(copy_rows(path, [0, 2]))
    pandas.testing.assert_frame_equal(actual, frame.iloc[[0, 2]])


def replace_in_workbook(path, replacements):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            for old, new in replacements.items():
                content = content.replace(old, new)
            archive.writestr(name, content)


def test_workbook_cells_keep_formats_links_and_formulas(tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.title, sheet.column_dimensions["A"].width = "Tickets", 40
    sheet.append(["text", "zip", "time", "share", "formula", "team"])
    sheet.append(["dropped", 1, None, None, None, "Billing"])
    sheet.append(["_x005F_x0041_", 501, datetime.time(9, 30), 0.05, "=B3*2"])
    sheet.merge_cells("F2:F3")
    sheet["B3"].number_format, sheet["D3"].number_format = "00000", "0%"
    sheet["A3"].hyperlink, sheet["A3"].font = "https://example.com/", openpyxl.styles.Font(b=True)
    sheet["A3"].comment = openpyxl.comments.Comment("checked", "support")
    workbook.save(path := tmp_path / "t.xlsx")

    output_path = copy_rows(path, [1], {"score": [0.5]})
    output = openpyxl.load_workbook(output_path)["Tickets"]
    expected = [501, datetime.time(9, 30), 0.05, "=B2*2", "Billing", 0.5]
    assert [cell.value for cell in output[2]][1:] == expected
    assert (output["B2"].number_format, output["D2"].number_format) == ("00000", "0%")
    assert (output["A2"].hyperlink.target, output["A2"].font.b) == ("https://example.com/", True)
    assert (output["A2"].comment.text, output["G1"].value) == ("checked", "score")
    assert output.column_dimensions["A"].width == 40
    assert load_source_table(output_path).texts == ["_x0041_"]
    csv_lines = copy_rows(path, [1], output_name="out.csv").read_text().splitlines()
    assert csv_lines[1] == "_x0041_,00501,09:30:00,0.05,'=B3*2,Billing"


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("=SUM(B3:$B3)*2", "=SUM(B2:$B2)*2"), ("=B3+B2", 6), ("=B$3*2", 6), ("=ROW()*2", 6)],
)
def test_workbook_formula_keeps_cached_value(tmp_path, formula, expected):
    openpyxl = pytest.importorskip("openpyxl")
    workbook = openpyxl.Workbook()
    for row in [["text", "n", "total"], ["dropped", 3, 0], ["Hi.", 3, formula]]:
        workbook.active.append(row)
    workbook.save(path := tmp_path / "t.xlsx")
    replace_in_workbook(path, {b"<v />": b"<v>6</v>", b"<v></v>": b"<v>6</v>"})
    output_path = copy_rows(path, [1])
    assert openpyxl.load_workbook(output_path).active["C2"].value == expected
    assert openpyxl.load_workbook(output_path, data_only=True).active["C2"].value == 6


def test_workbook_merged_title_is_skipped_and_sheet_name_beats_number(tmp_path):
    workbook = pytest.importorskip("openpyxl").Workbook()
    workbook.active.append(["The first sheet."])
    sheet = workbook.create_sheet("1")
    for row in [["Our export"], ["id", "text"], [1, "Hi."]]:
        sheet.append(row)
    sheet.merge_cells("A1:B1")
    workbook.save(path := tmp_path / "t.xlsx")
    assert load_source_table(path, sheet="1").texts == ["Hi."]
    assert load_source_table(path, sheet=1).texts == ["The first sheet."]


def test_strict_workbook_error_names_cause(tmp_path):
    pytest.importorskip("openpyxl").Workbook().save(path := tmp_path / "t.xlsx")
    transitional = b"http://schemas.openxmlformats.org/officeDocument/2006/"
    replace_in_workbook(path, {transitional: b"http://purl.oclc.org/ooxml/officeDocument/"})
    with pytest.raises(InputError, match="Strict Open XML"):
        load_source_table(path)
