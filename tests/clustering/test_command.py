import csv
import json

import pytest

import malstm
from malstm.cli.main import main
from tests.clustering.test_clusters import TEXTS


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open("tickets.csv", "w", encoding="utf-8", newline="") as file:
        rows = [(f"{row:03}", text) for row, text in enumerate([*TEXTS[:30], ""])]
        csv.writer(file).writerows([("id", "text"), *rows])
    return tmp_path / "tickets.csv"


def test_writes_summary_and_every_row(source, capsys):
    assert main(["cluster", "tickets.csv", "--out", "rows.csv", "--json"]) == 0
    expected = malstm.cluster_texts([*TEXTS[:30], ""])
    summary = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [(row["size"], row["exemplar"]) for row in summary] == [
        (cluster.size, cluster.exemplar) for cluster in expected.clusters
    ]
    with open("rows.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [int(row["cluster"]) for row in rows] == expected.labels.tolist()
    assert rows[-1] == {"id": "030", "text": "", "cluster": "-1", "cluster_keywords": ""}
    assert rows[0]["cluster_keywords"].startswith("password")


def test_rows_on_standard_output_replace_summary(source, capsys):
    assert main(["cluster", "tickets.csv", "--out", "-"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0], len(lines)) == ("id,text,cluster,cluster_keywords", 32)


def test_plot_labels_clusters_with_keywords(source):
    pytest.importorskip("matplotlib")
    assert main(["cluster", "tickets.csv", "--plot", "map.svg"]) == 0
    assert "password" in source.with_name("map.svg").read_text("utf-8")


@pytest.mark.parametrize(
    "options",
    [
        ["--out", "tickets.csv"],
        ["--summary", "tickets.csv"],
        ["--out", "a.csv", "--summary", "a.csv"],
        ["--out", "a.csv", "--plot", "map.gif"],
        ["--out", "a.doc", "--summary", "a.csv"],
        ["--granularity", "0"],
        ["--column", "missing"],
    ],
)
def test_invalid_options_print_single_error_and_write_nothing(source, options, capsys):
    before = source.read_bytes()
    assert main(["cluster", "tickets.csv", "--quiet", *options]) == 1
    output = capsys.readouterr()
    assert output.err.count("\n") == 1 and not output.out
    assert source.read_bytes() == before and list(source.parent.iterdir()) == [source]
