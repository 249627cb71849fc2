PRAGMA page_size = 4096;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = MEMORY; -- the file gets its name only when it is complete

BEGIN;

PRAGMA application_id = 0x4872646c; -- "Hrdl"
PRAGMA user_version = 1;

-- The first table, so that its row ends the third page. It shows that a file
-- is ours even if the header is destroyed.
CREATE TABLE signature (text TEXT NOT NULL);
INSERT INTO signature VALUES ('This file is a Herdless cache.');

-- Times are Unix microseconds.
CREATE TABLE records (
    id     INTEGER PRIMARY KEY,
    name   BLOB NOT NULL UNIQUE, -- the cache, a colon and the key
    until  INTEGER NOT NULL,     -- when the last part runs out
    wanted INTEGER NOT NULL,     -- the last write, or the end of the announcement
    leased INTEGER NOT NULL,     -- the lease's deadline, or 0
    record BLOB NOT NULL         -- with checksums in place of the values' data
);
CREATE INDEX records_by_until ON records (until);
CREATE INDEX records_by_wanted ON records (wanted);

-- Apart from the records, so that renewing a lease does not rewrite a value.
CREATE TABLE data (
    record INTEGER NOT NULL,
    value  INTEGER NOT NULL,
    bytes  BLOB,
    PRIMARY KEY (record, value)
);
CREATE TRIGGER drop_data AFTER DELETE ON records BEGIN
    DELETE FROM data WHERE record = old.id;
END;

-- The latest notices. A position counts bytes, so a range of them has a known
-- size. The table is never empty.
CREATE TABLE notices (
    position INTEGER PRIMARY KEY,
    event    INTEGER NOT NULL,
    name     BLOB NOT NULL,
    sender   BLOB
);
INSERT INTO notices VALUES (0, 0, x'', NULL);

COMMIT;

PRAGMA journal_mode = WAL;
