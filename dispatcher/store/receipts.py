"""Successes that the store does not hold yet.

A commit can wait behind a checkpoint or a slow disk for a long time. Each 2xx is therefore noted at
once in this small file, unsynced, so that a crash of the process does not repeat the delivery.
"""

import os
import struct
from pathlib import Path

from dispatcher.model import DELIVERED, Attempt

CAPACITY = 8192  # a ring: the sender stops before it would overwrite an unstored one
# run, delivery, endpoint, number, kind, started_at, duration, status; 64 bytes, so none spans pages
_RECEIPT = struct.Struct("<8q")


class Receipts:
    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._run = self._count = 0

    def left_by(self, run: int) -> list[Attempt]:
        """The receipts of one run. Those of another may be about another ``state.db``."""
        content = os.pread(self._file, CAPACITY * _RECEIPT.size, 0)
        whole = content[: len(content) - len(content) % _RECEIPT.size]
        found = []
        for of, delivery, endpoint, number, kind, at, duration, status in _RECEIPT.iter_unpack(
            whole
        ):
            if of == run and delivery:
                known = delivery, endpoint, number, kind, at, duration, status
                found.append(Attempt(*known, "", None, None, DELIVERED, None))
        return sorted(found, key=lambda each: each.number)

    def begin(self, run: int) -> None:
        self._run = run

    def add(self, success: Attempt) -> None:
        receipt = _RECEIPT.pack(
            self._run,
            success.delivery,
            success.endpoint,
            success.number,
            success.kind,
            success.started_at,
            success.duration,
            success.status,
        )
        try:
            os.pwrite(self._file, receipt, self._count % CAPACITY * _RECEIPT.size)
        except OSError:
            return  # a full disk, which the store's own write is about to report
        self._count += 1

    def clear(self) -> None:
        os.ftruncate(self._file, 0)

    def close(self) -> None:
        os.close(self._file)
