"""Clients that stall, disconnect or send invalid bodies, against the test's own server."""

import contextlib
import gc
import http.client
import json
import socket
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from malstm.model import Model
from tests.server.support import get_error_message, run_server, wait_for_metric

BODY = json.dumps({"a": "hi", "b": "a dog"}).encode()
LARGE_INPUT = ["word " * 20] * 2000
MEGABYTE = 1_000_000


def format_headers(content_length, path="/v1/score"):
    return (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        f"Content-Length: {content_length}\r\n\r\n"
    ).encode()


def open_connection(client):
    return socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60)


def send_embedding_request(connection, texts):
    body = json.dumps({"input": texts}).encode()
    connection.sendall(format_headers(len(body), "/v1/embeddings") + body)


def read_response(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.load(response)


@pytest.fixture(scope="module")
def short_timeout_client():
    with run_server(read_timeout=1) as client:
        yield client


@pytest.mark.parametrize("data", [b"", b"\r\n", b"POST /v1/score HTTP/1.1\r\nHost: loc"])
def test_incomplete_headers_time_out(short_timeout_client, data):
    with open_connection(short_timeout_client) as connection:
        connection.sendall(data)
        assert connection.recv(1) == b""


def test_incomplete_body_returns_408_on_reused_connection(short_timeout_client):
    with open_connection(short_timeout_client) as connection:
        connection.sendall(format_headers(len(BODY)) + BODY)
        assert read_response(connection)[0] == 200
        connection.sendall(format_headers(len(BODY)) + BODY[:-1])
        status, body = read_response(connection)
        assert (status, body["error"]["type"]) == (408, "request_timeout")
        assert connection.recv(1) == b""
    wait_for_metric(short_timeout_client, "malstm_requests_in_flight 1.0")


def test_upload_below_minimum_rate_times_out(short_timeout_client):
    with open_connection(short_timeout_client) as connection, pytest.raises(ConnectionError):
        connection.sendall(format_headers(1000))
        for _ in range(999):
            connection.sendall(b" ")
            time.sleep(0.05)


def test_steady_upload_may_exceed_timeout(short_timeout_client):
    with open_connection(short_timeout_client) as connection:
        connection.sendall(format_headers(30 * 4096 + len(BODY)))
        for _ in range(30):
            connection.sendall(b" " * 4096)
            time.sleep(0.05)
        connection.sendall(BODY)
        assert read_response(connection)[0] == 200


def test_computation_may_exceed_timeout(short_timeout_client, monkeypatch):
    encode = Model.encode

    def encode_slowly(self, texts, **options):
        time.sleep(1.5)
        return encode(self, texts, **options)

    monkeypatch.setattr(Model, "encode", encode_slowly)
    response = short_timeout_client.post("/v1/embeddings", json={"input": LARGE_INPUT[:100]})
    assert len(response.json()["data"]) == 100


def test_unread_response_times_out(short_timeout_client):
    """The 8 MB response exceeds the socket buffers, so the rest waits in the server's memory."""
    body = json.dumps({"query": "hi", "documents": ["x" * 90_000] * 90, "return_documents": True})
    with open_connection(short_timeout_client) as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        connection.sendall(format_headers(len(body), "/v1/rerank") + body.encode())
        assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
        time.sleep(4)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            read_response(connection)


def test_queued_request_is_not_computed_after_disconnect(monkeypatch):
    started, released, text_counts = threading.Event(), threading.Event(), []
    encode = Model.encode

    def encode_when_released(self, texts, **options):
        text_counts.append(len(texts))
        started.set()
        released.wait()
        return encode(self, texts, **options)

    monkeypatch.setattr(Model, "encode", encode_when_released)
    with run_server() as client, ThreadPoolExecutor() as executor:
        first = executor.submit(client.post, "/v1/embeddings", json={"input": LARGE_INPUT})
        try:
            assert started.wait(60)
            with open_connection(client) as connection:
                send_embedding_request(connection, LARGE_INPUT[:1999])
                wait_for_metric(client, "malstm_requests_in_flight 3.0")
                time.sleep(0.2)  # Lets the request reach the queue.
            wait_for_metric(client, 'path="/v1/embeddings",status="499"} 1.0')
        finally:
            released.set()
        first.result().raise_for_status()
        client.post("/v1/embeddings", json={"input": LARGE_INPUT[:1998]}).raise_for_status()
    assert text_counts == [2000, 1998]


@contextlib.contextmanager
def trace_memory_without_gc():
    gc.disable()
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("score", b'{"a": "' + b"x" * MEGABYTE, 422),
        ("score", b'{"a": "\xff' + b"x" * MEGABYTE, 400),
        ("score", json.dumps({"a": "x" * MEGABYTE}).encode(), 422),
        ("score", json.dumps({"a": ["x" * 1000] * 1000, "b": []}).encode(), 422),
        ("embeddings", json.dumps({"input": [1, "x" * MEGABYTE]}).encode(), 400),
        ("explain", json.dumps({"a": "+" * 1001, "b": ""}).encode() + b" " * MEGABYTE, 422),
    ],
    ids=["json", "utf-8", "schema", "handler", "validator", "worker-thread"],
)
def test_rejected_body_is_freed_without_garbage_collection(client, path, body, status):
    request = format_headers(len(body), f"/v1/{path}") + body
    with open_connection(client) as connection:
        connection.sendall(request)  # Loads the kernels and lazy imports.
        read_response(connection)
        with trace_memory_without_gc():
            for _ in range(20):
                connection.sendall(request)
                assert read_response(connection)[0] == status
            retained_bytes, _ = tracemalloc.get_traced_memory()
    assert retained_bytes < 5 * MEGABYTE


def test_unexpected_error_returns_json_500(monkeypatch):
    monkeypatch.setattr(Model, "score", lambda *_, **__: 1 / 0)
    with run_server() as client:
        response = client.post("/v1/score", json={"a": "hi", "b": "hi"})
    assert "ZeroDivisionError" in get_error_message(response, 500)
