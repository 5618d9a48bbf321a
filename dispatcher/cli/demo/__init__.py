"""``dispatcher demo``: a throwaway app, a receiver and the real daemon, all on loopback."""

import signal
import sys
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import msgspec

from dispatcher.cli.demo.app import App
from dispatcher.cli.demo.installation import Installation
from dispatcher.cli.demo.narrator import Narrator
from dispatcher.cli.demo.receiver import Receiver
from dispatcher.cli.demo.tour import Enough, Tour
from dispatcher.cli.output import print_json

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_demo(events: int | None, *, stay: bool, as_json: bool) -> None:
    watched = sys.stdout.isatty() and not as_json
    narrator = Narrator(watched=watched, to_stderr=as_json)
    for number in _ENDINGS:
        signal.signal(number, signal.default_int_handler)
    with ExitStack() as stack:
        try:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dispatcher-")))
            narrator.opening(folder)
            receiver = stack.enter_context(closing(Receiver()))
            installation = stack.enter_context(closing(Installation(folder)))
            app = stack.enter_context(closing(App(installation.database)))
            installation.start()
            tour = Tour(app, installation, receiver, narrator, events)
            with suppress(Enough, KeyboardInterrupt):
                tour.play(stay=stay or watched)
        finally:
            for number in _ENDINGS:  # so that a second Ctrl-C cannot cut the cleaning short
                signal.signal(number, signal.SIG_IGN)
    narrator.closing(tour.tally)
    if as_json:
        print_json(msgspec.to_builtins(tour.tally))
