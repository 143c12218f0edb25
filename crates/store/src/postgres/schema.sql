-- Format 1, which `upgrade.sql` completes.
-- From `meta` on, the tables are those of `../sqlite/schema.sql`, column for column.
-- What a client may fill with any character is bytea, since text cannot hold a NUL.

CREATE TABLE atmiq_format (version integer NOT NULL);

-- One row: who may write. `seal` says why nobody may serve this store.
CREATE TABLE holder (
    epoch          bigint NOT NULL,
    daemon         text   NOT NULL,
    label          text   NOT NULL,
    lease_ms       bigint NOT NULL,
    server_started timestamptz,
    seal           text
);
INSERT INTO holder VALUES (0, '', '', 0);

-- Begins every batch. Locking a row is logged, so even a batch with no changes has to reach the
-- synchronous standby, which a primary that has been replaced cannot do.
CREATE FUNCTION fence(own bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM holder WHERE epoch = own FOR UPDATE;
    IF NOT FOUND THEN
        RAISE 'another daemon has taken over' USING ERRCODE = 'QQ001';
    END IF;
END $$;

CREATE TABLE meta (
    store_id          bytea  NOT NULL,
    epoch             bigint NOT NULL,
    forgotten_through bigint NOT NULL,
    checksum          bigint NOT NULL
);

CREATE TABLE space (
    name     text COLLATE "C" PRIMARY KEY,
    nodeid   bigint NOT NULL,
    srvid    bigint NOT NULL,
    checksum bigint NOT NULL
);

CREATE TABLE queue (
    id       bigint PRIMARY KEY,
    space    text   NOT NULL,
    name     text   NOT NULL,
    checksum bigint NOT NULL
);

-- Giving space back would lock a table against the daemon, and a queue soon needs it again.
CREATE TABLE message (
    serial      bigint PRIMARY KEY,
    queue       bigint NOT NULL,
    size        bigint NOT NULL,
    priority    bigint NOT NULL,
    enqueued_at bigint NOT NULL,
    correlation bytea,
    not_before  bigint,
    expires_at  bigint,
    place       bytea,
    history     text,
    checksum    bigint NOT NULL
) WITH (vacuum_truncate = false);

CREATE TABLE body (
    serial           bigint PRIMARY KEY,
    type             text   NOT NULL,
    sender           bytea  NOT NULL,
    reply_queue      text,
    failure_queue    text,
    reply_persistent bigint,
    user_code        bigint NOT NULL,
    app_key          bigint NOT NULL,
    annex            bytea  NOT NULL,
    checksum         bigint NOT NULL,
    data             bytea  NOT NULL
) WITH (vacuum_truncate = false, toast.vacuum_truncate = false, toast_tuple_target = 8160);

CREATE TABLE outcome (
    serial   bigint PRIMARY KEY,
    checksum bigint NOT NULL
) WITH (vacuum_truncate = false);

CREATE TABLE branch (
    serial   bigint PRIMARY KEY,
    record   text   NOT NULL,
    checksum bigint NOT NULL
) WITH (vacuum_truncate = false);

CREATE TABLE decision (
    serial   bigint PRIMARY KEY,
    record   text   NOT NULL,
    checksum bigint NOT NULL
) WITH (vacuum_truncate = false);

-- Keys are indexed by their hashes, since an index entry holds only some 2,700 bytes.
CREATE TABLE state (
    key      bytea  NOT NULL,
    record   text   NOT NULL,
    checksum bigint NOT NULL
) WITH (vacuum_truncate = false, fillfactor = 70);
CREATE UNIQUE INDEX state_by_key ON state (sha256(key));

CREATE TABLE log (
    serial        bigint PRIMARY KEY,
    topic         bigint NOT NULL,
    kind          bigint NOT NULL,
    at            bigint NOT NULL,
    key           bytea,
    expires_at    bigint,
    size          bigint NOT NULL,
    mark_checksum bigint NOT NULL,
    checksum      bigint NOT NULL,
    type          text   NOT NULL,
    previous_type text,
    data          bytea  NOT NULL,
    previous      bytea
) WITH (vacuum_truncate = false, toast.vacuum_truncate = false, toast_tuple_target = 8160);
-- With `serial + 0` each query fits one index only. For a table that it takes to be empty, the
-- planner would as soon scan the whole of another.
CREATE INDEX log_by_topic ON log (topic, (serial + 0));

CREATE TABLE record (
    serial     bigint PRIMARY KEY,
    topic      bigint NOT NULL,
    until      bigint,
    at         bigint NOT NULL,
    key        bytea  NOT NULL,
    expires_at bigint,
    checksum   bigint NOT NULL,
    type       text   NOT NULL,
    data       bytea  NOT NULL
) WITH (vacuum_truncate = false, toast.vacuum_truncate = false, toast_tuple_target = 8160);
CREATE INDEX record_by_topic ON record (topic, (serial + 0));
CREATE INDEX record_by_key ON record (sha256(int8send(topic) || key));
CREATE INDEX record_by_expiry ON record (expires_at, (serial + 0))
    WHERE expires_at IS NOT NULL AND until IS NULL;
CREATE INDEX record_by_end ON record (until) WHERE until IS NOT NULL;

-- Compressing would hold up every client of the batch.
ALTER TABLE body ALTER data SET STORAGE EXTERNAL;
ALTER TABLE log ALTER data SET STORAGE EXTERNAL, ALTER previous SET STORAGE EXTERNAL;
ALTER TABLE record ALTER data SET STORAGE EXTERNAL;
