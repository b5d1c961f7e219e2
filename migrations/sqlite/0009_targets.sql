-- The names of the targets that a run was for, as a JSON array. Runs of version 0.1 have none.
ALTER TABLE lakesweep_runs ADD COLUMN targets TEXT;

-- The last finished sweep of each target. The service's schedule follows from this table.
CREATE TABLE lakesweep_targets (
    name         TEXT   NOT NULL,
    -- 'service', or for a sweep from a shell the fingerprint of its config.
    swept_by     TEXT   NOT NULL,
    run          BIGINT NOT NULL,
    status       TEXT   NOT NULL,
    started_at   BIGINT NOT NULL,
    finished_at  BIGINT NOT NULL,
    -- How many sweeps in a row have failed.
    failures     BIGINT NOT NULL,
    -- When a sweep last did all of its work.
    succeeded_at BIGINT,
    PRIMARY KEY (swept_by, name)
);

-- Version 0.1 had one schedule for everything. Its last finished run, stored under the empty name,
-- stands in for each target that has no row yet.
INSERT INTO lakesweep_targets
SELECT '', 'service', id, status, started_at, coalesce(finished_at, started_at),
       CASE status WHEN 'failed' THEN 1 ELSE 0 END,
       (SELECT max(finished_at) FROM lakesweep_runs WHERE status = 'done')
FROM lakesweep_runs WHERE status IN ('done', 'refused', 'failed') ORDER BY id DESC LIMIT 1;

-- This has a row once the catalog has been swept under a config file. Version 0.1 did not record
-- whether a run had one, so its history leaves a row with no path.
CREATE TABLE lakesweep_config_file (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    path     TEXT
);
INSERT INTO lakesweep_config_file (only_row) SELECT 1 FROM lakesweep_state WHERE last_run > 0;

-- Spans of time that the catalog's clock skipped. They do not count towards a grace or a quarantine.
CREATE TABLE lakesweep_clock_jumps (
    skipped_from BIGINT NOT NULL,
    skipped_to   BIGINT NOT NULL
);
