"""How the daemon is doing, for ``dispatcher status`` and the ops port."""

from dispatcher.engine.engine import Engine
from dispatcher.manage.access import Caller
from dispatcher.manage.views import View


class Status(View, kw_only=True):
    healthy: bool


class Monitor:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def status(self, caller: Caller) -> Status:
        caller.require_operator("see the daemon's status")
        return Status(healthy=not self._engine.problems())
