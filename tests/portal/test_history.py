"""Attempts and deliveries, and the buttons that steer them."""

from dispatcher.clock import format_time
from dispatcher.manage.access import COSTLY_ACTS_A_MINUTE
from dispatcher.store import history
from tests.portal.visitor import Visitor
from tests.support.clock import HOUR, MINUTE

MARKUP = "\"'></textarea></title></pre><x-evil onclick=alert(1)>{{7+7}}"


def rows(page):
    return page.html.count('<td class="event">')


async def test_markup_stays_text(site, receiver):
    site.configure(catalogue={MARKUP: MARKUP})
    await site.start()
    owner = await Visitor.sign_in(site, MARKUP)
    receiver.respond = lambda request: (500, {"Content-Type": "text/html"}, MARKUP)
    endpoint = await site.add_endpoint(
        receiver, MARKUP, description=MARKUP, events=[MARKUP], filter={"type": [MARKUP]}
    )
    site.publish(MARKUP, MARKUP, {"html": MARKUP})
    (delivery,) = await site.wait_for_deliveries(endpoint, attempts=1)
    path, detail = f"endpoints/{endpoint['id']}", f"deliveries/{delivery['id']}"
    tabs = ("", "/deliveries", "/signing", "/edit", "/rotate", "/delete", "/replay")
    pages = [await owner.get(each) for each in ("", "new", detail, *(path + tab for tab in tabs))]
    typed = dict.fromkeys(("url", "description", "other_events", "filter", "headers"), MARKUP)
    pages += [
        await owner.get(f"{path}?event={MARKUP}"),
        await owner.post(f"{path}/test", tab=MARKUP),
        await owner.post(f"{path}/replay", since=MARKUP),
        await owner.post("new", **typed),
    ]
    for page in pages:
        assert MARKUP in page.text
        assert "<x-evil" not in page.html
        policy = page.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
    assert "<x-evil" not in (await owner.get(f"{path}?result={MARKUP}")).html
    download = await owner.get(f"{detail}/body")
    assert download.html.encode() == receiver.requests[0].body
    assert download.headers["Content-Disposition"].startswith("attachment")
    assert download.headers["X-Content-Type-Options"] == "nosniff"


async def test_fifty_attempts_a_page_with_filters(site, owner, receiver):
    receiver.respond = lambda request: request.json()["data"]
    path = f"endpoints/{(await site.add_endpoint(receiver, profile='ai-tasker'))['id']}"
    site.publish_many([500] * 3, type="sprint.closed")
    site.publish_many([200] * 52)
    await site.settle()
    for query, counts in {
        "?event=&result=": [50, 5],
        "?result=success": [50, 2],
        "?event=task.*": [50, 2],
        "?result=failure": [3],
        "/deliveries?status=delivered": [50, 2],
        "/deliveries?status=failed": [3],
    }.items():
        pages = [await owner.get(path + query)]
        if older := pages[0].link("Older"):
            pages.append(await owner.get(older))
        assert list(map(rows, pages)) == counts
    assert "No attempts match" in (await owner.get(f"{path}?event=other")).text
    assert (await owner.get(f"{path}?cursor=junk")).status == 422


async def test_a_search_that_runs_out_of_time_can_go_on(site, owner, receiver, monkeypatch):
    monkeypatch.setattr(history, "_SEARCH_SECONDS", -1)
    endpoint = await site.add_endpoint(receiver, ordered=True)
    site.publish(type="rare")
    site.publish_many([{}] * 60)
    await site.settle()
    page = await owner.get(f"endpoints/{endpoint['id']}?event=rare")
    assert "No match so far" in page.text
    assert rows(await owner.get(page.link("Keep searching"))) == 1


async def test_what_a_delivery_waits_for_and_retry_now(site, owner, receiver):
    receiver.respond = lambda request: (503, {}, "back soon")
    endpoint = await site.add_endpoint(receiver, ordered=True, profile="eel")
    path = f"endpoints/{endpoint['id']}"
    site.publish_many(['{"price":1.10}', {}])
    site.publish(deliver_at=format_time(site.clock.wall() + 3 * HOUR))
    await site.advance(MINUTE)
    page = await owner.get(f"{path}/deliveries?status=pending")
    assert "Waiting for its scheduled time. Next attempt: in 3 hours" in page.text
    first = await owner.get(page.link("an earlier delivery"))
    for words in ("Waiting for its next retry.", '"price": 1.10', "503 Service", "back soon"):
        assert words in first.text

    receiver.respond = lambda request: 200
    assert "Retry now" in page.text
    await owner.post(f"{path}/retry")
    await site.wait_for_deliveries(endpoint, 2, status="delivered")


async def test_a_replay_shows_its_progress(site, owner, receiver):
    site.publish_many([1, 2, 3])
    await site.settle()
    path = f"endpoints/{(await site.add_endpoint(receiver, ratePerMinute=2))['id']}"
    since = (await owner.get(f"{path}/replay")).value("since")
    backwards = await owner.post(f"{path}/replay", since=since, until="2020-01-01T00:00")
    assert "later than" in backwards.content("until-problem")
    assert "Replay started." in (await owner.post(f"{path}/replay", since=since, only="")).text
    await site.settle()
    page = await owner.get(f"{path}/deliveries")
    assert "Replay in progress" in page.text and "2 of 3 sent" in page.text
    assert "rate of 2 a minute" in page.text
    another = await owner.post(f"{path}/replay", since=since, only="failed")
    assert "Another replay is still running" in another.text
    await site.advance(MINUTE)
    page = await owner.get(f"{path}/deliveries")
    assert "Replay finished" in page.text and "3 of 3 sent" in page.text


async def test_a_running_replay_can_be_cancelled(site, owner, receiver):
    site.publish_many([1, 2, 3])
    await site.settle()
    path = f"endpoints/{(await site.add_endpoint(receiver, ratePerMinute=1))['id']}"
    await owner.post(f"{path}/replay", since="2020-01-01T00:00", only="")
    await site.settle()
    page = await owner.get(f"{path}/deliveries")
    assert "Cancel replay" in page.text and f'{path}/cancel-replay"' in page.html
    page = await owner.post(f"{path}/cancel-replay", tab="deliveries")
    assert "Replay cancelled All events" in page.text and "1 of 3 sent" in page.text
    assert "Cancel replay" not in page.text


async def test_a_buttons_failure_is_told_in_place(site, owner, receiver):
    receiver.respond = lambda request: (500, {}, "no such table")
    path = f"endpoints/{(await site.add_endpoint(receiver))['id']}"
    page = await owner.post(f"{path}/test", tab="signing")
    assert page.url.path.endswith("/signing")
    assert "Test failed." in page.text and "no such table" in page.text
    resend = page.link("See what was sent").removeprefix(owner.home.path) + "/resend"
    assert "The resend failed." in (await owner.post(resend)).text
    await owner.post(f"{path}/pause")
    assert "paused; resume it first" in (await owner.post(resend)).text
    for _ in range(COSTLY_ACTS_A_MINUTE):
        page = await owner.post(f"{path}/test")
    assert "Too many tests" in page.text


async def test_a_large_body_is_cut_short_on_the_page(site, owner, receiver):
    endpoint = await site.add_endpoint(receiver)
    site.publish(data={"text": "x" * 500_000})
    (delivery,) = await site.wait_for_deliveries(endpoint, status="delivered")
    page = await owner.get(f"deliveries/{delivery['id']}")
    assert "This is only the start." in page.text and len(page.html) < 100_000
    assert (await owner.get(page.link("Download as sent"))).html == receiver.requests[
        0
    ].body.decode()
