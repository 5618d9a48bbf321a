-- Times are Unix milliseconds. Those marked "steady" are on the daemon's own timeline, which
-- ignores jumps of the wall clock.

CREATE TABLE facts (
  only      INTEGER PRIMARY KEY CHECK (only = 1),
  run       INTEGER NOT NULL DEFAULT 0,  -- ties the receipts file to this file
  restored  INTEGER NOT NULL DEFAULT 0,  -- set in a backup, which must not send on its own
  saves     INTEGER NOT NULL DEFAULT 0,  -- SQLite would not sync a commit that changed nothing
  last_seen INTEGER NOT NULL DEFAULT 0,  -- steady
  skew      INTEGER NOT NULL DEFAULT 0   -- wall minus steady
) STRICT;
INSERT INTO facts (only) VALUES (1);

CREATE TABLE downtimes (
  began INTEGER PRIMARY KEY,  -- steady
  ended INTEGER NOT NULL CHECK (ended >= began)
) STRICT;

-- The outbox rows that were read. The last one is the cursor.
CREATE TABLE trail (
  seq        INTEGER PRIMARY KEY,
  identity   TEXT NOT NULL,
  created_at INTEGER,
  taken_at   INTEGER NOT NULL  -- steady
) STRICT;

-- The stretches of reading that a move of the cursor has ended. The current one has no row.
CREATE TABLE eras (
  number     INTEGER PRIMARY KEY,
  last_event INTEGER NOT NULL,
  lost_after INTEGER,                    -- a restore took away its rows after this seq
  renumbered INTEGER NOT NULL DEFAULT 0  -- its seqs are no longer the outbox's
) STRICT;

CREATE TABLE endpoints (
  key              INTEGER PRIMARY KEY AUTOINCREMENT,
  id               TEXT NOT NULL UNIQUE,
  workspace_id     TEXT NOT NULL,
  url              TEXT NOT NULL,
  profile          TEXT NOT NULL,
  secret           TEXT NOT NULL,
  old_secret       TEXT,
  old_secret_until INTEGER,  -- steady
  events           TEXT NOT NULL CHECK (json_type(events) = 'array'),
  filter           TEXT NOT NULL CHECK (json_type(filter) = 'object'),
  headers          TEXT NOT NULL CHECK (json_type(headers) = 'object'),
  ordered          INTEGER NOT NULL CHECK (ordered IN (0, 1)),
  rate_per_minute  INTEGER CHECK (rate_per_minute > 0),
  concurrency      INTEGER CHECK (concurrency > 0),
  description      TEXT NOT NULL,
  api_key_id       TEXT,
  external_id      TEXT,
  created_at       INTEGER NOT NULL,
  after_seq        INTEGER NOT NULL,
  after_event      INTEGER NOT NULL
) STRICT;

CREATE TABLE standings (
  endpoint      INTEGER PRIMARY KEY,
  status        TEXT NOT NULL CHECK (status IN ('active', 'paused', 'disabled')),
  reason        TEXT,
  failures      INTEGER NOT NULL CHECK (failures >= 0),
  failing_since INTEGER,  -- steady
  alerted       INTEGER NOT NULL,
  quiet_until   INTEGER NOT NULL,  -- steady
  retry_through INTEGER NOT NULL,
  last_at       INTEGER,
  last_status   INTEGER,
  last_error    TEXT,
  quarantined   INTEGER NOT NULL
) STRICT;

-- Deleted endpoints whose history is still to be removed.
CREATE TABLE purges (endpoint INTEGER PRIMARY KEY) STRICT;

CREATE TABLE events (
  key          INTEGER PRIMARY KEY AUTOINCREMENT,
  workspace_id TEXT NOT NULL,
  id           TEXT NOT NULL,
  type         TEXT NOT NULL,
  seq          INTEGER,
  reread_in    INTEGER NOT NULL DEFAULT 0,  -- the era in which its lost row came back
  occurred_at  INTEGER NOT NULL,
  created_at   INTEGER NOT NULL,
  deliver_at   INTEGER,
  taken_at     INTEGER NOT NULL,  -- steady
  is_test      INTEGER NOT NULL DEFAULT 0,
  rejection    TEXT,
  skipped      TEXT,  -- {"reason": [endpoint, ...]} for those that did not get it
  meta         TEXT,
  data         BLOB NOT NULL
) STRICT;
CREATE INDEX events_by_id ON events (id, workspace_id);
CREATE INDEX events_by_workspace ON events (workspace_id, created_at);
CREATE INDEX events_by_time ON events (created_at);
CREATE INDEX events_rejected ON events (created_at) WHERE rejection IS NOT NULL;

CREATE TABLE deliveries (
  id           INTEGER PRIMARY KEY AUTOINCREMENT,
  event        INTEGER NOT NULL,
  endpoint     INTEGER NOT NULL,
  -- 0 scheduled, 1 queued, 2 retrying, 3 replaying, 4 delivered, 5 failed
  state        INTEGER NOT NULL CHECK (state BETWEEN 0 AND 5),
  -- Its place in line: the steady time at which it first fell due, in microseconds.
  place        INTEGER NOT NULL,
  due_at       INTEGER NOT NULL,  -- wall while scheduled, steady while retrying, else its place
  made_at      INTEGER NOT NULL,  -- steady
  created_at   INTEGER NOT NULL,
  attempts     INTEGER NOT NULL DEFAULT 0,
  tries        INTEGER NOT NULL DEFAULT 0,  -- attempts but for resends
  last_attempt INTEGER,
  resend       INTEGER NOT NULL DEFAULT 0,
  expired      INTEGER NOT NULL DEFAULT 0,
  delivered_at INTEGER,
  ended_at     INTEGER,  -- steady
  replay       INTEGER,  -- the number of the replay that scheduled it, which no state shows
  CHECK ((state >= 4) = (ended_at IS NOT NULL))
) STRICT;
CREATE INDEX deliveries_by_endpoint ON deliveries (endpoint);
CREATE INDEX deliveries_by_event ON deliveries (event);
-- Each state is spelled out so that a query for one need not also say `state < 4`. Given that
-- range, SQLite may prefer it, and then reads and sorts the endpoint's whole backlog.
CREATE INDEX deliveries_pending ON deliveries (endpoint, state, due_at)
WHERE state < 4 OR state = 0 OR state = 1 OR state = 2 OR state = 3;
CREATE INDEX deliveries_scheduled ON deliveries (due_at) WHERE state = 0;
CREATE INDEX deliveries_retrying ON deliveries (endpoint, place) WHERE state = 2;
CREATE INDEX deliveries_to_resend ON deliveries (endpoint) WHERE resend;
CREATE INDEX deliveries_failed ON deliveries (endpoint) WHERE state = 5;
CREATE INDEX deliveries_of_replay ON deliveries (endpoint, replay)
WHERE replay IS NOT NULL AND state < 2 AND attempts = 0;

-- Counts of pending deliveries, so that nothing has to walk a backlog to know its size.
CREATE TABLE backlog (
  endpoint INTEGER NOT NULL,
  state    INTEGER NOT NULL,
  count    INTEGER NOT NULL,
  PRIMARY KEY (endpoint, state)
) STRICT, WITHOUT ROWID;

CREATE TRIGGER backlog_on_insert AFTER INSERT ON deliveries WHEN new.state < 4 BEGIN
  INSERT INTO backlog VALUES (new.endpoint, new.state, 1)
  ON CONFLICT DO UPDATE SET count = count + 1;
END;

CREATE TRIGGER backlog_on_update AFTER UPDATE OF state ON deliveries
WHEN new.state != old.state BEGIN
  UPDATE backlog SET count = count - 1 WHERE endpoint = old.endpoint AND state = old.state;
  INSERT INTO backlog SELECT new.endpoint, new.state, 1 WHERE new.state < 4
  ON CONFLICT DO UPDATE SET count = count + 1;
END;

CREATE TABLE attempts (
  id         INTEGER PRIMARY KEY AUTOINCREMENT,
  delivery   INTEGER NOT NULL,
  endpoint   INTEGER NOT NULL,
  number     INTEGER NOT NULL,
  kind       INTEGER NOT NULL,  -- 0 automatic, 1 resend, 2 test
  started_at INTEGER NOT NULL,
  duration   INTEGER NOT NULL,
  status     INTEGER,
  excerpt    TEXT NOT NULL,
  error_code TEXT,
  error      TEXT,
  outcome    INTEGER,  -- the state that it led to
  retry_at   INTEGER   -- steady
) STRICT;
CREATE INDEX attempts_by_delivery ON attempts (delivery);
CREATE INDEX attempts_by_endpoint ON attempts (endpoint);

-- The last minute's attempts where a rate applies, written before each is sent.
CREATE TABLE rate_spends (
  at        INTEGER NOT NULL,  -- steady
  endpoint  INTEGER NOT NULL,
  workspace TEXT NOT NULL      -- SHA-256 of its id
) STRICT;
CREATE INDEX rate_spends_by_time ON rate_spends (at);

CREATE TABLE replays (
  endpoint    INTEGER PRIMARY KEY,
  since       INTEGER NOT NULL,
  until       INTEGER,
  only_failed INTEGER NOT NULL,
  last_event  INTEGER NOT NULL,  -- later ones are live traffic
  at_time     INTEGER NOT NULL,  -- with at_event, how far the search has come
  at_event    INTEGER NOT NULL,
  queued      INTEGER NOT NULL,
  searching   INTEGER NOT NULL,
  number      INTEGER NOT NULL,  -- among its endpoint's replays
  cancelled   INTEGER NOT NULL,
  dropped     INTEGER NOT NULL,
  clearing    INTEGER            -- the number of a cancelled replay that has deliveries left
) STRICT;

-- Alerts that are stored with their cause, and not yet published as events.
CREATE TABLE alerts (
  id   INTEGER PRIMARY KEY,
  type TEXT NOT NULL,
  data BLOB NOT NULL
) STRICT;
CREATE INDEX alerts_by_type ON alerts (type);

CREATE TABLE workspaces (
  id                    TEXT PRIMARY KEY,
  endpoint_limit        INTEGER CHECK (endpoint_limit >= 0),
  deliveries_per_minute INTEGER CHECK (deliveries_per_minute > 0)
) STRICT;

CREATE TABLE tombstones (
  digest    TEXT PRIMARY KEY,  -- SHA-256 of the erased workspace's id
  erased_at INTEGER NOT NULL,
  after_seq INTEGER NOT NULL,
  reopened  INTEGER NOT NULL,  -- it has had a new endpoint since
  purging   TEXT               -- the id itself, until the last of its events is removed
) STRICT;

CREATE TABLE sessions (
  digest       TEXT PRIMARY KEY,  -- SHA-256 of the token
  workspace_id TEXT NOT NULL,
  user_id      TEXT NOT NULL,
  role         TEXT NOT NULL,
  expires_at   INTEGER NOT NULL  -- steady
) STRICT;
CREATE INDEX sessions_by_workspace ON sessions (workspace_id);
CREATE INDEX sessions_by_expiry ON sessions (expires_at);
