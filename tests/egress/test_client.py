import asyncio
import errno
import resource
import ssl
from contextlib import contextmanager

import aiohttp
import pytest
from yarl import URL

from dispatcher.egress import parse_url, pool, replies
from dispatcher.errors import ConfigError, Unavailable, UrlRefused
from tests.support.hostile import CONTINUE, EMPTY_OK, NAME, OK, Peer, answers, hang_up, response


def always(data):
    async def script(peer):
        while True:
            await peer.request()
            await peer.send(data)

    return script


async def test_the_bytes_are_those_that_client_session_sends(world):
    server = await world.scripted(always(EMPTY_OK))
    path, body = "/%7e/%2F/../x?a=%2f", '{"name": "Жанна 🎉",  "n": 1.10}'.encode()
    await world.post(server.url(path), body, headers=b"User-Agent: x/1\r\nX-Key: a b\r\n")

    headers = {
        "Host": f"{NAME}:{server.port}",
        "Accept-Encoding": "identity",
        "Content-Type": "application/json",
        "User-Agent": "x/1",
        "X-Key": "a b",
    }
    async with aiohttp.ClientSession(skip_auto_headers=["Accept"]) as session:
        await session.post(
            URL(server.url(path, "127.0.0.1"), encoded=True),
            data=body,
            headers=headers,
            ssl=ssl.create_default_context(cafile=world.ca_file),
            server_hostname=NAME,
        )
    ours, theirs = server.requests
    assert ours == theirs


async def test_a_connection_is_kept_for_its_own_name_and_no_cookie_returns(world):
    receiver = await world.receiver()
    receiver.respond = lambda _: (200, {"Set-Cookie": "a=b"}, b"thanks")
    for host in ["a.test", "a.test", "b.test", "a.test.", "127.0.0.1"]:
        reply = await world.post(receiver.url("/", host))
        assert (reply.status, reply.excerpt, reply.error) == (200, "thanks", None)
    assert receiver.connections == 3
    assert not any("cookie" in request.headers for request in receiver.requests)


async def test_a_large_body_arrives_whole(world):
    receiver, body = await world.receiver(), bytes(range(256)) * 8192
    assert (await world.post(receiver.url(), body)).status == 200
    assert receiver.requests[0].body == body


@pytest.mark.parametrize(
    ("data", "status", "excerpt", "connections"),
    [
        (CONTINUE + b"HTTP/1.1 103 X\r\nLink: </a>\r\n\r\n" + response(202, b"a"), 202, "a", 1),
        (b"HTTP/1.1 204 No Content\r\n\r\n", 204, "", 1),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n", 200, "ab", 1),
        (response(200, headers=b"Policy: %b\r\n" % (b"a" * 20_000)), 200, "", 1),
        (response(200, "ж".encode() * 9000), 200, "ж" * 256, 1),
        (response(500, "🎉".encode() * 9000), 500, "🎉" * 1024, 1),
        (response(500, b"\0\xff\xfe\x1b[2J\xe2\x80\xae<b>\r\na\r"), 500, "����[2J�<b>\na�", 1),
        (response(500, b"\x1f\x8b", b"Content-Encoding: gzip\r\n"), 500, "(gzip data)", 1),
        (response(200, headers=b"Connection: close\r\n"), 200, "", 2),
        (b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n", 200, "", 2),
        (response(500) + EMPTY_OK, 500, "", 2),
        (response(500) + OK + b"Swallow: ", 500, "", 2),
    ],
    ids=lambda value: str(value)[-12:] if isinstance(value, int) else "",
)
async def test_responses_and_reuse(world, data, status, excerpt, connections):
    server = await world.scripted(always(data))
    for _ in range(2):
        reply = await world.post(server.url())
        assert (reply.status, reply.excerpt) == (status, excerpt)
    assert server.connections == connections


async def test_a_response_in_pieces_that_ends_with_the_connection(world):
    script = answers(b"HTTP/1.1 50", b"3 X\r\nRetry-After: 12\xff\r\n\r\nbu", b"sy", then=hang_up)
    reply = await world.post((await world.scripted(script)).url())
    assert (reply.status, reply.excerpt, reply.retry_after) == (503, "busy", "12\ufffd")


async def test_a_stray_response_while_idle_answers_nothing(world):
    server = await world.scripted(answers(response(500), EMPTY_OK * 1000))
    for _ in range(2):
        assert (await world.post(server.url())).status == 500
        await server.until_all_closed()
    assert len(server.requests) == 2


async def test_a_receiver_that_closes_idle_connections_fails_no_attempt(world):
    receiver = await world.receiver()
    for turns in range(6):
        assert (await world.post(receiver.url())).status == 200
        receiver.hang_up()
        for _ in range(turns):
            await asyncio.sleep(0)
    assert len(receiver.requests) == 6


@pytest.mark.parametrize(("begun", "outcome", "requests"), [(b"", 200, 3), (OK, None, 2)])
async def test_a_stale_connection_is_retried_only_before_any_byte(world, begun, outcome, requests):
    server = await world.scripted(answers(EMPTY_OK, then=answers(begun, then=hang_up)))
    await world.post(server.url())
    assert (await world.post(server.url())).status == outcome
    assert len(server.requests) == requests


async def test_each_request_on_a_connection_has_its_own_deadline(world):
    async def respond(request):
        await asyncio.sleep(float(request.body))
        return 200

    receiver = await world.receiver()
    receiver.respond = respond
    assert (await world.post(receiver.url(), b"0")).status == 200
    assert (await world.post(receiver.url(), b"0", timeout=0.2)).status == 200
    assert (await world.post(receiver.url(), b"0.3", timeout=60)).status == 200
    assert (await world.post(receiver.url(), b"2", timeout=0.1)).error_code == "timeout"
    assert (receiver.connections, len(receiver.requests)) == (1, 4)


async def test_idle_connections_are_capped_and_expire(world, monkeypatch):
    monkeypatch.setattr("dispatcher.egress.connection.IDLE_LIMIT", 0.4)
    world.configure(max_sockets=3)
    server = await world.scripted(always(EMPTY_OK))
    for _ in range(2):
        await asyncio.gather(*[world.post(server.url()) for _ in range(10)])
    assert server.connections == 17
    await server.until_all_closed()


@pytest.mark.parametrize("extra_sockets", [pool.EXTRA_SOCKETS, 0])
async def test_three_of_four_addresses_dead_or_silent(world, monkeypatch, extra_sockets):
    monkeypatch.setattr(pool, "EXTRA_SOCKETS", extra_sockets)
    monkeypatch.setattr(pool, "STAGGER", 0.05)
    world.configure(allow=["127.0.0.0/29"])
    receiver = await world.receiver(host="127.0.0.5")
    world.closed_port("127.0.0.3", receiver.port)
    silent = [
        await world.scripted(Peer.until_closed, tls=False, host=host, port=receiver.port)
        for host in ("127.0.0.2", "127.0.0.4")
    ]
    world.dns.point("a.test", "127.0.0.2", "127.0.0.3", "127.0.0.4", "127.0.0.5")
    assert (await world.post(receiver.url("/", "a.test"), timeout=1.2)).status == 200
    assert len(receiver.requests) == 1
    for server in silent:
        assert server.connections == 1
        await server.until_all_closed()


async def test_races_share_a_small_budget_of_sockets(world, monkeypatch):
    monkeypatch.setattr(pool, "EXTRA_SOCKETS", 4)
    monkeypatch.setattr(pool, "STAGGER", 0.02)
    world.configure(allow=["127.0.0.0/29"])
    servers = [await world.scripted(Peer.until_closed, tls=False)]
    port = servers[0].port
    servers.append(await world.scripted(Peer.until_closed, False, host="127.0.0.2", port=port))
    world.dns.point(NAME, "127.0.0.1", "127.0.0.2")
    attempts = [asyncio.create_task(world.post(servers[0].url(), timeout=60)) for _ in range(30)]
    await world.until(lambda: servers[1].connections >= 4)
    await asyncio.sleep(0.1)  # several more staggers
    assert [server.connections for server in servers] == [30, 4]
    await world.egress.close()
    for result in await asyncio.gather(*attempts, return_exceptions=True):
        assert isinstance(result, Unavailable)


async def test_closing_ends_attempts_under_way(world):
    server = await world.scripted(answers())
    world.dns.dead.add("dead.test")
    urls = [server.url(), server.url(host="dead.test")]
    attempts = asyncio.gather(*map(world.post, urls), return_exceptions=True)
    await world.until(lambda: server.requests)
    await world.egress.close()
    assert [type(result) for result in await attempts] == [Unavailable, Unavailable]
    with pytest.raises(Unavailable):
        await world.post(server.url(host="127.0.0.1"))


async def test_cancelling_at_any_step_leaves_the_client_usable(world):
    receiver = await world.receiver()
    receiver.respond = lambda request: (200, {}, request.body)
    for steps in range(30):
        attempt = asyncio.create_task(world.post(receiver.url("/", f"h{steps}.test"), b"first"))
        for _ in range(steps):
            await asyncio.sleep(0)
        attempt.cancel()
        reply = await world.post(receiver.url("/", f"h{steps}.test"), b"second")
        assert reply.excerpt == "second"


async def test_plain_http_is_refused_before_any_lookup(world):
    receiver = await world.receiver(ca=None)
    reply = await world.post(receiver.url("/", "a.test"))
    assert (reply.error_code, reply.error) == ("url_not_https", "url must use https")
    with pytest.raises(UrlRefused, match="url must use https"):
        await world.check(receiver.url("/", "a.test"))
    assert (world.dns.queries, receiver.connections) == ([], 0)


async def test_an_exemption_does_not_reach_other_workspaces_through_shared_state(world):
    world.configure(allow=[], allow_for={"_operator": ["127.0.0.1/32"]})
    receiver = await world.receiver()
    url = receiver.url("/", "a.test")
    results = await asyncio.gather(world.post(url, workspace="_operator"), world.post(url))
    results.append(await world.post(url))
    assert [reply.error_code for reply in results] == [None, *["url_private_address"] * 2]
    assert len(receiver.requests) == 1


@contextmanager
def no_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("host", ["127.0.0.1", "a.test"])
async def test_running_out_of_descriptors_is_our_own_fault(world, host):
    target = parse_url((await world.receiver()).url("/", host))
    with pytest.raises(Unavailable, match="open files"), no_descriptors():
        await world.egress.post(target, "acme", b"", b"{}", 5)
    assert (await world.egress.post(target, "acme", b"", b"{}", 5)).status == 200


@pytest.mark.parametrize("code", [errno.ENETUNREACH, errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT])
def test_having_no_route_for_ipv6_is_not_our_own_fault(code):
    error = OSError(code, "Connect call failed ('2001:db8::1', 443)")
    assert replies.own_fault(error) is None
    reply = replies.connect_failure(error)
    assert reply.error_code == "host_unreachable" and "2001" not in reply.error


async def test_a_bad_ca_file_is_a_config_error(world, tmp_path):
    (tmp_path / "junk.pem").write_text("junk")
    for name, reason in [("junk.pem", "not PEM"), ("absent.pem", "No such file")]:
        with pytest.raises(ConfigError, match=f"network.ca_file.*{name}.*{reason}"):
            world.configure(ca_file=str(tmp_path / name))


async def test_the_system_roots_are_trusted_and_checks_are_not_strict(world, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(world.ca_file))
    world.configure(ca_file=None)
    assert (await world.post((await world.receiver()).url())).status == 200
    assert not pool.tls_context(None).verify_flags & ssl.VERIFY_X509_STRICT
