"""The customers' side: checks each signature by itself, and fails when it is told to."""

import base64
import hmac
import json
import queue
import socketserver
import threading
import time
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

_ANSWERS = {
    200: b'{"received": true}',
    401: b'{"error": "the signature does not match"}',
    410: b'{"error": "this service has been retired"}',
    503: b'{"error": "restarting, back in a moment"}',
}


class Arrival(NamedTuple):
    path: str
    event_id: str
    type: str
    genuine: bool | None  # None at a path whose secret is not known
    status: int
    at: float


class Receiver(socketserver.ThreadingTCPServer):
    """Not an ``HTTPServer``, which would look up its own name."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.secrets: dict[str, str] = {}
        self.next_status: dict[str, int] = {}  # by path, each used once
        self.arrivals: queue.Queue[Arrival] = queue.Queue()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def judge(self, path: str, headers: Message, body: bytes) -> Arrival:
        secret = self.secrets.get(path)
        genuine = None if secret is None else _is_genuine(secret, headers, body)
        status = 401 if genuine is False else self.next_status.pop(path, 200)
        event_id, type = headers.get("webhook-id", ""), json.loads(body)["type"]
        return Arrival(path, event_id, type, genuine, status, time.monotonic())

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Receiver

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        arrival = self.server.judge(self.path, self.headers, body)
        self.send_response(arrival.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(_ANSWERS[arrival.status])))
        with suppress(ConnectionError):  # the daemon is stopping
            self.end_headers()
            self.wfile.write(_ANSWERS[arrival.status])
        self.server.arrivals.put(arrival)

    def log_message(self, format: str, *args: object) -> None:
        pass


def _is_genuine(secret: str, headers: Message, body: bytes) -> bool:
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    digest = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), signed, "sha256")
    expected = b"v1," + base64.b64encode(digest)
    given = headers.get("webhook-signature", "").encode().split()
    return any(hmac.compare_digest(each, expected) for each in given)
