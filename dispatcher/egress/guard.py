"""Which addresses may be called. Pure."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address, ip_network

from dispatcher.config import Cidr, NetworkConfig
from dispatcher.egress.request import not_https
from dispatcher.errors import UrlRefused

IpAddress = IPv4Address | IPv6Address

# A table, because `is_global` differs between Python versions and passes multicast.
_NOT_PUBLIC = [
    (ip_network(cidr), reason)
    for cidr, reason in {
        "0.0.0.0/8": "unspecified",  # RFC 791
        "10.0.0.0/8": "private",  # RFC 1918
        "100.64.0.0/10": "carrier-grade NAT",  # RFC 6598
        "127.0.0.0/8": "loopback",  # RFC 1122
        "168.63.129.16/32": "cloud metadata",  # Azure's host agent
        "169.254.0.0/16": "link-local",  # RFC 3927, and most clouds' metadata
        "172.16.0.0/12": "private",  # RFC 1918
        "192.0.0.0/24": "reserved",  # RFC 6890
        "192.0.2.0/24": "documentation",  # RFC 5737
        "192.88.99.0/24": "6to4 relay",  # RFC 7526
        "192.168.0.0/16": "private",  # RFC 1918
        "198.18.0.0/15": "benchmarking",  # RFC 2544
        "198.51.100.0/24": "documentation",  # RFC 5737
        "203.0.113.0/24": "documentation",  # RFC 5737
        "224.0.0.0/3": "multicast or reserved",  # RFC 5771, RFC 1112
        "::1/128": "loopback",  # RFC 4291
        "fc00::/7": "private",  # RFC 4193
        "fe80::/10": "link-local",  # RFC 4291
        "2001::/23": "reserved",  # RFC 2928, with Teredo
        "2001:db8::/32": "documentation",  # RFC 3849
        "2002::/16": "6to4",  # RFC 3056
        "3fff::/20": "documentation",  # RFC 9637
    }.items()
]
_GLOBAL_UNICAST = IPv6Network("2000::/3")  # RFC 4291
_CARRY_IPV4 = (IPv6Network("::ffff:0:0/96"), IPv6Network("64:ff9b::/96"))  # RFC 4291, RFC 6052

_HTTP_HINT = "Plain http needs network.allow_http, and every address of the host in network.allow."


def _destination(address: IpAddress) -> IpAddress:
    """Where the packets end up, which for some IPv6 addresses is the IPv4 one inside."""
    if any(address in network for network in _CARRY_IPV4):
        return IPv4Address(address.packed[-4:])
    return address


def why_not_public(address: IpAddress) -> str | None:
    address = _destination(address)
    for network, reason in _NOT_PUBLIC:
        if address in network:
            return reason
    return None if address.version == 4 or address in _GLOBAL_UNICAST else "reserved"


def _listed(address: IpAddress, cidrs: Iterable[Cidr]) -> bool:
    return any(address in cidr.network or _destination(address) in cidr.network for cidr in cidrs)


def vet_scheme(network: NetworkConfig, tls: bool) -> None:
    if not (tls or network.allow_http):
        raise not_https(_HTTP_HINT)


def vet_addresses(
    network: NetworkConfig, addresses: Iterable[str], workspace_id: str, tls: bool
) -> None:
    """Raise UrlRefused unless this workspace may call every one of the addresses."""
    allowed = network.allow + network.allow_for.get(workspace_id, ())
    all_exempt = True
    for address in map(ip_address, addresses):
        if _listed(address, network.deny):
            raise _blocked(f"{address} is in network.deny, which wins over network.allow.")
        if _listed(address, allowed):
            continue
        if reason := why_not_public(address):
            raise _blocked(
                f"{address} is not public ({reason}). If that receiver is yours, add "
                f'"{ip_network(address)}" to network.allow, or to network.allow_for '
                "for one workspace."
            )
        all_exempt = False
    if not (tls or (network.allow_http and all_exempt)):
        raise not_https(_HTTP_HINT)


def _blocked(hint: str) -> UrlRefused:
    message = "url points to a private or blocked address; use a host on the public internet"
    return UrlRefused(message, code="url_private_address", hint=hint)
