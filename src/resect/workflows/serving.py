"""A loopback server for one interactive page.

The page lives at a secret path, and calls its handlers by relative name: `fetch("solve", {method: "POST", body})`.
"""

import contextlib
import json
import os
import secrets
import socketserver
import threading
import webbrowser
from collections.abc import Callable, Iterator, Mapping
from contextvars import copy_context
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, TypeAlias

from resect.runtime.errors import InputError, ResectError

Handler: TypeAlias = Callable[[Any], Any]
"""From a request's JSON to a value for JSON, or to bytes. A ResectError or OSError becomes 400 and {"error": ...}."""

MAX_BODY_BYTES = 8 << 20
_HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"}


class PageServer(socketserver.ThreadingTCPServer):
    daemon_threads = True  # browsers open spare connections and leave them idle
    allow_reuse_address = os.name == "posix"  # on Windows it would let two servers share a port

    def __init__(self, page: str | Callable[[], str], handlers: Mapping[str, Handler], port: int) -> None:
        super().__init__(("127.0.0.1", port), _Request)
        self.page, self.handlers = page, handlers
        self.hosts = [f"{name}:{self.server_address[1]}" for name in ("127.0.0.1", "localhost")]
        self.secret = secrets.token_urlsafe(16)
        self.url = f"http://{self.hosts[0]}/{self.secret}/"
        self.busy = threading.Lock()
        self.context = copy_context()  # the caller's thread budget and progress listener
        self._finished = threading.Event()

    def finish(self) -> None:
        """End `wait`. A handler may call this, and its answer is still sent."""
        self._finished.set()

    def wait(self) -> None:
        """Until `finish` or Ctrl-C."""
        with contextlib.suppress(KeyboardInterrupt):
            while not self._finished.wait(0.5):
                pass


class _Request(BaseHTTPRequestHandler):
    server: PageServer
    disable_nagle_algorithm = True
    timeout = 30

    def log_message(self, format: str, *args: Any) -> None:
        """Silent: the paths hold the secret."""

    def _send(self, status: HTTPStatus, content: Any, kind: str = "application/octet-stream") -> None:
        if not isinstance(content, bytes):
            content, kind = json.dumps(content, allow_nan=False).encode(), "application/json"
        with contextlib.suppress(ConnectionError):  # the tab was closed
            self.send_response(status)
            for name, value in {**_HEADERS, "Content-Type": kind, "Content-Length": str(len(content))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def _name(self) -> str | None:
        """What is asked for below the secret path. Another Host is a site that has pointed its name at this machine."""
        secret, slash, name = self.path.partition("?")[0][1:].partition("/")
        known = secrets.compare_digest(secret.encode(), self.server.secret.encode())
        return name if known and slash and self.headers["Host"] in self.server.hosts else None

    def do_GET(self) -> None:
        if self._name() != "":
            return self._send(HTTPStatus.NOT_FOUND, {"error": "open the address that resect printed"})
        page = self.server.page
        self._send(HTTPStatus.OK, (page() if callable(page) else page).encode(), "text/html; charset=utf-8")

    def do_POST(self) -> None:
        if (handler := self.server.handlers.get(self._name() or "")) is None:
            return self._send(HTTPStatus.NOT_FOUND, {"error": "open the address that resect printed"})
        length = self.headers.get("Content-Length", "0")
        if not (length.isdecimal() and len(length) < 12 and int(length) <= MAX_BODY_BYTES):
            return self._send(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, {"error": f"over {MAX_BODY_BYTES >> 20} MB"})
        try:
            request = json.loads(self.rfile.read(int(length)) or b"null")
        except (ValueError, RecursionError):
            return self._send(HTTPStatus.BAD_REQUEST, {"error": "the request is not JSON"})
        with self.server.busy:
            try:
                self._send(HTTPStatus.OK, self.server.context.run(handler, request))
            except (ResectError, OSError) as error:
                self._send(HTTPStatus.BAD_REQUEST, {"error": str(error)})


@contextlib.contextmanager
def serving(
    page: str | Callable[[], str], handlers: Mapping[str, Handler], *, port: int = 0, browser: bool = True
) -> Iterator[PageServer]:
    """Serves in the background, on a free port by default. Show the server's `url`, then `wait`.

    Handlers run one at a time. A `page` that is a function is called for each load, so a reload can show current work.
    """
    if not 0 <= port < 65536:
        raise InputError(f"the port must be from 0 to 65535, not {port}")
    with PageServer(page, handlers, port) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            if browser:
                threading.Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
            yield server
        finally:
            server.shutdown()
            with server.busy:  # a handler that is saving gets to finish
                pass
