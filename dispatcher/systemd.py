"""Telling systemd that the daemon is ready, alive or stopping. See sd_notify(3)."""

import asyncio
import os
import socket
from collections.abc import Callable

import structlog

log = structlog.get_logger()


def notify(message: str) -> None:
    """Does nothing outside a unit."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):  # the abstract namespace
        address = f"\0{address[1:]}"
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(message.encode(), socket.MSG_DONTWAIT, address)
    except OSError as error:
        log.warning("cannot notify systemd", error=error.strerror)


async def feed_watchdog(stalled_part: Callable[[], str | None]) -> None:
    """Only a stall goes unfed: a restart would not cure a full disk or a missing outbox."""
    microseconds, own_pid = os.environ.get("WATCHDOG_USEC", ""), str(os.getpid())
    if not microseconds.isdecimal() or os.environ.get("WATCHDOG_PID", own_pid) != own_pid:
        return
    while interval := int(microseconds) / 4e6:
        if stalled_part() is None:
            notify("WATCHDOG=1")
        await asyncio.sleep(interval)
