"""An app that commits and rolls back events until its standard input closes.

Each event also goes into the app's own table, in the same transaction, which is the record of
what was committed. It prints how many it rolled back.
"""

import json
import random
import select
import sqlite3
import sys

database, name, *workspaces = sys.argv[1:]
chance = random.Random(name)
app = sqlite3.connect(database, timeout=60, isolation_level=None)
app.execute("PRAGMA synchronous = NORMAL")
made = rolled_back = 0

while not select.select([sys.stdin], [], [], chance.uniform(0, 0.3))[0]:
    app.execute("BEGIN IMMEDIATE")
    count = chance.choice([1, 1, 2, 5, 40])
    for number in range(made, made + count):
        key, workspace = f"{name}-{number}", chance.choice(workspaces)
        data = json.dumps({"key": key, "text": "é" * chance.choice([0, 100, 100, 1000])})
        app.execute("INSERT INTO committed (key, workspace) VALUES (?, ?)", (key, workspace))
        app.execute(
            "INSERT INTO webhook_outbox (workspace_id, type, data) VALUES (?, 'soak', ?)",
            (workspace, data),
        )
    made += count
    if chance.random() < 0.2:
        app.execute("ROLLBACK")
        rolled_back += count
    else:
        app.execute("COMMIT")
print(rolled_back)
