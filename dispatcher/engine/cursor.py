"""Finding the place to go on from when the outbox is not as it was left."""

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


async def find_agreement(
    tail: Tail, store: Store, cursor: Anchor, following: Row | None, suspicious: bool
) -> Agreement | None:
    """None if the cursor is good. Raises ``Unavailable`` where there is no telling.

    ``following`` is the first row past the cursor. Once ``suspicious``, a missing row is no longer
    put down to the app's own trimming.
    """
    nearest = next(map(anchor_of, await tail.rows_down_from(cursor.seq, 1)), None)
    if nearest is not None and (nearest.seq, nearest.identity) == (cursor.seq, cursor.identity):
        return None
    trimmed = not suspicious and await _looks_trimmed(tail, store, cursor, nearest)
    if trimmed and (following is None or _is_later(anchor_of(following), cursor)):
        return None
    agreement = await _search(tail, store)
    if trimmed and (agreement is None or agreement.row.seq == agreement.read_as):
        return None
    if agreement is None:
        raise _cannot_tell(f"it has no row in common with those read so far, up to {cursor.seq}")
    return agreement


async def _looks_trimmed(tail: Tail, store: Store, cursor: Anchor, nearest: Anchor | None) -> bool:
    """The cursor's row is gone, but its number was given out and what is below it is unchanged."""
    if await tail.query(reads.last_number_given) < cursor.seq:
        return False
    if nearest is None:
        return True
    known = await store.read(trail.at_or_before, nearest.seq)
    return known.seq == 0 or (known.seq, known.identity) == (nearest.seq, nearest.identity)


def _is_later(row: Anchor, than: Anchor) -> bool:
    return None not in (row.created_at, than.created_at) and (
        (row.created_at or 0) > (than.created_at or 0)
    )


async def _search(tail: Tail, store: Store) -> Agreement | None:
    """Walk down from the newest row to the first that was read before."""
    oldest = await store.read(trail.first)
    agreement, seq = None, 2**63 - 1
    async with store.side_reader() as side:
        await side.call(trail.index_identities)
        while rows := [anchor_of(row) for row in await tail.rows_down_from(seq, _ROWS_A_STEP)]:
            known = await side.call(trail.find, [row.identity for row in rows])
            for row in rows:
                read_as = known.get(row.identity)
                if agreement is None and read_as is not None:
                    agreement = Agreement(row, read_as)
                    if read_as == row.seq:
                        return agreement
                # Renumbered: walk on, to be sure that no unread row was put among the read ones.
                elif agreement is not None and read_as is None and _is_later(row, oldest):
                    raise _cannot_tell(f"row {row.seq} is unread, yet comes before rows that were")
            seq = rows[-1].seq - 1
    return agreement


def _cannot_tell(why: str) -> Unavailable:
    return Unavailable(
        f"the outbox was restored or replaced, and intake has stopped: {why}",
        code=MISMATCH,
        hint="Put the right database back, or say where to go on with `dispatcher outbox resume`.",
    )
