"""Killed runs, full disks and corrupt files. Commands run in a fork, to reuse compiled kernels."""

import itertools
import logging
import os
import random
import signal
import sys
import tempfile
import zlib
from functools import partial

import numpy as np
import pytest

import malstm
from malstm.cli.main import main
from malstm.compute.matrices import normalize_l2
from malstm.training.core import loop
from malstm.training.core.checkpoints import Checkpoint
from malstm.training.distillation.teacher import Teacher
from tests.reproduce.synthetic_data import generate_graded_pairs
from tests.support import CONFIGURATIONS, make_random_model

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

PAIRS = generate_graded_pairs(120)
COMMANDS = {
    "tune": "train pairs.csv --model start --epochs 3",
    "paper": "train pairs.csv --recipe paper --epochs 3 --hidden 8 --pretrain sts.csv --refit",
    "distill": "distill texts.txt --model start --teacher fake --epochs 3",
}
DISK_EVENTS = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir")


def encode_by_hash(_, texts):
    seeds = (zlib.crc32(text.encode()) for text in texts)
    return normalize_l2(np.array([np.random.default_rng(seed).normal(size=8) for seed in seeds]))


@pytest.fixture(autouse=True)
def output_directory(tmp_path, monkeypatch):
    """Put the inputs in the working directory, and redirect all output to `written`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "written/tmp").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "written/tmp"))
    monkeypatch.setenv("MALSTM_CACHE", str(tmp_path / "written/cache"))
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")  # its threads do not survive a fork
    monkeypatch.setattr(Teacher, "encode", encode_by_hash)
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "_MIN_TRAINING_TO_SAVE_RATIO", 0)
    for name, pairs in {"pairs": PAIRS, "sts": generate_graded_pairs(60, 1)}.items():
        lines = map("{},{},{}\n".format, pairs.a, pairs.b, pairs.scores, strict=False)
        (tmp_path / f"{name}.csv").write_text("a,b,score\n" + "".join(lines))
    (tmp_path / "texts.txt").write_text("\n".join(PAIRS.a + PAIRS.b))
    make_random_model(**CONFIGURATIONS["gated"]).save("start")
    return tmp_path / "written"


def run_command(command, setup=None, *, replace_output=True):
    """Return the exit status. With `setup`, the command runs in a fork that calls it first."""
    arguments = [*command.split(), "--out", "written/model", "--quiet"]
    arguments += ["--overwrite"] * replace_output
    if setup is None:
        return main(arguments)
    if not (child_pid := os.fork()):
        try:
            setup()
            os._exit(main(arguments))
        finally:
            os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])


def kill_at_disk_event(event_index):
    """Send SIGKILL just before the file operation `event_index` on the output directory."""
    event_counter = itertools.count()

    def handle_event(event, arguments):
        if (
            event in DISK_EVENTS
            and "written" in str(arguments[0])
            and next(event_counter) == event_index
        ):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(handle_event)


def limit_file_size(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def load_saved_fingerprint():
    return malstm.load("written/model").fingerprint


def list_files(fpretraining):
    """Omit cache subdirectories: a kill after the last rename leaves an empty staging one."""
    return {
        path.relative_to(fpretraining)
        for path in fpretraining.rglob("*")
        if path.is_file() or path.parent.name != "teachers"
    }


def run_uninterrupted(command, output_directory):
    """Return the fingerprint and files. Then clear the cache, and save another model as output."""
    assert run_command(command) == 0
    result = load_saved_fingerprint(), list_files(output_directory)
    for path in output_directory.glob("cache/*/*"):
        path.unlink()
    malstm.load("start").save("written/model")
    return result


@pytest.mark.parametrize("name", COMMANDS)
def test_repeatedly_killed_run_matches_uninterrupted_run(name, output_directory):
    expected, previous_fingerprint = (
        run_uninterrupted(COMMANDS[name], output_directory),
        load_saved_fingerprint(),
    )
    statuses = []
    for event_index in random.Random(name).sample(range(20), 6):
        statuses.append(run_command(COMMANDS[name], partial(kill_at_disk_event, event_index)))
        assert load_saved_fingerprint() in (previous_fingerprint, expected[0])
    assert -signal.SIGKILL in statuses and set(statuses) <= {0, -signal.SIGKILL}
    assert run_command(COMMANDS[name]) == 0
    assert (load_saved_fingerprint(), list_files(output_directory)) == expected


@pytest.mark.parametrize("name", COMMANDS)
def test_full_disk_reports_error_and_preserves_previous_model(name, output_directory, capfd):
    expected, previous_fingerprint = (
        run_uninterrupted(COMMANDS[name], output_directory),
        load_saved_fingerprint(),
    )
    for size in (3000, 20_000):
        assert run_command(COMMANDS[name], partial(limit_file_size, size)) == 1
        assert "malstm: error: cannot " in capfd.readouterr().err
        assert load_saved_fingerprint() == previous_fingerprint
        assert not [path for path in list_files(output_directory) if "partial" in path.name]
    assert run_command(COMMANDS[name]) == 0
    assert (load_saved_fingerprint(), list_files(output_directory)) == expected


def test_distill_requires_overwrite_before_encoding_any_text(monkeypatch, capsys):
    malstm.load("start").save("written/model")
    expected = load_saved_fingerprint()
    monkeypatch.setattr(Teacher, "encode", lambda *_: pytest.fail("the teacher was run"))
    assert run_command(COMMANDS["distill"], replace_output=False) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert load_saved_fingerprint() == expected


def test_interrupted_distill_resumes_without_overwrite(monkeypatch, capsys):
    def interrupt_save(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(malstm.Model, "save", interrupt_save)
        assert run_command(COMMANDS["distill"], replace_output=False) == 130
    assert main([*COMMANDS["distill"].split(), "--out", "written/model"]) == 0
    assert "Resuming embedding distillation after epoch 3" in capsys.readouterr().err


def test_corrupt_or_truncated_checkpoint_is_ignored(output_directory, caplog):
    checkpoint, arrays = (
        Checkpoint(output_directory, "work"),
        [np.ones((2, 3), "f4"), np.ones(2, "f2")],
    )
    checkpoint.save(arrays, [{"epoch": 1}])
    [path] = output_directory.glob("*.checkpoint")
    original, restored = path.read_bytes(), list(map(np.zeros_like, arrays))
    for offset in range(len(original)):
        for corrupted in (
            original[:offset],
            original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :],
        ):
            path.write_bytes(corrupted)
            assert checkpoint.restore(restored) is None
    assert "is corrupt" in caplog.text and not any(array.any() for array in restored)
    path.write_bytes(original)
    assert checkpoint.restore(restored) == [{"epoch": 1}] and all(array.all() for array in restored)


def test_corrupt_teacher_cache_is_rebuilt(output_directory):
    expected = np.array(Teacher("fake").encode_cached(PAIRS.a))
    [path] = output_directory.glob("cache/*/*")
    original = path.read_bytes()
    for corrupted in (
        b"",
        original[:40],
        original[:-9],
        original[:-64] + bytes(64),
        original.replace(b"(", b"'"),
    ):
        path.unlink()
        path.write_bytes(corrupted)
        assert np.array_equal(Teacher("fake").encode_cached(PAIRS.a), expected)
        assert path.read_bytes() == original


def test_checkpoint_resumes_only_with_identical_inputs(tmp_path, caplog):
    def run_and_detect_resume(function, *data, **options):
        caplog.clear()
        with caplog.at_level(logging.INFO, "malstm"):
            function(*data, checkpoint="written", epochs=1, **options)
        return "Resuming" in caplog.text

    def overwrite_preserving_mtime(path, text):
        """Simulate a copy that preserves the modification time."""
        path.write_text(text)
        os.utime(path, (0, 0))

    resumes_paper = partial(run_and_detect_resume, malstm.train, PAIRS, recipe="paper", hidden=4)
    assert not resumes_paper() and resumes_paper()
    assert (
        not resumes_paper(batch_size=7)
        and not resumes_paper(validation=0.4)
        and not resumes_paper(tied=False)
    )
    for values in ("1 2 3", "3 2 1"):
        overwrite_preserving_mtime(tmp_path / "vectors.txt", f"dog {values}\ncat 1 1 0\n")
        assert not resumes_paper(vectors="vectors.txt")
    for rows in (generate_graded_pairs(30, 1), generate_graded_pairs(30, 2)):
        assert not resumes_paper(pretrain=rows)

    resumes_fine_tuning = partial(
        run_and_detect_resume, malstm.train, start="start", classifier=False
    )
    assert not resumes_fine_tuning(PAIRS) and resumes_fine_tuning(PAIRS)
    assert not resumes_fine_tuning(PAIRS, learning_rate=0.1) and not resumes_fine_tuning(
        PAIRS.take(range(119))
    )

    (teacher := tmp_path / "teacher").mkdir()
    resumes_distill = partial(
        run_and_detect_resume, malstm.distill, "texts.txt", teacher, start="start", vocabulary=0
    )
    assert not resumes_distill() and resumes_distill()
    (teacher / "retrained").touch()
    assert not resumes_distill()


@pytest.mark.parametrize("name", COMMANDS)
def test_unrelated_files_are_not_overwritten(name, output_directory, capsys):
    for fpretraining in ("model", "model.checkpoints"):
        (output_directory / fpretraining).mkdir()
        (output_directory / fpretraining / "notes.txt").write_text("mine")
    assert run_command(COMMANDS[name]) == 1
    assert "not modified" in capsys.readouterr().err
    (output_directory / "model/notes.txt").unlink()
    (output_directory / "model.checkpoints/.malstm-0123456789ab.partial").mkdir()
    assert run_command(COMMANDS[name]) == 0
    assert os.listdir(output_directory / "model.checkpoints") == ["notes.txt"]
