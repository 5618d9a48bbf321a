"""Successes that the store does not hold yet.

A commit can wait behind a checkpoint or a slow disk for a long time. Each 2xx is therefore noted at
once in this small file, unsynced, so that a crash of the process does not repeat the delivery.
"""

import mmap
import struct
from operator import attrgetter
from pathlib import Path

from dispatcher.errors import Unavailable
from dispatcher.model import DELIVERED, Attempt

CAPACITY = 16384  # a ring: the sender stops before it would overwrite an unstored one
_NOTED = attrgetter("delivery", "endpoint", "number", "kind", "started_at", "duration", "status")
_RECEIPT = struct.Struct("<8q")  # those, then the run: written last, it shows that they are whole
_FILE_SIZE = CAPACITY * _RECEIPT.size


def bare_success(
    delivery: int, endpoint: int, number: int, kind: int, at: int, duration: int, status: int
) -> Attempt:
    known = delivery, endpoint, number, kind, at, duration, status
    return Attempt(*known, "", None, None, DELIVERED, None)


class Receipts:
    """Mapped into memory, since a system call for each would hand the GIL to another thread."""

    def __init__(self, path: Path) -> None:
        try:
            path.touch(mode=0o600)
            with path.open("r+b") as file:
                # Written whole, since on a full disk a hole in a map would kill the process.
                content = file.read(_FILE_SIZE).ljust(_FILE_SIZE, b"\0")
                file.seek(0)
                file.write(content)
                file.flush()
                self._ring = mmap.mmap(file.fileno(), _FILE_SIZE)
        except OSError as error:
            raise Unavailable(
                f"cannot use {path}: {error.strerror}",
                code="state_unwritable",
                hint="Free some disk space, and check the file's permissions.",
            ) from None
        self._run = self._at = 0

    def left_by(self, run: int) -> list[Attempt]:
        """The receipts of one run. Those of another may be about another ``state.db``."""
        all_noted = _RECEIPT.iter_unpack(self._ring)
        found = [bare_success(*noted[:-1]) for noted in all_noted if noted[-1] == run != 0]
        return sorted(found, key=lambda each: each.number)

    def begin(self, run: int) -> None:
        self._run = run

    def add(self, success: Attempt) -> None:
        _RECEIPT.pack_into(self._ring, self._at, *_NOTED(success), self._run)
        self._at = (self._at + _RECEIPT.size) % _FILE_SIZE

    def close(self) -> None:
        self._ring.close()
