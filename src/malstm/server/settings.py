"""The server's address, access control and request limits."""

import ipaddress
import math
import re
from dataclasses import dataclass, field

from malstm.errors import InputError

MAX_BODY_BYTES = 8 << 20
MAX_TEXTS = 2048  # Per list; OpenAI's limit.
MAX_DOCUMENTS = 10_000  # Per rerank request; Cohere's limit.
MAX_CHARACTERS = 100_000  # Per text.
MAX_HITS = 100_000  # Query count times k.
MIN_BYTES_PER_SECOND = 1024  # A slower upload eventually reaches the read timeout.

# The table page. Each limit but the last two applies to one file.
MAX_FILE_BYTES = 20_000_000
MAX_DECOMPRESSED_BYTES = 200_000_000
MAX_TABLE_ROWS = 100_000
MAX_TABLE_CELLS = 5_000_000
MAX_TABLE_BODY_BYTES = 64 << 20  # Two files in base64, and a link for each row.
MAX_TABLE_REQUESTS = 8  # Running or waiting. Each holds its body in memory.

_ORIGIN_PATTERN = re.compile(r"https?://[^/\s*]+")
_HOSTNAME_PATTERN = re.compile(r"\*|[\w.-]+")


@dataclass(frozen=True)
class Settings:
    """A `host` other than a loopback address requires either `api_key` or `no_auth`.

    `allowed_hosts` are additional values of the Host header, or "*" for any.
    `allowed_origins` are the CORS origins, such as "https://example.org".
    `threshold` is the minimum score of a match. The default is the model's or the index's.
    `read_timeout` is the number of seconds after which `serve` disconnects a stalled client.
    """

    host: str = "127.0.0.1"
    port: int = 8000
    api_key: str | None = field(default=None, repr=False)
    no_auth: bool = False
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    threshold: float | None = None
    read_timeout: float = 20

    def __post_init__(self) -> None:
        if not 0 <= self.port <= 65535:
            raise InputError(f"expected a port from 0 to 65535, got {self.port}")
        if not 0 < self.read_timeout < math.inf:
            raise InputError(f"expected a positive, finite read timeout, got {self.read_timeout}")
        if self.api_key is not None and not re.fullmatch(r"[!-~]+", self.api_key):
            raise InputError("expected an API key of one or more ASCII characters, with no spaces")
        if self.api_key is not None and self.no_auth:
            raise InputError("got both an API key and --no-auth; choose one")
        if not (_is_loopback(self.host) or self.api_key or self.no_auth):
            raise InputError(
                f"host {self.host!r} is reachable from other machines. Set MALSTM_API_KEY, or "
                "pass --no-auth if a proxy or firewall controls access"
            )
        for hostname in self.allowed_hosts:
            if not (_HOSTNAME_PATTERN.fullmatch(hostname) or _parse_ip_address(hostname)):
                raise InputError(f"expected a host name with no scheme or port, got {hostname!r}")
        for origin in self.allowed_origins:
            if not _ORIGIN_PATTERN.fullmatch(origin):
                raise InputError(f"expected an origin such as https://example.org, got {origin!r}")

    def is_allowed_host(self, hostname: str) -> bool:
        """Return whether `hostname`, from a Host header, identifies this server.

        This check prevents DNS rebinding, which needs a DNS name. A server that listens on the
        network therefore accepts any IP address.
        """
        allowed_hosts = {host.lower() for host in (self.host, *self.allowed_hosts)}
        if "*" in allowed_hosts or hostname in allowed_hosts or _is_loopback(hostname):
            return True
        return _parse_ip_address(hostname) is not None and not _is_loopback(self.host)


def _parse_ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _parse_ip_address(host)
    return address.is_loopback if address else host.lower() == "localhost"
