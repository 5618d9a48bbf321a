"""An app, a daemon with default settings, and the outside, set up in a temporary folder."""

import http.client
import json
import random
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.outside import Outside

COMMAND = str(Path(sys.executable).with_name("dispatcher"))
INSERT = "INSERT INTO webhook_outbox (workspace_id, type, data) VALUES (?, 'task.moved', ?)"
TOKEN = "token-for-the-benchmarks"


def payload(size, seed=0):
    """JSON of about this many bytes, give or take a fifth, so that no one size is tuned to."""
    lines = int(size * random.Random(seed).uniform(0.8, 1.2) - 60) // 52
    notes = [{"line": 1000 + n % 9000, "text": "Überprüfung fällig", "ok": 1} for n in range(lines)]
    task = {"id": seed, "priority": "HIGH", "notes": notes}
    return json.dumps({"task": task}, ensure_ascii=False, separators=(",", ":"))


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


def wait_until(condition, seconds=90, every=0.005):
    give_up_at = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > give_up_at:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(every)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Stage:
    def __init__(self, dns_delay=0.0, api=False, extra_config=""):
        self.folder = Path(tempfile.mkdtemp(prefix="bench-"))
        self.state = self.folder / "dispatcher-state"
        self.outside = Outside(self.folder / "ca.pem", dns_delay)
        self.ops_port, self.api_port = _free_port(), _free_port()
        self.process = None
        (self.folder / "token").write_text(TOKEN)
        listen = f'api = {{listen = "127.0.0.1:{self.api_port}", token_file = "token"}}'
        (self.folder / "dispatcher.toml").write_text(f"""
            {listen if api else ""}
            {extra_config}
            outbox.database = "app.db"
            ops.listen = "127.0.0.1:{self.ops_port}"
            network.allow = ["127.0.0.1/32"]
            network.ca_file = "ca.pem"
            network.nameservers = ["127.0.0.1:{self.outside.dns_port}"]
        """)
        self.app = self.connect_app()
        self.command("init")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
        self.outside.close()
        self.app.close()
        shutil.rmtree(self.folder)

    def connect_app(self):
        app = sqlite3.connect(self.folder / "app.db", timeout=60)
        app.execute("PRAGMA journal_mode = WAL")
        return app

    def command(self, *words):
        subprocess.run([COMMAND, *words], cwd=self.folder, check=True, capture_output=True)

    def start(self):
        """Returns once the daemon is healthy, with the seconds that it took."""
        began = time.monotonic()
        with (self.folder / "log").open("a") as log:
            self.process = psutil.Popen([COMMAND, "run"], cwd=self.folder, stderr=log)

        def is_healthy():
            if self.process.poll() is not None:
                raise RuntimeError((self.folder / "log").read_text()[-2000:])
            with suppress(OSError):
                return self.get(self.ops_port, "/healthz").status == 200

        wait_until(is_healthy)
        return time.monotonic() - began

    def stop(self):
        self.process.terminate()
        self.process.wait()
        self.process = None

    def cpu_seconds(self):
        return sum(self.process.cpu_times()[:2])

    def megabytes(self):
        return self.process.memory_full_info().pss / 1e6

    def get(self, port, path, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response

    def api(self, method, path, body=None):
        connection = http.client.HTTPConnection("control")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(self.state / "control.sock"))
        connection.request(method, path, body and json.dumps(body))
        response = connection.getresponse()
        answer = json.loads(response.read() or "null")
        connection.close()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {answer}")
        return answer

    def add_endpoints(self, numbers, behaviour="ok", each_workspace=1, **fields):
        """Endpoint n belongs to workspace ``w{n // each_workspace}``."""
        wanted = (
            {"workspaceId": f"w{n // each_workspace}", "url": self.outside.url(n, behaviour)}
            for n in numbers
        )
        return [self.api("POST", "/api/webhooks", each | fields)["id"] for each in wanted]

    def publish(self, count, workspaces, size=1000):
        """One transaction, spread over the workspaces with these numbers."""
        datas = [payload(size, seed) for seed in range(min(count, 31))]
        rows = ((f"w{workspaces[n % len(workspaces)]}", datas[n % 31]) for n in range(count))
        with self.app:
            self.app.executemany(INSERT, rows)

    @contextmanager
    def app_writing(self, a_second, workspaces, each_commit=1, most_seconds=900):
        """Publish at a steady rate meanwhile, stamping each event just before its commit."""
        done = threading.Event()
        data = payload(1000)[1:]

        def write():
            app, began = self.connect_app(), time.monotonic()
            for first in range(0, a_second * most_seconds, each_commit):
                if done.wait(max(0, began + first / a_second - time.monotonic())):
                    break
                with app:
                    for n in range(first, first + each_commit):
                        stamped = f'{{"stamp":{time.monotonic()},{data}'
                        app.execute(INSERT, (f"w{workspaces[n % len(workspaces)]}", stamped))
            app.close()

        thread = threading.Thread(target=write)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def drain(self, attempts):
        """Start on a backlog, and time this many attempts with the intake of their events."""
        before, handshakes = self.outside.answered, self.outside.handshakes
        self.start()
        began, cpu, first = time.monotonic(), self.cpu_seconds(), self.outside.answered
        wait_until(lambda: self.outside.answered >= before + attempts)
        count = self.outside.answered - first
        return {
            "a second": round(count / (time.monotonic() - began)),
            "CPU µs each": round((self.cpu_seconds() - cpu) / count * 1e6),
            "handshakes": self.outside.handshakes - handshakes,
            "MB": round(self.megabytes()),
        }
