-- Times are milliseconds since 1970. Other programs' SQLite reads this schema too, so it keeps to 3.40.

CREATE VIEW lakesweep_clock AS
SELECT CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) AS now_ms;

-- One row: the fence, and the number of the run that may write.
CREATE TABLE lakesweep_state (
    only_row     INTEGER PRIMARY KEY CHECK (only_row = 1),
    catalog_id   TEXT   NOT NULL,
    epoch        BIGINT NOT NULL DEFAULT 0,
    leader       TEXT,
    leader_since BIGINT,
    last_run     BIGINT NOT NULL DEFAULT 0
);
INSERT INTO lakesweep_state (only_row, catalog_id) VALUES (1, lower(hex(randomblob(16))));

CREATE TABLE lakesweep_runs (
    id           INTEGER PRIMARY KEY,
    origin       TEXT   NOT NULL,
    epoch        BIGINT NOT NULL,
    status       TEXT   NOT NULL,
    started_at   BIGINT NOT NULL,
    finished_at  BIGINT,
    rows_deleted BIGINT NOT NULL DEFAULT 0,
    files_moved  BIGINT NOT NULL DEFAULT 0,
    files_purged BIGINT NOT NULL DEFAULT 0,
    actions      BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE lakesweep_reports (
    run    INTEGER PRIMARY KEY,
    report TEXT NOT NULL
);

CREATE TABLE lakesweep_actions (
    run      BIGINT NOT NULL,
    position BIGINT NOT NULL,
    outcome  TEXT   NOT NULL,
    place    TEXT   NOT NULL,
    item     TEXT   NOT NULL,
    reason   TEXT   NOT NULL,
    why      TEXT   NOT NULL,
    count    BIGINT NOT NULL,
    bytes    BIGINT NOT NULL,
    PRIMARY KEY (run, position)
) WITHOUT ROWID;

-- When a sweep first found versions unused that tell no time themselves. A row is a run of
-- consecutive numbers, and lasts while every sweep finds them unused again.
CREATE TABLE lakesweep_sightings (
    scope         TEXT   NOT NULL,
    dataset_id    TEXT   NOT NULL,
    first_version BIGINT NOT NULL,
    last_version  BIGINT NOT NULL,
    seen_at       BIGINT NOT NULL,
    PRIMARY KEY (scope, dataset_id, first_version)
) WITHOUT ROWID;

-- Versions that a lease holds.
CREATE TABLE lakesweep_pins (
    dataset_id TEXT   NOT NULL,
    version    BIGINT NOT NULL,
    holder     TEXT   NOT NULL,
    PRIMARY KEY (dataset_id, version, holder)
) WITHOUT ROWID;
CREATE INDEX lakesweep_pins_by_holder ON lakesweep_pins (holder);

-- Versions that can never be current, or be pinned, again.
CREATE TABLE lakesweep_swept (
    dataset_id    TEXT   NOT NULL,
    first_version BIGINT NOT NULL,
    last_version  BIGINT NOT NULL,
    PRIMARY KEY (dataset_id, first_version)
) WITHOUT ROWID;

-- What `datasets` last said of each dataset, which outlives a drop and an INSERT OR REPLACE.
CREATE TABLE lakesweep_datasets (
    id              TEXT NOT NULL PRIMARY KEY,
    source          TEXT,
    kind            TEXT,
    current_version BIGINT,
    listed          BIGINT NOT NULL DEFAULT 0,
    dropped_at      BIGINT
) WITHOUT ROWID;
