import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import malstm
from malstm.errors import InputError, StorageError
from malstm.filesystem.atomic_writes import open_atomic_file
from malstm.persistence.model_files import BUNDLED_DIRECTORY
from tests.support import CONFIGURATIONS, make_random_model

SAVED_MODELS_DIRECTORY = Path(__file__).parent / "saved"
PAIR = ("the man is not a dog", "会员怎么退")


@pytest.fixture
def directory(tmp_path):
    make_random_model(**CONFIGURATIONS["gated"]).save(tmp_path / "model")
    return tmp_path / "model"


def remove_checksums(directory):
    config = json.loads((directory / "config.json").read_text())
    del config["crc32"], config["config_crc32"]
    (directory / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("shape", CONFIGURATIONS.values(), ids=CONFIGURATIONS)
def test_save_and_load_round_trip(tmp_path, shape, tied):
    model = make_random_model(tied=tied, **shape)
    model.save(tmp_path / "new" / "model")
    loaded = malstm.load(tmp_path / "new" / "model")
    assert (loaded.score(*PAIR), loaded.fingerprint) == (model.score(*PAIR), model.fingerprint)
    assert os.listdir(tmp_path / "new") == ["model"]


@pytest.mark.parametrize(
    "saved", sorted(SAVED_MODELS_DIRECTORY.glob("model-*")), ids=lambda path: path.name
)
def test_load_reads_every_released_format(saved):
    expected = json.loads((saved / "results.json").read_text(encoding="utf-8"))
    model = malstm.load(saved)
    np.testing.assert_allclose(model.score(expected["a"], expected["b"]), expected["scores"], 1e-4)
    assert model.classify(expected["a"], expected["b"]) == expected["classes"]
    assert [model.threshold, model.duplicate_threshold] == expected["thresholds"]


def test_load_names_missing_directory_without_network_access(monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    with pytest.raises(StorageError, match="no malstm model at org/modle"):
        malstm.load("org/modle")


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "config.json"])
def test_load_names_truncated_file(directory, name):
    content = (directory / name).read_bytes()
    (directory / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(StorageError, match=name):
        malstm.load(directory)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 3}, "format version 3.*Upgrade"),
        ({"link": {"scale": float("nan")}}, "positive scale"),
        ({"threshold": 7}, "threshold within"),
        ({"lowest_score": 5}, "calibration"),
        ({"classifier": {"classes": ["a", "b"], "signed": True}}, "'classifier' are missing"),
    ],
)
def test_load_names_invalid_config_value(directory, change, cause):
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(StorageError, match=cause):
        malstm.load(directory)


def test_load_rejects_invalid_tensors(directory):
    remove_checksums(directory)  # so that only validation can reject the tensors
    arrays = load_file(directory / "model.safetensors")
    for name, array in arrays.items():
        with_nan = array.copy()
        with_nan.flat[-1] = np.nan
        invalid_arrays = [
            None,
            array[:-1],
            array[:0],
            array[None],
            with_nan,
            array.astype("i8") * 0,
        ]
        if name == "weights.input":
            invalid_arrays[1] = array[:, :-1]  # fewer rows would be valid
        for replacement in invalid_arrays:
            modified = {n: a for n, a in (arrays | {name: replacement}).items() if a is not None}
            save_file({n: a.copy() for n, a in modified.items()}, directory / "model.safetensors")
            with pytest.raises(StorageError, match="corrupt"):
                malstm.load(directory)


def test_load_rejects_oversized_tensor_header(directory):
    array = {"dtype": "F32", "shape": [10**12], "data_offsets": [0, 4 * 10**12]}
    header = json.dumps({"weights.bias": array}).encode()
    (directory / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    with pytest.raises(StorageError, match="corrupt"):
        malstm.load(directory)


def test_save_rejects_unrelated_directory(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    for target in (tmp_path, tmp_path / "config.json", tmp_path / "config.json" / "inside"):
        with pytest.raises(StorageError):
            make_random_model().save(target)
    assert os.listdir(tmp_path) == ["config.json"]


def test_save_preserves_user_files(directory):
    (directory / "notes").mkdir()
    (directory / "notes" / "config.json").write_text("mine")
    make_random_model(hidden=3).save(directory)
    assert malstm.load(directory).dimensions == 3
    assert (directory / "notes" / "config.json").read_text() == "mine"


def test_save_preserves_edited_card(directory):
    def save_with_card(card):
        replace(make_random_model(hidden=3), card=card).save(directory)
        return {path.name: path.read_text() for path in directory.glob("README*")}

    assert save_with_card("first") == {"README.md": "first"}
    (directory / "README.md").write_text("mine")
    malstm.load(directory).save(directory)
    assert [path.name for path in directory.glob("README*")] == ["README.md"]
    for card in ("second", "third"):
        assert save_with_card(card) == {"README.md": "mine", "README.generated.md": card}
    (directory / "README.md").unlink()
    assert save_with_card("fourth") == {"README.md": "fourth"}


@pytest.mark.parametrize("name", ["tokenizer.json", "README.md"])
def test_load_rejects_file_over_size_limit(directory, name):
    os.truncate(directory / name, 65_000_000)
    with pytest.raises(StorageError, match=f"{name} is corrupt: it is over the limit"):
        malstm.load(directory)


def test_score_runs_without_writable_cache(directory, tmp_path):
    # Regular files occupy the cache directories' paths, which blocks even root.
    site = tmp_path / "site"
    ignore_patterns = shutil.ignore_patterns("__pycache__", "bundled")
    shutil.copytree(Path(malstm.__file__).parent, site / "malstm", ignore=ignore_patterns)
    for package in site.rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    (home := tmp_path / "home").touch()
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home), "PYTHONPATH": str(site)}
    command = [sys.executable, "-m", "malstm", "score", *PAIR, "--model", directory]
    output = subprocess.check_output(command, env=environment, cwd=tmp_path)
    assert float(output) == pytest.approx(malstm.load(directory).score(*PAIR), abs=1e-6)


@pytest.mark.parametrize(
    "saved", sorted(SAVED_MODELS_DIRECTORY.glob("model-*")), ids=lambda path: path.name
)
def test_save_writes_every_key_of_released_formats(saved, tmp_path):
    malstm.load(saved).save(tmp_path / "model")
    expected, actual = (
        json.loads((path / "config.json").read_text()) for path in (saved, tmp_path / "model")
    )
    for key in expected.keys() - {"format_version", "card_sha256"}:
        assert actual[key] == expected[key], key
    np.testing.assert_equal(
        load_file(tmp_path / "model/model.safetensors"), load_file(saved / "model.safetensors")
    )


def test_checksums_detect_zeroed_weights(directory):
    content = bytearray((directory / "model.safetensors").read_bytes())
    quarter = len(content) // 4
    content[quarter : 2 * quarter] = bytes(quarter)
    (directory / "model.safetensors").write_bytes(content)
    with pytest.raises(StorageError, match=r"model\.safetensors has changed"):
        malstm.load(directory)


def test_checksums_detect_swapped_tokenizer(directory):
    tokenizer = (directory / "tokenizer.json").read_bytes()
    (directory / "tokenizer.json").write_bytes(tokenizer.replace(b"dog", b"cat"))
    with pytest.raises(StorageError, match=r"tokenizer\.json"):
        malstm.load(directory)


def test_config_checksum_covers_values_but_not_formatting(directory):
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(
        json.dumps(config, sort_keys=True, indent=4), newline="\r\n"
    )
    assert malstm.load(directory).link.scale == 8
    config["link"]["scale"] = 9.0
    (directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(StorageError, match=r"config\.json has changed"):
        malstm.load(directory)


def test_save_accepts_numpy_and_unusual_json_values(tmp_path):
    record = {
        "loss": np.float32(0.5),
        "by_epoch": {1: float("inf")},
        "file": "a\udcff",
        "n": 10**21,
    }
    replace(make_random_model(), threshold=np.float64(0.25), training=record).save(
        tmp_path / "model"
    )
    loaded = malstm.load(tmp_path / "model")
    assert (loaded.threshold, loaded.training) == (0.25, record | {"by_epoch": {"1": float("inf")}})


@pytest.mark.parametrize("name", ["../secret", "/etc/hostname", ""])
def test_load_rejects_checksum_paths_outside_directory(directory, name):
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(config | {"crc32": {name: 0}}))
    with pytest.raises(StorageError, match="relative paths"):
        malstm.load(directory)


def test_load_during_concurrent_saves_returns_one_model(directory):
    models = [make_random_model(hidden=3), make_random_model(hidden=5)]
    models[0].save(directory)
    with ThreadPoolExecutor(2) as pool:
        saves = [pool.submit(model.save, directory) for model in models * 15]
        while not all(save.done() for save in saves):
            assert malstm.load(directory).fingerprint in {model.fingerprint for model in models}
    assert [save.exception() for save in saves] == [None] * 30
    assert os.listdir(directory.parent) == ["model"]


def test_save_preserves_file_modes(directory):
    modes = {".": 0o750, "config.json": 0o640, "model.safetensors": 0o600, "README.md": 0o664}
    for name, mode in modes.items():
        (directory / name).chmod(mode)
    make_random_model(hidden=3).save(directory)
    assert {name: (directory / name).stat().st_mode & 0o777 for name in modes} == modes


def test_atomic_file_is_private_while_written_and_preserves_mode(tmp_path):
    (path := tmp_path / "rows.txt").touch(0o640)
    with open_atomic_file(path) as file:
        assert Path(file.name).parent.stat().st_mode & 0o077 == 0
    assert path.stat().st_mode & 0o777 == 0o640


def test_atomic_file_rejects_file_redirected_to_standard_input(tmp_path, monkeypatch):
    (path := tmp_path / "rows.txt").write_text("original")
    with path.open() as standard_input:
        monkeypatch.setattr(sys, "stdin", standard_input)
        with pytest.raises(InputError, match="also the input"), open_atomic_file(path, ["-"]):
            pass
    assert path.read_text() == "original"


def test_bundled_model_has_valid_checksums():
    config = json.loads((BUNDLED_DIRECTORY / "config.json").read_text(encoding="utf-8"))
    assert config["crc32"].keys() >= {"model.safetensors", "tokenizer.json"}
    assert malstm.load().dimensions > 0
