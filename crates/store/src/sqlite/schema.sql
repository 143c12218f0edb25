-- Formats 1 and 2. Times are microseconds since the Unix epoch. `../rows/checksum.rs` defines the checksums.
-- A start compares each statement with the store's own, so even a comment within one is format.

CREATE TABLE meta (
    store_id          BLOB    NOT NULL,
    epoch             INTEGER NOT NULL,
    forgotten_through INTEGER NOT NULL,
    checksum          INTEGER NOT NULL
) STRICT;

CREATE TABLE space (
    name     TEXT    PRIMARY KEY,
    nodeid   INTEGER NOT NULL,
    srvid    INTEGER NOT NULL,
    checksum INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE queue (
    id       INTEGER PRIMARY KEY,
    space    TEXT    NOT NULL,
    name     TEXT    NOT NULL,
    checksum INTEGER NOT NULL
) STRICT;

-- Keyed in order of arrival and not indexed otherwise: the daemon indexes headers in memory.
-- `history` is JSON, for a message that has failed.
CREATE TABLE message (
    serial      INTEGER PRIMARY KEY,
    queue       INTEGER NOT NULL,
    size        INTEGER NOT NULL,
    priority    INTEGER NOT NULL,
    enqueued_at INTEGER NOT NULL,
    correlation BLOB,
    not_before  INTEGER,
    expires_at  INTEGER,
    place       BLOB,
    history     TEXT,
    checksum    INTEGER NOT NULL
) STRICT;

CREATE TABLE body (
    serial           INTEGER PRIMARY KEY,
    type             TEXT    NOT NULL,
    sender           TEXT    NOT NULL,
    reply_queue      TEXT,
    failure_queue    TEXT,
    reply_persistent INTEGER,
    user_code        INTEGER NOT NULL,
    app_key          INTEGER NOT NULL,
    annex            BLOB    NOT NULL,
    checksum         INTEGER NOT NULL,
    data             BLOB    NOT NULL
) STRICT;

-- Committed transactions whose client may not have heard.
CREATE TABLE outcome (
    serial   INTEGER PRIMARY KEY,
    checksum INTEGER NOT NULL
) STRICT;

-- Prepared branches of other coordinators' transactions, and those that an operator finished.
-- The record is JSON. It lists the rows of `message` that the branch hides or locks.
CREATE TABLE branch (
    serial   INTEGER PRIMARY KEY,
    record   TEXT    NOT NULL,
    checksum INTEGER NOT NULL
) STRICT;

-- Our transactions that a participant has not finished. The record is JSON.
CREATE TABLE decision (
    serial   INTEGER PRIMARY KEY,
    record   TEXT    NOT NULL,
    checksum INTEGER NOT NULL
) STRICT;

-- Topics' totals, publishers, durable subscriptions, bookmark stores and Broker clients, as JSON.
CREATE TABLE state (
    key      TEXT    PRIMARY KEY,
    record   TEXT    NOT NULL,
    checksum INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- The log that all topics share. kind: 0 published, 1 deleted, 2 expired, 3 delta.
-- `mark_checksum` covers the columns that retention reads, so that it need not read the data.
CREATE TABLE log (
    serial        INTEGER PRIMARY KEY,
    topic         INTEGER NOT NULL,
    kind          INTEGER NOT NULL,
    at            INTEGER NOT NULL,
    key           TEXT,
    expires_at    INTEGER,
    size          INTEGER NOT NULL,
    mark_checksum INTEGER NOT NULL,
    checksum      INTEGER NOT NULL,
    type          TEXT    NOT NULL,
    previous_type TEXT,
    data          BLOB    NOT NULL,
    previous      BLOB
) STRICT;
CREATE INDEX log_by_topic ON log (topic);

-- Each key's latest message, apart from the log so that retention spares it. One that was
-- replaced at position `until` stays only while a query that began earlier is open.
CREATE TABLE record (
    serial     INTEGER PRIMARY KEY,
    topic      INTEGER NOT NULL,
    until      INTEGER,
    at         INTEGER NOT NULL,
    key        TEXT    NOT NULL,
    expires_at INTEGER,
    checksum   INTEGER NOT NULL,
    type       TEXT    NOT NULL,
    data       BLOB    NOT NULL
) STRICT;
CREATE INDEX record_by_topic ON record (topic);
CREATE INDEX record_by_key ON record (topic, key);
CREATE INDEX record_by_expiry ON record (expires_at) WHERE expires_at IS NOT NULL AND until IS NULL;
CREATE INDEX record_by_end ON record (until) WHERE until IS NOT NULL;
