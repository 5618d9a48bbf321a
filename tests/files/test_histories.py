"""Random lives of an outbox. Intake takes each row once, or stops until it is told."""

import random
from contextlib import suppress

import pytest

from dispatcher.errors import Unavailable
from tests.files.support import back_up, delete, rebuild
from tests.outbox.support import arrived


class History:
    def __init__(self, site, seed):
        self.site, self.app, self.random = site, site.app, random.Random(seed)
        self.written, self.backups, self.looked_at = 0, [], set()

    def rows(self):
        rows = self.app.execute("SELECT seq, data FROM webhook_outbox ORDER BY seq")
        return {seq: int(data) for seq, data in rows}

    def write(self):
        count = self.random.randint(1, 6)
        self.site.clock.advance(1000)
        self.site.publish_many(range(self.written, self.written + count))
        self.written += count

    def back_up(self):
        self.backups.append(back_up(self.app))
        self.site.closing.callback(self.backups[-1].close)

    def restore(self):
        if self.backups:
            # Later backups belong to a past that this one undoes.
            del self.backups[self.random.randrange(len(self.backups)) + 1 :]
            self.backups[-1].backup(self.app)

    def delete_read_rows(self):
        if read := [seq for seq, data in self.rows().items() if data in self.looked_at]:
            delete(
                self.app, f"seq {self.random.choice(['<', '<=', '='])} {self.random.choice(read)}"
            )

    def rebuild(self):
        rebuild(self.app, self.random.choice(["seq", "NULL", "seq + 3", "seq + 100"]))

    def step(self):
        steps = [self.write, self.back_up, self.restore, self.delete_read_rows, self.rebuild]
        self.random.choices(steps, [5, 2, 1, 2, 1])[0]()


@pytest.mark.parametrize("seed", range(8))
async def test_every_row_that_the_daemon_could_see_arrives_once(site, receiver, seed):
    engine = (await site.start()).engine
    await site.add_endpoint(receiver)
    history, (lane,) = History(site, seed), engine.directory.lanes.values()
    for _ in range(25):
        async with engine.directory.changing:
            for _ in range(history.random.randint(1, 5)):
                history.step()
        with suppress(Unavailable):
            while await engine.intake.run_once():
                pass
        if engine.intake.mismatched:
            await site.api("POST", "/api/outbox/resume", {"after": 0})
            while await engine.intake.run_once():
                pass
        history.looked_at |= set(history.rows().values())
    await site.api("POST", f"/api/webhooks/{lane.endpoint.id}/resume")
    await site.settle()
    assert arrived(receiver) == sorted(history.looked_at)
