"""Creating, locking, opening and migrating the state."""

import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from importlib import resources
from pathlib import Path

from dispatcher.database import connect
from dispatcher.errors import Conflict, Unavailable
from dispatcher.store.sql import Db, one

APPLICATION_ID = 0x44535054  # "DSPT"
RESTORE_HINT = (
    "Stop the daemon, and move state.db away with its -wal and -shm files. "
    "Then put a file from `dispatcher backup` in its place, or run `dispatcher init`."
)


def migrations() -> list[str]:
    files = (resources.files("dispatcher.store") / "migrations").iterdir()
    return [each.read_text("utf-8") for each in sorted(files, key=lambda each: each.name)]


def create_state(path: Path, prepare: Callable[[Db], None]) -> None:
    """Make the file under another name first, so that it is either whole or missing."""
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    with closing(connect(draft, "rw")) as db:
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        _migrate(db)
        prepare(db)
    for suffix in ("-wal", "-shm"):  # left by an earlier state, they would corrupt this one
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    draft.rename(path)


def check_state(db: Db, path: Path) -> None:
    if one(db, "PRAGMA application_id") != APPLICATION_ID:
        raise Unavailable(
            f"{path} is not a dispatcher's state", code="state_corrupt", hint=RESTORE_HINT
        )
    version, known = one(db, "PRAGMA user_version"), len(migrations())
    if version > known:
        raise Unavailable(
            f"{path} is from a newer release (format {version}; this one reads up to {known})",
            code="state_too_new",
            hint="Install the newer release again, or restore a backup made by this one.",
        )


def require_state(path: Path) -> int:
    """Return the file's inode."""
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        raise Unavailable(
            f"there is no state at {path}",
            code="state_missing",
            hint="Run `dispatcher init` for a new one, or put a backup in its place.",
        ) from None
    except OSError as error:
        raise Unavailable(
            f"cannot open {path}: {error.strerror}",
            code="state_unreadable",
            hint="Run this as the user that the daemon runs as.",
        ) from None


def require_same_state(path: Path, inode: int) -> None:
    """SQLite would go on writing to a file that no longer has a name, and all would be lost."""
    if require_state(path) != inode:
        raise Unavailable(
            f"{path} was replaced while the daemon ran",
            code="state_replaced",
            hint="Put the file back, or restart the daemon to use the new one.",
        )


def refuse_foreign_wal(path: Path) -> None:
    """SQLite would apply an earlier state's WAL to a backup. Call it with no connection open."""
    wal = Path(f"{path}-wal")
    with suppress(OSError):  # no WAL, or a fault that opening the state explains
        if wal.stat().st_size:
            with path.open("rb") as file:
                never_had_one = file.read(20)[18:] == b"\1\1"
            if never_had_one:
                raise Unavailable(
                    f"{wal} belongs to an earlier state, and would corrupt this one",
                    code="state_foreign_wal",
                    hint="Move state.db-wal and state.db-shm away, then start again.",
                )


def open_writer(path: Path) -> Db:
    db = connect(path, "rw")
    try:
        check_state(db, path)
        db.executescript("""
            PRAGMA journal_mode = WAL;
            PRAGMA wal_autocheckpoint = 8000;
            PRAGMA journal_size_limit = 50331648;
            PRAGMA cache_size = -8000;
            PRAGMA temp_store = MEMORY;
            PRAGMA secure_delete = ON;
        """)
        _migrate(db)
        db.execute("PRAGMA synchronous = NORMAL")
    except BaseException:
        db.close()
        raise
    return db


def _migrate(db: Db) -> None:
    done = one(db, "PRAGMA user_version")
    for number, script in enumerate(migrations()[done:], done + 1):
        db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Keep a second daemon out. The kernel lets go when the process dies."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(
                f"another dispatcher is already running on {directory}",
                code="already_running",
                hint="Stop it first, or give this one its own state.directory.",
            ) from None
        yield
    finally:
        os.close(descriptor)


def explain(path: Path, error: sqlite3.Error) -> Unavailable | None:
    """The fault of the file or the disk behind an error, or None if it is a bug in the SQL."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return Unavailable(f"{path} is corrupt: {error}", code="state_corrupt", hint=RESTORE_HINT)
    if isinstance(error, sqlite3.OperationalError) and code != sqlite3.SQLITE_ERROR:
        return Unavailable(
            f"cannot use {path}: {error}",
            code="state_unwritable",
            hint="Free some disk space, and check the file's permissions and other users.",
        )
    return None
