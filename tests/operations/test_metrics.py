import asyncio
import re
import subprocess
import threading
from collections import Counter

import psutil
import pytest

from dispatcher.manage import readings
from tests.operations.helpers import doc_block, fetch, metrics, metrics_where
from tests.support.clock import HOUR, MINUTE, MovableClock
from tests.support.site import until
from tests.support.tools import ROOT, require_program


def promtool(*words, **options):
    ran = subprocess.run(
        [require_program("promtool"), *words], capture_output=True, text=True, **options
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr


async def test_counters_agree_with_what_the_receivers_saw(site, receiver):
    flaky, seen = await site.receiver(), Counter()

    def fail_twice(request):
        seen[request.json()["data"]] += 1
        return 500 if seen[request.json()["data"]] <= 2 else 200

    flaky.respond = fail_twice
    site.clock = MovableClock(frozen=True)  # or a slow run would count one more retry
    await site.start()
    await site.add_endpoint(receiver)
    await site.add_endpoint(flaky)
    await site.add_endpoint(receiver, "rebound", host="rebound.test")
    site.dns.point("rebound.test", "127.0.0.2")
    await site.restart()  # or the earlier answer might still be shared
    site.publish_many(range(7))
    site.publish(data="not JSON")
    site.publish_many([1, 1], "nobody", id="twice")
    for _ in range(3):
        await site.advance(HOUR)
    await flaky.wait_for(21)
    site.publish("rebound")
    await site.settle()

    found = await metrics_where(site, lambda x: x.get("deliveries_pending:retrying") == 1)
    answers = Counter(each.status for each in receiver.requests + flaky.requests)
    assert found["attempts_total:success"] == answers[200] == 14
    assert found["attempts_total:http_error"] == answers[500] == 14
    assert found["attempts_total:refused"] == found["guard_refusals_total"] == 1
    assert found["attempt_duration_seconds_count"] == 29
    assert found["time_to_first_attempt_seconds_count"] == 15
    assert (found["events_total"], found["rows_rejected_total"]) == (10, 1)
    assert found["rows_repeated_total"] == 1
    assert (found["endpoints:active"], found["endpoints_failing"], found["healthy"]) == (3, 1, 1)
    promtool("check", "metrics", input=await fetch(site, "/metrics"))


async def test_gauges_follow_the_backlog(site, receiver):
    release = asyncio.Event()

    async def wait(request):
        await release.wait()
        return 200

    receiver.respond = wait
    await site.start()
    await site.add_endpoint(receiver, "slow", ordered=True)
    paused = await site.add_endpoint(receiver, "paused", status="paused")
    site.publish_many(range(4), "paused")
    site.publish_many(range(3), "slow")
    site.publish("paused", deliver_at=site.clock.wall() + HOUR)
    await receiver.wait_for(1)
    site.clock.advance(2000)

    await metrics_where(site, lambda x: x.get("deliveries_pending:scheduled") == 1)
    found = await metrics_where(site, lambda x: x.get("oldest_due_age_seconds", 0) >= 2)
    assert (found["deliveries_pending:queued"], found["attempts_in_flight"]) == (7, 1)
    assert found["deliveries_held"] == (await site.endpoint(paused))["held"] == 4
    assert found["endpoints:paused"] == 1
    assert found["store_size_bytes"] > 0
    release.set()
    found = await metrics_where(site, lambda x: x["deliveries_pending:queued"] == 4)
    assert found["oldest_due_age_seconds"] == 0


async def test_lag_is_measured_while_intake_is_stopped(site):
    site.configure(limits={"free_disk_bytes": 1 << 62})
    await site.start()
    site.publish_many(range(5))
    site.clock.advance(MINUTE)
    found = await metrics_where(site, lambda x: x.get("outbox_lag_seconds", 0) >= 60 > x["healthy"])
    assert (found["outbox_lag_rows"], found["outbox_trimmable_rows"]) == (5, 0)


async def test_everything_answers_while_both_databases_hang(site):
    engine, release = (await site.start()).engine, threading.Event()
    calls = (engine.store.read, engine.store.write, engine.tail.query)
    hanging = asyncio.gather(*(call(lambda db: release.wait(60)) for call in calls))
    try:
        await until(lambda: engine.store.seconds_busy)
        assert (await metrics(site))["endpoints:active"] == 0
        assert (await site.health()).body["status"]
        assert (await site.api("GET", "/api/status"))["inFlight"] == 0
        assert not hanging.done()
    finally:
        release.set()
        await hanging


async def test_figures_that_cannot_be_read_are_left_out(site):
    await site.start()
    await metrics_where(site, lambda x: "outbox_lag_rows" in x)
    site.app.execute("DROP TABLE webhook_outbox")
    found = await metrics_where(site, lambda x: "outbox_lag_rows" not in x and not x["healthy"])
    assert "deliveries_held" in found


@pytest.mark.parametrize("free_disk_bytes", [0, 1 << 62], ids=["healthy", "intake stopped"])
async def test_scrapes_leave_a_quiet_database_alone(site, monkeypatch, free_disk_bytes):
    site.configure(limits={"free_disk_bytes": free_disk_bytes})
    site.publish()
    await site.start()
    await metrics_where(site, lambda x: x.get("outbox_lag_rows") == bool(free_disk_bytes))
    opened, connect = [], readings.connect
    monkeypatch.setattr(readings, "connect", lambda *a, **k: opened.append(a) or connect(*a, **k))
    for _ in range(20):
        await metrics(site)
    assert len(opened) <= 1


async def test_scrapes_keep_no_connection_to_the_app(site):
    process = psutil.Process((await site.spawn()).pid)
    site.publish_many(range(3))
    await metrics_where(site, lambda x: x.get("outbox_trimmable_rows") == 2)
    await until(lambda: not any("app.db" in each.path for each in process.open_files()), 30)


async def test_docs_and_rules_name_the_metrics_that_exist(site):
    await site.start()
    await metrics_where(site, lambda x: {"outbox_lag_rows", "deliveries_held"} <= x.keys())
    await metrics_where(site, lambda x: "disk_free_bytes" in x)
    served = set(re.findall(r"TYPE (dispatcher_\w+)", await fetch(site, "/metrics")))

    def named_in(path):
        return set(re.findall(r"dispatcher_\w+", (ROOT / path).read_text()))

    assert named_in("docs/metrics.md") == served
    assert named_in("examples/alerts.yml") < served


def test_alert_rules_and_the_scrape_config(tmp_path):
    promtool("test", "rules", ROOT / "examples/alerts.test.yml")
    (tmp_path / "alerts.yml").symlink_to(ROOT / "examples/alerts.yml")
    (tmp_path / "prometheus.yml").write_text(doc_block("metrics.md", "scrape_configs"))
    promtool("check", "config", tmp_path / "prometheus.yml")
