import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatcher.egress import parse_url
from dispatcher.errors import UrlRefused

RESERVED = [0, 22, 80, 442, 444, 1023, 2049, 2375, 2376, 3306, 3389, 5432, 5672, 6379, 9200, 11211]
REFUSED = {
    "url_not_https": ["ftp://a.test/", "file:///etc/passwd", "javascript:alert(1)", "wss://a.test"],
    "url_has_credentials": ["https://u:p@a.test/", "https://u@a.test", "https://@a.test/"],
    "url_reserved_port": [f"https://a.test:{port}/" for port in [*RESERVED, 27017]]
    + ["http://a.test:25/"],
    "url_invalid": [
        *["", "a.test/x", "//a.test", "https:a.test", "https://", "https:///x", " https://a.test"],
        *["https://a.test:65536", "https://a.test:-1", "https://a.test:x", "https://a.test:1:2"],
        *["https://a.test/a b", "https://a.test/\r\nA: b", "https://a.test/\n", "https://a\0.test"],
        *["https://a.test\\@b.test", "https://a.test/\ud800", "https://a%2etest"],
        *["https://a..test", "https://.test", "https://a.test..", "https://é..test"],
        *[f"https://{'a' * 64}.test", f"https://{'é' * 64}.test", f"https://{'a.' * 127}test"],
        *["https://0177.0.0.1", "https://0x7f.0.0.1", "https://0x7f000001", "https://2130706433"],
        *["https://127.1", "https://1.2.3.256", "https://1.2.3.4.5", "https://a.0x"],
        *["https://[fe80::1%25eth0]", "https://[::1", "https://[1.2.3.4]", "https://::1"],
        *["https://a\uff0fb.test", "https://a\uff20b.test", "https://a\uff1a22"],
        "https://a.test/".ljust(2049, "x"),
    ],
}


@pytest.mark.parametrize("code", REFUSED)
def test_refused_urls(code):
    for url in REFUSED[code]:
        with pytest.raises(UrlRefused) as refusal:
            parse_url(url)
        assert refusal.value.code == code, url
        assert (refusal.value.message == "url must use https") == (code == "url_not_https")


@pytest.mark.parametrize(
    ("url", "host", "port", "origin"),
    [
        ("HTTPS://A.Test./x?token=1", "a.test", 443, "https://a.test"),
        ("https://a.test:443", "a.test", 443, "https://a.test"),
        ("https://a_b.test:1024", "a_b.test", 1024, "https://a_b.test:1024"),
        ("http://a.test:80", "a.test", 80, "http://a.test"),
        ("https://Straße.test", "xn--strae-oqa.test", 443, "https://xn--strae-oqa.test"),
        ("https://[0:0::1]:8443/", "::1", 8443, "https://[::1]:8443"),
        pytest.param(
            "https://a.test/".ljust(2048, "x"), "a.test", 443, "https://a.test", id="long"
        ),
    ],
)
def test_accepted_urls(url, host, port, origin):
    target = parse_url(url)
    assert (target.host, target.port, target.origin) == (host, port, origin)
    assert repr(target) == f"Target({origin!r})"


@pytest.mark.parametrize("host", ["127.0.0.1.", "\uff11\uff12\uff17\u30020\u30020\u3002\uff11"])
def test_disguised_literals_are_vetted_as_literals(host):
    assert parse_url(f"https://{host}/").fixed_addresses == ("127.0.0.1",)


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("", "/"),
        ("?a=1", "/?a=1"),
        ("//%7e/%2F/../a@b?x=%2f&y=a+b#part", "//%7e/%2F/../a@b?x=%2f&y=a+b"),
        ("/é?q=ж", "/%C3%A9?q=%D0%B6"),
    ],
)
def test_the_path_is_sent_as_given(given, sent):
    request = parse_url(f"https://a.test{given}").request(b"", b"")
    assert request.startswith(f"POST {sent} HTTP/1.1\r\n".encode())


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.text("a1.:/?#[]%@ \r\n\0é。\uff0f\u00ad\u2100", max_size=12))
def test_any_url_is_refused_or_makes_one_clean_request(text):
    for url in (f"https://{text}", f"https://a.test/{text}"):
        try:
            request = parse_url(url).request(b"", b"").decode("ascii")
        except UrlRefused:
            continue
        lines = request.split("\r\n")
        assert len(lines) == 7 and all(line.isprintable() for line in lines)
        assert (lines[0].count(" "), lines[1].count(" ")) == (2, 1)
