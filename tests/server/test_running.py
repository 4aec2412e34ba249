import http.client
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import httpx
import pytest

from malstm.cli.main import main
from malstm.model import Model
from malstm.server import scheduler
from tests.server.support import MODEL, TEXTS, create_faq_index, get_error_message, run_server


def test_large_request_blocks_no_smaller_one_and_full_queue_returns_503(monkeypatch):
    started, release = threading.Event(), threading.Event()

    class BlockingModel(Model):
        def encode(self, texts, **options):
            if len(texts) == 2000:
                started.set()
                release.wait()
            return super().encode(texts, **options)

    monkeypatch.setattr(scheduler, "MAX_QUEUED_REQUESTS", 1)
    model = BlockingModel(*(getattr(MODEL, field.name) for field in fields(MODEL)))
    with run_server(model) as client, ThreadPoolExecutor() as pool:

        def post_embeddings(text_count):
            return client.post("/v1/embeddings", json={"input": ["word " * 20] * text_count})

        large_request = pool.submit(post_embeddings, 2000)
        try:
            assert started.wait(60)
            assert [len(post_embeddings(text_count).json()["data"]) for text_count in (1, 200)] == [
                1,
                200,
            ]
            assert "busy" in get_error_message(post_embeddings(1999), 503)
        finally:
            release.set()
        assert len(large_request.result().json()["data"]) == 2000


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
def test_command_finishes_in_flight_requests_and_logs_no_text(tmp_path, monkeypatch):
    create_faq_index().save(tmp_path / "index")
    monkeypatch.setenv("MALSTM_API_KEY", "sesame")
    command = [
        sys.executable,
        "-m",
        "malstm",
        "serve",
        "--port",
        "0",
        "--index",
        tmp_path / "index",
    ]
    headers = {"Authorization": "Bearer sesame", "Content-Type": "application/json"}
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    try:
        url = process.stdout.readline().removeprefix("Serving at ").strip()
        assert url.startswith("http://127.0.0.1:")
        with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client:
            assert client.get("/metrics", headers={"Authorization": ""}).status_code == 401
            assert client.post("/v1/score?a=private", json={"a": "private"}).status_code == 422
            body = json.dumps({"query": [TEXTS[1], "private"] * 500}).encode()
            slow_connection = http.client.HTTPConnection(
                "127.0.0.1", client.base_url.port, timeout=60
            )
            slow_connection.request(
                "POST", "/v1/search", body[:-1], headers | {"Content-Length": len(body)}
            )
            while "malstm_requests_in_flight 2" not in client.get("/metrics").text:
                pass
            process.send_signal(signal.SIGTERM)
            with pytest.raises(httpx.TransportError):
                while True:  # Until the shutdown has started.
                    client.get("/health")
        slow_connection.send(body[-1:])
        assert json.load(slow_connection.getresponse())["hits"][998][0]["text"] == TEXTS[1]
        assert process.communicate(timeout=60)[0] == ""
    finally:
        process.kill()


def test_port_in_use_and_missing_extra_print_single_error(client, tmp_path, capsys, monkeypatch):
    MODEL.save(tmp_path / "model")
    command = ["serve", "--model", str(tmp_path / "model"), "--port", str(client.base_url.port)]
    assert main(command) == 1
    assert "Choose another with --host or --port" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert main(command) == 1
    assert "malstm[serve]" in capsys.readouterr().err


def test_index_option_indexes_file(tmp_path, monkeypatch):
    (path := tmp_path / "faq.csv").write_text("question,answer\nhi,Hello\na dog,Woof\n")
    MODEL.save(tmp_path / "model")
    calls = []
    monkeypatch.setattr(
        "malstm.server.running.serve", lambda *arguments, **_: calls.append(arguments)
    )
    options = ["--model", str(tmp_path / "model"), "--column", "question", "--threshold", "4"]
    assert main(["serve", "--index", str(path), *options]) == 0
    ((model, index, settings),) = calls
    assert (model.fingerprint, settings.threshold) == (MODEL.fingerprint, 4)
    assert index.search("a dog")[0].metadata == {"answer": "Woof"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [(["--column", "question"], "only to --index FILE"), (["--threshold", "nan"], "in [1, 5]")],
)
def test_inapplicable_options_are_rejected(tmp_path, capsys, options, expected):
    MODEL.save(tmp_path / "model")
    assert main(["serve", "--model", str(tmp_path / "model"), "--port", "0", *options]) == 1
    assert expected in capsys.readouterr().err
