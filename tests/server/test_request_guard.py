"""External host names appear here only in headers: every connection is to the test's own server."""

import pytest

from malstm.errors import InputError
from malstm.server.settings import Settings
from tests.server.support import get_base_url, get_error_message, run_server

PAIR = {"a": "hi", "b": "a dog"}


def get_status(client, **headers):
    return client.post("/v1/score", json=PAIR, headers=headers).status_code


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"host": "0.0.0.0"}, "MALSTM_API_KEY"),
        ({"host": ""}, "MALSTM_API_KEY"),
        ({"host": "::"}, "MALSTM_API_KEY"),
        ({"host": "0.0.0.0", "api_key": ""}, "one or more ASCII"),
        ({"api_key": "key", "no_auth": True}, "choose one"),
        ({"port": 70000}, "65535"),
        ({"read_timeout": 0}, "read timeout"),
        ({"read_timeout": float("nan")}, "read timeout"),
        ({"allowed_hosts": ("http://name",)}, "no scheme or port"),
        ({"allowed_origins": ("*",)}, "an origin such as"),
    ],
)
def test_unsafe_or_invalid_settings_are_rejected(settings, expected):
    with pytest.raises(InputError, match=expected):
        Settings(**settings)


def test_default_allows_only_loopback_hosts(client):
    for host in ("localhost", "LOCALHOST:80", "127.0.0.1:1", "[::1]:8000"):
        assert get_status(client, Host=host) == 200
    for host in ("site.example", "localhost.site.example", "192.0.2.1", "a@localhost", "[::1", ""):
        assert get_status(client, Host=host) == 400


def test_public_server_allows_ip_addresses_and_configured_hosts():
    with run_server(host="0.0.0.0", no_auth=True, allowed_hosts=("API.example",)) as client:
        hosts = ("192.0.2.1:8000", "api.example:443", "site.example")
        assert [get_status(client, Host=host) for host in hosts] == [200, 200, 400]


def test_cross_origin_requests_are_rejected_by_default(client):
    assert get_status(client, Origin=get_base_url(client)) == 200
    for origin in ("https://site.example", "http://127.0.0.1:1", "null"):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        for response in (
            client.options("/v1/score", headers=headers),
            client.get("/", headers=headers),
        ):
            assert "--allow-origin" in get_error_message(response, 403)
            assert "access-control-allow-origin" not in response.headers


def test_allowed_origin_passes_preflight_without_api_key():
    allowed_origin = "https://site.example"
    with run_server(api_key="sesame", allowed_origins=(allowed_origin,)) as client:
        headers = {
            "Origin": allowed_origin,
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "authorization, content-type",
        }
        preflight = client.options("/v1/score", headers=headers).raise_for_status()
        assert preflight.headers["access-control-allow-origin"] == allowed_origin
        assert get_status(client, Origin=allowed_origin, Authorization="Bearer sesame") == 200
        assert (
            get_status(client, Origin="https://other.example", Authorization="Bearer sesame") == 403
        )


def test_api_key_is_required_except_for_health_and_pages():
    with run_server(api_key="sesame") as client:
        authorizations = ("bearer sesame", "Bearer sesam", "Basic sesame", b"Bearer \xe9", "")
        assert [get_status(client, Authorization=token) for token in authorizations] == [200] + [
            401
        ] * 4
        paths = client.get("/openapi.json").json()["paths"]
        assert [path for path in paths if client.get(path).status_code != 401] == ["/health"]
        assert client.get("/").status_code == client.get("/docs").status_code == 200
