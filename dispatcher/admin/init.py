"""Setting up: the outbox table, a config and the state. Whatever is there already is kept."""

import json
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from msgspec import Struct

from dispatcher.admin.state import create_state, hand_over
from dispatcher.clock import Clock
from dispatcher.config import Config, load_config
from dispatcher.database import connect
from dispatcher.errors import ConfigError, Unavailable
from dispatcher.outbox import reads
from dispatcher.outbox.schema import CREATE_TABLE, check_outbox
from dispatcher.store import files, trail

WAL_AND_BACKUPS = (
    "In WAL mode the latest commits sit in a -wal file beside the database, so a plain copy of "
    "the one file is no longer a backup: use the sqlite3 shell's .backup, or VACUUM INTO."
)

_FIRST_CONFIG = """\
# Relative paths start at this file's folder. config.example.toml names every setting.

[outbox]
database = {database}

[state]
directory = "dispatcher-state"  # holds the endpoints' secrets: back it up, and never commit it
retention = "14d"

# The HTTP API and the portal are off until they have an address and a token.
# [api]
# listen = "127.0.0.1:9471"
# token_file = "api-token"
"""


class Setup(Struct, rename="camel", kw_only=True):
    """Where everything is, and what this run did."""

    config: str
    database: str
    state: str
    wrote_config: bool
    created_database: bool
    switched_to_wal: bool
    created_table: bool
    created_state: bool
    first_seq: int | None
    newest_seq: int
    read_through_seq: int


def initialise(
    config_path: Path, database: Path | None, may_switch: Callable[[Path], bool], clock: Clock
) -> Setup:
    """``may_switch`` is asked before an existing database goes into WAL mode."""
    if database is None or config_path.exists():
        database, writes_config = _configured_database(config_path, database), False
    else:
        writes_config = True
    was_missing = not database.exists()
    is_new, switched, created_table = _prepare_database(database, may_switch)
    if was_missing:
        hand_over(database, like=database.parent)
    if writes_config:
        _write_config(config_path, database)
    config = load_config(config_path)
    if creates_state := not config.state.database.exists():
        create_state(config, clock)
    with closing(connect(database, "ro")) as app:
        first_seq, newest_seq = reads.first_number(app), reads.last_number_given(app)
    return Setup(
        config=str(config_path.absolute()),
        database=str(config.outbox.database),
        state=str(config.state.directory),
        wrote_config=writes_config,
        created_database=is_new,
        switched_to_wal=switched,
        created_table=created_table,
        created_state=creates_state,
        first_seq=first_seq,
        newest_seq=newest_seq,
        read_through_seq=_cursor(config),
    )


def _configured_database(config_path: Path, given: Path | None) -> Path:
    configured = load_config(config_path).outbox.database
    if given is not None and os.path.realpath(given) != os.path.realpath(configured):
        raise ConfigError(
            f"{config_path} is for {configured}, not for {given}",
            hint="Change outbox.database there, or name a new config with --config.",
        )
    return configured


def _prepare_database(path: Path, may_switch: Callable[[Path], bool]) -> tuple[bool, bool, bool]:
    """Whether it was new, switched to WAL and given the table. A ready one is only read."""
    try:
        with closing(connect(path, "rwc")) as db:
            is_new = db.execute("PRAGMA page_count").fetchone() == (0,)
            in_wal = db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
            has_table = bool(db.execute("PRAGMA table_info(webhook_outbox)").fetchall())
            if not (in_wal or is_new or may_switch(path)):
                raise Unavailable(
                    f"{path} is not in WAL mode, where alone a reader never blocks the app; "
                    "nothing was changed",
                    hint=f"Add --wal to switch it. {WAL_AND_BACKUPS}",
                )
            if not in_wal:
                db.execute("PRAGMA journal_mode = WAL").fetchall()
            if not has_table:
                db.execute(CREATE_TABLE)
            check_outbox(db, path)
    except sqlite3.Error as error:
        is_busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
        raise Unavailable(
            f"cannot set up {path}: {error}",
            hint="Try again when the app is quiet, or stop it for a moment."
            if is_busy
            else "Name the app's SQLite file, in a folder where you may write.",
        ) from None
    return is_new, not (in_wal or is_new), not has_table


def _write_config(path: Path, database: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    folder, target = path.parent.resolve(), database.parent.resolve() / database.name
    named = target.relative_to(folder) if target.is_relative_to(folder) else target
    quoted = json.dumps(str(named), ensure_ascii=False)  # a TOML string too
    path.write_bytes(_FIRST_CONFIG.format(database=quoted).encode())


def _cursor(config: Config) -> int:
    path = config.state.database
    try:
        with closing(connect(path, "ro")) as db:
            files.check_state(db, path)
            return trail.last(db).seq
    except sqlite3.Error as error:
        raise files.explain(path, error) or error from None
