"""Signs that the app may have committed. None of them opens a database file."""

import asyncio
import os
import sys
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

_EVENTS_A_DRAIN = 256  # an app in a long write makes them as fast as they are read


class Stamp(NamedTuple):
    inode: int
    size: int
    modified: int


class Signature(NamedTuple):
    """An empty WAL counts as none, since an app makes one just by connecting."""

    database: Stamp | None
    wal: Stamp | None


class Hints:
    """Wakes on writes to the WAL where inotify is to be had, and tells changes by ``stat``."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._wal = Path(f"{database}-wal")
        self._inotify = None
        self.instant = False
        if sys.platform == "linux":
            from asyncinotify import Inotify

            with suppress(OSError):  # out of inotify instances: the poll carries on alone
                self._inotify = Inotify(sync_timeout=0)

    def watch(self) -> None:
        """Follow the WAL that is there now. The app's last connection removes it as it closes."""
        self._wal = Path(f"{os.path.realpath(self._database)}-wal")
        self.instant = False
        if self._inotify is not None:
            from asyncinotify import Mask

            with suppress(OSError):
                self._inotify.add_watch(self._wal.parent, Mask.CREATE | Mask.MOVED_TO)
                with suppress(FileNotFoundError):
                    self._inotify.add_watch(self._wal, Mask.MODIFY)
                self.instant = True

    def signature(self) -> Signature:
        wal = _stamp(self._wal)
        return Signature(_stamp(self._database), wal if wal and wal.size else None)

    def wal_inode(self) -> int | None:
        wal = _stamp(self._wal)
        return wal.inode if wal else None

    def drain(self) -> bool:
        """Forget the hints so far, and say whether any was about the database."""
        if self._inotify is None:
            return False
        names = {event.name for event in islice(self._inotify, _EVENTS_A_DRAIN)}
        return any(name is None or self._wal.name.startswith(name.name) for name in names)

    async def wait(self, seconds: float) -> None:
        """Until there is something to drain, or the time is up."""
        loop = asyncio.get_running_loop()
        woken: asyncio.Future[None] = loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        timer = loop.call_later(seconds, wake)
        if self._inotify is not None:
            loop.add_reader(self._inotify.fd, wake)
        try:
            await woken
        finally:
            timer.cancel()
            if self._inotify is not None:
                loop.remove_reader(self._inotify.fd)

    def close(self) -> None:
        if self._inotify is not None:
            self._inotify.close()


def _stamp(path: Path) -> Stamp | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return Stamp(found.st_ino, found.st_size, found.st_mtime_ns)
