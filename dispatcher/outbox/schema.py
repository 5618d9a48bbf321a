"""The outbox table, and what the app's database must be like for it to be read safely."""

import sqlite3
from pathlib import Path

from dispatcher.errors import Unavailable

CREATE_TABLE = """\
CREATE TABLE IF NOT EXISTS webhook_outbox (
  seq          INTEGER PRIMARY KEY AUTOINCREMENT,
  workspace_id TEXT,
  type         TEXT,
  data         TEXT,
  id           TEXT,
  meta         TEXT,
  occurred_at  TEXT,
  deliver_at   TEXT,
  token        TEXT DEFAULT (lower(hex(randomblob(16)))),
  created_at   TEXT DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now'))
);"""

TEXT_COLUMNS = (
    "workspace_id",
    "type",
    "id",
    "meta",
    "occurred_at",
    "deliver_at",
    "token",
    "created_at",
)
COLUMNS = ("seq", *TEXT_COLUMNS, "data")


def check_outbox(db: sqlite3.Connection, path: Path) -> None:
    """Raise ``Unavailable``, with the cure, unless this database can be tailed."""
    if db.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
        raise Unavailable(
            f"{path} is not in WAL mode, where a reader would block the app's commits",
            code="outbox_not_wal",
            hint="Switch it with `dispatcher init --wal`.",
        )
    if db.execute("PRAGMA encoding").fetchone()[0] != "UTF-8":
        raise Unavailable(
            f"{path} stores its text as UTF-16",
            code="outbox_not_utf8",
            hint="Convert it to UTF-8 with the sqlite3 shell's .dump.",
        )
    columns = db.execute("PRAGMA table_info(webhook_outbox)").fetchall()
    found = {name.lower() for _, name, *_ in columns}
    if not found:
        raise Unavailable(
            f"{path} has no webhook_outbox table",
            code="outbox_missing",
            hint="Create it with `dispatcher init`, or with the SQL of `init --print-sql`.",
        )
    missing = [name for name in COLUMNS if name not in found]
    # Only this very key numbers rows by itself. Under any other, new rows would never be seen.
    key = [(name.lower(), kind.upper()) for _, name, kind, *_, in_key in columns if in_key]
    if key != [("seq", "INTEGER")]:
        missing.append("an INTEGER PRIMARY KEY on seq")
    if missing:
        raise Unavailable(
            f"the webhook_outbox table in {path} lacks {', '.join(missing)}",
            code="outbox_shape",
            hint="Compare it with `dispatcher init --print-sql`.",
        )


def unreadable(path: Path, error: OSError | sqlite3.Error) -> Unavailable:
    return Unavailable(
        f"cannot read {path}: {error.strerror if isinstance(error, OSError) else error}",
        code="outbox_unreadable",
        hint="Check outbox.database and the file's permissions; `dispatcher doctor` tests both.",
    )
