-- What ties the database to the files beside it. Neither a backup nor format 1 has these tables,
-- so a store gets them with its first commit. A checksum is the CRC-32 of the row's other numbers,
-- each as 8 bytes with the lowest first.

-- One row: the journal's id and run, and the last of its commits that the database has.
-- `is_open` is 0 after a clean stop, when the database needs no journal.
CREATE TABLE IF NOT EXISTS journal (
    id       INTEGER NOT NULL,
    run      INTEGER NOT NULL,
    applied  INTEGER NOT NULL,
    is_open  INTEGER NOT NULL,
    checksum INTEGER NOT NULL
) STRICT;

-- A message whose row of `body` is in the file of large bodies, from byte `start` up to `stop`.
CREATE TABLE IF NOT EXISTS extent (
    serial        INTEGER PRIMARY KEY,
    start         INTEGER NOT NULL,
    stop          INTEGER NOT NULL,
    body_checksum INTEGER NOT NULL,
    checksum      INTEGER NOT NULL
) STRICT;
