"""Syncing the WAL a little at a time, off the writer's thread.

Left to the next checkpoint, many megabytes would go to disk at once, and stall both deliveries
and the app's own commits. Nothing relies on this for durability.
"""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

_INTERVAL = 0.1


class Writeback:
    def __init__(self, database: Path) -> None:
        self._wal = f"{os.path.realpath(database)}-wal"
        self._task: asyncio.Task[None] | None = None

    def soon(self) -> None:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())

    async def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self) -> None:
        await asyncio.sleep(_INTERVAL)
        await asyncio.to_thread(self._sync)

    def _sync(self) -> None:
        # SQLite keeps no lock on the WAL itself, so closing it drops none. It reports any fault.
        with suppress(OSError), open(self._wal, "rb", buffering=0) as wal:
            os.fsync(wal.fileno())
