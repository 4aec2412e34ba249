import csv
from pathlib import Path

import pytest

from malstm.cli.main import main
from tests.support import add_cross_encoder


@pytest.fixture
def run_dedup(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_dedup(content, *options, status=0):
        Path("in.csv").write_bytes(content.encode())
        assert main(["dedup", "in.csv", *options]) == status
        return capsys.readouterr()

    return run_dedup


def test_default_is_exact_and_loads_no_model(run_dedup, monkeypatch):
    monkeypatch.setattr("malstm.model.model_files.read_model_fields", None)
    rows = ["id,text\n", "1,How do I pay?\n", "2,How can I pay?\n", "3,how do i pay\n"]
    for options in ([], ["--level", "exact"]):
        output = run_dedup("".join(rows), *options)
        assert output.out == "".join(rows[:3])
        assert "dropped 1 as exact duplicates" in output.err
        assert "disagree" not in output.err


def test_threshold_uses_embeddings(run_dedup):
    output = run_dedup("id,text\n1,How do I pay?\n2,How can I pay?\n", "--threshold", "0.5")
    assert output.out == "id,text\n1,How do I pay?\n"
    output = run_dedup("id,text\n1,a\n", "--threshold", "0.5", "--level", "exact", status=1)
    assert "takes no `threshold`" in output.err


def test_placeholder_rows_are_kept(run_dedup):
    subjects = ["N/A", "n/a", "#N/A", "#N/A", "-", "-", "#REF!", "#REF!", "", ""]
    content = "id,subject\n" + "".join(f"{row},{text}\n" for row, text in enumerate(subjects))
    assert run_dedup(content, "--column", "subject").out == content


def test_disagreeing_column_is_reported(run_dedup):
    question = "How long does delivery take?"
    content = f"question,answer,topic\n{question},Three days,x\n{question},Ten days,x\n"
    message = run_dedup(content).err
    assert "1 dropped row disagrees with the kept row in column 'answer'" in message
    assert "topic" not in message
    assert run_dedup(content, "--column", "question", "--column", "answer").out == content


def test_kept_rows_are_written_unrepaired(run_dedup):
    kept = 'id,text\r\n1,"The interna-\ntional rate"\r\n2,I canâ€™t log in\r\n3,soft\xadware\r\n'
    content = kept + "4,The international rate\r\n5,I can't log in\r\n6,software\r\n"
    run_dedup(content, "--out", "out.csv", "--dropped", "dropped.csv")
    assert Path("out.csv").read_bytes() == kept.encode()
    with open("dropped.csv", newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(row["position"], row["kept_position"]) for row in rows] == [
        ("3", "0"),
        ("4", "1"),
        ("5", "2"),
    ]
    assert rows[1]["kept_text"] == "I canâ€™t log in"


def test_against_uses_column_option(run_dedup):
    Path("train.csv").write_text("text,title\nA long description of the problem,Card lost\n")
    content = "text,title\nfirst,card lost\nsecond,Card found\n"
    output = run_dedup(content, "--column", "title", "--against", "train.csv")
    assert output.out == "text,title\nsecond,Card found\n"


def test_dropped_file_gives_reasons(run_dedup, model):
    add_cross_encoder(model).save("model")
    content = "id,text\n" + "".join(
        f"{row},{start} man is approved the dog is approved\n"
        for row, start in enumerate(["the", "The", "a"])
    )
    options = ["--model", "model", "--threshold", "0.01", "--dropped", "dropped.csv"]
    for option, reason in (("--level=semantic", "semantic"), ("--no-cross-encoder", "embedding")):
        assert "1 of them exact" in run_dedup(content, *options, option).err
        with open("dropped.csv", newline="", encoding="utf-8-sig") as file:
            assert [row["reason"] for row in csv.DictReader(file)] == ["exact", reason]
