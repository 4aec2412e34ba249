"""`Model` with a cross-encoder: scores, probabilities, storage and the command."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import malstm
from malstm.cli.main import main
from malstm.errors import InputError, StorageError
from malstm.heads.blend import Blend
from malstm.heads.calibration import Calibration
from tests.cross_encoder.support import create_random_weights
from tests.support import add_cross_encoder, make_random_model

EMBEDDING_MODEL = replace(make_random_model(), calibration=Calibration.create_linear(1, 5))
MODEL = add_cross_encoder(EMBEDDING_MODEL)
BLEND = Blend(0.25, Calibration(np.array([0, 0.5, 1]), np.array([0, 0.2, 1]), 0))
A = ["the man is approved", "a dog", "会员怎么", "hi", "", "the dog is denied. " * 60]
B = ["the woman is denied", "the dog", "怎么会员", "", "", "the dog is approved. " * 60]


def test_score_is_cross_encoder_output_on_model_scale():
    np.testing.assert_allclose(MODEL.score(A, B), 1 + 4 * MODEL.pair_predictor.score(A, B))
    assert MODEL.score(A, B, cross_encoder=False).tolist() == EMBEDDING_MODEL.score(A, B).tolist()
    assert MODEL.score(A[0], B[0]) != EMBEDDING_MODEL.score(A[0], B[0])


def test_blend_weights_both_stages_then_calibrates():
    mean = 0.75 * MODEL.score(A, B) + 0.25 * EMBEDDING_MODEL.score(A, B)
    expected = np.interp(mean, [1, 3, 5], [1, 1.8, 5])
    np.testing.assert_allclose(replace(MODEL, blend=BLEND).score(A, B), expected)
    unweighted = replace(MODEL, blend=Blend(1.0))
    assert unweighted.score(A, B).tolist() == EMBEDDING_MODEL.score(A, B).tolist()


@pytest.mark.parametrize(("method", "maximum"), [("score", 5), ("predict_duplicate", 1)])
def test_shapes_symmetry_and_identity(method, maximum):
    predict = getattr(replace(MODEL, blend=BLEND), method)
    values = predict(iter(A), iter(B)).tolist()
    assert values == list(map(predict, A, B, strict=True)) == predict(B, A).tolist()
    assert type(predict(A[0], B[0])) is float
    assert predict(A[0], B).tolist() == predict([A[0]] * len(B), B).tolist()
    assert predict(A, A).tolist() == [maximum] * len(A)
    assert predict([], []).shape == predict("hi", []).shape == (0,)
    with pytest.raises(InputError, match="position 1"):
        predict(["hi", None], ["hi", "hi"])
    with pytest.raises(InputError, match="as many texts"):
        predict(["hi"], [])


def test_unlearned_scripts_are_capped_by_spelling():
    pair = "Где моя посылка", "Как оплатить заказ"
    assert MODEL.score(*pair) < 1.4
    assert MODEL.predict_duplicate(*pair) < 0.1
    fine_tuned = replace(MODEL, training={"scripts": ["Cyrillic", "Han"]})
    assert fine_tuned.score(*pair) > 2
    assert fine_tuned.predict_duplicate(*pair) < 0.1  # its cross-encoder has not learned Cyrillic


def test_model_without_cross_encoder_cannot_predict_duplicates():
    with pytest.raises(InputError, match="no cross-encoder"):
        EMBEDDING_MODEL.predict_duplicate("a", "b")


def test_cross_encoder_for_larger_vocabulary_is_rejected():
    with pytest.raises(ValueError, match="cross-encoder for at most"):
        replace(MODEL, cross_encoder=create_random_weights(len(MODEL.tokenizer) + 1))


def test_saved_pickled_and_indexed_copies_keep_both_stages(tmp_path):
    model = replace(MODEL, blend=BLEND, hybrid_distance_factor=0.5)
    model.save(tmp_path / "model")
    malstm.Index(model).save(tmp_path / "index")
    copies = malstm.load(tmp_path / "model"), malstm.Index.load(tmp_path / "index").model
    for copy in (*copies, pickle.loads(pickle.dumps(model))):
        assert copy.score(A, B).tolist() == model.score(A, B).tolist()
        assert copy.hybrid_distance_factor == 0.5
    assert json.loads((tmp_path / "model/config.json").read_text())["format_version"] == 2
    EMBEDDING_MODEL.save(tmp_path / "model")
    assert not (tmp_path / "model/cross_encoder.safetensors").exists()


def test_changed_or_missing_cross_encoder_file_is_rejected(tmp_path):
    MODEL.save(tmp_path / "model")
    path = tmp_path / "model/cross_encoder.safetensors"
    arrays = load_file(path)
    save_file(arrays | {"output": arrays["output"] * 0}, path)
    with pytest.raises(StorageError, match=path.name):
        malstm.load(path.parent)
    path.unlink()
    with pytest.raises(StorageError, match=path.name):
        malstm.load(path.parent)


def test_score_command_selects_stage(tmp_path, capsys):
    MODEL.save(tmp_path / "model")
    for options, model in (([], MODEL), (["--no-cross-encoder"], EMBEDDING_MODEL)):
        assert main(["score", A[0], B[0], "--model", str(tmp_path / "model"), *options]) == 0
        assert capsys.readouterr().out == f"{model.score(A[0], B[0]):.6f}\n"
