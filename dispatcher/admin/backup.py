"""A consistent copy of the state, whether or not the daemon is running."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from dispatcher.admin.state import hand_over
from dispatcher.config import Config
from dispatcher.database import connect
from dispatcher.errors import Invalid, Unavailable
from dispatcher.footprint import files_of, size_on_disk
from dispatcher.store import facts, files
from dispatcher.store.sql import one

_APPLICATION_ID = slice(68, 72)  # in a SQLite file's header


def back_up(config: Config, target: Path) -> int:
    """Write the copy, whole or not at all, and return its size."""
    state = config.state.database
    files.require_state(state)
    target = Path(os.path.realpath(target))
    _refuse_to_destroy(config, target)
    _require_room(config, target.parent)
    descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    draft = Path(name)
    try:
        _copy(state, draft)
        with suppress(PermissionError):  # some file systems, such as FAT, have no owners
            hand_over(draft, like=state)  # or the timer could never replace it
        os.fsync(descriptor)
        draft.replace(target)
    except sqlite3.Error as error:
        raise Unavailable(
            f"cannot back up {state}: {error}",
            code="backup_failed",
            hint="No earlier backup was touched. Run `dispatcher doctor` to find the cause.",
        ) from None
    finally:
        os.close(descriptor)
        for leftover in files_of(draft):
            leftover.unlink(missing_ok=True)
    _sync_folder(target.parent)
    return target.stat().st_size


def _copy(state: Path, draft: Path) -> None:
    with closing(connect(draft, "rw")) as copy:
        copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        with closing(connect(state, "ro")) as source:
            files.check_state(source, state)
            source.backup(copy)  # in one step, so that it is one snapshot and never restarts
        copy.execute("PRAGMA journal_mode = DELETE")  # one file, with no -wal to lose
        if (verdict := one(copy, "PRAGMA quick_check(1)")) != "ok":
            raise sqlite3.DatabaseError(f"it is corrupt ({' '.join(verdict.split())})")
        facts.set_restored(copy, True)


def _refuse_to_destroy(config: Config, target: Path) -> None:
    if not target.parent.is_dir():
        raise Invalid(f"there is no folder {target.parent}", hint="Create it first.")
    if target.parent.samefile(config.state.directory):
        raise Invalid(
            f"{target} is among the live state's files",
            hint="Choose a place outside state.directory.",
        )
    if target in files_of(config.outbox.database) or (target.exists() and not _is_backup(target)):
        raise Invalid(
            f"{target} is not an earlier backup, so it is not replaced",
            hint="Name a new file.",
        )


def _is_backup(path: Path) -> bool:
    """An empty file, as mktemp makes, will do too. Another daemon's live state will not."""
    if not path.is_file() or files_of(path)[1].exists():
        return False
    with path.open("rb") as file:
        header = file.read(100)
    if not header:
        return True
    if int.from_bytes(header[_APPLICATION_ID]) != files.APPLICATION_ID:
        return False
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
            return bool(one(db, "SELECT restored FROM facts"))
    except sqlite3.DatabaseError:
        return True  # a damaged backup is the one most in need of replacing


def _require_room(config: Config, folder: Path) -> None:
    """The disk may be the app's too."""
    needed = size_on_disk(config.state.database) + config.limits.free_disk_bytes
    if (free := shutil.disk_usage(folder).free) < needed:
        raise Unavailable(
            f"{folder} has {free:,} bytes free, and a backup needs {needed:,}",
            code="disk_full",
            hint="Free some space, or choose another disk.",
        )


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
