"""Successes that the store does not hold yet.

A commit can wait behind a checkpoint or a slow disk for a long time. Each 2xx is therefore noted at
once in this small file, unsynced, so that a crash of the process does not repeat the delivery.
"""

import os
import struct
from operator import attrgetter
from pathlib import Path

from dispatcher.model import DELIVERED, Attempt

CAPACITY = 16384  # a ring: the sender stops before it would overwrite an unstored one
_NOTED = attrgetter("delivery", "endpoint", "number", "kind", "started_at", "duration", "status")
_RECEIPT = struct.Struct("<8q")  # the run, then those; 64 bytes, so that none spans two pages
_FILE_SIZE = CAPACITY * _RECEIPT.size


def bare_success(
    delivery: int, endpoint: int, number: int, kind: int, at: int, duration: int, status: int
) -> Attempt:
    known = delivery, endpoint, number, kind, at, duration, status
    return Attempt(*known, "", None, None, DELIVERED, None)


class Receipts:
    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._run = self._at = 0

    def left_by(self, run: int) -> list[Attempt]:
        """The receipts of one run. Those of another may be about another ``state.db``."""
        content = os.pread(self._file, _FILE_SIZE, 0)
        whole = content[: len(content) - len(content) % _RECEIPT.size]
        found = [
            bare_success(*noted) for of, *noted in _RECEIPT.iter_unpack(whole) if of == run != 0
        ]
        return sorted(found, key=lambda each: each.number)

    def begin(self, run: int) -> None:
        self._run = run

    def add(self, success: Attempt) -> None:
        try:
            os.pwrite(self._file, _RECEIPT.pack(self._run, *_NOTED(success)), self._at)
        except OSError:
            return  # a full disk, which the store's own write is about to report
        self._at = (self._at + _RECEIPT.size) % _FILE_SIZE

    def close(self) -> None:
        os.close(self._file)
