"""What is wrong on this machine right now. A customer's failing endpoint never is."""

import asyncio

import structlog

from dispatcher.errors import DispatcherError

log = structlog.get_logger()


class Health:
    """Logs each problem once, when it begins, and again when it ends."""

    def __init__(self) -> None:
        self.problems: dict[str, DispatcherError] = {}
        # Until intake's first verdict, having no problem says nothing about the outbox.
        self.outbox_checked = asyncio.Event()

    def report(self, part: str, problem: DispatcherError) -> None:
        known = self.problems.get(part)
        if known is None or known.code != problem.code:
            log.error(problem.message, part=part, code=problem.code, hint=problem.hint)
        self.problems[part] = problem
        self._note_verdict(part)

    def clear(self, part: str) -> None:
        if problem := self.problems.pop(part, None):
            log.info("recovered", part=part, code=problem.code)
        self._note_verdict(part)

    def _note_verdict(self, part: str) -> None:
        if part == "outbox":
            self.outbox_checked.set()
