import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import malstm
from malstm.cli.main import main
from malstm.errors import InputError, MissingExtraError, StorageError
from malstm.export import graphs
from malstm.export.onnx import export_onnx
from malstm.heads.link import Link
from malstm.lstm import reference
from tests.support import CONFIGURATIONS, add_cross_encoder, make_random_model
from tests.text.library_tokenizer import load_library_tokenizer

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("tokenizers")

all_configurations = pytest.mark.parametrize("shape", CONFIGURATIONS.values(), ids=CONFIGURATIONS)
GATED = CONFIGURATIONS["gated"]
A = ["the man is not a dog", "", "hi", "ＶＩＰ会员怎么退", "word " * 200, "\x00 [PAD] 👍", "hi"]
B = ["the man is a dog", "a", "hi", "vip 会员 怎么", "word " * 199 + "denied", "\x00", "the woman"]


class ExportClient:
    """A client that uses only the export directory, as a program in another language would."""

    def __init__(self, directory):
        self.directory = directory
        self.config = json.loads((directory / "config.json").read_bytes())
        self.tokenizer = load_library_tokenizer((directory / "tokenizer.json").read_text("utf-8"))

    def run(self, file, **inputs):
        session = onnxruntime.InferenceSession(self.directory / file)
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, inputs), strict=True))

    def get_embeddings(self, ids, mask, side="query"):
        inputs = {"input_ids": np.array(ids, "i8"), "attention_mask": np.array(mask, "i8")}
        return self.run(self.config[f"{side}_encoder"], **inputs)["sentence_embedding"]

    def encode(self, texts, side="query"):
        batch = self.tokenizer.encode_batch(texts)
        return self.get_embeddings([e.ids for e in batch], [e.attention_mask for e in batch], side)

    def compare(self, file, a, b):
        return self.run(file, u=self.encode(a), v=self.encode(b, "document"))


@pytest.fixture
def export_model(tmp_path):
    def export_and_open(model):
        export_onnx(model, tmp_path / "onnx")
        return ExportClient(tmp_path / "onnx")

    return export_and_open


@all_configurations
@pytest.mark.parametrize("quantized", [False, True], ids=["floats", "bytes"])
def test_encoder_matches_reference_for_extreme_lengths_and_ids(export_model, shape, quantized):
    model = make_random_model(**shape)
    weights = model.weights.quantize() if quantized else model.weights
    client, max_id = export_model(replace(model, weights=weights)), len(model.tokenizer) - 1
    ids, lengths = np.random.default_rng(0).integers(max_id, size=(4, 200)), [0, 1, 200, 13]
    ids[:, 0] = max_id
    arrays = weights.get_arrays() | {"embeddings": weights.get_embeddings()}
    expected = [
        reference.encode_sentence(arrays, row[:n])[0] for row, n in zip(ids, lengths, strict=True)
    ]
    vectors = client.get_embeddings(ids, np.arange(200) < np.c_[lengths])
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors, expected, atol=1e-5)


@all_configurations
@pytest.mark.parametrize("tied", [True, False], ids=["tied", "untied"])
def test_export_reproduces_scores(export_model, add_heads, shape, tied):
    model = add_heads(make_random_model(tied=tied, **shape), signed=not tied)
    client = export_model(model)
    for side in ("query", "document"):
        np.testing.assert_allclose(client.encode(A, side), model.encode(A, side=side), atol=1e-5)
    scores = client.compare("score.onnx", A, B)["score"]
    np.testing.assert_allclose(scores, model.score(A, B), atol=1e-4)
    probabilities = client.compare("classifier.onnx", A, B)["probabilities"]
    np.testing.assert_allclose(probabilities, model.class_probabilities(A, B), atol=1e-5)
    assert client.config["classes"] == list(model.classes)


def test_bundled_model_exports(export_model):
    model = malstm.load()
    client = export_model(model)
    np.testing.assert_allclose(client.encode(A + B), model.encode(A + B), atol=1e-4)
    scores = client.compare("score.onnx", A, B)["score"]
    np.testing.assert_allclose(scores, model.score(A, B, cross_encoder=False), atol=1e-4)


@pytest.mark.parametrize("link", [Link(), Link(8.0, 2.0), Link(0.3, 0.7)], ids=str)
def test_score_graph_matches_config_calibration(export_model, add_heads, link):
    model = replace(add_heads(make_random_model(hidden=1)), link=link)
    client = export_model(model)
    distances = np.r_[0, np.geomspace(1e-4, 1e4, 300)].astype("f4")
    outputs = client.run("score.onnx", u=np.zeros((1, 1), "f4"), v=distances[:, None])
    np.testing.assert_array_equal(outputs["distance"], distances)
    np.testing.assert_allclose(outputs["score"], model.distance_to_score(distances), atol=1e-12)
    assert (outputs["score"][0], outputs["score"][-1]) == (5, pytest.approx(1.2))

    config = client.config
    similarities = np.exp(-((distances / config["link"]["scale"]) ** config["link"]["power"]))
    knots = config["calibration"]["similarities"], config["calibration"]["scores"]
    np.testing.assert_allclose(outputs["similarity"], similarities, atol=1e-6)
    np.testing.assert_allclose(outputs["score"], np.interp(similarities, *knots), atol=1e-5)
    assert (config["scale"], config["threshold"], config["duplicate_threshold"]) == ([1, 5], 3, 4.5)


@pytest.mark.parametrize("shape", [{"hidden": 50}, GATED], ids=["paper", "gated"])
def test_padding_has_no_effect(export_model, shape):
    model = make_random_model(**shape)
    client, words = export_model(model), np.random.default_rng(0).integers(256, size=40)
    mask = np.array([np.arange(80) < 40, np.arange(80) >= 40, np.arange(80) % 2 == 0])
    ids = np.full(mask.shape, 10**6)
    ids[mask] = np.tile(words, 3)
    unpadded = client.get_embeddings([words], [np.ones(40)])
    np.testing.assert_allclose(client.get_embeddings(ids, mask), unpadded.repeat(3, 0), atol=1e-6)
    # Each runtime sums the squares of the L2 norm in its own order, which can change the last bit.
    np.testing.assert_array_max_ulp(client.encode(["", " "]), model.encode(["", " "]), 2)


@pytest.mark.parametrize("tokens", [0, 3])
def test_empty_batch_gives_empty_results(export_model, add_heads, tokens):
    model = add_heads(make_random_model(**GATED))
    client = export_model(model)
    empty = client.get_embeddings(np.ones((0, tokens)), np.ones((0, tokens)))
    assert empty.shape == (0, model.dimensions)
    assert client.run("score.onnx", u=empty, v=empty)["score"].shape == (0,)
    assert client.run("classifier.onnx", u=empty, v=empty)["probabilities"].shape == (0, 3)


def test_graphs_are_valid_and_use_standard_lstm(export_model, add_heads):
    model = add_heads(make_random_model(tied=False, **GATED))
    directory = export_model(replace(model, weights=model.weights.quantize())).directory
    protos = {path.name: onnx.load(path) for path in directory.glob("*.onnx")}
    assert protos.keys() == {"model.onnx", "document.onnx", "score.onnx", "classifier.onnx"}
    for proto in protos.values():
        onnx.checker.check_model(proto, full_check=True)
        assert {node.domain for node in proto.graph.node} == {""}
    encoder = protos["model.onnx"].graph
    assert [node.op_type for node in encoder.node].count("LSTM") == 1
    assert onnx.TensorProto.INT8 in {array.data_type for array in encoder.initializer}


def test_failed_verification_preserves_previous_export(export_model, monkeypatch):
    directory = export_model(make_random_model()).directory
    before = {path: path.read_bytes() for path in directory.iterdir()}
    monkeypatch.setattr(graphs, "_ONNX_GATES", [0, 1, 2, 3])
    with pytest.raises(InputError, match="vectors differ from the model's"):
        export_onnx(make_random_model(**GATED), directory)
    assert {path: path.read_bytes() for path in directory.iterdir()} == before
    assert list(directory.parent.iterdir()) == [directory]


def test_export_removes_stale_graphs(export_model, add_heads):
    directory = export_model(add_heads(make_random_model(tied=False))).directory
    (directory / "notes.txt").write_text("mine")
    export_model(make_random_model())
    expected = {"config.json", "tokenizer.json", "model.onnx", "score.onnx", "notes.txt"}
    expected.add("tokenizer-js.json")
    assert {path.name for path in directory.iterdir()} == expected


def test_saved_model_is_never_overwritten(tmp_path):
    model = make_random_model()
    model.save(tmp_path / "model")
    with pytest.raises(StorageError, match="not modified"):
        export_onnx(model, tmp_path / "model")
    assert malstm.load(tmp_path / "model").fingerprint == model.fingerprint


@pytest.mark.parametrize("package", ["onnx", "onnxruntime", "tokenizers"])
def test_missing_package_names_extra(tmp_path, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(MissingExtraError, match=r"\[onnx\]"):
        export_onnx(make_random_model(), tmp_path / "onnx")
    assert not any(tmp_path.iterdir())


def test_export_command(tmp_path, capsys):
    make_random_model().save(tmp_path / "model")
    command = ["export", "--model", str(tmp_path / "model"), "--out", str(tmp_path / "onnx")]
    assert main([*command, "--tolerance", "1e-12"]) == 1
    assert "--tolerance" in capsys.readouterr().err
    assert not (tmp_path / "onnx").exists()
    assert main([*command, "--json"]) == 0
    assert 0 < json.loads(capsys.readouterr().out)["vectors"] < 1e-5
    assert (tmp_path / "onnx" / "model.onnx").exists()
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert main([*command, "--overwrite"]) == 0


def test_docs_example_runs_without_malstm(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "export.md").read_text(encoding="utf-8")
    example = page.split("```python\n")[1].split("```")[0]
    model = make_random_model(**GATED)
    export_onnx(model, tmp_path / "exported")
    script = f"import sys; sys.modules['malstm'] = None\n{example}\nprint([a, b, scores.tolist()])"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    a, b, scores = json.loads(output.replace("'", '"'))
    np.testing.assert_allclose(scores, model.score(a, b), atol=1e-5)


def test_export_names_its_stage(tmp_path, caplog):
    export_onnx(add_cross_encoder(make_random_model()), tmp_path / "export")
    assert "embedding stage only" in caplog.text
    assert json.loads((tmp_path / "export/config.json").read_text())["stage"] == "embeddings"
