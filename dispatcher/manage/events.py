"""Finding events, and saying why each did or did not reach an endpoint."""

import msgspec

from dispatcher.clock import format_time
from dispatcher.engine.engine import Engine
from dispatcher.engine.lane import Lane
from dispatcher.engine.matching import subscription
from dispatcher.errors import NotFound, Unavailable
from dispatcher.manage import requests, views
from dispatcher.manage.access import Caller
from dispatcher.manage.deliveries import Deliveries, number_of
from dispatcher.model import DELIVERED, FAILED, Row
from dispatcher.outbox import reads
from dispatcher.store import events, history
from dispatcher.store.history import DeliveryRecord, EventFilter, EventRecord

_UNREAD = "unread-"  # with its seq, the id of a row that intake has not reached
_UNREAD_ROWS_SEARCHED = 512
_LOST = "a restore of the app's database took this event away, so no replay sends it"
_NOT_SENT: dict[views.Outcome, str] = {
    "created_later": "the endpoint was created after this event; a replay sends it if it matches",
    "not_subscribed": "the endpoint was not subscribed to this type",
    "filtered": "the event did not pass the endpoint's filter",
    "pruned": "its delivery ended more than one retention ago, and is no longer kept",
}


class Events:
    def __init__(self, engine: Engine, deliveries: Deliveries) -> None:
        self._engine, self._store, self._deliveries = engine, engine.store, deliveries

    async def find(self, caller: Caller, query: requests.EventQuery) -> views.EventPage:
        wanted = EventFilter(
            workspace_id=caller.scope(query.workspace_id),
            id=query.event_id,
            type=query.type,
            rejected=None if query.status is None else query.status == "rejected",
            since=requests.time_of("since", query.since),
            until=requests.time_of("until", query.until),
            contains=query.contains,
            hide_lost=not caller.is_operator,
        )
        # The outbox first, so that a row taken in meanwhile shows twice rather than not at all.
        rows, behind = await self._unread_rows() if query.cursor is None else ([], False)
        found = await self._store.read(history.find_events, wanted, query.position(2), query.limit)
        # A replaced outbox gives out the same numbers again, so a seq alone names no row.
        stored = {(record.seq, record.id) for record in found.rows}
        rows = [row for row in rows if (_seq(row), row.event.id) not in stored]
        unread = [row for row in rows if self._may_show(caller, row) and _matches(row, wanted)]
        return views.EventPage(
            items=list(map(_view, found.rows)),
            next=views.cursor_of(found.next),
            unread=[self._unread_view(caller, row) for row in unread[: query.limit]],
            intake_behind=behind,
        )

    async def get(self, caller: Caller, id: str) -> views.EventDetail:
        if id.startswith(_UNREAD):
            return await self._get_unread(caller, number_of(id.removeprefix(_UNREAD)))
        key = number_of(id)
        found, payload, deliveries = await self._store.read(
            lambda db: (
                history.events(db, [key]),
                events.payload(db, key),
                history.deliveries_of_event(db, key),
            )
        )
        if not found or payload is None or not _may_see(caller, found[0]):
            raise NotFound("no such event")
        (record,), view = found, _view(found[0])
        outcomes = [] if record.rejection else await self._outcomes(caller, record, deliveries)
        if not record.rejection and not outcomes:
            view.reason = view.reason or "the workspace has no endpoint"
        return _detail(view, *payload, outcomes)

    async def _outcomes(
        self, caller: Caller, record: EventRecord, deliveries: list[DeliveryRecord]
    ) -> list[views.EndpointOutcome]:
        latest = {each.endpoint: each for each in deliveries}
        # What has arrived has arrived, whatever becomes of its replay.
        latest |= {each.endpoint: each for each in deliveries if each.state == DELIVERED}
        skipped = msgspec.json.decode(record.skipped or "{}")
        reasons: dict[int, views.Outcome] = {k: why for why, keys in skipped.items() for k in keys}
        outcomes = []
        lanes = self._engine.directory.lanes_of(record.workspace_id)
        for lane in list(filter(caller.sees_lane, lanes)):
            endpoint = lane.endpoint
            if delivery := latest.get(endpoint.key):
                outcome, reason = await self._outcome_of(lane, delivery)
            elif record.is_test:
                continue
            else:
                later = record.key <= endpoint.after_event
                outcome = reasons.get(endpoint.key, "created_later" if later else "pruned")
                reason = _LOST if record.lost and later else _NOT_SENT[outcome]
            outcomes.append(
                views.EndpointOutcome(
                    webhook_id=endpoint.id,
                    url=endpoint.url,
                    outcome=outcome,
                    reason=reason,
                    delivery_id=str(delivery.id) if delivery else None,
                )
            )
        return outcomes

    async def _outcome_of(self, lane: Lane, record: DeliveryRecord) -> tuple[views.Outcome, str]:
        (view,) = await self._deliveries.describe(lane, [record])
        if record.state == DELIVERED:
            return "delivered", f"delivered at {view.delivered_at}"
        answer = record.error and f"attempt {record.attempts} failed: {record.error}"
        if record.excerpt:
            answer = f"{answer} ({record.excerpt[:200]})"
        if record.expired:
            return "expired", "; ".join(filter(None, (view.error, answer)))
        wait = view.waiting_for
        if view.next_attempt_at:
            wait = f"{wait}, at {view.next_attempt_at}"
        reason = "; ".join(filter(None, (answer, wait)))
        if record.state != FAILED and lane.standing.status != "active":
            return "held", reason
        if (record.error_code or "").startswith("url_"):
            return "refused", reason
        return "failed" if record.state == FAILED else "waiting", reason

    async def _unread_rows(self) -> tuple[list[Row], bool]:
        engine = self._engine
        cursor = engine.intake.cursor.seq
        try:
            newest = await engine.tail.query(reads.last_number_given)
            count = _UNREAD_ROWS_SEARCHED if engine.intake.mismatched else newest - cursor
            if count <= 0:
                return [], False
            rows = await engine.tail.rows_down_from(newest, min(count, _UNREAD_ROWS_SEARCHED))
        except Unavailable:
            return [], True
        rows = [row for row in rows if engine.intake.mismatched or _seq(row) > cursor]
        return rows, bool(rows)

    async def _get_unread(self, caller: Caller, seq: int) -> views.EventDetail:
        intake = self._engine.intake
        for row in await self._engine.tail.rows_down_from(seq, 1):
            if _seq(row) == seq and self._may_show(caller, row):
                if seq <= intake.cursor.seq and not intake.mismatched:
                    raise NotFound("this row has been read since; list the events again")
                return _detail(self._unread_view(caller, row), row.event.data, row.event.meta, [])
        raise NotFound("no such event")

    def _may_show(self, caller: Caller, row: Row) -> bool:
        """Not to a session while the rows may be those of another database's customers."""
        erased = self._engine.directory.is_erased(row)
        trusted = caller.is_operator or not self._engine.intake.mismatched
        return caller.sees(row.event.workspace_id) and trusted and not erased

    def _unread_view(self, caller: Caller, row: Row) -> views.Event:
        event, problem = row.event, self._engine.problems().get("outbox")
        cause = f": {problem.message}" if problem and caller.is_operator else ""
        return views.Event(
            id=f"{_UNREAD}{_seq(row)}",
            event_id=event.id,
            workspace_id=event.workspace_id,
            type=event.type,
            status="unread",
            reason=f"it is in the outbox, and has not been read yet{cause}",
            test=False,
            occurred_at=format_time(event.occurred_at),
            created_at=format_time(event.created_at),
            deliver_at=views.time_or_none(row.deliver_at),
        )


def _may_see(caller: Caller, record: EventRecord) -> bool:
    return caller.is_operator or (caller.sees(record.workspace_id) and not record.lost)


def _seq(row: Row) -> int:
    return row.anchor.seq if row.anchor else 0


def _matches(row: Row, wanted: EventFilter) -> bool:
    event = row.event
    return (
        wanted.rejected is None
        and wanted.workspace_id in (None, event.workspace_id)
        and wanted.id in (None, event.id)
        and (wanted.type is None or subscription((wanted.type,))(event.type))
        and (wanted.since or 0)
        <= event.created_at
        < (1 << 62 if wanted.until is None else wanted.until)
        and (wanted.contains or "").encode() in event.data
    )


def _view(record: EventRecord) -> views.Event:
    return views.Event(
        id=str(record.key),
        event_id=record.id,
        workspace_id=record.workspace_id,
        type=record.type,
        status="rejected" if record.rejection else "accepted",
        reason=record.rejection or (_LOST if record.lost else None),
        test=record.is_test,
        lost=record.lost,
        occurred_at=format_time(record.occurred_at),
        created_at=format_time(record.created_at),
        deliver_at=views.time_or_none(record.deliver_at),
    )


def _detail(
    view: views.Event, data: bytes, meta: str | None, outcomes: list[views.EndpointOutcome]
) -> views.EventDetail:
    text = data.decode(errors="replace")
    return views.EventDetail(
        **msgspec.structs.asdict(view), data=text, meta=meta, endpoints=outcomes
    )
