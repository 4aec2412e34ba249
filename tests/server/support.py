"""A real server on an ephemeral loopback port."""

import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import httpx
import numpy as np

import malstm
from malstm.heads.calibration import Calibration
from malstm.heads.classifier import Classifier
from malstm.server.running import create_listener, create_server
from malstm.server.settings import Settings
from tests.explain.browser import MARKUP
from tests.support import CONFIGURATIONS, make_random_model

TEXTS = ["the man is approved", "a dog is denied", "会员怎么 👍", MARKUP]


def create_classifier():
    rng, shapes = np.random.default_rng(0), [(140,), (5, 140), (5, 3), (3,)]
    arrays = (rng.normal(0, 0.1, shape).astype(np.float32) for shape in shapes)
    return Classifier(("entailment", "neutral", "contradiction"), False, *arrays)


MODEL = replace(
    make_random_model(**CONFIGURATIONS["gated"]),
    calibration=Calibration.create_linear(1, 5),
    classifier=create_classifier(),
    threshold=4.9,
)


def create_faq_index():
    index = malstm.Index(MODEL)
    index.add(TEXTS, metadata=[{"row": row} for row in range(len(TEXTS))])
    return index


@contextmanager
def run_server(model=MODEL, index=None, classifier=None, **settings):
    """Yield a client. The server listens on 127.0.0.1 only, regardless of `settings["host"]`."""
    server = create_server(model, index, Settings(**settings), classifier=classifier)
    with create_listener(Settings(port=0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def get_base_url(client):
    return str(client.base_url).rstrip("/")


def get_error_message(response, status):
    assert response.status_code == status
    body = response.json()
    assert body["message"] == body["error"]["message"]
    return body["message"]


def wait_for_metric(client, expected):
    deadline = time.monotonic() + 60
    while expected not in client.get("/metrics").text:
        assert time.monotonic() < deadline, expected
        time.sleep(0.01)
