"""What operators and migrations do to the files."""

import sqlite3
from contextlib import closing

from dispatcher.outbox.schema import CREATE_TABLE, TEXT_COLUMNS

_COLUMNS = ", ".join([*TEXT_COLUMNS, "data"])


def back_up(db):
    copy = sqlite3.connect(":memory:")
    db.backup(copy)
    return copy


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def rebuild(db, seq="seq", order="seq"):
    """Copy the outbox into a new table, as migration tools do. A ``seq`` of NULL renumbers."""
    db.executescript(f"""
        BEGIN;
        {CREATE_TABLE.replace("webhook_outbox", "rebuilt")}
        INSERT INTO rebuilt (seq, {_COLUMNS})
        SELECT {seq}, {_COLUMNS} FROM webhook_outbox ORDER BY {order};
        DROP TABLE webhook_outbox;
        ALTER TABLE rebuilt RENAME TO webhook_outbox;
        COMMIT;
    """)


def delete(db, where):
    with db:
        db.execute(f"DELETE FROM webhook_outbox WHERE {where}")


def remove_database(path):
    for suffix in ("", "-wal", "-shm"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)
