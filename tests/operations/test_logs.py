import asyncio
import base64
import json
import subprocess
import sys
import textwrap
from urllib.parse import urlsplit

import pytest
import trustme

from tests.operations.helpers import fetch, healthy, metrics_where, unhealthy
from tests.support.site import OPERATOR_TOKEN, until

PRELUDE = """
import asyncio, logging, threading, warnings, structlog
from dispatcher.config import LogConfig
from dispatcher.logs import Repeats, configure_logging
configure_logging(LogConfig(**{config}))
log = structlog.get_logger()
planted = "mark" + "er"
"""


def log_of(script, stderr=subprocess.PIPE, **config):
    """Logging belongs to a whole process, so each test has its own."""
    source = PRELUDE.format(config=config) + textwrap.dedent(script)
    pipe = subprocess.PIPE
    return subprocess.run([sys.executable, "-c", source], stdout=pipe, stderr=stderr, text=True)


def lines_of(ran):
    return [json.loads(line) for line in ran.stderr.splitlines()]


def test_repeats_are_bounded_and_all_counted_by_the_exit():
    *shown, summary = lines_of(
        log_of("""
        for n in range(500):
            log.warning("attempt failed", endpoint="noisy")
        for n in range(10_000):
            log.warning("attempt failed", endpoint=f"e{n}")
        log.error("something else")
        """)
    )
    assert [line.get("endpoint") for line in shown[:5]] == ["noisy"] * 3 + ["e0", "e1"]
    assert shown[-1]["event"] == "something else"
    assert (len(shown), summary["left_out"]) == (31, 10_500 - 30)
    assert (summary["of"], summary["mostly"]["noisy"]) == ("attempt failed", 500)


def test_the_count_comes_without_a_later_line_and_a_new_period_begins():
    ran = log_of("""
        summarised, timers = threading.Event(), []
        def notice(logger, level, line):
            if "left_out" in line:
                timers.append(threading.current_thread())
                summarised.set()
            return line
        structlog.get_config()["processors"][:1] = [Repeats(seconds=0.2), notice]
        while not summarised.wait(0.001):
            log.warning("attempt failed", endpoint="e", late=False)
        timers[0].join()
        log.warning("attempt failed", endpoint="e", late=True)
        """)
    assert any(line.get("left_out") for line in lines_of(ran))
    assert sum(line["event"] == "attempt failed" for line in lines_of(ran)) > 3


def test_endless_kinds_of_line_are_bounded_too():
    lines = lines_of(log_of("for n in range(5000): log.error(f'problem {n}')"))
    assert len(lines) < 100
    assert len(lines) - 1 + lines[-1]["left_out"] == 5000


def test_libraries_and_crashes_give_the_place_but_no_values():
    ran = log_of(
        """
        def fail(value):
            raise KeyError(value)
        async def main():
            asyncio.get_running_loop().call_soon(fail, planted)
            await asyncio.sleep(0)
        asyncio.run(main())
        logging.getLogger("aiosqlite").debug("executing %s", planted)
        logging.getLogger("aiodns").warning(f"{planted} failed")
        warnings.warn(planted)
        thread = threading.Thread(target=fail, args=[planted])
        thread.start(), thread.join()
        try:
            fail(planted)
        except KeyError as error:
            raise ValueError(planted) from error
        """,
        level="debug",
    )
    assert ran.returncode == 1
    assert "marker" not in ran.stderr
    callback, *_, crash = lines = lines_of(ran)
    assert (len(lines), callback["about"]) == (5, "Exception in callback")
    assert crash["event"] == "crashed"
    assert all(word in crash["exception"] for word in ("ValueError", "KeyError", "in fail"))


def test_users_text_stays_text_on_a_terminal():
    ran = log_of(r'log.info("added\x07", workspace="a\x1b[2J\nforged\u202e\x9b")', format="console")
    assert ran.stderr.removesuffix("\n").isprintable()
    assert "forged" in ran.stderr


def test_a_log_that_cannot_be_written_stops_nothing():
    try:
        with open("/dev/full", "w") as full:
            assert log_of("log.error('lost'); print('went on')", full).stdout == "went on\n"
    except FileNotFoundError:
        pytest.skip("there is no /dev/full")


async def send_raw(url, content):
    address = urlsplit(url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    writer.write(content)
    await reader.readline()
    writer.close()


async def test_no_failure_leaks_a_marker(site):
    secret = "whsec_" + base64.b64encode(b"MARKER-secret-of-32-bytes-length").decode()
    site.serve_api()
    site.configure(
        log={"level": "debug"}, profiles={"quick": {"extends": "standard", "timeout": "2s"}}
    )
    await site.start()

    async def hang(request):
        await asyncio.Event().wait()

    receivers = {
        name: await site.receiver() for name in ("fine", "500", "302", "410", "hang", "drop", "off")
    }
    receivers["untrusted"] = await site.receiver(ca=trustme.CA())
    receivers["plain"] = await site.receiver(ca=None)
    for status in (500, 302, 410):
        headers = {"Location": "https://a.test/MARKER", "Retry-After": "MARKER"}
        receivers[str(status)].respond = lambda r, s=status, h=headers: (s, h, r.body + b"MARKER")
    receivers["hang"].respond = hang
    receivers["drop"].respond = lambda request: receivers["drop"].hang_up() or 200
    receivers["rebound"] = receivers["unknown"] = receivers["fine"]
    fields = {"secret": secret, "headers": {"X-Key": "MARKER"}, "profile": "quick"}
    for name, receiver in receivers.items():
        url = f"https://{name}-host.test:{receiver.port}/MARKER?key=MARKER"
        endpoint = await site.add_endpoint(url, **fields)
    await receivers["off"].close()
    site.dns.point("rebound-host.test", "127.0.0.2")
    site.dns.point("unknown-host.test")
    await site.stop()
    await site.spawn()

    site.publish(data={"card": "MARKER"}, meta='{"actor": "MARKER"}')
    for bad in ('{"MARKER": ', b'"MARKER\xff"', '"' + "MARKER" * 200_000 + '"'):
        site.publish(data=bad)
    site.publish(meta='["MARKER"]')
    site.publish(deliver_at="MARKER")
    site.publish_many(['"MARKER one"', '"MARKER two"'], "other", id="repeated")
    await metrics_where(site, lambda x: all(x[k] for k in x if k.startswith("attempts_total")))
    await metrics_where(site, lambda x: x["endpoints:disabled"])

    session = await site.session()
    rotated = await site.api("POST", f"/api/webhooks/{endpoint['id']}/rotate")
    await site.api("POST", f"/api/webhooks/{endpoint['id']}/test")
    for url in (
        "https://rebound-host.test/MARKER",
        "http://a.test/MARKER",
        "https://u:MARKER@a.test/",
    ):
        refused = await site.request("POST", "/api/webhooks", {"url": url}, token=session["token"])
        assert refused.status == 422
    assert (await site.request("POST", "/api/webhooks", b'{"MARKER')).status == 400
    assert (await site.request("GET", "/api/webhooks", token="MARKER")).status == 401
    for url in (site.api_url, site.ops_url):
        for request in (
            b"GET /portal/enter?token=MARKER HTTP/1.1\r\nHost: a\r\n\r\n",
            b"GET /portal/enter?token=MARKER HTTP/9.x\r\n\r\n",
            b"GET / HTTP/1.1\r\nAuthorization: Bearer MARKER\x00\r\n\r\n",
            b"GET /?token=" + b"MARKER" * 2000 + b" HTTP/1.1\r\n\r\n",
        ):
            await send_raw(url, request)
    site.app.execute("ALTER TABLE webhook_outbox RENAME TO away")
    shown = json.dumps(await unhealthy(site, "outbox_missing"))
    site.app.execute("ALTER TABLE away RENAME TO webhook_outbox")
    shown += json.dumps(await healthy(site)) + await fetch(site, "/metrics")
    await until(lambda: sum(line["event"] == "row rejected" for line in site.logs) == 6)
    assert await site.stop() == 0

    events = {line["event"] for line in site.logs}
    assert {"delivered", "attempt failed", "endpoint disabled", "url refused"} <= events
    assert all("timestamp" in line for line in site.logs), "every line is JSON"
    assert "acme" not in shown
    everything = shown + json.dumps(site.logs)
    for planted in ("MARKER", secret[6:], rotated["secret"][6:], session["token"], OPERATOR_TOKEN):
        assert planted.lower() not in everything.lower()
