import socket

import pytest

from tests.support import CONFIGURATIONS, make_random_model


@pytest.fixture(autouse=True)
def block_network(monkeypatch):
    """A library that substituted its default model for ours would try to download it."""

    def fail_lookup(host, *_, **__):
        pytest.fail(f"the test tried to reach {host}")

    monkeypatch.setattr(socket, "getaddrinfo", fail_lookup)


@pytest.fixture(scope="session")
def model():
    return make_random_model(**CONFIGURATIONS["gated"])


@pytest.fixture(scope="session")
def untied():
    return make_random_model(tied=False, **CONFIGURATIONS["gated"])
