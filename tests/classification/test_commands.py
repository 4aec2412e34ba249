import csv
import json
from pathlib import Path

import pytest

import malstm
from malstm.cli.main import main

TICKETS_PATH = Path(__file__).parents[2] / "examples" / "tickets.csv"


def run_command(*arguments):
    return main(list(map(str, arguments)))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("classification") / "router"
    assert run_command("train", TICKETS_PATH, "--classifier", "--out", directory) == 0
    return directory


def test_classify_prints_what_python_predicts(directory, capsys):
    texts = ["I forgot my password", "Who painted the Mona Lisa?"]
    assert run_command("classify", "--model", directory, "--json", *texts) == 0
    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [row["predicted_label"] for row in rows] == ["reset_password", None]
    expected = malstm.TextClassifier.load(directory).predict_probabilities(texts).max(axis=1)
    assert [row["confidence"] for row in rows] == pytest.approx(expected, abs=1e-4)


def test_classify_file_keeps_every_row_and_column(directory, tmp_path):
    source, output = tmp_path / "inbox.csv", tmp_path / "routed.csv"
    source.write_text('id,text\n007,"Hi, I forgot\nmy password"\n008,\n009,我要退款\n', "utf-8")
    assert run_command("classify", "--model", directory, "--file", source, "--out", output) == 0
    with output.open(encoding="utf-8-sig", newline="") as file:
        rows = [(row["id"], row["text"], row["predicted_label"]) for row in csv.DictReader(file)]
    assert rows == [
        ("007", "Hi, I forgot\nmy password", "reset_password"),
        ("008", "", ""),
        ("009", "我要退款", "refund"),
    ]
    before = source.read_bytes()
    assert run_command("classify", "--model", directory, "--file", source, "--out", source) == 1
    assert source.read_bytes() == before


def test_blank_category_is_out_of_scope_only_on_request(tmp_path, capsys):
    source, directory = tmp_path / "tickets.csv", tmp_path / "router"
    source.write_text(TICKETS_PATH.read_text("utf-8") + "How do I open an account?,\n", "utf-8")
    arguments = ("train", source, "--classifier", "--out", directory)
    assert run_command(*arguments) == 1
    assert "line 62" in capsys.readouterr().err
    assert run_command(*arguments, "--out-of-scope") == 0
    capsys.readouterr()
    assert run_command("evaluate", source, "--model", directory, "--json") == 0
    metrics = json.loads(capsys.readouterr().out)
    assert (metrics["rows"], metrics["out_of_scope_recall"]) == (61, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["classify"], "either texts"),
        (["classify", TICKETS_PATH], "pass --file"),
        (["classify", "--pairs", TICKETS_PATH], "--pairs does not apply"),
        (["classify", "text", "--column", "1"], "--column does not apply"),
        (["classify", "text", "--threshold", "50"], "from 0 to 1"),
        (["evaluate", TICKETS_PATH, "--known", TICKETS_PATH], "--known does not apply"),
        (["evaluate", TICKETS_PATH.with_name("pairs.csv")], "expected texts with categories"),
        (["serve", "--threshold", "50"], "from 0 to 1"),
        (["score", "a", "b"], "holds a malstm classifier"),
    ],
)
def test_invalid_input_prints_single_error(directory, arguments, message, capsys):
    assert run_command(*arguments, "--model", directory, "--quiet") == 1
    output = capsys.readouterr()
    assert message in output.err and output.err.count("\n") == 1 and not output.out


@pytest.mark.parametrize(
    ("options", "message"),
    [([], "--overwrite"), (["--epochs", "2"], "--epochs does not"), (["--untied"], "--untied")],
)
def test_train_rejects_existing_output_and_encoder_options(directory, options, message, capsys):
    assert run_command("train", TICKETS_PATH, "--classifier", "--out", directory, *options) == 1
    assert message in capsys.readouterr().err
