import importlib.util

import pytest

REQUIRED_MODULES = ("fastapi", "fastapi_offline", "prometheus_client", "uvicorn", "httpx")
if not all(map(importlib.util.find_spec, REQUIRED_MODULES)):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def client():
    from tests.server.support import MODEL, create_faq_index, run_server

    with run_server(MODEL, create_faq_index()) as client:
        yield client
