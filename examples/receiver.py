"""A receiver to try things with: it verifies each `standard` delivery and prints it.

    dispatcher endpoint add http://localhost:8000/hook --workspace acme --json > endpoint.json
    python3 examples/receiver.py endpoint.json

It takes its port and its secret from that file, and needs only the standard library.
"""

import base64
import contextlib
import hmac
import json
import socketserver
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import urlsplit

printing = threading.Lock()


def is_genuine(secret, headers, body):
    """Check the bytes as they arrived: JSON that was parsed and written again will not match."""
    timestamp = headers.get("webhook-timestamp", "")
    if not timestamp.isdecimal() or abs(time.time() - float(timestamp)) > 300:
        return False
    key = base64.b64decode(secret.removeprefix("whsec_") + "==")
    signed = f"{headers.get('webhook-id')}.{timestamp}.".encode() + body
    expected = b"v1," + base64.b64encode(hmac.digest(key, signed, "sha256"))
    signatures = headers.get("webhook-signature", "").encode().split()
    return any(hmac.compare_digest(given, expected) for given in signatures)


def show(line):
    """Deliveries arrive together, each on a thread, and their lines must not mix."""
    with printing:
        print(line, flush=True)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if is_genuine(self.server.secret, self.headers, body):
            event = json.loads(body)
            show(f"verified {event['type']} {json.dumps(event['data'])}")
            self.send_response(204)
        else:
            show("refused a request whose signature does not match")
            self.send_response(401)
        self.end_headers()

    def log_message(self, *_):
        pass


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128


def main(endpoint_file):
    try:
        endpoint = json.loads(Path(endpoint_file).read_bytes())
        url, secret = endpoint["url"], endpoint["secret"]
    except (OSError, ValueError, KeyError):
        sys.exit(f"{endpoint_file} must hold what `dispatcher endpoint add --json` printed")
    try:
        server = Server(("127.0.0.1", urlsplit(url).port or 80), Handler)
    except OSError as error:
        sys.exit(f"cannot listen for {url}: {error.strerror}")
    server.secret = secret
    show(f"listening for {url}")
    with server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
