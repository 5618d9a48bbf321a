import pytest

from dispatcher.wire import check_header


def test_good_headers():
    for name, value in [("Authorization", "Bearer a b"), ("User-Agent", "x/1"), ("x_y.z", "1")]:
        assert check_header(name, value) is None


def test_bad_headers_are_refused_without_quoting_the_value():
    names = ["", "A: hush", "A B", "A\n", "é", "a" * 129, "HOST", "content-length", "Content-Type"]
    names += ["Transfer-Encoding", "Connection", "Expect", "Upgrade", "TE", "Proxy-Authorization"]
    values = ["hush\r\nB: c", "hush\n", "hush\0", "hush\x7f", "hushé", " hush", "hush" * 2001]
    for name, value in [(name, "hush") for name in names] + [("A", value) for value in values]:
        with pytest.raises(ValueError) as error:
            check_header(name, value)
        assert "hush" not in str(error.value)
