"""An app with no busy timeout, whose transactions read and then write.

Arguments: the database, "kept" or "per-request" for its connection, and the number of
transactions. It prints a report, and stops when its standard input closes.
"""

import json
import os
import sqlite3
import sys
from collections import Counter

path, style, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
errors, committed, largest_wal, db = Counter(), 0, 0, None
collisions = set()  # failures with no commit between them are one
for _ in range(count):
    db = db or sqlite3.connect(path, timeout=0, isolation_level=None)
    try:
        db.execute("PRAGMA synchronous = OFF")
        db.execute("BEGIN DEFERRED")
        db.execute("SELECT max(seq) FROM webhook_outbox").fetchall()
        db.execute(
            "INSERT INTO webhook_outbox (workspace_id, type, data) VALUES ('acme', 'made', ?)",
            (committed,),
        )
        db.execute("COMMIT")
        committed += 1
        largest_wal = max(largest_wal, os.path.getsize(f"{path}-wal"))
    except sqlite3.OperationalError as error:
        errors[error.sqlite_errorname] += 1
        collisions.add(committed)
        db.rollback()
    if style == "per-request":
        db = db.close()
report = {"committed": committed, "errors": errors, "collisions": len(collisions)}
print(json.dumps(report | {"largest_wal": largest_wal}), flush=True)
sys.stdin.read()
if db:
    db.close()
