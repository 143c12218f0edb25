-- From format 1 to format 2. A new store is made in format 1 and comes this way too.

-- In a publication, a table with no primary key refuses updates unless it has this.
ALTER TABLE holder REPLICA IDENTITY FULL;
ALTER TABLE atmiq_format REPLICA IDENTITY FULL;
ALTER TABLE meta REPLICA IDENTITY FULL;
ALTER TABLE state REPLICA IDENTITY FULL;

-- A standby of format 1 looked at the version only when it connected. It raises the epoch alone,
-- so its takeover fails, and it looks again.
ALTER TABLE holder ADD claimed bigint;
UPDATE holder SET claimed = epoch;
ALTER TABLE holder ALTER claimed SET NOT NULL, ADD CONSTRAINT needs_format_2 CHECK (claimed = epoch);

UPDATE atmiq_format SET version = 2;
