import gzip
import json
import sys
from types import SimpleNamespace

import pytest

import malstm
from malstm.cli.main import main
from malstm.data.public import list_dataset_files
from malstm.reproduce import comparisons, experiment, long_range, registry
from malstm.reproduce.running import reproduce
from malstm.reproduce.sources import Sources
from malstm.reproduce.tables import build_tables
from malstm.training.datasets.rows import concatenate_pairs, subtract_pairs
from malstm.training.paper import components, recipe
from tests.reproduce.synthetic_data import generate_graded_pairs, write_word_vectors

pytest.importorskip("matplotlib")
TEST_PAIRS = generate_graded_pairs(40, 2)


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    """A small data directory in the published formats, with shortened training schedules."""
    root = tmp_path / "data"

    def write_table(file, lines):
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        content = "".join("\t".join(map(str, line)) + "\n" for line in lines).encode()
        (root / file).write_bytes(gzip.compress(content) if file.endswith(".gz") else content)

    header = ["pair_ID", "sentence_A", "sentence_B", "relatedness_score", "entailment_judgment"]
    sick = {
        "train": generate_graded_pairs(80),
        "trial": generate_graded_pairs(20, 1),
        "test_annotated": TEST_PAIRS,
    }
    for name, pairs in sick.items():
        lines = zip(range(len(pairs)), pairs.a, pairs.b, pairs.scores, pairs.classes, strict=True)
        write_table(f"sick/SICK_{name}.txt", [header, *lines])
    for source in list_dataset_files("sts"):
        disjoint_rows = [(0.5, "one red car", "two old men"), (4.5, "one big dog", "one large dog")]
        write_table(
            source.file, [*disjoint_rows, (2.5, "one red car", TEST_PAIRS.b[0].upper() + ".")]
        )
    for seed, name in enumerate(["train", "dev", "test"]):
        pairs = generate_graded_pairs(40, seed)
        lines = [(pairs.a[row // 4], pairs.b[row], int(row % 4 == 0)) for row in range(40)]
        write_table(f"wikiqa/WikiQA-{name}.tsv.gz", [("Question", "Sentence", "Label"), *lines])
    (root / "vectors").mkdir()
    write_word_vectors(root / "vectors/english-300d.bin.gz")

    for module, name in [
        (components, "MAX_EPOCHS"),
        (comparisons, "EPOCHS"),
        (registry, "WIKIQA_EPOCHS"),
        (long_range, "STEPS_PER_GAP"),
        (long_range, "TEST_PAIR_COUNT"),
    ]:
        monkeypatch.setattr(module, name, 2)
    monkeypatch.setattr(experiment, "AUGMENTED_PAIR_COUNT", 20)
    monkeypatch.setattr(Sources, "wordnet", None)
    monkeypatch.setattr(recipe, "find_synonyms", lambda *_, **__: {"car": ["automobile"]})
    return root


def test_all_rows_run_and_saved_models_match_reported_metrics(data_directory, tmp_path, capsys):
    output_directory = tmp_path / "out"
    assert (
        main(["reproduce", "--data", str(data_directory), "--out", str(output_directory), "--json"])
        == 0
    )
    results = json.loads(capsys.readouterr().out)
    assert results["rows"].keys() == registry.ROWS.keys() - {"best"}
    for name in ("paper", "no-calibration", "no-augmentation", "plain", "manhattan"):
        for key, value in malstm.evaluate(malstm.load(output_directory / name), TEST_PAIRS).items():
            assert results["rows"][name][0][key] == pytest.approx(value, abs=1e-3)
    assert malstm.load(output_directory / "paper").training["rows"] == 100
    assert not malstm.load(output_directory / "wikiqa-untied").tied
    with pytest.raises(malstm.MalstmError, match="holds a malstm comparison"):
        malstm.load(output_directory / "cosine")
    assert results["overlaps"]["STS 2012-2014"]["dropped"] == 15
    page = (output_directory / "report.html").read_text(encoding="utf-8")
    assert page.count("<table>") == 7
    assert page.count("<img") >= 6
    assert "0.8822" in page


def test_second_run_appends_row_with_standard_deviation(data_directory, tmp_path, monkeypatch):
    def train_best(sources, seed, checkpoint):
        model = malstm.train(generate_graded_pairs(40), recipe="paper", epochs=1, seed=seed)
        model.training.update(teacher="<big>")
        return model

    monkeypatch.setattr(registry, "train_best", train_best)
    monkeypatch.setitem(sys.modules, "sentence_transformers", SimpleNamespace())
    output_directory = tmp_path / "out"
    reproduce(output_directory, data=data_directory, only=["tf-idf"])
    results = reproduce(output_directory, data=data_directory, only=["best"], seeds=2)
    assert list(results["rows"]) == ["tf-idf", "best"]
    a, b = (run["pearson"] for run in results["rows"]["best"])
    assert (
        f"{(a + b) / 2:.4f} ± {abs(a - b) / 2**0.5:.4f}" in build_tables(results)["recipe"].rows[1]
    )
    assert malstm.load(output_directory / "best").training["seed"] == 0
    assert "SICK train, in row best" in results["overlaps"]
    assert "&lt;big&gt;" in (output_directory / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        ("sick/SICK_trial.txt", "malstm data sick"),
        ("wikiqa/WikiQA-dev.tsv.gz", "malstm data wikiqa"),
        ("vectors/english-300d.bin.gz", "--vectors"),
    ],
)
def test_missing_input_is_reported_before_training(
    data_directory, tmp_path, capsys, missing, message
):
    (data_directory / missing).unlink()
    assert main(["reproduce", "--data", str(data_directory), "--out", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("file", ["report.html", "results.json", "tf-idf/notes.txt"])
def test_unrelated_files_are_not_overwritten(data_directory, tmp_path, file):
    (user_file := tmp_path / "out" / file).parent.mkdir(parents=True)
    user_file.write_text("[1]")
    with pytest.raises(malstm.MalstmError, match=r"refusing to overwrite|exists and is not"):
        reproduce(tmp_path / "out", data=data_directory, only=["tf-idf"])
    assert user_file.read_text() == "[1]"


def test_unknown_row_error_lists_valid_rows(tmp_path):
    with pytest.raises(malstm.MalstmError, match="no-calibration"):
        reproduce(tmp_path, only=["papers"])


def test_public_files_have_expected_overlap(public_data):
    sources = Sources(public_data)
    assert len(sources.sick) == 5000
    assert not set(sources.sts.a + sources.sts.b) & set(sources.test.a + sources.test.b)
    assert sources.overlaps["SICK train and trial"]["are a test pair"] >= 81
    assert (
        len(sources.filtered_sick[0])
        == 4500 - sources.overlaps["SICK train, in row best"]["dropped"]
    )
    assert len(subtract_pairs(sources.test, concatenate_pairs(*sources.filtered_sick))) == len(
        sources.test
    )
