"""Making a new state for an outbox that may already hold rows."""

import os
from contextlib import closing
from pathlib import Path

from dispatcher.clock import Clock
from dispatcher.config import Config
from dispatcher.database import connect
from dispatcher.errors import ConfigError
from dispatcher.outbox import reads
from dispatcher.store import files, trail


def create_state(config: Config, clock: Clock) -> None:
    """Its cursor leaves the rows younger than the retention to be taken in."""
    now, max_bytes = clock.wall(), config.limits.event_bytes
    with closing(connect(config.outbox.database, "ro")) as app:
        reads.bound_reads(app, max_bytes)
        seq = reads.last_number_before(app, now - config.state.retention)
        rows = reads.read_page(app, seq, 1, now, max_bytes, backward=True).rows
    anchors = [row.anchor for row in rows if row.anchor]
    directory = config.state.directory
    model = directory if directory.exists() else config.outbox.database
    _make_private(directory)
    with files.lock_directory(directory):
        files.create_state(config.state.database, lambda db: trail.extend(db, anchors, now))
        hand_over(config.state.database, like=model)
        hand_over(directory, like=model)


def hand_over(path: Path, *, like: Path) -> None:
    """What root makes under sudo is for the app's user, who could not open it otherwise."""
    if os.geteuid() == 0:
        owner = like.stat()
        os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


def _make_private(directory: Path) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    is_shared = any(not each.name.startswith("state.") for each in directory.iterdir())
    if is_shared and directory.stat().st_mode & 0o077:
        raise ConfigError(
            f"{directory} holds other files, and making it private could lock their users out",
            hint="Give state.directory a folder of its own.",
        )
    directory.chmod(0o700)
