import csv
import io
import json

import pytest

from malstm.cli.main import main

FAQ = "id,question,answer\nq1,the man is approved,=1+1\nq2,,none\nq3,a dog is denied,no\n"


@pytest.fixture
def run(model_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "faq.csv").write_text(FAQ)

    def run(*arguments, status=0, model=True):
        assert main([*arguments, *(["--model", str(model_directory)] if model else [])]) == status
        return capsys.readouterr()

    return run


def parse_jsonl(text):
    return [json.loads(line) for line in text.splitlines()]


def test_saved_index_and_its_file_give_same_hits(run):
    index_output = run("index", "faq.csv", "--out", "faq", "--id", "id", "--json")
    assert json.loads(index_output.out) == {"texts": 2, "method": "exact", "recall": 1.0}
    assert "1 blank texts (line 3)" in index_output.err
    saved = run("search", "faq", "--json", "a dog is denied", model=False)
    assert "exact search of 2 texts" in saved.err
    assert saved.out == run("search", "faq.csv", "a dog is denied", "--id", "id", "--json").out
    text = "a dog is denied"
    first = {"query": text, "rank": 1, "score": 1.0, "id": "q3", "text": text, "answer": "no"}
    assert parse_jsonl(saved.out)[0] == first


def test_queries_file_gets_one_row_per_query(run, tmp_path):
    (tmp_path / "queries.jsonl").write_text(
        '{"id": 7, "said": "hi"}\n{"id": 8, "said": "The man is approved"}\n'
    )
    query_options = ["--queries", "queries.jsonl", "--query-column", "said"]
    output = run("search", "faq.csv", *query_options, "--match", "--out", "hits.csv")
    assert list(csv.reader(io.StringIO((tmp_path / "hits.csv").read_text()))) == [
        ["query_id", "said", "rank", "score", "position", "text", "id", "answer"],
        ["7", "hi", "", "", "", "", "", ""],
        ["8", "The man is approved", "1", "1.0", "0", "the man is approved", "q1", "'=1+1"],
    ]
    assert "no match for 1 of 2" in output.err


def test_search_reports_approximate_method(run, tmp_path, texts):
    pytest.importorskip("faiss")
    (tmp_path / "many.txt").write_text("\n".join(texts))
    run("index", "many.txt", "--out", "many", "--approximate")
    output = run("search", "many", texts[9], "--json")
    assert parse_jsonl(output.out)[0]["id"] == 9
    assert "approximate search of 1,500 texts; measured recall 0.9" in output.err
    assert "exact search" in run("search", "many", "hi", "--exact").err


def test_mode_and_where_options(run, tmp_path):
    rows = "text,lang,price\nthe dog,en,5\na dog,zh,12.5\ndog is,de,20\nhi,en,007\n"
    (tmp_path / "items.csv").write_text(rows)

    def search_ids(*options):
        output = run("search", "items.csv", "dog", "--column", "text", "--json", *options).out
        return sorted(hit["id"] for hit in parse_jsonl(output))

    assert search_ids("--mode", "keyword") == [0, 1, 2]
    assert search_ids("--where", "lang=en", "--where", "lang=de") == [0, 2, 3]
    assert search_ids("--where", "price>=10", "--where", "lang!=de") == [1]
    assert search_ids("--where", "price=007") == [3]


def test_match_omits_tie_only_for_one_hit(run, tmp_path):
    (tmp_path / "tie.csv").write_text("question,answer\nthe dog,yes\nthe dog,no\n")
    command = ["search", "tie.csv", "the dog", "--match", "--json"]
    assert "no match" in run(*command).err
    assert [hit["answer"] for hit in parse_jsonl(run(*command, "-k", "2").out)] == ["yes", "no"]


def test_dedup_keeps_other_columns_and_reports_dropped_rows(run, tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"n": range(5), "text": ["a dog", "", "hi", "A dog!", ""]})
    frame.to_parquet("rows.parquet")
    output = run("dedup", "rows.parquet", "--out", "kept.parquet", "--dropped", "dropped.jsonl")
    assert pandas.read_parquet("kept.parquet").values.tolist() == frame.drop(3).values.tolist()
    explanation = {"position": 3, "kept_position": 0, "kept_text": "a dog", "score": 1.0}
    assert parse_jsonl((tmp_path / "dropped.jsonl").read_text()) == [
        {"n": 3, "text": "A dog!", "reason": "exact"} | explanation
    ]
    assert "kept 4 of 5" in output.err


def test_dedup_prints_lines_unchanged(run, tmp_path):
    (tmp_path / "test.txt").write_text('=hi\t"x"\nA dog is denied.\n=hi\t"x"\n')
    assert run("dedup", "test.txt").out == '=hi\t"x"\nA dog is denied.\n'
    assert run("dedup", "test.txt", "--against", "faq.csv").out == '=hi\t"x"\n' * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("dedup faq.csv --out faq.csv", "also the input"),
        ("dedup faq.csv --out kept.csv --dropped ./faq.csv", "also the input"),
        ("dedup twice.csv --against faq.csv --out faq.csv", "also the input"),
        ("dedup faq.csv --out kept.csv --dropped kept.csv", "a file each"),
        ("dedup faq.csv --out kept.csv --threshold 90", "from 0 to 1"),
        ("search faq.csv hi --out faq.csv", "also the input"),
        ("search twice.csv --queries faq.csv --out faq.csv", "also the input"),
        ("search faq.csv", "either one query"),
        ("search faq.csv hi -k 0", "from 1 up"),
        ("search faq.csv --queries twice.csv --query-encoding no", "--query-encoding"),
        ("search faq.csv hi --where answer", "such as lang=en"),
        ("search faq.csv hi --where lang=en", "no text has the metadata field 'lang'"),
        ("search faq.csv hi --query-column a", "--query-column does not apply"),
        ("search faq.csv hi --work cache", "--work does not apply"),
        ("search missing hi", "missing"),
        ("index faq.csv --out faq.csv", "not modified"),
        ("index twice.csv --out new --id id", "line 3, column 'id': the id 'a' was used before"),
    ],
)
def test_invalid_input_prints_single_error_and_writes_nothing(run, tmp_path, arguments, message):
    (tmp_path / "twice.csv").write_text("id,text\na,the man\na,the dog\n")
    assert message in run(*arguments.split(), status=1).err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["faq.csv", "twice.csv"]
    assert (tmp_path / "faq.csv").read_text() == FAQ
