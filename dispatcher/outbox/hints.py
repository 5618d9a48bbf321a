"""Signs that the app may have committed. None of them opens a database file."""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path

Signature = tuple[tuple[int, int, int] | None, ...]


class Hints:
    """Wakes on writes to the WAL where inotify is to be had, and tells changes by ``stat``."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._inotify = None
        if sys.platform == "linux":
            from asyncinotify import Inotify

            with suppress(OSError):  # out of inotify instances: the poll carries on alone
                self._inotify = Inotify(sync_timeout=0)

    @property
    def instant(self) -> bool:
        return self._inotify is not None

    def _files(self) -> tuple[str, str]:
        real = os.path.realpath(self._database)
        return real, f"{real}-wal"

    def watch(self) -> None:
        """Follow the WAL that is there now. The app removes it when it stops."""
        if self._inotify is not None:
            from asyncinotify import Mask

            wal = Path(self._files()[1])
            with suppress(OSError):
                self._inotify.add_watch(wal.parent, Mask.CREATE | Mask.MOVED_TO)
                self._inotify.add_watch(wal, Mask.MODIFY)

    def signature(self) -> Signature:
        return tuple(map(_stat, self._files()))

    def drain(self) -> bool:
        """Forget the hints so far, and say whether there were any."""
        return self._inotify is not None and bool(list(self._inotify))

    async def wait(self, seconds: float) -> bool:
        loop = asyncio.get_running_loop()
        woken: asyncio.Future[bool] = loop.create_future()

        def wake(hinted: bool) -> None:
            if not woken.done():
                woken.set_result(hinted)

        timer = loop.call_later(seconds, wake, False)
        if self._inotify is not None:
            loop.add_reader(self._inotify.fd, wake, True)
        try:
            return await woken
        finally:
            timer.cancel()
            if self._inotify is not None:
                loop.remove_reader(self._inotify.fd)

    def close(self) -> None:
        if self._inotify is not None:
            self._inotify.close()


def _stat(path: str) -> tuple[int, int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns
