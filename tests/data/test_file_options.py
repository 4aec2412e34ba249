"""The file options that commands share, end to end."""

import subprocess
import sys

import pytest

from malstm.cli.main import main

TRAIN_CSV = "question,answer\nHow do I pay?,Use a card.\nWhere is it?,In the mail.\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "other", ["question,answer\nWhy?,Use a card.\n", "text\nUse a card.\n"], ids=["named", "single"]
)
def test_column_option_applies_to_against_file(write_file, capsys, other):
    write_file(TRAIN_CSV, "train.csv")
    write_file(other, "test.csv")
    assert main(["dedup", "train.csv", "--against", "test.csv", "--column", "answer"]) == 0
    assert capsys.readouterr().out == "question,answer\nWhere is it?,In the mail.\n"


def test_repeated_column_option_joins_columns(write_file, capsys):
    rows = ["title,body\n", "Refund,See above\n", "Refund,Too late\n", "Login,See above\n"]
    write_file("".join([*rows, rows[1]]), "t.csv")
    assert main(["dedup", "t.csv", "--column", "title", "--column", "body"]) == 0
    assert capsys.readouterr().out == "".join(rows)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("dedup t.csv --against other.csv --column answer", "no column 'answer'"),
        ("dedup t.csv --against t.csv --against-sheet 1", "--against-sheet does not apply"),
        ("dedup t.csv --against-column answer", "does not apply without --against"),
        ("dedup t.csv --json --out kept.csv", "--json conflicts"),
        ("score one two --no-header", "--no-header does not apply"),
    ],
)
def test_unusable_option_is_an_error(write_file, capsys, command, message):
    write_file(TRAIN_CSV, "t.csv")
    write_file("id,text\n1,Hi.\n", "other.csv")
    assert main(command.split()) == 1
    assert message in capsys.readouterr().err


def test_search_returns_long_integer_and_surrogate_metadata(write_file, capsys):
    write_file('{"text": "Hi.", "n": 123456789012345678901, "note": "\\ud800"}\n', "t.jsonl")
    assert main(["search", "t.jsonl", "Hi.", "--json"]) == 0
    assert '123456789012345678901, "note": "\\ud800"' in capsys.readouterr().out


def test_output_cannot_replace_file_redirected_to_stdin(write_file):
    path = write_file(TRAIN_CSV + TRAIN_CSV.partition("\n")[2], "s.csv")
    original_bytes = path.read_bytes()
    script = "import sys; from malstm.cli.main import main; sys.exit(main())"
    with path.open("rb") as stdin:
        command = [sys.executable, "-c", script, "dedup", "-", "--out", "s.csv"]
        result = subprocess.run(command, stdin=stdin, capture_output=True, text=True)
    assert (result.returncode, path.read_bytes()) == (1, original_bytes)
    assert "also the input" in result.stderr
