"""The real daemon as a process, set up in a folder of its own."""

import secrets
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from dispatcher.admin.init import initialise
from dispatcher.cli.client import Client, NotRunning, route
from dispatcher.clock import Clock
from dispatcher.config import load_config
from dispatcher.errors import Unavailable

PATIENCE = 60  # seconds, for anything that normally takes a moment

_CONFIG = """\
outbox = {{ database = "app.db" }}
state = {{ directory = "state" }}
ops = {{ listen = "127.0.0.1:0" }}
api = {{ listen = "127.0.0.1:0", token_file = "api-token", session_lifetime = "24h" }}
network = {{ allow = ["127.0.0.1/32"], allow_http = true, nameservers = ["127.0.0.1:{dns}"] }}

[profiles.standard.retry]
waits = ["2s", "10s", "1m", "5m"]  # short enough to watch

[catalogue]
"task.created" = "A task was added to the board."
"task.moved" = "A task moved to another column."
"task.completed" = "A task was finished."
"task.archived" = "A task was taken off the board."
"""


class _NoSuchName(socketserver.BaseRequestHandler):
    """Answers NXDOMAIN, so that even a name typed into the portal stays on this machine."""

    def handle(self) -> None:
        query: bytes = self.request[0]
        listener: socket.socket = self.request[1]
        listener.sendto(query[:2] + b"\x81\x83" + query[4:], self.client_address)


class Installation:
    def __init__(self, folder: Path) -> None:
        self._names = socketserver.UDPServer(("127.0.0.1", 0), _NoSuchName)
        threading.Thread(target=self._names.serve_forever, args=(0.05,), daemon=True).start()
        self.config_file, self._log = folder / "dispatcher.toml", folder / "daemon.log"
        self.config_file.write_text(_CONFIG.format(dns=self._names.server_address[1]))
        (folder / "api-token").write_text(secrets.token_hex(32))
        initialise(self.config_file, None, lambda _: False, Clock())
        config = load_config(self.config_file)
        self.database, self.api = config.outbox.database, Client(config.state.control_socket)
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        command = [sys.executable, "-m", "dispatcher", "run", "--config", str(self.config_file)]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                command, cwd=self._log.parent, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            self.require_alive()
            with suppress(NotRunning):
                self.api.get(route("webhooks"))
                return
            time.sleep(0.02)
        raise self.failure("the daemon did not start in time")

    def require_alive(self) -> None:
        if self._process is not None and self._process.poll() is not None:
            raise self.failure(f"the daemon ended with status {self._process.returncode}")

    def failure(self, message: str) -> Unavailable:
        lines = self._log.read_text(errors="replace").splitlines()
        return Unavailable(message, hint=f"The end of its log: {' '.join(lines[-3:])}")

    def close(self) -> None:
        if self._process is not None:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            self._process.kill()
            self._process.wait()
        self._names.shutdown()
        self._names.server_close()
