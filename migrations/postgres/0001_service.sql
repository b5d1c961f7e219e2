-- Times are milliseconds since 1970.

CREATE VIEW lakesweep_clock AS
SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint AS now_ms;

-- One row: the fence, and the number of the run that may write.
CREATE TABLE lakesweep_state (
    only_row     INTEGER PRIMARY KEY CHECK (only_row = 1),
    catalog_id   TEXT   NOT NULL,
    epoch        BIGINT NOT NULL DEFAULT 0,
    leader       TEXT,
    leader_since BIGINT,
    last_run     BIGINT NOT NULL DEFAULT 0
);
INSERT INTO lakesweep_state (only_row, catalog_id) VALUES (1, replace(gen_random_uuid()::text, '-', ''));

CREATE TABLE lakesweep_runs (
    id           BIGINT PRIMARY KEY,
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
    run    BIGINT PRIMARY KEY,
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
);

-- When a sweep first found versions unused that tell no time themselves. A row is a run of
-- consecutive numbers, and lasts while every sweep finds them unused again.
CREATE TABLE lakesweep_sightings (
    scope         TEXT   NOT NULL,
    dataset_id    TEXT COLLATE "C" NOT NULL,
    first_version BIGINT NOT NULL,
    last_version  BIGINT NOT NULL,
    seen_at       BIGINT NOT NULL,
    PRIMARY KEY (scope, dataset_id, first_version)
);

-- Versions that a lease holds.
CREATE TABLE lakesweep_pins (
    dataset_id TEXT   NOT NULL,
    version    BIGINT NOT NULL,
    holder     TEXT   NOT NULL,
    PRIMARY KEY (dataset_id, version, holder)
);
CREATE INDEX lakesweep_pins_by_holder ON lakesweep_pins (holder);

-- Versions that can never be current, or be pinned, again.
CREATE TABLE lakesweep_swept (
    dataset_id    TEXT COLLATE "C" NOT NULL,
    first_version BIGINT NOT NULL,
    last_version  BIGINT NOT NULL,
    PRIMARY KEY (dataset_id, first_version)
);

-- What `datasets` last said of each dataset, which outlives a drop. The row is also the dataset's
-- gate: a sweep, a pin and a change to `datasets` each update it first.
CREATE TABLE lakesweep_datasets (
    id              TEXT COLLATE "C" PRIMARY KEY,
    source          TEXT,
    kind            TEXT,
    current_version BIGINT,
    listed          BIGINT NOT NULL DEFAULT 0,
    dropped_at      BIGINT
);
