"""Looking inside the app's database and the state."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from dispatcher.admin.doctor.findings import Finding, fine, from_error, problem, warning
from dispatcher.config import NEVER, Config
from dispatcher.database import connect
from dispatcher.engine.directory import Directory
from dispatcher.engine.engine import RESTORED
from dispatcher.errors import ConfigError
from dispatcher.footprint import files_of
from dispatcher.model import Anchor
from dispatcher.outbox import reads
from dispatcher.outbox.schema import check_outbox
from dispatcher.store import endpoints, facts, files, trail
from dispatcher.store.sql import Db, one
from dispatcher.wire import Profile

_MANY_ROWS = 100_000
_LARGE_WAL = 256 << 20
_REBUILD = "Recreate the table with the SQL of `dispatcher init --print-sql`, copying its rows."


def open_untouched(path: Path) -> closing[Db]:
    """A read-only connection would leave behind the -wal and -shm that it has to create."""
    db = connect(path, "ro" if files_of(path)[1].exists() else "rw")
    db.execute("PRAGMA query_only = ON")
    return closing(db)


def inspect_state(
    config: Config, profiles: dict[str, Profile] | None
) -> tuple[list[Finding], Anchor | None]:
    """The findings, and the cursor if the state can be read."""
    path = config.state.database
    with open_untouched(path) as db:
        files.check_state(db, path)
        if (verdict := one(db, "PRAGMA quick_check(1)")) != "ok":
            message = f"{path} is corrupt: {' '.join(verdict.split())}"
            return [problem("state", message, files.RESTORE_HINT)], None
        found = [fine("state", f"{path} passes SQLite's integrity check")]
        if one(db, "PRAGMA user_version") < len(files.migrations()):
            return [*found, fine("state", "the next start upgrades it to this release")], None
        if facts.load(db).restored:
            found.append(from_error("state", RESTORED))
        if profiles is not None:
            found += _check_endpoints(db, Directory(config, profiles))
        return found, trail.last(db)


def _check_endpoints(db: Db, directory: Directory) -> list[Finding]:
    """One finding for each profile at fault, since it may have thousands of endpoints."""
    unfit: dict[str, Finding] = {}
    for endpoint, standing in endpoints.load(db):
        try:
            directory.restore(endpoint, standing)
        except ConfigError as error:
            unfit.setdefault(endpoint.profile, from_error("endpoints", error))
    return [*unfit.values()] or [fine("endpoints", f"{len(directory.lanes):,} fit their profiles")]


def inspect_outbox(config: Config, cursor: Anchor | None) -> Iterator[Finding]:
    path = config.outbox.database
    with open_untouched(path) as db:
        check_outbox(db, path)
        yield fine("journal", f"{path} is in WAL mode")
        yield from list(_check_table(db)) or [fine("table", "webhook_outbox has the right shape")]
        if cursor is not None:
            yield from _check_rows(db, config, cursor)
    wal = files_of(path)[1]
    if os.path.exists(wal) and (size := wal.stat().st_size) > _LARGE_WAL:
        yield warning(
            "journal",
            f"{wal} has grown to {size >> 20:,} MiB",
            "End any long read of the database, then run `PRAGMA wal_checkpoint(TRUNCATE)`.",
        )
    if config.outbox.trim_after != NEVER and has_wal_race(sqlite3.sqlite_version_info):
        yield warning(
            "trimming",
            f"SQLite {sqlite3.sqlite_version} is reported to have a rare race between two writing "
            "connections that corrupts a WAL database, and trim_after adds a writer",
            "Use a Python with SQLite 3.51.3, 3.50.7 or 3.44.6, or let the app do the trimming.",
        )


def has_wal_race(version: tuple[int, int, int]) -> bool:
    first_fixed = {(3, 44): (3, 44, 6), (3, 50): (3, 50, 7)}.get(version[:2], (3, 51, 3))
    return version < first_fixed


def _check_table(db: Db) -> Iterator[Finding]:
    sql = one(db, "SELECT sql FROM sqlite_master WHERE name = 'webhook_outbox' COLLATE NOCASE")
    query = "SELECT lower(name), dflt_value FROM pragma_table_info('webhook_outbox')"
    defaults = dict(db.execute(query).fetchall())
    if not re.search(r"\bAUTOINCREMENT\b", sql, re.IGNORECASE):
        message = "seq lacks AUTOINCREMENT, so numbers can be used twice"
        yield problem("table", message, _REBUILD)
    for name, loss in [
        ("token", "rows are harder to recognise after a restore, and the app cannot trim"),
        ("created_at", "events have no age, and lag cannot be measured"),
    ]:
        newest = one(
            db, f"SELECT coalesce({name}, '') = '' FROM webhook_outbox ORDER BY seq DESC LIMIT 1"
        )
        if defaults[name] is None and newest != 0:
            yield warning("table", f"{name} has no default, so {loss}", _REBUILD)
        elif newest:
            cure = f"Leave {name} out of the app's INSERT."
            yield warning("table", f"the newest row has no {name}, so {loss}", cure)
    query = "SELECT * FROM pragma_index_list('webhook_outbox') WHERE [unique] AND origin != 'pk'"
    if db.execute(query).fetchall():
        message = "the table has a unique constraint, which can fail the app's transaction"
        yield warning("table", message, "Drop it. The daemon deals with repeated ids.")


def _check_rows(db: Db, config: Config, cursor: Anchor) -> Iterator[Finding]:
    max_bytes = config.limits.event_bytes
    reads.bound_reads(db, max_bytes)
    first, newest = reads.first_number(db), reads.last_number_given(db)
    rows = reads.read_page(db, cursor.seq, 1, 0, max_bytes, backward=True).rows
    there = rows[0].anchor if rows else None
    if newest < cursor.seq or (there and there.seq == cursor.seq and there != cursor):
        yield warning(
            "outbox",
            f"row {cursor.seq} is not the one that was read last, as after a restore",
            "The daemon looks for its place, and `dispatcher status` says if it needs help.",
        )
        return
    spent = 0 if first is None else max(0, cursor.seq - first)
    unread = 0 if first is None else newest - max(cursor.seq, first - 1)
    message = f"{unread:,} rows are unread, and {spent:,} can be trimmed"
    if spent >= _MANY_ROWS and config.outbox.trim_after == NEVER:
        cure = "Have the app delete them, run `dispatcher outbox trim`, or set outbox.trim_after."
        yield warning("outbox", message, cure)
    else:
        yield fine("outbox", message)
