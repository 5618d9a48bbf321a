"""What an action leaves for the page that it redirects to, so that a reload repeats nothing."""

from typing import Generic, Literal, TypeVar

from msgspec import Struct

from dispatcher.clock import Clock
from dispatcher.manage import views

T = TypeVar("T")

_KEPT_FOR = 120_000
_MOST_KEPT = 10_000


class Note(Struct, frozen=True):
    text: str = ""
    tone: Literal["good", "bad", "info"] = "good"
    warnings: list[str] = []
    secret: str | None = None
    test: views.DeliveryDetail | None = None


class Shelf(Generic[T]):
    """Holds values for two minutes, in memory alone."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._held: dict[str, tuple[int, T]] = {}

    def put(self, key: str, value: T) -> None:
        self._sweep()
        self._held[key] = (self._clock.monotonic() + _KEPT_FOR, value)

    def take(self, key: str) -> T | None:
        self._sweep()
        return self._held.pop(key, (0, None))[1]

    def _sweep(self) -> None:
        while self._held:
            oldest, (until, _) = next(iter(self._held.items()))
            if until > self._clock.monotonic() and len(self._held) < _MOST_KEPT:
                return
            del self._held[oldest]
