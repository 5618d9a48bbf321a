"""The answer to "why did my customer not get this event?", case by case."""

from dispatcher.clock import format_time
from tests.api.helpers import at
from tests.support.clock import DAY, HOUR
from tests.support.site import until


async def explain(site, **query):
    await site.settle()
    (event,) = (await site.api("GET", "/api/events", workspaceId="acme", **query))["items"]
    return await site.api("GET", f"/api/events/{event['id']}")


async def outcome(site, **query):
    (only,) = (await explain(site, **query))["endpoints"]
    return only["outcome"], only["reason"]


async def test_not_read_yet(site):
    site.serve_api()
    site.configure(limits={"free_disk_bytes": 2**62})
    await site.start()
    site.publish(data={"order": 412})
    site.publish(data={"order": 413})
    site.publish("globex", data={"order": 412})
    own, other = [(await site.session(each))["token"] for each in ("acme", "globex")]
    page = await site.api("GET", "/api/events", contains="412", token=own)
    assert (page["items"], page["intakeBehind"]) == ([], True)
    (row,) = page["unread"]
    event = await site.api("GET", f"/api/events/{row['id']}")
    assert (event["status"], event["data"]) == ("unread", '{"order": 412}')
    assert "not been read yet" in event["reason"]
    assert (await site.request("GET", f"/api/events/{row['id']}", token=other)).status == 404


async def test_unread_rows_of_a_replaced_outbox_are_not_taken_for_the_old_ones(site):
    await site.start()
    site.publish_many([1, 2])
    await site.settle()
    await site.stop()
    site.app.executescript("DELETE FROM webhook_outbox; DELETE FROM sqlite_sequence")
    site.publish_many([3, 4, 5])
    engine = (await site.start()).engine
    await until(lambda: engine.intake.mismatched)
    page = await site.api("GET", "/api/events")
    assert [each["id"] for each in page["unread"]] == ["unread-3", "unread-2", "unread-1"]


async def test_rejected_row(live, receiver):
    await live.add_endpoint(receiver)
    live.publish(data=b"{'python': '\xff'}")
    event = await explain(live, status="rejected")
    assert (event["status"], event["endpoints"]) == ("rejected", [])
    assert event["reason"].startswith("data is not valid UTF-8")


async def test_no_endpoint_and_then_one_created_later(live, receiver):
    live.publish()
    assert (await explain(live))["reason"] == "the workspace has no endpoint"
    endpoint = await live.add_endpoint(receiver)
    assert (await outcome(live))[0] == "created_later"
    await live.api("POST", at(endpoint, "replay"), {"since": "2020-01-01"})
    assert (await outcome(live))[0] == "delivered"


async def test_no_replay_is_promised_to_a_later_endpoint_that_does_not_match(live, receiver):
    live.publish()
    await live.settle()
    endpoint = await live.add_endpoint(receiver, events=["note.*"])
    await live.api("POST", at(endpoint, "replay"), {"since": "2020-01-01"})
    kind, reason = await outcome(live)
    assert kind == "created_later"
    assert "if it matches" in reason


async def test_not_subscribed_or_filtered_at_the_time(live, receiver):
    endpoint = await live.add_endpoint(receiver, events=["note.*"], filter={"data.n": [1]})
    live.publish(type="task.moved")
    live.publish(type="note.added")
    await live.settle()
    await live.api("PUT", at(endpoint), {"events": [], "filter": None})
    assert (await outcome(live, type="task.moved"))[0] == "not_subscribed"
    assert (await outcome(live, type="note.added"))[0] == "filtered"


async def test_waiting_then_held_then_expired(live, receiver):
    endpoint = await live.add_endpoint(receiver)
    receiver.respond = lambda request: 503
    due = format_time(live.clock.wall() + HOUR)
    live.publish(deliver_at=due)
    assert await outcome(live) == ("waiting", f"waiting for its deliver_at, at {due}")

    await live.advance(HOUR)
    kind, reason = await outcome(live)
    assert kind == "waiting"
    assert "answered 503; waiting for its next retry, at 20" in reason

    await live.api("PUT", at(endpoint), {"status": "paused"})
    kind, reason = await outcome(live)
    assert kind == "held"
    assert "paused" in reason

    await live.advance(15 * DAY)
    kind, reason = await outcome(live)
    assert kind == "expired"
    assert "answered 503" in reason


async def test_refused_by_the_guard(live, receiver):
    await live.add_endpoint(receiver)
    live.dns.point("a.test", "127.0.0.2")
    await live.restart()  # so that the answer from a moment ago is not shared
    live.publish()
    kind, reason = await outcome(live)
    assert kind == "refused"
    assert "private or blocked address" in reason
    assert "127.0.0.2" not in reason


async def test_failed_with_the_receivers_answer(live, receiver):
    await live.add_endpoint(receiver, profile="eel")
    receiver.respond = lambda request: (422, {}, "unknown task")
    live.publish()
    reason = "attempt 1 failed: the endpoint answered 422 (unknown task)"
    assert await outcome(live) == ("failed", reason)


async def test_an_event_that_arrived_stays_delivered_when_its_replay_fails(live, receiver):
    endpoint = await live.add_endpoint(receiver, profile="ai-tasker")
    live.publish()
    await live.settle()
    receiver.respond = lambda request: 500
    await live.api("POST", at(endpoint, "replay"), {"since": "2020-01-01"})
    await live.wait_for_deliveries(endpoint, status="failed")
    assert (await outcome(live))[0] == "delivered"
