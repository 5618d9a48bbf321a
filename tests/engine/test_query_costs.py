"""No query on the way of a delivery may read a whole backlog. Counts SQLite's steps, not time."""

import sqlite3
from contextlib import closing

import pytest

from dispatcher.model import DELIVERED, Attempt, Standing
from dispatcher.store import attempts, endpoints, history, queue, replays, retention
from dispatcher.store.queue import Moment, Want
from dispatcher.store.replays import Replay
from tests.support.tools import ROOT

LATER = 10**9
SUCCESS = Attempt(2, 1, 1, 0, 0, 0, 200, "", None, None, DELIVERED, None)


def pick(ordered, replays, now):
    return lambda db: queue.pick(db, Want(ordered, replays, 8, 100, [1], [1, 2]), now)


QUERIES = {
    "pick with retries due": pick(False, False, LATER),
    "pick with retries waiting": pick(False, False, 0),
    "pick in order": pick(True, False, LATER),
    "pick replays": pick(False, True, LATER),
    "release": lambda db: queue.release_scheduled(db, Moment(LATER, 0, 0), 8),
    "release for one": lambda db: queue.release_scheduled(db, Moment(LATER, 0, 0), 8, 1),
    "next scheduled": queue.next_scheduled,
    "bring forward": lambda db: queue.bring_forward(db, 1, LATER, 0, 8),
    "endpoints with work": queue.endpoints_with_work,
    "backlog": queue.backlog,
    "oldest due": queue.oldest_due,
    "head of line": lambda db: history.head_of_line(db, 1),
    "record": lambda db: attempts.record(db, [SUCCESS], 0),
    "replay": lambda db: replays.candidates(db, Replay(1, 0, None, False, LATER, 0), "acme", 8),
    "end of a step": lambda db: retention.step_end(db, "deliveries", 0, LATER, 8),
    "expire": lambda db: retention.expire(db, 0, 8, LATER, LATER),
    "prune deliveries": lambda db: retention.prune_deliveries(db, 0, 8, LATER, 5),
    "prune events": lambda db: retention.prune_events(db, 0, 8),
    "purge": lambda db: (endpoints.remove(db, 1), endpoints.purge(db, 8)),
}


def steps(query, rows):
    with closing(sqlite3.connect(":memory:")) as db:
        for migration in sorted((ROOT / "dispatcher/store/migrations").glob("*.sql")):
            db.executescript(migration.read_text())
        db.executescript(
            f"""WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {rows})
                INSERT INTO events (workspace_id, id, type, occurred_at, created_at, taken_at, data)
                SELECT 'acme', i, 't', 0, 0, 0, x'31' FROM n;
                INSERT INTO deliveries
                  (event, endpoint, state, place, due_at, made_at, created_at, last_attempt,
                   ended_at)
                SELECT key, 1, key % 6, 5, 5, 0, 0, 0, iif(key % 6 > 3, 0, NULL) FROM events"""
        )
        endpoints.save_standings(db, [Standing(1)])
        counted = []
        db.set_progress_handler(lambda: counted.append(1), 1)
        query(db)
        return len(counted)


@pytest.mark.parametrize("name", QUERIES)
def test_its_cost_does_not_follow_the_backlog(name):
    assert steps(QUERIES[name], 2400) <= steps(QUERIES[name], 120) * 1.2
