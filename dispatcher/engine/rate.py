"""At most so many in any minute."""

from collections import deque

MINUTE = 60_000


class Rate:
    __slots__ = ("_spent", "limit")

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._spent: deque[int] = deque()

    def left(self, now: int) -> int:
        while self._spent and self._spent[0] <= now - MINUTE:
            self._spent.popleft()
        return self.limit - len(self._spent)

    def opens_at(self, now: int) -> int:
        return now if self.left(now) > 0 else self._spent[-self.limit] + MINUTE

    def spend(self, now: int) -> None:
        self._spent.append(now)


def with_limit(rate: Rate | None, limit: int | None) -> Rate | None:
    """The rate under a new limit, still counting what it has spent."""
    if limit is None:
        return None
    rate = rate or Rate(limit)
    rate.limit = limit
    return rate
