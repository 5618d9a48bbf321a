"""Apps that write, receivers that fail at random, and a daemon that keeps being killed."""

import asyncio
import hashlib
import random
import signal
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import trustme

from tests.support.nameserver import Nameserver
from tests.support.site import Site, until
from tests.support.verifiers import BadSignature, verify

APPS = 3
ENDPOINTS = {  # path: workspace and settings
    "/plain": ("acme", {}),
    "/wide": ("acme", {"concurrency": 30}),
    "/ordered": ("other", {"ordered": True}),
    "/rated": ("third", {"ratePerMinute": 1_000_000}),
}
WORKSPACES = ("acme", "acme", "acme", "other", "third")
GRACE = 0.05  # a crash may repeat a delivery whose 2xx is this recent


@dataclass
class Report:
    stops: int
    signal: str
    seed: int
    seconds: int = 0
    committed: int = 0
    rolled_back: int = 0
    owed: int = 0
    requests: int = 0
    repeats: int = 0
    oldest_repeat: float = 0
    faults: list[str] = field(default_factory=list)

    def __str__(self):
        return "\n".join(
            [
                f"{self.stops} x {self.signal}, seed {self.seed}, {self.seconds} s",
                f"events      {self.committed} committed, {self.rolled_back} rolled back",
                f"deliveries  {self.owed} owed, in {self.requests} requests",
                f"repeats     {self.repeats} after a 2xx, the oldest of which came "
                f"{self.oldest_repeat * 1000:.0f} ms before its kill",
                *(f"FAULT       {fault}" for fault in self.faults[:20]),
                f"FAILED with {len(self.faults)} faults"
                if self.faults
                else "PASSED      none missing, rolled back, altered or out of order; files intact",
            ]
        )


class Witness:
    """Answers requests, a tenth of them badly, and notes what a customer would have seen."""

    def __init__(self, seed, report, grace):
        self._chance, self._report, self._grace = random.Random(seed), report, grace
        self.secrets = {}
        self.kills = []  # when each signal was sent, and when the receiver had seen the process go
        self.acknowledged = {path: {} for path in ENDPOINTS}  # key -> time of its latest 2xx
        self.repeated = []  # for each repeat, the time of the 2xx before it
        self.contents = {}
        self.in_order = []

    async def respond(self, request):
        path, report = request.path, self._report
        report.requests += 1
        key = request.json()["data"]["key"]
        try:
            verify("standard", self.secrets[path], request.headers, request.body)
        except BadSignature:
            report.faults.append(f"{key} came with a bad signature")
        content = request.headers["webhook-id"], hashlib.sha256(request.body).digest()
        if self.contents.setdefault(key, content) != content:
            report.faults.append(f"{key} came with another id or other bytes")
        if key in self.acknowledged[path]:
            self.repeated.append(self.acknowledged[path].pop(key))
        if path == "/ordered" and self.in_order[-1:] != [key]:
            self.in_order.append(key)
        luck = self._chance.random()
        if luck < 0.3:
            await asyncio.sleep(luck / 10)
        if self._chance.random() < 0.1:
            return self._chance.choice([500, 503, 404, 302])
        self.acknowledged[path][key] = time.monotonic()
        return 200

    def judge(self, committed):
        """``committed`` holds (key, workspace) in the order of commits."""
        report, faults = self._report, self._report.faults
        report.committed, report.repeats = len(committed), len(self.repeated)
        for path, (workspace, _) in ENDPOINTS.items():
            owed = [key for key, of in committed if of == workspace]
            report.owed += len(owed)
            faults += [f"{path} misses {x}" for x in owed if x not in self.acknowledged[path]]
            if path == "/ordered" and self.in_order != owed:
                faults.append(f"{path} got its events out of order")
            unowed = self.acknowledged[path].keys() - owed
            faults += [f"{path} got {key}, which is not its own" for key in unowed]
        undone = self.contents.keys() - {key for key, _ in committed}
        faults += [f"{key} arrived though it was rolled back" for key in undone]
        for acknowledged_at in self.repeated:
            # An answer can also go to a process that has just died.
            killed_at = next((at for at, gone in self.kills if acknowledged_at < gone), None)
            if killed_at is None or report.signal != "SIGKILL":
                faults.append("a delivery was repeated with no crash after its 2xx")
                continue
            age = killed_at - acknowledged_at
            report.oldest_repeat = max(report.oldest_repeat, age)
            if age > self._grace:
                faults.append(f"a 2xx from {age * 1000:.0f} ms before a kill was repeated")


async def run_trial(stops, seed, signal_number=signal.SIGKILL, grace=GRACE):
    report, began = Report(stops, signal_number.name, seed), time.monotonic()
    with tempfile.TemporaryDirectory(prefix="soak-") as folder:
        async with await Nameserver.start() as dns:
            site = Site(Path(folder), trustme.CA(), dns)
            try:
                await _soak(site, report, Witness(seed, report, grace), signal_number)
            finally:
                await site.close()
    report.seconds = round(time.monotonic() - began)
    return report


async def _soak(site, report, witness, signal_number):
    site.configure(profiles={"standard": {"retry": {"waits": ["20ms"] * 100}}})
    site.app.execute("CREATE TABLE committed (n INTEGER PRIMARY KEY, key TEXT, workspace TEXT)")
    receiver = await site.receiver()
    receiver.respond = witness.respond
    await site.spawn()
    endpoints = []
    for path, (workspace, settings) in ENDPOINTS.items():
        endpoints.append(await site.add_endpoint(receiver, workspace, path, **settings))
        witness.secrets[path] = endpoints[-1]["secret"]

    apps = [await _start_app(site, f"s{report.seed}a{number}") for number in range(APPS)]
    chance = random.Random(report.seed)
    try:
        for _ in range(report.stops):
            await asyncio.sleep(chance.choice([0.02, 0.2, 0.6, 1.2]) * chance.random())
            killed_at = time.monotonic()
            code = await site.stop(signal_number)
            if code != (-signal.SIGKILL if signal_number == signal.SIGKILL else 0):
                report.faults.append(f"the daemon ended with {code}: {site.logs[-3:]}")
            receiver.hang_up()
            await asyncio.sleep(0.01)
            await until(lambda: not receiver.in_flight)
            site.logs.clear()
            receiver.requests.clear()
            witness.kills.append((killed_at, time.monotonic()))
            await site.spawn()
    finally:
        for app in apps:
            report.rolled_back += int((await app.communicate(b"stop"))[0])

    committed = site.app.execute("SELECT key, workspace FROM committed ORDER BY n").fetchall()

    async def all_done():
        await asyncio.sleep(0.1)
        if len(witness.contents) >= len(committed):
            return not any([(await site.endpoint(each))["pending"] for each in endpoints])

    with suppress(TimeoutError):  # what is missing then is reported below
        await until(all_done, 60 + report.stops)
    await site.stop()
    witness.judge(committed)
    for path in (site.database, site.config.state.database):
        with closing(sqlite3.connect(path)) as db:
            if (verdict := db.execute("PRAGMA integrity_check").fetchall()) != [("ok",)]:
                report.faults.append(f"{path.name} is damaged: {verdict[:3]}")


async def _start_app(site, name):
    pipe, script = asyncio.subprocess.PIPE, Path(__file__).with_name("app.py")
    words = sys.executable, str(script), str(site.database), name, *WORKSPACES
    return await asyncio.create_subprocess_exec(*words, stdin=pipe, stdout=pipe)
