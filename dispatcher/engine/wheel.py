"""A hashed timer wheel: one deadline for each key, set and cancelled in constant time."""

from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
_NEVER = 1 << 62


class Wheel(Generic[K]):
    def __init__(self, slots: int = 256, tick: int = 16) -> None:
        self._tick = tick
        self._slots: list[dict[K, int]] = [{} for _ in range(slots)]
        # No deadline in a slot is earlier than this, so the owner can sleep through empty turns.
        self._floors = [_NEVER] * slots
        self._deadlines: dict[K, int] = {}

    def __len__(self) -> int:
        return len(self._deadlines)

    def deadline(self, key: K) -> int | None:
        return self._deadlines.get(key)

    def set(self, key: K, deadline: int) -> None:
        self.cancel(key)
        slot = self._slot_of(deadline)
        self._deadlines[key] = self._slots[slot][key] = deadline
        self._floors[slot] = min(self._floors[slot], deadline)

    def cancel(self, key: K) -> None:
        if (deadline := self._deadlines.pop(key, None)) is not None:
            del self._slots[self._slot_of(deadline)][key]

    def next_wake(self) -> int | None:
        """A time no later than the next deadline, or None if there is none."""
        return min(self._floors) if self._deadlines else None

    def expire(self, now: int) -> list[K]:
        """Remove the keys that are due, and return them, earliest first."""
        due: list[tuple[K, int]] = []
        for slot, floor in enumerate(self._floors):
            if floor <= now:
                entries = self._slots[slot].items()
                due += [(key, at) for key, at in entries if at <= now]
                self._floors[slot] = min((at for _, at in entries if at > now), default=_NEVER)
        for key, _ in due:
            self.cancel(key)
        return [key for key, _ in sorted(due, key=lambda entry: entry[1])]

    def _slot_of(self, deadline: int) -> int:
        return deadline // self._tick % len(self._slots)
