"""The demo's story. Each claim in it is checked against what the receiver or the daemon saw."""

import queue
import shlex
import time
from collections.abc import Callable
from itertools import count
from typing import TypeVar

from dispatcher.cli.client import Json, route
from dispatcher.cli.demo.app import App, Change, changes
from dispatcher.cli.demo.installation import PATIENCE, Installation
from dispatcher.cli.demo.narrator import Narrator, Tally
from dispatcher.cli.demo.receiver import Receiver

T = TypeVar("T")

_ENDPOINTS: tuple[tuple[str, str, str, list[str]], ...] = (
    ("acme", "/legacy", "Old reporting service", ["task.archived"]),
    ("acme", "/chat", "Team chat notifications", ["task.created", "task.completed"]),
    ("acme", "/crm", "CRM sync", []),
    ("globex", "/globex", "Another customer's", []),
)
_BUSY_MOMENT = 7  # events
_LIVE_INTERVAL = 2.0
_FAIL_EVERY = 9  # events, once the tour is over


class Enough(Exception):
    """The number of deliveries asked for has been verified."""


class Tour:
    def __init__(
        self,
        app: App,
        installation: Installation,
        receiver: Receiver,
        narrator: Narrator,
        goal: int | None,
    ) -> None:
        self._app, self._installation, self._api = app, installation, installation.api
        self._receiver, self._narrator, self._goal = receiver, narrator, goal
        self.tally = Tally()
        self._changes = changes()
        self._endpoints: dict[str, str] = {}  # ids by path
        self._committed_at: dict[str, float] = {}
        self._rolled_back: set[str] = set()
        self._awaited: set[tuple[str, str]] = set()  # event id and path

    def play(self, *, stay: bool) -> None:
        self._add_endpoints()
        self._commit_and_deliver()
        self._roll_back()
        self._fail_and_retry()
        self._retire_a_receiver()
        self._narrator.step("A busy moment")
        for _ in range(_BUSY_MOMENT):
            self._commit("acme", next(self._changes))
            self._await_deliveries()
        self._open_portal(lasting=stay and self._goal is None)
        if self._goal is not None:
            self._go_on_to_goal()
        elif stay:
            self._go_on_live()

    def _add_endpoints(self) -> None:
        self._narrator.step("Two customers add endpoints, each with a secret of its own")
        for workspace, path, description, events in _ENDPOINTS:
            url = self._receiver.url + path
            wanted = {"workspaceId": workspace, "description": description, "events": events}
            added = self._api.post(route("webhooks"), {"url": url, **wanted})
            self._endpoints[path], self._receiver.secrets[path] = added["id"], added["secret"]
            gets = ", ".join(events) or "every event"
            self._narrator.report("daemon", f"{path:<10} gets {gets} of {workspace}")

    def _commit_and_deliver(self) -> None:
        self._narrator.step("The app commits a change and its event in one transaction")
        self._commit("acme", next(self._changes))
        self._await_deliveries()
        self._commit("globex", Change("task.created", 100, "Order more coffee", "todo"))
        self._await_deliveries()

    def _roll_back(self) -> None:
        self._narrator.step("A transaction that rolls back sends nothing")
        change = Change("task.completed", 401, "Finished by mistake", "done")
        self._rolled_back.add(self._app.transact("acme", change, commit=False))
        self.tally.rolled_back += 1
        self._narrator.transaction("acme", change, committed=False)
        self._commit("acme", next(self._changes))
        self._await_deliveries()
        self._narrator.report("receiver", "got the committed event, and not the one before it")

    def _fail_and_retry(self) -> None:
        self._narrator.step("A receiver fails: the daemon retries, and the other does not wait")
        self._receiver.next_status["/chat"] = 503
        self._commit("acme", next(self._changes))
        self._until(lambda: self.tally.failed)
        path = route("webhooks", self._endpoints["/chat"], "attempts")
        (failure,) = self._until(lambda: self._api.get(path, result="failure")["items"])
        recorded = f"recorded the {failure['responseCode']}, and retries in about 2 s"
        self._narrator.report("daemon", f"{'/chat':<10} {recorded}")
        self._await_deliveries()

    def _retire_a_receiver(self) -> None:
        def disabled() -> Json | None:
            shown: Json = self._api.get(route("webhooks", self._endpoints["/legacy"]))
            return shown if shown["status"] == "disabled" else None

        self._narrator.step("A receiver that answers 410 Gone is disabled")
        self._receiver.next_status["/legacy"] = 410
        event_id = self._commit("acme", Change("task.archived", 400, "Plan the move", "archive"))
        self._awaited.remove((event_id, "/legacy"))
        self._until(lambda: self.tally.failed > 1 and not self._awaited)
        reason = self._until(disabled)["disabledReason"]
        self._narrator.report("daemon", f"{'/legacy':<10} disabled. {reason}")

    def _open_portal(self, *, lasting: bool) -> None:
        wanted = {"workspaceId": "acme", "userId": "demo", "role": "owner"}
        self._narrator.step("acme's owner sees all this in the portal")
        self._narrator.link(self._api.post(route("sessions"), wanted)["portalUrl"])
        if not lasting:
            self._narrator.aside("The link ends with the demo: `dispatcher demo --stay` keeps it.")
            return
        config = shlex.quote(str(self._installation.config_file))
        self._narrator.aside(f"Try a test, a resend, or a new endpoint at {self._receiver.url}/new")
        self._narrator.aside(f"In another terminal: dispatcher --config {config} event list")
        self._narrator.aside("The app keeps working until you press Ctrl-C.")

    def _go_on_to_goal(self) -> None:
        while True:
            self._commit("acme", next(self._changes))
            self._await_deliveries()

    def _go_on_live(self) -> None:
        """Nothing is awaited, since a person may now pause or delete any endpoint."""
        self._narrator.keep_to_one_line()
        for number in count(1):
            if number % _FAIL_EVERY == 0:
                self._receiver.next_status["/chat"] = 503
            self._commit("acme", next(self._changes))
            self._awaited.clear()
            next_change = time.monotonic() + _LIVE_INTERVAL
            while time.monotonic() < next_change:
                self._take_arrival()

    def _commit(self, workspace: str, change: Change) -> str:
        began = time.monotonic()
        event_id = self._app.transact(workspace, change, commit=True)
        self._committed_at[event_id] = began
        self.tally.committed += 1
        self._narrator.transaction(workspace, change, committed=True)
        self._awaited.update(
            (event_id, path)
            for owner, path, _, events in _ENDPOINTS
            if owner == workspace and (not events or change.type in events)
        )
        return event_id

    def _await_deliveries(self) -> None:
        self._until(lambda: not self._awaited)

    def _until(self, probe: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + PATIENCE
        while not (found := probe()):
            if time.monotonic() > deadline:
                raise self._installation.failure("a delivery did not verify in time")
            self._take_arrival()
        return found

    def _take_arrival(self) -> None:
        try:
            arrival = self._receiver.arrivals.get(timeout=0.05)
        except queue.Empty:
            self._installation.require_alive()
            return
        if arrival.event_id in self._rolled_back:
            raise self._installation.failure("an event that was rolled back has arrived")
        self._narrator.arrival(arrival, self._committed_at.get(arrival.event_id))
        if arrival.status != 200:
            self.tally.failed += 1
        elif arrival.genuine:
            self._awaited.discard((arrival.event_id, arrival.path))
            self.tally.verified += 1
            if self.tally.verified == self._goal:
                raise Enough
