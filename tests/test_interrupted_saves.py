"""A killed or failed save preserves the previous output, and the next save cleans up after it."""

import contextlib
import os
import random
import subprocess
import sys

import numpy as np
import pytest

import malstm
from malstm.data.formats.embedding_files import write_embeddings
from malstm.data.writing import table_writer
from malstm.errors import StorageError
from malstm.filesystem.atomic_writes import open_atomic_file
from tests.support import make_random_model

resource = pytest.importorskip("resource")

# Each line on standard input forks a writer, so that each kill avoids interpreter start-up.
SAVE_LOOP_SCRIPT = """
import glob, malstm, os, signal, sys, time
from malstm.data.writing import table_writer
models = [malstm.load(path) for path in ("model", "other")]
models[0].save("model")  # runs the lazy imports before any fork
for delay in sys.stdin:
    if not (child := os.fork()):
        while True:
            for letter, model in zip("ab", models):
                model.save("model")
                with table_writer("rows.txt", ["text"]) as write:
                    write([(letter,)] * 5000)
    while not glob.glob(".malstm-*.partial"):  # until a save has started, even on a busy machine
        time.sleep(0.001)
    time.sleep(float(delay))
    os.kill(child, signal.SIGKILL)
    print(os.waitpid(child, 0)[1], flush=True)
"""


def test_sigkill_leaves_valid_files_and_next_save_removes_staging(tmp_path):
    models = {"model": make_random_model(hidden=5), "other": make_random_model(hidden=3)}
    for name, model in models.items():
        model.save(tmp_path / name)
    (tmp_path / "model/notes.txt").write_text("mine")
    (tmp_path / "rows.txt").write_text("a\n" * 5000)
    rng, fingerprints, temporary_paths = (
        random.Random(0),
        {model.fingerprint for model in models.values()},
        set(),
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SAVE_LOOP_SCRIPT], cwd=tmp_path, **pipes) as saver:
        for _ in range(30):
            print(rng.uniform(0.002, 0.05), file=saver.stdin, flush=True)
            assert saver.stdout.readline() == "9\n"
            assert malstm.load(tmp_path / "model").fingerprint in fingerprints
            assert (tmp_path / "model/notes.txt").read_text() == "mine"
            assert (tmp_path / "rows.txt").read_text() in ("a\n" * 5000, "b\n" * 5000)
            temporary_paths |= set(tmp_path.glob(".*"))
    assert temporary_paths
    models["model"].save(tmp_path / "model")
    assert sorted(os.listdir(tmp_path)) == ["model", "other", "rows.txt"]


def test_save_keeps_active_staging_and_unrelated_files(tmp_path):
    (tmp_path / ".notes.0a1b2c3d.partial").mkdir()
    with open_atomic_file(tmp_path / "slow.txt") as file:
        file.write(b"slow")
        make_random_model(hidden=3).save(tmp_path / "model")
    assert (tmp_path / "slow.txt").read_text() == "slow"
    assert sorted(os.listdir(tmp_path)) == [".notes.0a1b2c3d.partial", "model", "slow.txt"]


@contextlib.contextmanager
def limit_file_size(size):
    """Make writes beyond `size` bytes of a file fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_full_disk_preserves_previous_model(tmp_path):
    make_random_model(hidden=3).save(tmp_path / "model")
    larger = make_random_model(hidden=9)
    for size in [0, *random.Random(0).sample(range(40_000), 8)]:
        with pytest.raises(StorageError, match="cannot write"), limit_file_size(size):
            larger.save(tmp_path / "model")
        assert malstm.load(tmp_path / "model").dimensions == 3
        assert os.listdir(tmp_path) == ["model"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "jsonl", "txt", "parquet", "xlsx", "npy"])
def test_full_disk_preserves_previous_file(tmp_path, suffix):
    if library := {"parquet": "pyarrow.parquet", "xlsx": "openpyxl"}.get(suffix):
        pytest.importorskip(library)
    (path := tmp_path / f"out.{suffix}").write_text("earlier")
    rng = random.Random(0)
    rows = [(rng.randbytes(50).hex(),) for _ in range(500)]
    for size in [1, *rng.sample(range(20_000), 3)]:
        with pytest.raises(StorageError, match="cannot write"), limit_file_size(size):
            if suffix == "npy":
                write_embeddings(str(path), np.ones((5, 100, 50), np.float32), 50)
            else:
                with table_writer(path, ["text"]) as write:
                    write(rows)
        assert (path.read_text(), os.listdir(tmp_path)) == ("earlier", [path.name])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_full_standard_output_prints_single_error():
    command = [sys.executable, "-m", "malstm", "data"]
    with open("/dev/full", "w") as full_device:
        result = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "No space left" in result.stderr
