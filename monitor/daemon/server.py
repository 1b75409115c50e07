"""The HTTP server for /metrics, /healthz and /readyz."""

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from socketserver import TCPServer

from prometheus_client import CollectorRegistry, MetricsHandler

from monitor.errors import UsageError

# Set by hand.
CLIENT_TIMEOUT_S = 10
SHUTDOWN_POLL_INTERVAL_S = 0.2

type HealthCheck = Callable[[], str | None]  # returns the reason for a failure, or None


@contextmanager
def serve_monitoring_endpoints(
    address: tuple[str, int],
    metrics_registry: CollectorRegistry,
    checks_by_path: Mapping[str, HealthCheck],
) -> Iterator[None]:
    """Serve /metrics and the paths of `checks_by_path` at `address`, on a background thread."""

    class MonitoringHandler(MetricsHandler):
        registry = metrics_registry
        timeout = CLIENT_TIMEOUT_S

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
            elif path not in checks_by_path:
                valid_paths = ", ".join(["/metrics", *checks_by_path])
                self._send_text(HTTPStatus.NOT_FOUND, f"not found; valid paths: {valid_paths}")
            elif failure_reason := checks_by_path[path]():
                self._send_text(HTTPStatus.SERVICE_UNAVAILABLE, failure_reason)
            else:
                self._send_text(HTTPStatus.OK, "ok")

        def _send_text(self, status: HTTPStatus, text: str) -> None:
            self.send_response(status)
            self.send_header("content-type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())

    try:
        server = _MonitoringServer(address, MonitoringHandler)
    except OSError as error:
        host, port = address
        raise UsageError(f"listen: cannot bind to {host} port {port}: {error.strerror}") from None
    with server:
        threading.Thread(
            target=server.serve_forever, args=[SHUTDOWN_POLL_INTERVAL_S], daemon=True
        ).start()
        try:
            yield
        finally:
            server.shutdown()


class _MonitoringServer(ThreadingHTTPServer):
    def __init__(self, address: tuple[str, int], handler: type[MetricsHandler]) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, handler)

    def server_bind(self) -> None:
        """Bind without the reverse DNS lookup of `HTTPServer.server_bind`, which can block."""
        TCPServer.server_bind(self)

    def handle_error(self, *_: object) -> None:
        """Suppress the traceback that is printed when a client disconnects during a request."""
