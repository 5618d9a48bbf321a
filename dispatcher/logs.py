"""The log: JSON lines for machines, columns for a terminal, and repeats summarised."""

import atexit
import logging
import re
import sqlite3
import sys
import threading
import traceback
from collections import Counter
from contextlib import suppress
from typing import Any

import structlog
from structlog.typing import EventDict, Processor

from dispatcher.config import LogConfig
from dispatcher.errors import DispatcherError

log = structlog.get_logger()

_LINES_A_SUBJECT, _LINES_AN_EVENT = 3, 30
_MOST_EVENTS, _MOST_SUBJECTS, _NAMED_IN_SUMMARY = 50, 1000, 5
_LEADING_WORDS = re.compile(r"(?:[A-Za-z]+(?:\s|$))*")


def configure_logging(config: LogConfig) -> None:
    """Take over all that the process writes to standard error, crashes included."""
    on_terminal = sys.stderr.isatty()
    processors: list[Processor] = [] if config.level == "debug" else [Repeats()]
    processors += [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        _tidy,
    ]
    if config.format == "console" or (config.format == "auto" and on_terminal):
        plain = structlog.dev.plain_traceback
        renderer = structlog.dev.ConsoleRenderer(colors=on_terminal, exception_formatter=plain)
        processors += [_escape_for_terminal, renderer]
    else:
        processors.append(structlog.processors.JSONRenderer())
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(config.level),
        logger_factory=lambda *_: _StandardError(),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryHandler()], force=True)
    logging.captureWarnings(True)
    sys.excepthook = lambda kind, error, trace: log.critical("crashed", exc_info=error)
    threading.excepthook = lambda hook: log.error("a thread crashed", exc_info=hook.exc_value)
    sys.unraisablehook = lambda hook: log.error("a clean-up failed", exc_info=hook.exc_value)


class _Tally:
    def __init__(self) -> None:
        self.shown = self.left_out = 0
        self.by_subject: Counter[str | None] = Counter()


class Repeats:
    """Passes the first few warnings and errors of each kind in a period, and counts the rest."""

    def __init__(self, seconds: float = 60) -> None:
        self._seconds = seconds
        self._tallies: dict[tuple[str, str], _Tally] = {}
        self._lock = threading.RLock()  # libraries log from their threads, and from finalisers
        atexit.register(self.summarise)

    def __call__(self, logger: object, level: str, line: EventDict) -> EventDict:
        if level not in ("warning", "error", "exception") or "left_out" in line:
            return line
        kind, subject = (level, line["event"]), line.get("endpoint")
        with self._lock:
            if kind not in self._tallies:
                kind = self._begin(kind)
            tally = self._tallies[kind]
            if len(tally.by_subject) < _MOST_SUBJECTS or subject in tally.by_subject:
                tally.by_subject[subject] += 1
            repeated = subject is not None and tally.by_subject[subject] > _LINES_A_SUBJECT
            if repeated or tally.shown >= _LINES_AN_EVENT:
                tally.left_out += 1
                raise structlog.DropEvent
            tally.shown += 1
        return line

    def summarise(self) -> None:
        with self._lock:
            tallies, self._tallies = self._tallies, {}
        for (level, event), tally in tallies.items():
            if tally.left_out:
                del tally.by_subject[None]
                (log.warning if level == "warning" else log.error)(
                    "repeated lines were left out",
                    of=event,
                    left_out=tally.left_out,
                    mostly=dict(tally.by_subject.most_common(_NAMED_IN_SUMMARY)) or None,
                )

    def _begin(self, kind: tuple[str, str]) -> tuple[str, str]:
        if not self._tallies:
            timer = threading.Timer(self._seconds, self.summarise)
            timer.daemon = True
            with suppress(RuntimeError):  # no thread can start while the interpreter shuts down
                timer.start()
        if len(self._tallies) >= _MOST_EVENTS:
            kind = ("error", "other lines")
        self._tallies.setdefault(kind, _Tally())
        return kind


class _LibraryHandler(logging.Handler):
    """Libraries quote requests and arguments, so only the place and the error's kind are kept."""

    def emit(self, record: logging.LogRecord) -> None:
        # These two begin their messages with fixed words.
        known = record.name.partition(".")[0] in ("asyncio", "aiohttp")
        words = _LEADING_WORDS.match(str(record.msg).partition("\n")[0]) if known else None
        (log.warning if record.levelno < logging.ERROR else log.error)(
            "a library reported a problem",
            library=record.name,
            about=words and words[0].strip(),
            at=f"{record.filename}:{record.lineno}",
            exc_info=record.exc_info and record.exc_info[1],
        )


class _StandardError:
    def write(self, line: str) -> None:
        with suppress(OSError, ValueError):  # a full disk or a closed pipe must not stop sending
            sys.stderr.write(f"{line}\n")
            sys.stderr.flush()

    debug = info = warning = error = exception = critical = write


def _tidy(logger: object, level: str, line: EventDict) -> EventDict:
    error = line.pop("exc_info", None)
    if error is True:
        error = sys.exception()
    if isinstance(error, BaseException):
        line["exception"] = _describe(error)
    first = {key: line[key] for key in ("timestamp", "level", "event")}
    return first | {key: value for key, value in line.items() if value is not None}


def _describe(error: BaseException, depth: int = 5) -> str:
    """A traceback with no locals, and no message that could quote a secret or a payload."""
    text = "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__
    if isinstance(error, DispatcherError):
        text += f": {error.code}"
    elif isinstance(error, OSError) and error.errno:
        text += f": errno {error.errno}"
    elif isinstance(error, sqlite3.Error):
        text += f": {getattr(error, 'sqlite_errorname', 'misuse')}"
    if depth and (cause := error.__cause__ or error.__context__):
        text += f"\nwhich followed\n{_describe(cause, depth - 1)}"
    return text


def _escape_for_terminal(logger: object, level: str, line: EventDict) -> EventDict:
    def escape(value: Any) -> Any:
        return repr(value)[1:-1] if isinstance(value, str) and not value.isprintable() else value

    return {key: value if key == "exception" else escape(value) for key, value in line.items()}
