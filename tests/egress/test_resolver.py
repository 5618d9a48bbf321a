import asyncio
import socket
from time import monotonic

import psutil
import pytest

from dispatcher.egress import hosts, parse_url
from dispatcher.egress.resolver import Resolver
from dispatcher.errors import Unavailable, UrlRefused
from tests.support.nameserver import Nameserver


@pytest.fixture
async def receiver(world):
    return await world.receiver()


@pytest.fixture
def url(receiver):
    return receiver.url("/", "a.test")


async def test_a_name_that_moves_to_a_blocked_address_gets_no_more(world, receiver, url):
    blocked = await world.receiver(host="127.0.0.2", port=receiver.port)
    world.dns.point("a.test", "127.0.0.1", ttl=3600)
    assert (await world.post(url)).status == 200

    for addresses in [["127.0.0.2"], ["127.0.0.1", "127.0.0.2"], ["127.0.0.1", "::ffff:7f00:2"]]:
        world.dns.point("a.test", *addresses, ttl=3600)
        await world.outlast_shared_answer()
        reply = await world.post(url)
        assert reply.error_code == "url_private_address"
        assert "127.0.0" not in reply.error and "network.allow" in reply.hint
    assert (len(receiver.requests), blocked.connections) == (1, 0)


async def test_a_kept_connection_is_dropped_when_its_address_leaves_the_name(world, receiver, url):
    world.configure(allow=["127.0.0.0/30"])
    moved = await world.receiver(host="127.0.0.2", port=receiver.port)
    await world.post(url)
    world.dns.point("a.test", "127.0.0.2")
    await world.outlast_shared_answer()
    await world.post(url)
    assert (len(receiver.requests), len(moved.requests)) == (1, 1)


async def test_a_busy_host_never_uses_an_answer_older_than_100_ms(world, url):
    world.dns.delay = 0.02
    await world.post(url)
    world.dns.point("a.test", "127.0.0.2")
    limit = monotonic() + 0.1
    while monotonic() < limit:
        await world.post(url)
        await asyncio.sleep(0)
    assert (await world.post(url)).error_code == "url_private_address"


async def test_an_answer_is_renewed_ahead_of_its_end(world, url):
    resolver, target = world.egress._resolver, parse_url(url)
    first = await resolver.resolve(target, monotonic() + 5)
    assert first.refresh_at < first.expires
    assert resolver.recent(target, first.expires) is None
    assert resolver.recent(target, first.refresh_at) is first
    await world.until(lambda: resolver.recent(target, first.expires))
    assert world.dns.queries.count(("a.test", "A")) == 2


async def test_a_burst_shares_one_lookup_but_each_check_asks_again(world, url):
    await asyncio.gather(*[world.post(url) for _ in range(20)])
    assert sorted(world.dns.queries) == [("a.test", "A"), ("a.test", "AAAA")]
    await world.check(url)
    world.dns.point("a.test", "127.0.0.2")
    with pytest.raises(UrlRefused) as refusal:
        await world.check(url)
    assert refusal.value.code == "url_private_address" and "127.0.0.2" in refusal.value.hint


async def test_no_such_name_then_refused_then_delivered(world, receiver, url):
    world.configure(allow=["127.0.0.0/30"])
    world.closed_port("127.0.0.2", receiver.port)
    world.dns.forget("*.test")
    codes = [(await world.post(url)).error_code]
    for address in ("127.0.0.2", "127.0.0.1"):
        world.dns.point("a.test", address)
        await world.outlast_shared_answer()
        codes.append((await world.post(url)).error_code)
    assert codes == ["url_unresolvable", "connection_refused", None]


async def test_an_answer_that_takes_two_seconds_succeeds_after_quick_ones(world, url):
    for n in range(5):
        await world.check(f"https://quick{n}.test")
    world.dns.delay = 2
    assert (await world.post(url)).status == 200


@pytest.mark.parametrize("knob", ["dead", "servfail"])
async def test_broken_ipv6_records_do_not_hold_up_ipv4(world, url, knob):
    getattr(world.dns, knob).add(("a.test", "AAAA"))
    assert (await world.post(url, timeout=2)).status == 200


async def test_slow_ipv4_records_are_waited_for(world, receiver, url):
    world.configure(allow=["127.0.0.1/32", "::1/128"])
    world.dns.point("a.test", "127.0.0.1", "::1")
    world.dns.slow["a.test", "A"] = 0.15
    assert (await world.post(url)).status == 200


async def test_a_server_failure_is_told_from_a_missing_address(world):
    world.dns.point("empty.test")
    world.dns.servfail.add("*")
    with pytest.raises(UrlRefused, match="reported a failure"):
        await world.check("https://empty.test")
    world.dns.servfail.clear()
    with pytest.raises(UrlRefused, match="has no address"):
        await world.check("https://empty.test")


async def test_no_search_domain_completes_a_name(world, monkeypatch):
    monkeypatch.setenv("LOCALDOMAIN", "corp.test")
    world.configure()
    with pytest.raises(UrlRefused) as refusal:
        await world.check("https://intranet")
    assert refusal.value.code == "url_unresolvable"
    assert {query.name for query in world.dns.queries} == {"intranet"}


@pytest.mark.parametrize("root_fails", [False, True])
async def test_a_dead_zone_is_the_customers_fault(world, url, root_fails):
    world.dns.dead.add("a.test")
    world.dns.servfail.update([""] if root_fails else [])
    reply = await world.post(url, timeout=0.4)
    assert reply.error_code == "url_unresolvable" and "did not answer" in reply.error


async def test_a_silent_resolver_is_our_fault_until_it_returns(world, receiver, url):
    await world.post(url)
    world.dns.silent = True
    await world.outlast_shared_answer()
    assert (await world.post(receiver.url())).status == 200  # a literal needs no resolver
    with pytest.raises(Unavailable, match="resolver"):
        await world.post(url, timeout=0.3)
    world.dns.silent = False
    assert (await world.post(url)).status == 200


async def test_a_stopped_resolver_is_our_fault(world, url):
    # A connected socket keeps the port ours, and refuses datagrams from anyone else.
    stopped = world.own(socket.socket(type=socket.SOCK_DGRAM))
    stopped.connect(("127.0.0.1", world.dns.port))
    address = f"127.0.0.1:{stopped.getsockname()[1]}"
    world.configure(nameservers=[address])
    for attempt in (world.post, world.check):
        with pytest.raises(Unavailable, match="resolver"):
            await attempt(url)
    world.configure(nameservers=[address, world.dns.address])
    assert (await world.post(url)).status == 200


async def test_the_second_name_server_stands_in_for_a_silent_first(world, url):
    first = world.own(await Nameserver.start())
    first.silent = True
    world.configure(nameservers=[first.address, world.dns.address])
    assert (await world.post(url)).status == 200


async def test_names_that_never_resolve_pile_up_no_threads_or_sockets(
    world, receiver, url, monkeypatch
):
    # Enough names to fill a real channel would flood the name server, and it would drop some.
    monkeypatch.setattr("dispatcher.egress.channels._NAMES_PER_CHANNEL", 100)
    world.dns.dead.add("*.dead.test")
    await world.post(url)
    threads, descriptors = psutil.Process().num_threads(), world.descriptors()
    attempts = []
    for n in range(120):
        attempts.append(asyncio.create_task(world.post(receiver.url("/", f"{n}.dead.test"))))
        if n % 20 == 19:
            await world.until(lambda: (f"{len(attempts) - 1}.dead.test", "A") in world.dns.queries)
    assert (await world.post(url)).status == 200
    assert psutil.Process().num_threads() <= threads
    assert world.descriptors() < descriptors + 30
    await world.egress.close()
    await asyncio.gather(*attempts, return_exceptions=True)


async def test_an_idle_client_holds_no_dns_socket_and_sets_no_timer(world, monkeypatch):
    loop, before = asyncio.get_running_loop(), world.descriptors()
    world.dns.dead.add(("a.test", "AAAA"))
    await world.check("https://a.test")
    await asyncio.sleep(0.05)
    assert world.descriptors() == before

    rung = loop.create_future()
    loop.call_later(0.6, rung.set_result, None)
    timers = []
    with monkeypatch.context() as patch:
        patch.setattr(loop, "call_later", lambda *arguments: timers.append(arguments))
        await rung
    assert timers == []


@pytest.mark.parametrize(("host", "other"), [("127.0.0.1", "::1"), ("::1", "127.0.0.1")])
async def test_localhost_is_both_loopbacks_without_a_query(world, host, other):
    world.configure(allow=["127.0.0.0/8", "::1/128"], allow_http=True)
    try:
        receiver = await world.receiver(host=host, ca=None)
        world.closed_port(other, receiver.port)
    except OSError as error:
        pytest.skip(f"cannot bind both loopback addresses: {error}")
    for name in ("localhost", "app.localhost."):
        assert (await world.post(receiver.url("/", name))).status == 200
    assert world.dns.queries == []


async def test_the_hosts_file_counts_only_with_the_system_resolver(world, tmp_path, monkeypatch):
    path = tmp_path / "hosts"
    monkeypatch.setattr(hosts, "HOSTS_FILE", path)
    path.write_text("# ours\n\njunk a.test\n127.0.0.2\tA.test b # c\n::1 a.test\n")
    assert [hosts.listed_addresses(name) for name in ("b", "c")] == [("127.0.0.2",), ()]
    await world.check("https://a.test")  # by the configured name server

    assert world.own(Resolver([]))._use_hosts_file
    world.egress._resolver._use_hosts_file = True  # so that a fault here asks no real resolver
    with pytest.raises(UrlRefused) as refusal:
        await world.check("https://a.test")
    assert "127.0.0.2" in refusal.value.hint
    path.write_text("127.0.0.1 b\n")
    await world.check("https://b")
