"""The files that make up a SQLite database. They are never opened, which would drop its locks."""

import os
from contextlib import suppress
from pathlib import Path


def files_of(database: Path) -> list[Path]:
    """A database, its ``-wal`` and its ``-shm``, which SQLite keeps beside a link's target."""
    return [Path(os.path.realpath(database) + suffix) for suffix in ("", "-wal", "-shm")]


def size_on_disk(database: Path) -> int:
    return sum(found[1] for found in map(stamp, files_of(database)) if found)


def stamp(path: Path) -> tuple[int, int, int] | None:
    """Inode, size and time. An empty file counts as missing, since a reader leaves such a WAL."""
    with suppress(FileNotFoundError):
        if (found := path.stat()).st_size:
            return found.st_ino, found.st_size, found.st_mtime_ns
    return None
