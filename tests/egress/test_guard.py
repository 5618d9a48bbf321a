"""Classification alone: nothing here opens a socket."""

from ipaddress import ip_address, ip_network

import pytest

from dispatcher.config import NetworkConfig, convert_settings
from dispatcher.egress.guard import vet_addresses, why_not_public
from dispatcher.errors import UrlRefused

BLOCKED_V4 = """0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16
172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15
198.51.100.0/24 203.0.113.0/24 224.0.0.0/3"""
BLOCKED_V6 = "2001::/23 2001:db8::/32 2002::/16 3fff::/20"
PUBLIC = "93.184.215.14"


def forms(address):
    if address.version == 6:
        return [address]
    return [address, ip_address(f"::ffff:{address}"), ip_address(f"64:ff9b::{address}")]


@pytest.mark.parametrize("cidr", [*BLOCKED_V4.split(), *BLOCKED_V6.split()])
def test_each_range_ends_exactly_at_its_edges(cidr):
    first, last = ip_network(cidr)[0], ip_network(cidr)[-1]
    assert all(map(why_not_public, forms(first) + forms(last)))
    for outside in {int(first) - 1, int(last) + 1} - {-1, 2**32}:
        assert not any(map(why_not_public, forms(ip_address(outside))))


def test_ipv6_outside_global_unicast_is_refused():
    ones = ":ffff" * 7
    refused = f":: ::1 ::127.0.0.1 ::{PUBLIC} ::ffff:0:{PUBLIC} 64:ff9b:1::{PUBLIC} 100:: fc00::"
    refused += f" fd00:ec2::254 fe80::1 fec0::1 ff02::1 ff0e::1 1fff{ones} 4000::"
    assert [text for text in refused.split() if not why_not_public(ip_address(text))] == []
    assert not why_not_public(ip_address("2000::"))
    assert not why_not_public(ip_address(f"3fff{ones}"))


def verdict(*addresses, workspace="acme", tls=True, **settings):
    try:
        vet_addresses(convert_settings(settings, NetworkConfig), addresses, workspace, tls)
    except UrlRefused as refusal:
        return refusal
    return None


def test_one_private_address_refuses_the_host_and_only_the_hint_names_it():
    assert verdict(PUBLIC) is None
    refusal = verdict(PUBLIC, "10.1.2.3")
    assert refusal.code == "url_private_address"
    assert "10.1.2.3" not in refusal.message
    assert "10.1.2.3" in refusal.hint and "network.allow" in refusal.hint


def test_one_cidr_admits_that_range_alone():
    allow = ["10.1.0.0/16"]
    assert verdict("10.1.0.0", "10.1.255.255", "::ffff:10.1.0.1", allow=allow) is None
    assert all(verdict(other, allow=allow) for other in ("10.0.255.255", "10.2.0.0", "::1"))


def test_allow_for_serves_one_workspace():
    allow_for = {"_operator": ["10.0.0.1/32"]}
    assert verdict("10.0.0.1", workspace="_operator", allow_for=allow_for) is None
    assert verdict("10.0.0.1", allow_for=allow_for)


def test_deny_wins_in_every_form_of_the_address():
    for form in forms(ip_address(PUBLIC)):
        refusal = verdict(str(form), allow=["0.0.0.0/0", "::/0"], deny=[f"{PUBLIC}/32"])
        assert "network.deny" in refusal.hint


def test_plain_http_needs_the_setting_and_every_address_exempt():
    plain = {"tls": False, "allow": ["10.0.0.1/32"]}
    assert verdict("10.0.0.1", allow_http=True, **plain) is None
    assert verdict("10.0.0.1", **plain).code == "url_not_https"
    assert verdict("10.0.0.1", PUBLIC, allow_http=True, **plain).code == "url_not_https"
    assert verdict("10.0.0.2", allow_http=True, **plain).code == "url_private_address"
