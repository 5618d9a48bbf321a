"""The real engine and store on a frozen clock, against the ledger of what they owe.

The network alone is replaced, so that each attempt is seen at the instant it starts and can be
held open. For a long hunt with fresh seeds, set MODEL_EXAMPLES.
"""

import asyncio
import os
import tempfile
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

import pytest
import trustme
import uvloop
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from dispatcher.clock import format_time
from dispatcher.egress import Egress
from dispatcher.errors import Unavailable
from dispatcher.model import Reply
from tests.engine import ledger
from tests.engine.ledger import NOT_YET, RETENTION, Account, Owed, Terms
from tests.support.clock import DAY, HOUR, MINUTE, SECOND, MovableClock
from tests.support.nameserver import Nameserver
from tests.support.site import Site
from tests.support.verifiers import verify

CA = trustme.CA()
HOLD, TIMEOUT, OWN_FAULT = "hold", None, "own fault"
PROFILE = {
    "rotation_grace": "0s",
    "retry": {"waits": [f"{x}ms" for x in ledger.WAITS], "jitter": 0, "on_recovery_after": "9999d"},
    "disable": {"after_failing_for": "9999d"},
}
SHORTER_PAUSES = {
    "dispatcher.engine.recorder._GATHER": 0.002,
    "dispatcher.engine.chore.BREATH": 0,
    "dispatcher.engine.sender._PROBE_SECONDS": 0.005,
}

picks = st.integers(0, 59)
workspaces = st.sampled_from(["acme", "acme", "other"])
rates = st.sampled_from([None, None, 1, 3])
outcomes = st.sampled_from([500, 500, 200, TIMEOUT, 429, 410, OWN_FAULT])
waits = st.sampled_from(
    [1, 10 * SECOND - 1, 10 * SECOND, 30 * SECOND, MINUTE, 5 * MINUTE, 2 * HOUR]
)


def step(*, needs_endpoint=True, **strategies):
    """A rule that runs on the loop. Unless it says ``hurry``, it ends at rest and is audited."""

    def decorate(action):
        def run(self, given):
            given, hurry = dict(given), given.get("hurry")
            given.pop("hurry", None)
            if "pick" in given:
                given["account"] = self.accounts[given.pop("pick") % len(self.accounts)]
            self.runner.run(action(self, **given))
            if not hurry:
                self.runner.run(self.rest())

        run.__name__ = action.__name__
        is_possible = precondition(lambda self: self.accounts or not needs_endpoint)
        return is_possible(rule(given=st.fixed_dictionaries(strategies))(run))

    return decorate


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.cleanup = ExitStack()
        self.runner = self.cleanup.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop))
        self.cleanup.enter_context(mock.patch.object(Egress, "post", self.receive))
        for name, value in SHORTER_PAUSES.items():
            self.cleanup.enter_context(mock.patch(name, value))
        folder = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="site-")))
        self.site = Site(folder, CA, self.runner.run(Nameserver.start()))
        self.clock = self.site.clock = MovableClock(frozen=True)
        self.accounts, self.by_origin, self.events = [], {}, {}
        self.quotas, self.quota_starts = defaultdict(lambda: [None]), defaultdict(list)
        self.downtime, self.violations, self.is_broken = 0, [], False

    @initialize(slots=st.sampled_from([1000, 1000, 4, 1]), ordered=st.booleans(), rate=rates)
    def start(self, slots, ordered, rate):
        self.site.configure(
            state={"retention": f"{RETENTION}ms"},
            delivery={"max_in_flight": slots},
            profiles={"standard": PROFILE},
        )
        self.slots = slots
        self.runner.run(self.site.start())
        self.runner.run(self.add("acme", ordered, 3, rate))

    def teardown(self):
        with self.cleanup:
            try:
                if self.site.daemon and not self.is_broken:
                    self.runner.run(self.drain())
            finally:
                self.runner.run(self.close())

    async def close(self):
        await self.site.close()
        await self.site.dns.close()

    async def drain(self):
        """With every receiver well again, nothing stays pending."""
        await self.rest()
        for account in self.accounts:
            account.answer = 200
            self.answer_held(account, 200)
        await self.pass_time(2 * HOUR)  # first unaided, since any change makes a lane look again
        await self.rest()
        for account in self.accounts:
            await self.update(account, {"ratePerMinute": None}, rate=None)
            await self.activate(account)
            await self.limit_workspace(account.workspace, None)
        latest = max((x.deliver_at or 0 for x in self.all_owed()), default=0)
        await self.pass_time(max(2 * HOUR, latest - self.clock.wall()))
        await self.rest()
        assert not [each for each in self.all_owed() if each.status == "pending"]

    @property
    def engine(self):
        return self.site.daemon.engine

    @property
    def uptime(self):
        return self.clock.monotonic() - self.downtime

    def all_owed(self):
        return [each for account in self.accounts for each in account.owed]

    async def receive(self, target, workspace, header_lines, body, timeout, on_status):
        headers = dict(line.split(": ", 1) for line in header_lines.decode().splitlines())
        account, now = self.by_origin[target.origin], self.clock.monotonic()
        owed = account.latest(headers["webhook-id"])
        try:
            assert account in self.accounts, "sent after its deletion"
            assert owed is not None, "sent what it does not owe"
            account.begin(owed, now, self.uptime)
            ledger.require_within_rate(self.quota_starts[workspace], self.quotas[workspace], now)
            assert sum(each.in_flight for each in self.all_owed()) <= self.slots
            self.require_signed(account, headers, body)
            assert owed.body in (None, body), "its bytes changed"
        except AssertionError as violation:
            self.violations.append(violation)
            return Reply(200)
        owed.body, was_resend, outcome = body, owed.resend, account.answer
        answered = asyncio.get_running_loop().create_future()
        if outcome == HOLD:
            account.held.append(answered)
        else:
            asyncio.get_running_loop().call_soon(lambda: answered.done() or answered.set_result(0))
        try:
            await answered
        finally:
            owed.in_flight = False
            with suppress(ValueError):
                account.held.remove(answered)
        outcome = answered.result() if outcome == HOLD else outcome
        if outcome == OWN_FAULT:
            account.answer = 200 if account.answer == OWN_FAULT else account.answer
            raise Unavailable("no descriptors")
        account.conclude(owed, was_resend, outcome, self.clock.monotonic())
        if outcome == TIMEOUT:
            return Reply(None, error_code="timeout", error="no answer")
        return Reply(
            outcome, retry_after=str(ledger.RETRY_AFTER // 1000) if outcome == 429 else None
        )

    def require_signed(self, account, headers, body):
        for terms in account.recent_terms:
            with suppress(AssertionError):
                return verify("standard", terms.secret, headers, body, self.clock.wall() / 1000)
        raise AssertionError("signed with no current secret")

    def answer_held(self, account, outcome, count=None):
        for answered in account.held[:count]:
            account.held.remove(answered)
            answered.set_result(outcome)

    async def rest(self):
        """Wait until the daemon has done all that it means to, then audit it."""
        self.is_broken = True
        calm = 0
        async with asyncio.timeout(30):
            while calm < 2:
                calm = calm + 1 if await self.is_idle() else 0
        if self.violations:
            raise self.violations[0]
        for account in self.accounts:
            del account.recent_terms[:-1]
            await self.audit_history(account)
            self.require_not_stuck(account)
        for limits in self.quotas.values():
            del limits[:-1]
        self.is_broken = False

    async def is_idle(self):
        engine = self.engine
        if engine.crashed.done():
            raise engine.crashed.result()
        while await engine.intake.run_once():
            pass
        await engine.recorder.flush()
        await asyncio.sleep(0)
        lanes = engine.directory.lanes.values()
        return (
            all(chore.resting.is_set() for chore in engine.chores.values())
            and not any(lane.refilling for lane in lanes)
            and all(
                lane.in_flight == len(self.by_origin[lane.target.origin].held) for lane in lanes
            )
            and not engine.recorder.unstored
            and engine.scheduler.allowance != 0
            and (engine.scheduler.allowance is None or engine.scheduler.slots.used)
        )

    async def audit_history(self, account):
        stored = await self.site.deliveries({"id": account.id}, limit=1000)
        for owed in reversed(list(account.owed)):
            if not stored or stored[0]["eventId"] != owed.event:
                assert owed.may_have_expired(self.uptime), f"lost: {owed}"
                owed.status = "pruned"
                if not owed.in_flight:
                    account.owed.remove(owed)
                continue
            record = stored.pop(0)
            owed.id = record["id"]
            if "expired" in (record["error"] or "") and owed.status != "delivered":
                assert owed.may_have_expired(self.uptime), f"expired early: {owed}"
                owed.status, owed.resend = "failed", record["resendPending"]
            assert (record["status"], record["attempts"]) == (owed.status, owed.attempts), owed
            overdue = self.uptime - owed.age_from_latest > RETENTION + 2 * HOUR
            assert not (overdue and owed.status == "pending"), f"never expired: {owed}"
        assert not stored

    def require_not_stuck(self, account):
        lane, now = self.engine.directory.by_id[account.id], self.engine.timeline.now()
        # Attempts that were cut off before they left spend a rate too, so ask the engine's.
        out_of_rate = any(x and x.left(now) <= 0 for x in (lane.rate, lane.workspace.rate))
        out_of_slots = self.slots < 1000 and self.engine.scheduler.slots.used
        if not (out_of_rate or out_of_slots):
            stuck = account.could_send(self.clock.monotonic())
            assert not stuck, f"stuck: {stuck}"

    def note_what_fell_due(self, at_once):
        now = ledger.tick()
        for owed in self.all_owed():
            if owed.fell_due == NOT_YET and (owed.deliver_at or 0) <= self.clock.wall():
                owed.fell_due = owed.made if at_once else now
                owed.age_from_latest = self.uptime
                owed.age_from = self.uptime if at_once else self.uptime - RETENTION // 100

    async def pass_time(self, milliseconds, jump=0):
        await self.rest()
        self.clock.jump(jump)
        self.clock.advance(milliseconds)
        self.note_what_fell_due(at_once=False)

    async def add(self, workspace, ordered, concurrency, rate):
        await self.rest()
        url = f"https://127.0.0.1:{20000 + len(self.by_origin)}"
        fields = {"ordered": ordered, "concurrency": concurrency, "ratePerMinute": rate}
        made = await self.site.add_endpoint(url, workspace, **fields)
        account = Account(made["id"], workspace, Terms(made["secret"], ordered, concurrency, rate))
        self.accounts.append(account)
        self.by_origin[self.engine.directory.by_id[account.id].target.origin] = account

    async def call(self, account, action, body=None, method="POST"):
        return await self.site.api(method, f"/api/webhooks/{account.id}{action}", body)

    async def update(self, account, body, **terms):
        account.change(**terms)
        await self.call(account, "", body, "PUT")

    async def activate(self, account):
        await self.rest()  # or a 410 on its way would race with it
        account.change(active=True, quiet_until=0)
        await self.call(account, "/resume")

    async def limit_workspace(self, workspace, limit):
        self.quotas[workspace].append(limit)
        await self.site.api("PUT", f"/api/workspaces/{workspace}", {"deliveriesPerMinute": limit})

    @step(
        needs_endpoint=False,
        workspace=workspaces,
        ordered=st.booleans(),
        concurrency=st.integers(1, 4),
        rate=rates,
    )
    async def create(self, **settings):
        if len(self.accounts) < 4:
            await self.add(**settings)

    async def commit(self, workspace, count, size=1, deliver_at=None):
        for _ in range(count):
            id = f"e{len(self.events)}"
            self.events[id] = deliver_at
            for account in self.accounts:
                if account.workspace == workspace:
                    account.owed.append(Owed(id, deliver_at))
            self.note_what_fell_due(at_once=True)
            at = deliver_at and format_time(deliver_at)
            self.site.publish(workspace, data=["x" * size], id=id, deliver_at=at)

    @step(pick=picks, count=st.integers(1, 7), hurry=st.booleans())
    async def publish(self, account, count):
        await self.commit(account.workspace, count)

    @step(
        pick=picks, count=st.integers(1, 3), size=st.sampled_from([1, 1, 600_000]), outcome=outcomes
    )
    async def publish_to_meet(self, account, count, size, outcome):
        account.answer = outcome
        await self.commit(account.workspace, count, size)

    @step(pick=picks, count=st.integers(1, 3), wait=waits, then=st.sampled_from([200, 500, HOLD]))
    async def fail_and_wait(self, account, count, wait, then):
        account.answer = 500
        await self.commit(account.workspace, count)
        await self.rest()
        account.answer = then
        await self.pass_time(wait)

    @step(pick=picks, count=st.integers(1, 5))
    async def publish_to_hang(self, account, count):
        account.answer = HOLD
        await self.commit(account.workspace, count)

    @step(pick=picks, count=st.integers(1, 3), wait=waits)
    async def schedule(self, account, count, wait):
        await self.commit(account.workspace, count, deliver_at=self.clock.wall() + wait)

    @step(pick=picks, outcome=outcomes, then=st.sampled_from([200, HOLD]), hurry=st.booleans())
    async def answer_one(self, account, outcome, then):
        account.answer = then
        self.answer_held(account, outcome, 1)

    @step(pick=picks)
    async def recover(self, account):
        account.answer = 200
        self.answer_held(account, 200)

    @step(pick=picks, hurry=st.booleans())
    async def switch_order(self, account):
        ordered = not account.terms.ordered
        await self.update(account, {"ordered": ordered}, ordered=ordered)

    @step(pick=picks, rate=rates, concurrency=st.integers(1, 4), hurry=st.booleans())
    async def set_limits(self, account, rate, concurrency):
        body = {"ratePerMinute": rate, "concurrency": concurrency}
        await self.update(account, body, rate=rate, concurrency=concurrency)

    @step(pick=picks, limit=rates)
    async def set_quota(self, account, limit):
        await self.limit_workspace(account.workspace, limit)

    @step(pick=picks, hurry=st.booleans())
    async def pause_or_resume(self, account):
        if account.terms.active:
            await self.update(account, {"status": "paused"}, active=False)
        else:
            await self.activate(account)

    @step(pick=picks)
    async def rotate(self, account):
        await self.rest()
        account.change(secret=(await self.call(account, "/rotate", {}))["secret"])

    @step(pick=picks, which=picks)
    async def resend(self, account, which):
        await self.rest()
        latest = [x for x in account.owed if x is account.latest(x.event) and x.status != "pruned"]
        choices = [each for each in latest if each.fell_due != NOT_YET]
        choices += [each for each in choices if each.status == "pending"] * 2
        choices = [each for each in choices if each.in_flight] * 4 + choices
        if choices and account.terms.active:
            owed = choices[which % len(choices)]
            owed.resend = True
            await self.engine.sender.resend(self.engine.directory.by_id[account.id], int(owed.id))

    @step(pick=picks, only_failed=st.booleans())
    async def replay(self, account, only_failed):
        await self.rest()
        if any(x.resend or (x.in_flight and x.status != "pending") for x in account.owed):
            return  # a receiver could not tell those from the replayed ones
        progress = (await self.site.endpoint({"id": account.id}))["replay"]
        if progress and progress["status"] == "running":
            only_failed = progress["only"] == "failed"  # asking again must add nothing
        else:
            await self.owe_again(account, only_failed)
        wanted = {"since": "1970-01-02T00:00:00Z", "only": "failed" if only_failed else None}
        await self.call(account, "/replay", wanted)

    async def owe_again(self, account, only_failed):
        kept = await self.site.api("GET", "/api/events", workspaceId=account.workspace, limit=1000)
        for event in sorted(kept["items"], key=lambda each: (each["createdAt"], int(each["id"]))):
            id = event["eventId"]
            status = latest.status if (latest := account.latest(id)) else None
            if status == "failed" or not (only_failed or status == "pending"):
                is_future = (self.events[id] or 0) > self.clock.wall()
                account.owed.append(Owed(id, self.events[id], replayed=not is_future))
                self.note_what_fell_due(at_once=True)

    @step(pick=picks)
    async def retry_now(self, account):
        await self.rest()
        account.change(quiet_until=0)
        failed_before = [each for each in account.pending() if each.tries]
        for owed in failed_before:
            owed.retry_at = 0
        await self.call(account, "/retry")

    @step(pick=picks, really=st.integers(0, 2))
    async def delete(self, account, really):
        if not really:
            await self.call(account, "", method="DELETE")
            self.accounts.remove(account)
            self.answer_held(account, 200)

    @step(wait=waits, hurry=st.booleans())
    async def wait(self, wait):
        await self.pass_time(wait)

    @step(wait=st.sampled_from([MINUTE, MINUTE, DAY, 4 * DAY]))
    async def wait_long(self, wait):
        await self.pass_time(wait)

    @step(by=st.sampled_from([HOUR, -HOUR, 365 * DAY, -365 * DAY]))
    async def jump_the_wall_clock(self, by):
        await self.pass_time(MINUTE, jump=by)

    @step(crash=st.booleans(), down_for=st.sampled_from([0, 0, 20 * SECOND, 30 * DAY]))
    async def restart(self, crash, down_for):
        await self.rest()
        answers = [account.answer for account in self.accounts]
        await self.engine.timeline.save()
        if crash:  # from here on nothing reaches the store, yet a 2xx must not be repeated
            self.engine.store.read_latest = mock.AsyncMock(side_effect=Unavailable("crashed"))
            for account in self.accounts:
                account.answer = HOLD
                self.answer_held(account, 200, 1)
            await asyncio.sleep(0.005)
        with suppress(Unavailable):
            await self.site.kill()
        for account, answer in zip(self.accounts, answers, strict=True):
            account.answer = answer
        self.downtime += down_for
        self.clock.advance(down_for)
        self.note_what_fell_due(at_once=False)
        await self.site.start()


@pytest.mark.timeout(0 if "MODEL_EXAMPLES" in os.environ else 240)
def test_nothing_is_lost_stuck_early_out_of_order_or_over_its_limits():
    hunt = int(os.environ.get("MODEL_EXAMPLES", 0))
    chosen = settings(
        max_examples=hunt or 20,
        stateful_step_count=50,
        derandomize=not hunt,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],  # shrinking would take minutes, and races do not repeat
    )
    run_state_machine_as_test(Machine, settings=chosen)
