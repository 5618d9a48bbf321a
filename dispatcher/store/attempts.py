"""Recording attempts, and what they do to their deliveries and to the rates."""

from collections.abc import Sequence

from msgspec.structs import astuple

from dispatcher.model import AUTOMATIC, DELIVERED, RESEND, Attempt
from dispatcher.store.sql import Db, as_json, from_json, insert_many, one

Spend = tuple[int, int, str]  # the time, the endpoint, and the digest of its workspace

_ATTEMPTS = f"attempts ({', '.join(Attempt.__struct_fields__)})"

# A delivery that expired during its attempt stays failed, unless the attempt succeeded.
_APPLIES = f"(a.outcome = {DELIVERED} OR (a.outcome IS NOT NULL AND d.state < 4))"
_APPLY = f"""
UPDATE OR FAIL deliveries AS d SET
  state = iif({_APPLIES}, a.outcome, d.state),
  ended_at = iif({_APPLIES} AND a.outcome >= 4, :now, d.ended_at),
  due_at = coalesce(a.retry_at, d.due_at),
  delivered_at = coalesce(
    d.delivered_at, iif(a.outcome = {DELIVERED}, a.started_at + a.duration, NULL)),
  attempts = a.number,
  tries = d.tries + (a.kind = {AUTOMATIC}),
  last_attempt = a.id
FROM attempts AS a WHERE a.id >= :first AND d.id = a.delivery
"""


def record(db: Db, attempts: Sequence[Attempt], now: int) -> None:
    """Store the attempts, of which no two share a delivery."""
    if not attempts:
        return
    first = insert_many(db, _ATTEMPTS, [astuple(each) for each in attempts])
    if db.execute(_APPLY, {"first": first, "now": now}).rowcount < len(attempts):
        db.execute(
            """DELETE FROM attempts WHERE id >= ?
               AND NOT EXISTS (SELECT 1 FROM deliveries WHERE id = attempts.delivery)""",
            (first,),
        )
    resent = [(each.delivery,) for each in attempts if each.kind == RESEND]
    if resent:
        db.executemany("UPDATE deliveries SET resend = 0 WHERE id = ?", resent)


def record_missing(db: Db, successes: Sequence[Attempt], now: int) -> list[Attempt]:
    """Store those of the successes that a crash kept from being stored, and return them."""
    listing = one(
        db,
        """SELECT json_group_array(json_array(id, endpoint, attempts)) FROM deliveries
           WHERE id IN (SELECT value FROM json_each(?))""",
        (as_json([each.delivery for each in successes]),),
    )
    made = {(id, endpoint): count for id, endpoint, count in from_json(listing)}
    missing = {
        each.delivery: each
        for each in successes
        if made.get((each.delivery, each.endpoint), each.number) < each.number
    }
    record(db, list(missing.values()), now)
    return list(missing.values())


def spend_rates(db: Db, spends: Sequence[Spend], forget_before: int) -> None:
    db.execute("DELETE FROM rate_spends WHERE at < ?", (forget_before,))
    insert_many(db, "rate_spends", spends)


def rate_spends(db: Db, since: int) -> list[Spend]:
    query = "SELECT at, endpoint, workspace FROM rate_spends WHERE at > ? ORDER BY at"
    return db.execute(query, (since,)).fetchall()
