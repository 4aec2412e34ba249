"""Running the application under uvicorn."""

import gc
import socket
import sys
from typing import TYPE_CHECKING, Any

from malstm.errors import InputError, import_optional
from malstm.model import Model
from malstm.progress import log
from malstm.search.index import Index
from malstm.server.reloading import IndexReloader, get_current_index
from malstm.server.settings import Settings

if TYPE_CHECKING:
    from malstm.classification.classifier import TextClassifier

_SWITCH_INTERVAL_SECONDS = 0.0005
_SHUTDOWN_TIMEOUT_SECONDS = 60
_GC_THRESHOLD = 2000  # CPython's default, which the command line raises for batch jobs.


def serve(
    model: Model,
    index: Index | IndexReloader | None = None,
    settings: Settings | None = None,
    *,
    classifier: TextClassifier | None = None,
) -> None:
    """Serve until SIGINT or SIGTERM, then finish the requests in progress."""
    settings = settings or Settings()
    server = create_server(model, index, settings, classifier=classifier)
    with create_listener(settings) as listener:
        model.score("The first call", "loads the kernels.")
        if (current_index := get_current_index(index)) is not None:
            current_index.search("So does the first search.")
        del current_index  # a reload must be able to free it
        if classifier is not None:
            classifier.predict_labels("So does the first prediction.")
        # Both reduce tail latency. A full collection would traverse every imported object, and a
        # small request waits one switch interval each time that a large one holds the GIL.
        gc.freeze()
        sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
        gc.set_threshold(_GC_THRESHOLD)
        host, port = listener.getsockname()[:2]
        log.info("Serving at http://%s:%d", f"[{host}]" if ":" in host else host, port)
        server.run([listener])


def create_server(
    model: Model,
    index: Index | IndexReloader | None,
    settings: Settings,
    *,
    classifier: TextClassifier | None = None,
) -> Any:
    """Return a `uvicorn.Server` with no access log, which would record any text in a URL."""
    for module in ("fastapi", "fastapi_offline", "prometheus_client", "httptools"):
        import_optional(module, extra="serve")
    uvicorn = import_optional("uvicorn", extra="serve")
    from malstm.server.app import create_app
    from malstm.server.timeouts import create_protocol_class

    config = uvicorn.Config(
        create_app(model, index, settings, classifier=classifier),
        http=create_protocol_class(settings.read_timeout),
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    return uvicorn.Server(config)


def create_listener(settings: Settings) -> socket.socket:
    """Bind the socket. uvicorn would exit on failure, and does not report an ephemeral port."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(
            f"cannot listen on {settings.host} port {settings.port}: {error.strerror}. "
            "Choose another with --host or --port"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
