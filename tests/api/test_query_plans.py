"""A page costs the same however long the history is, counted in SQLite's own instructions."""

from contextlib import closing

import pytest

from dispatcher.store import files, history
from dispatcher.store.history import EventFilter

ROWS = 40_000  # a scan of them takes several times the allowance
ALLOWANCE = 80_000


def fill(db, rows, pending):
    """One workspace, one endpoint, one time and one event id, which is the worst for each index."""
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})"
    db.executescript(f"""
        {numbers} INSERT INTO events (workspace_id, id, type, occurred_at, created_at, taken_at,
                                      rejection, data)
          SELECT 'acme', 'same', 'task.moved', 5, 5, 5, iif(i % 2, 'bad', NULL), x'7b7d' FROM n;
        INSERT INTO deliveries (event, endpoint, state, place, due_at, made_at, created_at,
                                last_attempt, ended_at)
          SELECT key, 1, iif(key > {rows - pending}, 1, 4) + key % 2, key, key, 5, 5, key,
                 iif(key > {rows - pending}, NULL, 5) FROM events;
        INSERT INTO attempts (delivery, endpoint, number, kind, started_at, duration, excerpt)
          SELECT id, 1, 1, 0, 5, 1, '' FROM deliveries;
    """)


def lists(middle):
    for at in (None, middle):
        for workspace in (None, "acme", "nobody"):
            for wanted in (
                *({}, {"id": "same"}, {"id": "none"}, {"type": "none.*"}, {"contains": "none"}),
                *({"rejected": True}, {"rejected": False}, {"since": 6}, {"until": 5}),
                {"since": 5, "until": 6},
            ):
                yield history.find_events, EventFilter(workspace, **wanted), at and (5, at), 100
        for endpoint in (1, 2):
            for status in (None, "pending", "delivered", "failed"):
                yield history.find_deliveries, endpoint, status, at and (at,), 100
            for succeeded, type in ((None, None), (False, None), (None, "none")):
                yield history.find_attempts, endpoint, succeeded, type, at and (at,), 100
    yield history.head_of_line, 1
    yield history.recent_results, [1, 2], 20
    yield history.deliveries_of_event, middle
    yield history.attempts_of_delivery, middle


@pytest.mark.parametrize("pending", [500, ROWS // 2])
def test_no_list_scans_or_sorts_the_history(tmp_path, monkeypatch, pending):
    monkeypatch.setattr(history, "_SEARCH_SECONDS", -1)  # one step of each search
    files.create_state(tmp_path / "state.db", lambda db: fill(db, ROWS, pending))
    with closing(files.open_writer(tmp_path / "state.db")) as db:
        thousands = []
        db.set_progress_handler(lambda: thousands.append(1), 1000)
        for query, *arguments in lists(ROWS // 10):
            thousands.clear()
            query(db, *arguments)
            assert len(thousands) * 1000 < ALLOWANCE, (query.__name__, arguments)
