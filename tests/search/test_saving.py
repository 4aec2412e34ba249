import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from malstm import Index
from malstm.cli.main import main
from malstm.errors import SaveConflictError, StorageError
from malstm.filesystem import atomic_writes
from malstm.filesystem.manifests import write_config
from malstm.search import index_files
from malstm.search.corpus import build_inverted_index
from tests.search.samples import generate_sentences

FORMAT_1_DIRECTORY = Path(__file__).parent / "format-1"
FORMAT_2_DIRECTORY = Path(__file__).parent / "format-2"


@pytest.fixture
def directory(tmp_path):
    return Path(shutil.copytree(FORMAT_1_DIRECTORY / "index", tmp_path / "index"))


def rewrite_config(directory, **settings):
    """Apply `settings` and recompute the checksums, leaving rejection to the other checks."""
    config = json.loads((directory / "config.json").read_text())
    config["crc32"] = {
        name: zlib.crc32((directory / name).read_bytes()) for name in config["crc32"]
    }
    (directory / "config.json").write_text(json.dumps(config | settings))


@pytest.mark.parametrize("method", ["exact", "approximate"])
def test_format_1_index_returns_recorded_results(method):
    if method == "approximate":
        pytest.importorskip("faiss")
    index = Index.load(FORMAT_1_DIRECTORY / "index")
    for query, expected in json.loads(
        (FORMAT_1_DIRECTORY / "results.json").read_text("utf-8")
    ).items():
        hits = index.search(query, k=3, mode="vector", exact=method == "exact")
        assert [[hit.id, hit.text, hit.metadata] for hit in hits] == [row[:3] for row in expected]
        assert [hit.score for hit in hits] == pytest.approx([row[3] for row in expected], abs=1e-5)


def test_format_1_index_gains_keywords():
    index = Index.load(FORMAT_1_DIRECTORY / "index")
    assert [hit.id for hit in index.search("会员", mode="keyword")] == ["vip"]


def test_format_2_index_returns_recorded_results():
    """Keyword scores depend on fitted parameters, so only the ids are recorded for that mode."""
    index = Index.load(FORMAT_2_DIRECTORY / "index")
    recorded = json.loads((FORMAT_2_DIRECTORY / "results.json").read_text("utf-8"))
    for query, expected in recorded["vector"].items():
        hits = index.search(query, k=3, mode="vector")
        assert [[hit.id, hit.text, hit.metadata] for hit in hits] == [row[:3] for row in expected]
        assert [hit.score for hit in hits] == pytest.approx([row[3] for row in expected], abs=1e-5)
    for query, expected_id in recorded["keyword"].items():
        assert index.search(query, k=1, mode="keyword")[0].id == expected_id


def test_analyzer_reproduces_format_2_terms():
    """A saved index is searched with today's analyzer, so its terms must not change."""
    index = Index.load(FORMAT_2_DIRECTORY / "index")
    rebuilt = build_inverted_index(list(map(index._records.get_text, range(len(index)))))
    np.testing.assert_equal(rebuilt.get_arrays(), index._inverted_index.get_arrays())
    array = index._inverted_index.segments[0].rows
    while not isinstance(array, np.memmap):
        array = array.base


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("sizes", lambda a: a + 1),
        ("sizes", lambda a: a[:0]),
        ("sizes", lambda a: a[0, 0]),
        ("terms", lambda a: a[::-1].copy()),
        ("terms", lambda a: a[0]),
        ("offsets", lambda a: replace_second_value(a, 2**30)),
        ("offsets", lambda a: replace_second_value(a, -1)),
        ("rows", lambda a: replace_second_value(a, 60_000)),
        ("rows", lambda a: a.astype(np.int64)),
        ("frequencies", lambda a: replace_second_value(a, 0)),
        ("lengths", lambda a: replace_second_value(a, -1)),
        ("words", lambda a: a[:, :5].copy()),
    ],
)
def test_load_rejects_invalid_keyword_arrays(tmp_path, name, change):
    directory = Path(shutil.copytree(FORMAT_2_DIRECTORY / "index", tmp_path / "index"))
    path = directory / f"keyword_{name}.npy"
    np.save(path, change(np.load(path)))
    config = json.loads((directory / "config.json").read_text())
    settings = {key: value for key, value in config.items() if "crc32" not in key}
    write_config(directory, settings, list(config["crc32"]))
    with pytest.raises(StorageError, match="corrupt") as error:
        Index.load(directory)
    assert "checksum" not in str(error.value)


def test_saved_index_retains_no_word_of_removed_text(model, tmp_path):
    index = Index(model)
    index.add(["the secretive dog", "a man", "a woman"])
    index.remove(0)
    index.save(tmp_path / "index")
    contents = b"".join(path.read_bytes() for path in (tmp_path / "index").glob("*.npy"))
    assert "woman".encode("utf-16-le") in contents
    assert "secretive".encode("utf-16-le") not in contents


def test_memory_mapped_index_saves_over_its_own_directory(directory):
    index = Index.load(directory)
    array = index._flat_index.vectors
    while not isinstance(array, np.memmap):
        array = array.base
    before = index.search("hi", exact=True)
    (directory / "notes.txt").write_text("mine")
    index.save(directory)
    assert (
        index.search("hi", exact=True) == Index.load(directory).search("hi", exact=True) == before
    )
    assert (directory / "notes.txt").read_text() == "mine"


def test_load_rejects_any_corrupt_file(directory):
    rng = np.random.default_rng(0)
    for name in json.loads((directory / "config.json").read_text())["crc32"]:
        original = (directory / name).read_bytes()
        flipped = bytearray(original)
        flipped[rng.integers(len(original))] ^= 1
        for corrupted in (original[: len(original) // 2], b"", flipped, None):
            (directory / name).unlink() if corrupted is None else (directory / name).write_bytes(
                corrupted
            )
            with pytest.raises(StorageError, match="corrupt"):
                Index.load(directory)
        (directory / name).write_bytes(original)


def replace_second_value(array, value):
    array = array.copy()
    array.flat[1] = value
    return array


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("vectors", lambda a: replace_second_value(a, np.nan)),
        ("vectors", lambda a: replace_second_value(a, 3e38)),
        ("vectors", lambda a: a[:-1]),
        ("vectors", lambda a: a[:, :-1]),
        ("vectors", lambda a: a.astype(">f4")),
        ("vectors", np.asfortranarray),
        ("vectors", lambda a: a.astype(object)),
        ("texts", lambda a: a[:-1]),
        ("text_offsets", lambda a: replace_second_value(a, 2**62)),
        ("metadata_offsets", lambda a: replace_second_value(a, -1)),
        ("cells", lambda a: replace_second_value(a, 10**6)),
        ("cells", lambda a: replace_second_value(a, -1)),
        ("cells", lambda a: a[0]),
        ("codes", lambda a: a[:-1]),
        ("centroids", lambda a: replace_second_value(a, np.inf)),
        ("centroids", lambda a: a[:0]),
        ("codebook", lambda a: a[:, :8].copy()),
    ],
)
def test_load_rejects_invalid_arrays(directory, name, change):
    np.save(directory / f"{name}.npy", change(np.load(directory / f"{name}.npy")))
    rewrite_config(directory)
    with pytest.raises(StorageError, match="corrupt"):
        Index.load(directory)


@pytest.mark.parametrize("shape", [(10**12, 6), (2**62, 2**62), (-1, 6), (10**30,)])
def test_load_rejects_oversized_array_header(directory, shape):
    with (directory / "vectors.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    rewrite_config(directory)
    with pytest.raises(StorageError, match="corrupt"):
        Index.load(directory)


@pytest.mark.parametrize(
    "settings",
    [
        {"next_id": "many"},
        {"fields": [1]},
        {"crc32": []},
        {"approximation": {"probes": 10**9, "shortlist": 100, "recall": 1}},
        {"approximation": {"probes": 1, "shortlist": 10**12, "recall": 1}},
        {"approximation": 3},
    ],
)
def test_load_rejects_invalid_config(directory, settings):
    rewrite_config(directory, **settings)
    with pytest.raises(StorageError, match="corrupt"):
        Index.load(directory)


@pytest.mark.filterwarnings("ignore")
def test_random_mutations_are_rejected_or_harmless(directory):
    rng, rejected_count = np.random.default_rng(1), 0
    names = [path.name for path in sorted(directory.glob("*.npy"))] + ["ids.json"]
    for name in rng.choice(names, 150):
        original = (directory / name).read_bytes()
        mutated = bytearray(original)
        mutated[rng.integers(min(len(original), 200))] = rng.integers(128)
        (directory / name).write_bytes(mutated)
        rewrite_config(directory)
        try:
            hits = Index.load(directory).search("hi", k=100, exact=True)
            assert all(0 <= hit.score <= 1 for hit in hits)
        except StorageError:
            rejected_count += 1
        (directory / name).write_bytes(original)
    assert rejected_count > 50


def test_load_and_save_reject_other_directories(directory, model, model_directory, tmp_path):
    rewrite_config(directory, format_version=3)
    causes = {
        directory: "Upgrade",
        model_directory: "not a malstm index",
        tmp_path / "x": "no such",
    }
    for path, cause in causes.items():
        with pytest.raises(StorageError, match=cause):
            Index.load(path)
    with pytest.raises(StorageError, match="not modified"):
        Index(model).save(model_directory)


def test_full_disk_preserves_previous_index(directory):
    index = Index.load(directory)
    count = len(index)
    index.add("hi " * 200_000, ids="long")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        with pytest.raises(StorageError, match="cannot write"):
            index.save(directory)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(Index.load(directory)) == count
    assert [path.name for path in directory.parent.iterdir()] == ["index"]


SAVE_LOOP_SCRIPT = """
import filelock, os, sys, malstm
index = malstm.Index.load(sys.argv[1])
index.add("hi", ids="warm")
for line in sys.stdin:
    if (child := os.fork()) == 0:
        print(os.getpid(), flush=True)
        while True:
            index.add("hi")
            index.save(sys.argv[1], overwrite=True)
    os.waitpid(child, 0)
    print("ended", flush=True)
"""


def test_sigkill_during_save_leaves_valid_index(model, tmp_path):
    index, texts, directory = Index(model), generate_sentences(300), tmp_path / "index"
    index.add(texts)
    index.save(directory)
    command, sizes = [sys.executable, "-c", SAVE_LOOP_SCRIPT, directory], set()
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1) as saver:
        for delay in np.random.default_rng(0).uniform(0, 0.2, 12):
            saver.stdin.write("go\n")
            child = int(saver.stdout.readline())
            time.sleep(delay)
            os.kill(child, signal.SIGKILL)
            saver.stdout.readline()
            loaded = Index.load(directory)
            assert loaded.search(texts[7], 1)[0].id == 7
            sizes.add(len(loaded))
    assert max(sizes) > 300 or any(tmp_path.glob(".malstm-*"))  # some saves had started
    index.save(directory, overwrite=True)
    assert len(Index.load(directory)) == 300


def test_save_rejects_stale_handle(directory, tmp_path):
    first, second = Index.load(directory), Index.load(directory)
    first.add("hi", ids="first")
    second.add("hi", ids="second")
    first.save(directory)
    first.save(directory)  # a handle never conflicts with its own saves
    (link := tmp_path / "link").symlink_to(directory)
    second.save(tmp_path / "copy")
    for path in (directory, link):
        with pytest.raises(SaveConflictError, match="overwrite=True"):
            second.save(path)
    assert "first" in Index.load(directory)
    second.save(directory, overwrite=True)
    assert "second" in Index.load(directory)
    with pytest.raises(SaveConflictError):
        first.save(directory)
    assert sorted(os.listdir(tmp_path)) == ["copy", "index", "link"]


@pytest.mark.parametrize("has_atomic_exchange", [True, False])
def test_concurrent_writers_lose_no_text_and_readers_see_one_save(
    model, tmp_path, monkeypatch, has_atomic_exchange
):
    if not has_atomic_exchange:
        monkeypatch.setattr(atomic_writes.ctypes, "CDLL", lambda _: None)
    Index(model).save(directory := tmp_path / "index")
    texts, is_finished = generate_sentences(24), threading.Event()

    def add_texts(batch):
        while batch:
            index = Index.load(directory)
            index.add(batch[-1], ids=batch[-1])
            with contextlib.suppress(SaveConflictError):
                index.save(directory)
                batch.pop()

    def load_repeatedly():
        sizes = []
        while not is_finished.is_set():
            sizes.append(len(Index.load(directory)))
        return sizes

    with ThreadPoolExecutor(4) as pool:
        reader = pool.submit(load_repeatedly)
        try:
            list(pool.map(add_texts, [texts[start::3] for start in range(3)]))
        finally:
            is_finished.set()
    assert reader.result() == sorted(reader.result())
    saved = Index.load(directory)
    assert all(text in saved for text in texts)
    assert os.listdir(tmp_path) == ["index"]


def test_load_restarts_when_index_is_replaced_midway(directory, monkeypatch):
    writer, map_array = Index.load(directory), index_files._map_array
    writer.add("hi", ids="new")

    def save_then_map(path):
        monkeypatch.undo()
        writer.save(directory)
        return map_array(path)

    monkeypatch.setattr(index_files, "_map_array", save_then_map)
    assert "new" in Index.load(directory)


def test_save_preserves_modes_and_restricts_new_files(directory, model):
    index = Index.load(directory)
    Index(model).save(directory)
    assert not (directory / "codes.npy").exists()
    for path in (directory, *directory.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)
    index.save(directory, overwrite=True)
    assert (directory / "codes.npy").exists()
    for path in (directory, *directory.rglob("*")):
        assert path.stat().st_mode & 0o777 == (0o700 if path.is_dir() else 0o600), path


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("config.json", b'"next_id": 62', b'"next_id": 12'),
        ("model/config.json", b'"power": ', b'"power": 1'),
        ("model/config.json", b'"training": {', b'"training":  {'),
        ("model/tokenizer.json", b"{", b"{ "),
        ("model/model.safetensors", b"\0\0\xf0\x3f", b"\0\0\xf0\x3e"),
    ],
)
def test_checksums_cover_config_and_model_copy(directory, name, old, new):
    Index.load(directory).save(directory)
    content = (directory / name).read_bytes()
    assert old in content
    (directory / name).write_bytes(content.replace(old, new, 1))
    with pytest.raises(StorageError, match="corrupt"):
        Index.load(directory)


def test_index_command_requires_overwrite(directory, model_directory, tmp_path, capsys):
    (tmp_path / "texts.txt").write_text("the dog\na man\n")
    command = ["index", f"{tmp_path}/texts.txt", f"--out={directory}", f"--model={model_directory}"]
    row_count = len(Index.load(directory))
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert len(Index.load(directory)) == row_count
    assert main([*command, "--overwrite"]) == 0
    assert len(Index.load(directory)) == 2


def test_metadata_preserves_big_integers_and_lone_surrogates(model, tmp_path):
    metadata = {"serial": 10**21 + 1, "nested": [{"text": "a\ud800"}], "flag": True, "size": 0.5}
    index = Index(model)
    index.add("hi", metadata=metadata)
    index.save(tmp_path / "index")
    assert Index.load(tmp_path / "index").search("hi")[0].metadata == metadata
