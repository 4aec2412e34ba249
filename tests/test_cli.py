import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import malstm
from malstm.cli.main import COMMANDS, main
from malstm.training.core.optimizers import Optimizer

EXAMPLE_PAIRS = Path(__file__).parents[1] / "examples" / "pairs.csv"


@pytest.fixture
def run_command(capsys):
    def run_command(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return run_command


def test_train_evaluate_and_score(run_command, tmp_path):
    model_directory = tmp_path / "model"
    validation_metrics = json.loads(
        run_command(
            "train",
            EXAMPLE_PAIRS,
            "--recipe",
            "paper",
            "--epochs",
            3,
            "--out",
            model_directory,
            "--json",
        )
    )
    model = malstm.train(malstm.read_pairs(EXAMPLE_PAIRS), recipe="paper", epochs=3)
    assert validation_metrics == model.training["validation"]
    assert json.loads(
        run_command("evaluate", EXAMPLE_PAIRS, "--model", model_directory, "--json")
    ) == malstm.evaluate(model, EXAMPLE_PAIRS)
    assert float(run_command("score", "a b", "c", "--model", model_directory)) == pytest.approx(
        model.score("a b", "c"), abs=1e-6
    )
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_score_pairs_prints_one_score_per_row(run_command):
    pairs = malstm.read_pairs(EXAMPLE_PAIRS)
    expected = malstm.load().score(pairs.a, pairs.b)
    np.testing.assert_allclose(
        np.array(run_command("score", "--pairs", EXAMPLE_PAIRS).split(), float), expected, atol=1e-6
    )
    lines = run_command("score", "--pairs", EXAMPLE_PAIRS, "--json").splitlines()
    np.testing.assert_allclose([json.loads(line)["score"] for line in lines], expected, atol=1e-6)


def test_embed_writes_one_row_per_line(run_command, tmp_path):
    texts = [f"text, number {n}" for n in range(9000)] + ["", "你好"]
    (source := tmp_path / "texts.txt").write_text("\n".join(texts), encoding="utf-8")
    expected = malstm.load().encode(texts)
    run_command("embed", source, "--out", tmp_path / "vectors.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "vectors.npy"), expected)
    printed = [json.loads(line) for line in run_command("embed", source).splitlines()]
    np.testing.assert_array_equal(np.array(printed, np.float32), expected)


def test_evaluate_lists_errors_and_writes_report(run_command, tmp_path):
    metrics = json.loads(
        run_command(
            "evaluate", EXAMPLE_PAIRS, "--errors", 3, "--json", "--report", tmp_path / "r.html"
        )
    )
    assert len(metrics["errors"]) == 3
    assert f"{metrics['pearson']:.4f}" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert metrics["errors"][0]["a"] in run_command("evaluate", EXAMPLE_PAIRS, "--errors", 1)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["score", "only one"], "two texts"),
        (["score", "a", "b", "--model", "nowhere"], "nowhere"),
        (["score", "--pairs", "missing.csv"], "missing.csv"),
        (["evaluate", EXAMPLE_PAIRS, "--label", "grade"], "grade"),
        (["evaluate", EXAMPLE_PAIRS, "--report", EXAMPLE_PAIRS], "also the input"),
        (["train", EXAMPLE_PAIRS, "--out", EXAMPLE_PAIRS.parent], "not modified"),
        (["embed", EXAMPLE_PAIRS, "--column", 1, "--out", "vectors.xyz"], ".npy"),
        (["classify", "a", "b"], "no classifier"),
    ],
)
def test_invalid_input_prints_single_error(run_command, arguments, expected):
    message = run_command(*arguments, status=1)
    assert expected in message
    assert message.count("\n") == 1


def test_interrupted_training_preserves_previous_model(run_command, tmp_path, monkeypatch):
    command = [
        "train",
        EXAMPLE_PAIRS,
        "--recipe",
        "paper",
        "--epochs",
        1,
        "--out",
        tmp_path / "model",
    ]
    run_command(*command)
    previous_fingerprint = malstm.load(tmp_path / "model").fingerprint

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Optimizer, "step", raise_interrupt)
    assert "interrupted" in run_command(*command, "--overwrite", "--seed", 1, status=130)
    assert malstm.load(tmp_path / "model").fingerprint == previous_fingerprint


def test_help_and_import_load_no_slow_dependency():
    script = f"""
import contextlib, sys
from malstm.cli.main import main
for command in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
print(*sorted({{"numba", "numpy", "torch", "sklearn", "fastapi", "onnx"}} & sys.modules.keys()))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.count("usage: malstm") == len(COMMANDS)
    assert output.splitlines()[-1] == ""


@pytest.mark.parametrize("header", ["", "id;text\n"])
def test_dedup_preserves_header_and_delimiter(run_command, tmp_path, header):
    rows = ["1;It rains today.\n", "2;Where is my card?\n", "3;It rains today.\n"]
    (tmp_path / "in.csv").write_text(header + "".join(rows))
    run_command("dedup", tmp_path / "in.csv", "--out", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == header + "".join(rows[:2])
