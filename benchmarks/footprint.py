"""What the app and the machine pay: the INSERT, the import, intake, the disk, and time passing."""

import sqlite3
import statistics
import subprocess
import sys
import time

from benchmarks.stage import INSERT, Stage, payload, wait_until


def _transaction_microseconds(app, *statements):
    times = []
    for _ in range(5000):
        began = time.perf_counter()
        with app:
            app.execute("UPDATE tasks SET moves = moves + 1")
            for statement in statements:
                app.execute(*statement)
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e6


def insert():
    with Stage() as stage:
        app = stage.app
        app.executescript("CREATE TABLE tasks (moves); INSERT INTO tasks VALUES (0)")
        app.execute("PRAGMA synchronous = NORMAL")
        for rows in (0, 1_000_000):
            stage.publish(rows, range(20), 200)
            added = _transaction_microseconds(app, (INSERT, ("w1", payload(1000))))
            added -= _transaction_microseconds(app)
            yield f"INSERT of 1 KB into {rows:,} rows", {"µs added": round(added)}
    script = (
        "import time; t = time.perf_counter(); import dispatcher; print(time.perf_counter() - t)"
    )
    times = [float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(9)]
    yield "import dispatcher", {"ms": round(statistics.median(times) * 1000, 1)}


def intake():
    """The endpoints are paused, so that every row is matched and stored and none is sent."""
    rows = 200_000
    with Stage() as stage:
        stage.start()
        ids = stage.add_endpoints(range(20), status="paused")
        stage.publish(rows, range(20))
        began = time.monotonic()
        last = f"/api/webhooks/{ids[-1]}"
        wait_until(lambda: stage.api("GET", last)["held"] == rows // 20, every=0.05)
        yield "intake of 1 KB rows", {"a second": round(rows / (time.monotonic() - began))}

        for id in ids:
            stage.api("POST", f"/api/webhooks/{id}/resume")
        wait_until(lambda: stage.outside.answered >= rows)
        stage.stop()
        app = sqlite3.connect(stage.folder / "app.db")
        (size,) = app.execute(
            "SELECT avg(length(CAST(data AS BLOB))) FROM webhook_outbox"
        ).fetchone()
        app.close()
        stored = sum(each.stat().st_size for each in stage.state.iterdir())
        yield f"disk for a delivered event of {size:.0f} B", {"bytes": stored // rows}


def endurance(minutes="10"):
    """Healthy, failing and hanging endpoints, with history read and pruned all the while."""
    with Stage(extra_config='state.retention = "60s"') as stage:
        stage.start()
        ids = stage.add_endpoints(range(160))
        stage.add_endpoints(range(160, 190), "half")
        stage.add_endpoints(range(190, 200), "hang")
        with stage.app_writing(1000, range(200), each_commit=5, most_seconds=70 * int(minutes)):
            for minute in range(1, int(minutes) + 1):
                for second in range(60):
                    stage.api("GET", f"/api/webhooks/{ids[second]}/deliveries")
                    stage.get(stage.ops_port, "/metrics")
                    time.sleep(1)
                files = {
                    "state MB": stage.state / "state.db",
                    "its WAL": stage.state / "state.db-wal",
                    "the app's WAL": stage.folder / "app.db-wal",
                }
                yield (
                    f"minute {minute} at 1,000 events a second",
                    {
                        "answered": stage.outside.answered,
                        "MB": round(stage.megabytes()),
                        "descriptors": stage.process.num_fds(),
                        **{name: round(path.stat().st_size / 1e6) for name, path in files.items()},
                    },
                )
