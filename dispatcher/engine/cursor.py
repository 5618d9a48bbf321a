"""Finding the place to go on from when the outbox is not as it was left."""

from collections.abc import Callable

from msgspec import Struct

from dispatcher.errors import Unavailable
from dispatcher.model import Anchor, Row
from dispatcher.outbox import reads
from dispatcher.outbox.tail import Tail
from dispatcher.store import trail
from dispatcher.store.store import Store

MISMATCH = "outbox_mismatch"
_ROWS_A_STEP = 512


class Agreement(Struct):
    """The last row that both sides know: as it is now, and the number that it was read under."""

    row: Anchor
    read_as: int


def anchor_of(row: Row) -> Anchor:
    assert row.anchor is not None
    return row.anchor


class CursorCheck:
    """For when the cursor's token is not where it was left."""

    def __init__(self, tail: Tail, store: Store, on_step: Callable[[], None]) -> None:
        self._tail, self._store, self._on_step = tail, store, on_step
        self._cleared: object = None  # the last sight that a search put down to trimming

    async def find_agreement(
        self, cursor: Anchor, following: Anchor | None, suspicious: bool
    ) -> Agreement | None:
        """None if the cursor is good. Raises ``Unavailable`` where there is no telling.

        ``following`` is the first row past the cursor. Once ``suspicious``, a missing row is no
        longer put down to the app's own trimming.
        """
        nearest = next(map(anchor_of, await self._tail.rows_down_from(cursor.seq, 1)), None)
        if nearest is not None and _is_same(nearest, cursor):
            return None
        known = await self._store.read(trail.at_or_before, nearest.seq if nearest else 0)
        before_the_trail = nearest is not None and not known.seq
        may_be_trimmed = (
            not suspicious
            and (nearest is None or before_the_trail or _is_same(nearest, known))
            and await self._tail.query(reads.last_number_given) >= cursor.seq
        )
        sight = cursor, nearest, following
        plainly = not before_the_trail and (following is None or _is_later(following, cursor))
        if may_be_trimmed and (plainly or sight == self._cleared):
            return None
        agreement = await self._search()
        if agreement is not None:
            trimmed = may_be_trimmed and agreement.row.seq == agreement.read_as
        else:
            trimmed = may_be_trimmed and _ages_fit(cursor, nearest, following)
        if trimmed:
            self._cleared = sight
            return None
        if agreement is None:
            raise _cannot_tell(f"it has no row in common with those read, up to {cursor.seq}")
        return agreement

    async def _search(self) -> Agreement | None:
        """Walk down from the newest row to the first that was read before."""
        oldest = await self._store.read(trail.first)
        agreement: Agreement | None = None
        stranger: Anchor | None = None
        async with self._store.side_reader() as side:
            await side.call(trail.index_identities)
            seq = 2**63 - 1
            while page := await self._tail.rows_down_from(seq, _ROWS_A_STEP):
                self._on_step()
                rows = [anchor_of(row) for row in page]
                known = await side.call(trail.find, [row.identity for row in rows])
                for row in rows:
                    read_as = known.get(row.identity)
                    if agreement is None:
                        agreement = None if read_as is None else Agreement(row, read_as)
                        if agreement is not None and read_as == row.seq:
                            return agreement
                        continue
                    # Renumbered: walk on, to be sure that no unread row was put among the read
                    # ones. Only rows from before the trail may be unknown, and they come first.
                    if read_as is None:
                        stranger = row
                    else:
                        agreement.read_as = max(agreement.read_as, read_as)
                    if stranger and (read_as is not None or _is_later(stranger, oldest)):
                        raise _cannot_tell(f"row {stranger.seq} is unread, yet comes before others")
                seq = rows[-1].seq - 1
        return agreement


def _is_same(row: Anchor, other: Anchor) -> bool:
    return (row.seq, row.identity) == (other.seq, other.identity)


def _is_later(row: Anchor, than: Anchor) -> bool:
    return than.created_at is not None and (row.created_at or 0) > than.created_at


def _ages_fit(cursor: Anchor, nearest: Anchor | None, following: Anchor | None) -> bool:
    """Whether the rows on either side of a deleted cursor can have been its neighbours."""
    if nearest is not None and _is_later(nearest, cursor):
        return False
    return following is None or following.seq == cursor.seq + 1 or not _is_later(cursor, following)


def _cannot_tell(why: str) -> Unavailable:
    return Unavailable(
        f"the outbox was restored or replaced, and intake has stopped: {why}",
        code=MISMATCH,
        hint="Put the right database back. Or pause the endpoints whose workspace ids may now be "
        "another customer's, and say where to go on with `dispatcher outbox resume`.",
    )
