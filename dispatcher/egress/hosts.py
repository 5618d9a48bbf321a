"""The hosts file, where operators name private receivers."""

import ipaddress
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

HOSTS_FILE = Path("/etc/hosts")


def listed_addresses(host: str) -> tuple[str, ...]:
    try:
        status = HOSTS_FILE.stat()
        return _read(HOSTS_FILE, (status.st_ino, status.st_mtime_ns, status.st_size)).get(host, ())
    except OSError:
        return ()


@lru_cache(maxsize=1)
def _read(path: Path, version: object) -> dict[str, tuple[str, ...]]:
    table: dict[str, tuple[str, ...]] = {}
    for line in path.read_text(encoding="utf-8-sig", errors="replace").lower().splitlines():
        with suppress(ValueError):
            text, *names = line.partition("#")[0].split()
            address = str(ipaddress.ip_address(text))
            for name in names:
                table[name] = (*table.get(name, ()), address)
    return table
