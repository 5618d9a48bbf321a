"""A million pending deliveries and five million in the history: start, rate and every interface."""

import http.cookies
import re
import sqlite3
import time
from contextlib import closing
from urllib.parse import urlsplit

from benchmarks.stage import TOKEN, Stage, payload, percentile

_LIVE, _ALL, _HELD = range(20), 50, 49
_DAY = 86_400_000
_ATTEMPTS = 60_000

# Written straight into the state, since making this much history through the daemon takes too long.
_SEED = """
WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter LIMIT :count)
INSERT INTO events (workspace_id, id, type, occurred_at, created_at, taken_at, data)
SELECT 'w' || iif(:held, :held, n % :endpoints), lower(hex(randomblob(18))), 'task.moved',
       at, at, at, :data
FROM (SELECT n, :since + n * :span / :count AS at FROM counter);

INSERT INTO deliveries (id, event, endpoint, state, place, due_at, made_at, created_at, attempts,
                        last_attempt, delivered_at, ended_at)
SELECT key, key, substr(workspace_id, 2) + 1, iif(:held, 1, 4), taken_at * 1000, taken_at * 1000,
       taken_at, taken_at, NOT :held, iif(:held, NULL, key), iif(:held, NULL, taken_at),
       iif(:held, NULL, taken_at)
FROM events WHERE key > (SELECT coalesce(max(event), 0) FROM deliveries);

INSERT INTO attempts (id, delivery, endpoint, number, kind, started_at, duration, status, excerpt)
SELECT id, id, endpoint, 1, 0, made_at, 12, 200, 'ok' FROM deliveries WHERE state = 4 AND NOT :held
"""


def _seed(stage, count, days, held=0):
    now = int(time.time() * 1000)
    values = {"count": count, "held": held, "endpoints": _ALL, "data": payload(300).encode()}
    values |= {"since": now - days * _DAY, "span": days * _DAY - 60_000}
    with closing(sqlite3.connect(stage.state / "state.db")) as db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -1000000")
        with db:
            for statement in _SEED.split(";"):
                db.execute(statement, values)


def _prepare(stage):
    stage.start()
    ids = stage.add_endpoints(range(_ALL))
    stage.api("PUT", f"/api/webhooks/{ids[_HELD]}", {"status": "paused"})
    stage.stop()
    return ids


def _rate(stage):
    stage.publish(_ATTEMPTS, _LIVE)
    figures = stage.drain(_ATTEMPTS)
    stage.stop()
    return figures


def scale(history="5000000"):
    with Stage(api=True) as stage:
        ids = _prepare(stage)
        _seed(stage, int(history), days=17)  # so that retention has three days' worth to prune
        _seed(stage, 1_000_000, days=1, held=_HELD)
        for _ in range(3):  # in pairs, since the machine's speed drifts
            yield f"{int(history):,} in the history, retention running", _rate(stage)
            with Stage(api=True) as empty:
                _prepare(empty)
                yield "an empty store", _rate(empty)

        stage.start()
        yield from _interfaces(stage, ids)
        stage.api("POST", f"/api/webhooks/{ids[_HELD]}/resume")
        stage.stop()
        seconds = stage.start()
        time.sleep(5)
        figures = {"healthy after ms": round(seconds * 1000), "MB": round(stage.megabytes())}
        yield "a start with 1,000,000 pending", figures


def _timed(function, count):
    times = []
    for _ in range(count):
        began = time.perf_counter()
        function()
        times.append((time.perf_counter() - began) * 1000)
    return {"p50 ms": round(percentile(times, 0.5)), "p99 ms": round(percentile(times, 0.99))}


def _portal_pages(stage, workspace):
    """The list, and one page of each kind that can be reached from it by a link."""
    session = {"workspaceId": workspace, "userId": "bench", "role": "owner"}
    link = urlsplit(stage.api("POST", "/api/sessions", session)["portalUrl"])
    landing = stage.get(stage.api_port, f"{link.path}?{link.query}")
    cookies = http.cookies.SimpleCookie(landing.headers["Set-Cookie"]).values()
    headers = {"Cookie": "; ".join(f"{each.key}={each.value}" for each in cookies)}
    pages, queue = {}, [urlsplit(landing.headers["Location"]).path]
    for path in queue:
        kind = re.sub(r"wh_\w+|(?<=/)\d+", "ID", path.removeprefix(queue[0])) or "list"
        if kind not in pages:
            pages[kind] = path
            page = stage.get(stage.api_port, path, headers).body.decode()
            queue += re.findall(rf'href="({re.escape(queue[0])}[^"?#]*)"', page)
    return pages, headers


def _interfaces(stage, ids):
    busy, held = f"/api/webhooks/{ids[0]}", f"/api/webhooks/{ids[_HELD]}"
    last_week = int(time.time()) - 7 * 86_400
    operator = {"Authorization": f"Bearer {TOKEN}"}
    paths = [
        "/api/webhooks",
        *(f"{busy}/deliveries{query}" for query in ("", "?status=failed", "?status=pending")),
        *(f"{held}/deliveries{query}" for query in ("", "?status=delivered", "?status=pending")),
        *(f"{busy}/attempts{query}" for query in ("", "?result=failure", "?event=absent")),
        *(f"/api/events{query}" for query in ("", "?workspaceId=w3", "?eventId=absent")),
        *(
            f"/api/events?{query}"
            for query in ("type=absent", "contains=absent", "status=rejected")
        ),
        f"/api/events?until={last_week}",
        "/api/status",
    ]
    requests = {path.replace(ids[0], "BUSY").replace(ids[_HELD], "HELD"): path for path in paths}
    requests = {name: (stage.api_port, path, operator) for name, path in requests.items()}
    requests |= {path: (stage.ops_port, path) for path in ("/healthz", "/metrics")}
    pages, cookie = _portal_pages(stage, f"w{_HELD}")
    requests |= {f"portal {kind}": (stage.api_port, path, cookie) for kind, path in pages.items()}

    def get(*request):
        if (status := stage.get(*request).status) != 200:
            raise RuntimeError(f"{request[1]} gave {status}")

    commands = [
        ("status",),
        ("endpoint", "list"),
        ("endpoint", "show", ids[_HELD]),
        ("delivery", "list", "--workspace", f"w{_HELD}"),
        ("event", "list"),
        ("event", "show", "4000000"),
        ("workspace", "show", "w1"),
        ("portal", "w1"),
    ]
    with stage.app_writing(1000, _LIVE, each_commit=5):
        first = requests["/api/webhooks"]
        yield "/api/webhooks, as the load begins", _timed(lambda: get(*first), 200)
        for name, request in requests.items():
            yield name, _timed(lambda request=request: get(*request), 200)
        for words in commands:
            yield f"dispatcher {' '.join(words[:2])}", _timed(lambda w=words: stage.command(*w), 10)
