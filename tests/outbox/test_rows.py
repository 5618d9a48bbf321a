"""Whatever a row holds, it is delivered right or rejected with a reason, and blocks nothing."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from dispatcher.clock import format_time, parse_time
from dispatcher.outbox import reads
from dispatcher.outbox.schema import CREATE_TABLE, TEXT_COLUMNS
from dispatcher.store import trail
from tests.outbox.support import arrived, query
from tests.support.tools import missing

BAD = [
    ({"workspace_id": None}, "workspace_id must have 1 to 255"),
    ({"workspace_id": "acme" * 64}, "workspace_id must have 1 to 255"),
    ({"workspace_id": "acme\0other"}, "no NUL"),
    ({"workspace_id": b"acme\xed\xa0\xbd"}, "UTF-8"),
    ({"workspace_id": "_operator"}, "reserved"),
    ({"workspace_id": 1e20}, "floating-point"),
    ({"type": None}, "type must be"),
    ({"type": "a\r\nX-Injected: 1"}, "type must be"),
    ({"type": "tâche"}, "type must be"),
    ({"type": b"a\xff"}, "type must be"),
    ({"id": "a b"}, "id must be"),
    ({"id": "a\n"}, "id must be"),
    ({"id": b"\xff\0"}, "id must be"),
    ({"data": "{'a': 1}"}, "data is not valid JSON"),
    ({"data": '1,"forged":2'}, "data is not valid JSON"),
    ({"data": "NaN"}, "data is not valid JSON"),
    ({"data": "{}\0"}, "data is not valid JSON"),
    ({"data": "\ufeff{}"}, "data is not valid JSON"),
    ({"data": b'"\xff"'}, "data is not valid UTF-8"),
    ({"data": b'"\xed\xa0\xbd"'}, "data is not valid UTF-8"),
    ({"data": "[" * 400_000 + "]" * 400_000}, "data is nested too deeply"),
    ({"data": json.dumps("x" * (1 << 20))}, "limits.event_bytes"),
    ({"meta": "[]"}, "meta must be a JSON object"),
    ({"meta": b'{"a": "\xff"}'}, "meta is not valid UTF-8"),
    ({"meta": '{"a":' * 100_000 + "1" + "}" * 100_000}, "meta is nested too deeply"),
    ({"occurred_at": "yesterday"}, "occurred_at must be a time"),
    ({"occurred_at": b"2026-\xff"}, "occurred_at must be a time"),
    ({"deliver_at": 1e300}, "deliver_at must be a time"),
    ({"deliver_at": "9" * 1_000_000}, "deliver_at must be a time"),
    ({"type": "\x01" * 1_000_000}, "type must be"),
    *(({name: b"x" * (5 << 20)}, "limits.event_bytes") for name in TEXT_COLUMNS),
]


def insert(db, **columns):
    row = {"workspace_id": "acme", "type": "a", "data": "-1"} | columns
    marks = ",".join("?" * len(row))
    db.execute(f"INSERT INTO webhook_outbox ({','.join(row)}) VALUES ({marks})", [*row.values()])


def read_all(rows):
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(CREATE_TABLE)
        for row in rows:
            insert(db, **row)
        return reads.read_page(db, 0, 100, now=0, max_bytes=1 << 20).rows


async def test_bad_rows_are_rejected_with_their_reason_and_the_rest_flow(site, receiver):
    await site.start()
    await site.add_endpoint(receiver)
    await site.add_endpoint(receiver, "_operator", "/alerts")
    with site.app:
        for number, (columns, _) in enumerate(BAD):
            insert(site.app, data=number)
            insert(site.app, **columns)
    await site.settle()
    site.publish(data=len(BAD))  # with the cursor on a row whose columns cannot be loaded
    await site.settle()

    assert arrived(receiver) == list(range(len(BAD) + 1))
    sql = "SELECT rejection FROM events WHERE rejection IS NOT NULL ORDER BY seq"
    for (reason,), (_, expected) in zip(query(site.state / "state.db", sql), BAD, strict=True):
        assert expected in reason
    assert len((await site.api("GET", "/api/events", status="rejected"))["items"]) == len(BAD)


async def test_a_200_megabyte_row_is_rejected_without_being_loaded(site, receiver):
    await site.spawn()
    status = Path(f"/proc/{site.process.pid}/status")
    if not status.exists():
        missing("peak memory is read from /proc")

    def peak_kilobytes():
        return int(re.search(r"VmHWM:\s+(\d+)", status.read_text())[1])

    await site.add_endpoint(receiver)
    before = peak_kilobytes()
    site.app.executescript("""
        INSERT INTO webhook_outbox (workspace_id, type, data)
        VALUES ('acme', 'huge', zeroblob(200000000)), ('acme', 'small', '1')
    """)
    await receiver.wait_for(1, timeout=60)
    (event,) = (await site.api("GET", "/api/events", status="rejected"))["items"]
    assert (event["workspaceId"], event["type"]) == ("acme", "huge")
    assert peak_kilobytes() - before < 40_000


@pytest.mark.parametrize("token", [None, "", b"\xff\0", "~odd", "t" * 1000, 7])
async def test_rows_with_odd_tokens_arrive_once_across_a_restart(site, receiver, token):
    await site.start()
    await site.add_endpoint(receiver)
    site.publish(data=0, token=token, created_at=b"\xff")
    await site.settle()
    await site.restart()
    site.publish(data=1)
    await site.settle()
    assert arrived(receiver) == [0, 1]


async def test_a_repeated_id_is_one_event_in_its_workspace_alone(site, receiver):
    await site.start()
    await site.add_endpoint(receiver)
    await site.add_endpoint(receiver, "other", "/other")
    for _ in range(2):  # against its own batch, and then against the store
        site.publish_many([1, 1, 2], id="e1")
        site.publish("other", data=3, id="e1")
        await site.settle()
    assert (arrived(receiver), arrived(receiver, "/other")) == ([1], [3])
    assert site.daemon.engine.stats.rejected_rows == 2


async def test_numbers_at_the_ends_of_the_range(site, receiver):
    engine = (await site.start()).engine
    await site.add_endpoint(receiver)
    with capture_logs() as logs:
        for number, seq in enumerate([-(2**63), 0, 1, 2**63 - 1]):
            site.publish(data=number, seq=seq)
        await site.settle()
    assert arrived(receiver) == [2, 3]
    assert [each["seq"] for each in logs if "below 1" in each["event"]] == [-(2**63)]
    assert (await engine.store.read(trail.last_taken_by, engine.timeline.now())).seq == 2**63 - 1


cells = st.none() | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.text() | st.binary()


@given(st.lists(st.dictionaries(st.sampled_from([*TEXT_COLUMNS, "data"]), cells), max_size=8))
def test_no_row_disturbs_its_neighbours(rows):
    good = {"workspace_id": "é", "data": '{"ü":  1.10}'}
    read = read_all([each for row in rows for each in (row, good)])
    assert [(x.event.workspace_id, x.event.data, x.rejection) for x in read[1::2]] == [
        ("é", good["data"].encode(), None)
    ] * len(rows)
    for row in read:  # a lone surrogate here would fail the store's whole batch
        event = row.event
        assert b"\0" not in f"{event.workspace_id}{event.id}{event.type}{event.meta}".encode()
        assert row.anchor.identity.isprintable()


pieces = [
    *'[]{},:"\\ \n\x01-+.e01',
    '"a"',
    "null",
    "1e999",
    '"\\ud83d"',
    '"\\\\ud"',
    '"\\x"',
    "\\u",
]


@given(
    st.lists(st.lists(st.sampled_from(pieces), min_size=1, max_size=4).map("".join), max_size=50)
)
def test_data_is_accepted_exactly_if_it_is_json(texts):
    for text, row in zip(texts, read_all({"data": text} for text in texts), strict=True):
        try:
            json.loads(text)
        except ValueError:
            assert row.rejection, text
        else:
            assert (row.rejection, row.event.data) == (None, text.encode())


@pytest.mark.parametrize(
    "text",
    [
        "2026-09-09T14:02:11Z",
        "2026-09-09t14:02:11z",
        "2026-09-09 14:02:11",
        "2026-09-09 14:02:11.000000999",
        "2026-09-09 16:02:11 +0200",
        "2026-09-09 09:02:11.000 -05:00",
        "1788962531",
        "1788962531000.0",
    ],
)
def test_spellings_of_a_time(text):
    assert format_time(parse_time(text)) == "2026-09-09T14:02:11.000Z"


@pytest.mark.parametrize("text", ["2026", "20260909", "2461293.08", "-1", "nan", "inf", "9/9/2026"])
def test_what_is_no_clear_time_is_refused(text):
    with pytest.raises(ValueError, match="must be a time"):
        parse_time(text)
