"""Header, delimiter, column and encoding inference, and its precedence below explicit options."""

import bz2
import json
from types import SimpleNamespace

import pytest

from malstm.data.reading import open_texts, read_pairs, stream_texts
from malstm.errors import InputError

SENTENCES = ["The parcel never arrived.", "I cannot log in today.", "Please refund my order."]
WORD_ROWS = "car,automobile\nbig,large\nquestion,query\nsmall,little\n"


def read_texts(source, **options):
    return [text for texts in stream_texts(source, **options) for text in texts]


@pytest.mark.parametrize(
    ("header_line", "header"),
    [
        ("Word,Synonym\n", None),
        ("Word,Synonym\n", True),
        ("Term,Equivalent\n", None),
        ("Foo,Bar\n", True),
        ("", None),
        ("", False),
    ],
)
def test_full_width_rows_are_never_skipped_as_title(write_file, header_line, header):
    pairs = read_pairs(write_file(header_line + WORD_ROWS), header=header)
    assert pairs.a == ["car", "big", "question", "small"]


def test_header_below_full_width_row_is_ambiguous(write_file):
    path = write_file("Author,Bob\nquestion,answer\n" + "".join(f"{s},{s}\n" for s in SENTENCES))
    with pytest.raises(InputError, match=r"line 2: .*remove the rows above it"):
        read_pairs(path)
    assert len(read_pairs(path, header=False)) == 5


def test_word_list_starting_with_common_names_is_ambiguous(write_file):
    with pytest.raises(InputError, match="--no-header"):
        read_pairs(write_file("price,cost\nbig,large\nsmall,little\n"))


@pytest.mark.parametrize("name", ["table.csv", "pipe"])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        (",question", "{i},{s}"),
        ("sku,name", "AB-{i},{s}"),
        ("Ticket,Summary", "T-{i},{s}"),
        ("Title,Description", "Case {i} of ours,{s}"),
        ("標題,內容", "個案 {i},{s}"),
        ("Issue,Status", "{s},Open"),
        ("Ref,Customer Feedback", "R{i},{s}"),
        ("id,title,content", "{i},{s},text/html"),
        ("id,product,content", "{i},{s},text/html"),
        ("id,title,body", "{i},{s},See the attached file for details."),
        ("Feedback,,\n\nid,title,content", "{i},Page {i},{s}"),
    ],
)
def test_common_header_is_recognized_in_file_and_pipe(write_file, name, header, row):
    lines = [header, *(row.format(i=i, s=s) for i, s in enumerate(SENTENCES))]
    assert read_texts(write_file("\n".join(lines), name)) == SENTENCES


@pytest.mark.parametrize("header", ["Feedback", "Issue,Status"])
def test_header_above_short_values_is_not_data(write_file, header):
    texts = ["Login fails", "Slow page", "Crash"]
    rows = [text + ",Open" * header.count(",") for text in texts]
    assert read_texts(write_file("\n".join([header, *rows]))) == texts


def test_repeated_questions_remain_the_text_column(write_file):
    path = write_file("question,answer\n" + "".join(f"Refunds,{s}\n" for s in SENTENCES))
    assert read_texts(path) == ["Refunds"] * 3


def test_header_option_selects_first_row_with_blank_name(write_file):
    path = write_file("car,\nbig,large\nsmall,little\n")
    assert read_texts(path, header=True, column=1) == ["big", "small"]


def test_headerless_prose_with_semicolons_is_one_column(write_file):
    lines = ["It broke; help me", "Where is it; thanks", "no separator"]
    assert read_texts(write_file("\n".join(lines))) == lines


def test_wider_data_row_does_not_replace_conventional_header(write_file):
    assert read_texts(write_file("id,text,\nA1,question,x\nB2,thanks,y\n")) == [
        "question",
        "thanks",
    ]


def test_prose_with_commas_is_plain_text(write_file):
    lines = ["Name, please", "Hello, how are you?", "Thanks, that is all for today."]
    assert read_texts(write_file("\n".join(lines), "pipe")) == lines


@pytest.mark.parametrize("name", ["text", "Feedback", 0])
@pytest.mark.parametrize("separator", [";", " | ", "\t"])
def test_single_column_from_pandas_is_not_split(tmp_path, name, separator):
    texts = [f"red{separator}green", f"It broke{separator}help me", f"one, two{separator}three"]
    pytest.importorskip("pandas").DataFrame({name: texts}).to_csv(tmp_path / "t.csv", index=False)
    assert read_texts(tmp_path / "t.csv") == texts


def test_repeated_columns_are_joined(write_file):
    path = write_file("id,title,body\n1,Refund,It is late.\n2,,No title.\n")
    assert read_texts(path, column=["title", "body"]) == ["Refund It is late.", "No title."]


@pytest.mark.parametrize(
    ("name", "content", "column", "expected"),
    [
        ("t.csv", "question,answer\nWhy?,Because.\n", "answer", ["Because."]),
        ("t.txt", "Why?\tBecause.\nHow?\tThus.\n", "2", ["Because.", "Thus."]),
        ("t.txt", "Because, I said.\nThus.\n", "answer", ["Because, I said.", "Thus."]),
    ],
)
def test_default_column_applies_unless_source_has_one_column(
    write_file, name, content, column, expected
):
    with open_texts(write_file(content, name), default_column=column) as (table, index):
        assert table.texts(next(table.batches()), index) == expected


@pytest.mark.parametrize(
    ("content", "options", "option"),
    [
        ("text\nHi.\n", {"sheet": "1"}, "--sheet"),
        ('{"text": "Hi."}\n', {"header": False}, "--no-header"),
        (b"PAR1\x15", {"encoding": "gbk"}, "--encoding"),
        (b"PK\x03\x04", {"delimiter": ";"}, "--delimiter"),
    ],
)
def test_inapplicable_option_is_rejected(write_file, content, options, option):
    with pytest.raises(InputError, match=f"{option} does not apply"):
        read_texts(write_file(content), **options)


def test_header_option_applies_to_rows_of_lists(write_file):
    rows = [["old", "new"], ["Hi.", "Hello."]]
    assert read_pairs(rows, header=True, a="new", b="old").a == ["Hello."]
    assert read_pairs(write_file(json.dumps(rows), "t.json"), header=True).a == ["Hi."]
    with pytest.raises(InputError, match="--encoding does not apply"):
        read_pairs(rows, encoding="gbk")


def test_separator_directive_is_not_a_row(write_file):
    assert read_pairs(write_file("sep=;\nHi, you.;Hello, you.\n"), header=False).a == ["Hi, you."]


@pytest.mark.parametrize("name", ["match", "duplicate", "label"])
def test_unique_values_are_texts_despite_label_name(name):
    columns = {"query": [f"usb hub {n}" for n in range(500)]}
    assert read_pairs(columns | {name: [f"Hub model {n}" for n in range(500)]}).shape == "positive"
    assert read_pairs(columns | {name: ["hubs", "cables"] * 250}).shape == "categories"


@pytest.mark.parametrize("options", [{}, {"a": "sentence", "classes": "label"}])
def test_partly_filled_column_is_not_second_text(options):
    comments = [f"Checked on day {n}." if n % 2 else "" for n in range(6)]
    columns = {"sentence": SENTENCES * 2, "label": list("xyzxyz"), "comment": comments}
    pairs = read_pairs(columns, **options)
    assert (pairs.shape, pairs.b) == ("categories", list("xyzxyz"))


@pytest.mark.parametrize(
    ("names", "scores", "classes"),
    [
        (["not_duplicate", "duplicate"], [0, 1, 1], None),
        (["duplicate", "not_duplicate"], [1, 0, 0], None),
        (["entailment", "not_entailment"], None, ["entailment", *["not_entailment"] * 2]),
    ],
)
def test_two_class_dataset_labels_follow_their_names(names, scores, classes):
    columns = {"sentence1": SENTENCES, "sentence2": SENTENCES, "label": [0, 1, 1]}
    dataset = SimpleNamespace(
        features={"label": SimpleNamespace(names=names)}, to_dict=columns.copy
    )
    pairs = read_pairs(dataset)
    assert (None if pairs.scores is None else pairs.scores.tolist()) == scores
    assert pairs.classes == classes


@pytest.mark.parametrize("second", ["answer", "intent", "match"])
def test_out_of_scope_allows_blank_second_column(second):
    columns = {"query": [*SENTENCES, "Hi."], second: ["Parcels", None, "Refunds", ""]}
    assert read_pairs(columns, out_of_scope=True).b == ["Parcels", "", "Refunds", ""]
    with pytest.raises(InputError, match="position 1"):
        read_pairs(columns)


def test_arrow_string_array_is_a_source_of_texts():
    arrow = pytest.importorskip("pyarrow")
    assert read_texts(arrow.chunked_array([SENTENCES[:1], SENTENCES[1:]])) == SENTENCES


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("gb18030", "谢谢你"),
        ("gb18030", "谢谢\n你好"),
        ("big5hkscs", "如何重設密碼\n請點擊連結"),
        ("mac-roman", "I can’t find the café"),
        ("cp1250", "Gdzie jest moja przesyłka?"),
        ("cp1251", "Где моя посылка"),
        ("cp1252", "I can’t find the café"),
    ],
)
def test_guessed_encoding_is_logged(write_file, caplog, encoding, text):
    assert read_texts(write_file(text.encode(encoding), "t.txt")) == text.split("\n")
    assert f"reading it as {encoding}" in caplog.text


def test_unreliable_encoding_guess_is_rejected(write_file):
    path = write_file("謝謝".encode("big5"), "t.txt")
    with pytest.raises(InputError, match="Pass --encoding"):
        read_texts(path)
    assert read_texts(path, encoding="big5") == ["謝謝"]


def test_carriage_return_in_quoted_cell_is_kept(write_file):
    path = write_file('id,text\r\n1,"a\rb\r\nc"\r\n2,d\r\n')
    with open_texts(path) as (table, column):
        (rows,) = table.batches()
    assert (table.texts(rows, column), list(rows.lines)) == (["a\rb\r\nc", "d"], [2, 5])


def test_unsupported_archive_error_names_format(write_file):
    with pytest.raises(InputError, match="bzip2 archive"):
        read_texts(write_file(bz2.compress(b"text\nHi.\n"), "t.csv.bz2"))


@pytest.mark.parametrize("cell", ["1" * 900_000 + "x", "a@" * 450_000 + " x"], ids=["1x", "a@"])
def test_long_cell_does_not_cause_regex_backtracking(write_file, cell):
    """A quadratic pattern would take hours on these cells."""
    assert read_texts(write_file(f"id,text\n1,{cell}\n")) == [cell]
