"""`hf://` with the real client. It reads HF_ENDPOINT once, so it runs in its own process."""

import os
import subprocess
import sys
import threading

import pytest

from tests.integrations.hub_server import FakeHub
from tests.support import make_random_model

pytest.importorskip("huggingface_hub")

CLIENT_SCRIPT = """
import sys

def reject_remote_hosts(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise RuntimeError(f"the client tried to reach {arguments[0]}")

sys.addaudithook(reject_remote_hosts)
import huggingface_hub, malstm

for line in sys.stdin:
    try:
        result = eval(line)
    except malstm.MalstmError as error:
        result = f"{type(error).__name__}: {error}"
    print(" ".join(str(result).split()), flush=True)
"""


@pytest.fixture(scope="module")
def hub():
    with FakeHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def client_environment(hub, tmp_path_factory):
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("HF_", "HUGGING")) and not name.lower().endswith("_proxy")
    }
    return environment | {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(tmp_path_factory.mktemp("hf")),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_XET": "1",
    }


@pytest.fixture(scope="module")
def evaluate_remotely(client_environment):
    """Return a function that evaluates an expression in the client process, as text."""
    command = [sys.executable, "-c", CLIENT_SCRIPT]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=client_environment, text=True, **pipes) as process:

        def evaluate(expression):
            print(expression, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        yield evaluate


def serialize_model(model, directory):
    model.save(directory)
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_uploaded_directory_loads_by_repository_name(hub, evaluate_remotely, model, tmp_path):
    files = serialize_model(model, tmp_path / "model")
    directory = str(tmp_path / "model")
    evaluate_remotely(
        f"huggingface_hub.upload_folder(repo_id='org/name', folder_path={directory!r})"
    )
    assert hub.commits[hub.branches["main"]] == files
    score = evaluate_remotely("malstm.load('hf://org/name').score('a man', 'the dog')")
    assert float(score) == model.score("a man", "the dog")


def test_load_follows_branch_and_pins_commit(hub, evaluate_remotely, model, untied, tmp_path):
    first = hub.commit(serialize_model(model, tmp_path / "first"), "v2")
    assert evaluate_remotely("malstm.load('hf://org/name@v2').fingerprint") == model.fingerprint
    hub.commit(serialize_model(untied, tmp_path / "second"), "v2")
    assert evaluate_remotely("malstm.load('hf://org/name@v2').fingerprint") == untied.fingerprint
    assert (
        evaluate_remotely(f"malstm.load('hf://org/name@{first}').fingerprint") == model.fingerprint
    )


def test_load_downloads_only_model_files_once(hub, evaluate_remotely, model, tmp_path):
    files = serialize_model(model, tmp_path / "model") | {"README.md": b"# Mine", "run.py": b"pass"}
    hub.commit(files | {"onnx/config.json": b"{}"}, "extras")
    hub.downloads.clear()
    for _ in range(2):
        assert evaluate_remotely("malstm.load('hf://org/name@extras').card") == "# Mine"
    assert hub.downloads.count("README.md") == 1
    assert not {"run.py", "onnx/config.json"}.intersection(hub.downloads)


def test_load_uses_cache_when_hub_is_unreachable(
    hub, evaluate_remotely, model, tmp_path, monkeypatch
):
    hub.commit(serialize_model(model, tmp_path / "model"), "cached")
    assert evaluate_remotely("malstm.load('hf://org/name@cached').fingerprint") == model.fingerprint
    monkeypatch.setattr(hub, "verify_request", lambda *_: False)  # closes every connection
    assert evaluate_remotely("malstm.load('hf://org/name@cached').fingerprint") == model.fingerprint
    assert evaluate_remotely("malstm.load('hf://org/name@new')").startswith(
        "StorageError: cannot fetch"
    )


@pytest.mark.parametrize("source", ["hf://org/typo", "hf://org/name@typo", "hf://", "hf://a/b/c"])
def test_invalid_uri_raises_error_naming_it(evaluate_remotely, source):
    assert evaluate_remotely(f"malstm.load({source!r})").startswith(
        f"StorageError: cannot fetch {source}:"
    )


@pytest.mark.parametrize("name", ["config.json", "notes.txt"])
def test_load_rejects_repository_of_another_library(hub, evaluate_remotely, name):
    hub.commit({name: b'{"model_type": "bert"}'}, "bert")
    assert evaluate_remotely("malstm.load('hf://org/name@bert')").startswith("StorageError")


def test_load_accepts_models_prefix(hub, evaluate_remotely, model, tmp_path):
    hub.commit(serialize_model(model, tmp_path / "model"), "prefixed")
    expression = "malstm.load('hf://models/org/name@prefixed').fingerprint"
    assert evaluate_remotely(expression) == model.fingerprint


@pytest.mark.parametrize("failure", ["download", "checksum", "version"])
def test_failed_update_leaves_cached_model_usable(
    hub, evaluate_remotely, model, tmp_path, monkeypatch, failure
):
    expression = f"malstm.load('hf://org/name@{failure}').fingerprint"
    hub.commit(serialize_model(model, tmp_path / "old"), failure)
    assert evaluate_remotely(expression) == model.fingerprint
    files = serialize_model(updated := make_random_model(hidden=7), tmp_path / "new")
    if failure == "download":
        monkeypatch.setattr(hub, "unavailable_files", {"model.safetensors"})
    elif failure == "checksum":
        files["tokenizer.json"] += b" "
    else:
        files["config.json"] = b'{"format": "malstm model", "format_version": 99}'
    hub.commit(files, failure)
    expected = model.fingerprint if failure == "download" else "StorageError"
    assert evaluate_remotely(expression).startswith(expected)

    monkeypatch.setattr(hub, "verify_request", lambda *_: False)
    assert evaluate_remotely(expression) == model.fingerprint
    monkeypatch.undo()
    hub.commit(serialize_model(updated, tmp_path / "new"), failure)
    assert evaluate_remotely(expression) == updated.fingerprint


@pytest.mark.parametrize("is_quiet", [True, False])
def test_quiet_hides_hub_progress_bars(hub, client_environment, tmp_path, is_quiet):
    hub.commit(serialize_model(make_random_model(hidden=4 + is_quiet), tmp_path / "model"), "bars")
    command = [sys.executable, "-m", "malstm", "score", "a", "b", "--model=hf://org/name@bars"]
    result = subprocess.run(
        command + ["--quiet"] * is_quiet, env=client_environment, capture_output=True, check=True
    )
    assert (result.stderr == b"") == is_quiet, result.stderr
