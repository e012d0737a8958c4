"""Run a web application under uvicorn."""

from __future__ import annotations

import ipaddress
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvicorn

from guardrail.errors import UsageError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def listen(host: str, port: int) -> socket.socket:
    """A listening socket. Port 0 is any free port."""
    host = host.strip("[]")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on {host}, port {port}: {error}; choose another --host or --port") from None
    # asyncio sets this only on sockets that it made itself. Without it, small writes wait some 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    def __init__(self, app: Any, on_ready: Callable[[], object], grace: int | None = None) -> None:
        # An access log would hold query strings, and so perhaps users' text or a key.
        config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=grace)
        # Longer than clients and load balancers keep an idle connection, or they would reuse one as it closes.
        config.timeout_keep_alive = 75
        super().__init__(config)
        self._on_ready = on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            self._on_ready()


def run_app(app: Any, host: str, port: int, announce: Callable[[str], object], *, grace: int | None = None) -> None:
    """Serve until SIGINT or SIGTERM, then give open requests `grace` seconds (None: no limit) and return.

    `announce` is given the address, as "http://127.0.0.1:8000", once it answers.
    """
    with listen(host, port) as listener, suppress(KeyboardInterrupt):
        # uvicorn raises the signal again when it is done, which would skip the caller's clean-up.
        main = threading.current_thread() is threading.main_thread()
        before = signal.signal(signal.SIGTERM, signal.default_int_handler) if main else None
        try:
            Server(app, lambda: announce(address_of(listener)), grace).run([listener])
        finally:
            if before is not None:
                signal.signal(signal.SIGTERM, before)
