-- One row. Every change to a lease locks it first, so both databases make them one at a time.
CREATE TABLE lakesweep_lease_timers (
    only_row   INTEGER PRIMARY KEY CHECK (only_row = 1),
    -- Every lease counts as renewed at this time.
    fresh_at   BIGINT NOT NULL DEFAULT 0,
    -- When the monitor last found that a renewal could be stored.
    watched_at BIGINT NOT NULL DEFAULT 0
);
INSERT INTO lakesweep_lease_timers (only_row) VALUES (1);

-- A lease lasts while it covers anything. `held` counts its files and its pins.
CREATE TABLE lakesweep_leases (
    holder     TEXT COLLATE "C" PRIMARY KEY,
    renewed_at BIGINT NOT NULL,
    held       BIGINT NOT NULL
);
CREATE INDEX lakesweep_leases_by_age ON lakesweep_leases (renewed_at);

-- Files that are not finished. `generation`, `original` and `copy` each end a temporary name.
CREATE TABLE lakesweep_files (
    target     TEXT COLLATE "C" PRIMARY KEY,
    generation TEXT COLLATE "C" NOT NULL UNIQUE,
    holder     TEXT COLLATE "C",
    state      TEXT   NOT NULL,
    length     BIGINT,
    closed     BIGINT NOT NULL,
    overwrite  BIGINT NOT NULL,
    inode      BIGINT NOT NULL,
    root_inode BIGINT NOT NULL,
    original   TEXT,
    copy       TEXT,
    retry_at   BIGINT,
    ready_at   BIGINT,
    failures   BIGINT NOT NULL,
    error      TEXT
);
CREATE INDEX lakesweep_files_by_holder ON lakesweep_files (holder, target) WHERE holder IS NOT NULL;
CREATE INDEX lakesweep_files_by_original ON lakesweep_files (original) WHERE original IS NOT NULL;
CREATE INDEX lakesweep_files_by_copy ON lakesweep_files (copy) WHERE copy IS NOT NULL;
CREATE INDEX lakesweep_files_to_recover ON lakesweep_files (retry_at) WHERE retry_at IS NOT NULL;
CREATE INDEX lakesweep_files_to_resume ON lakesweep_files (ready_at) WHERE ready_at IS NOT NULL;
CREATE INDEX lakesweep_files_failing ON lakesweep_files (failures) WHERE failures > 0;

-- Recent commits, so that one that is repeated gets the same answer.
CREATE TABLE lakesweep_commits (
    generation   TEXT COLLATE "C" PRIMARY KEY,
    target       TEXT   NOT NULL,
    length       BIGINT NOT NULL,
    committed_at BIGINT NOT NULL
);
CREATE INDEX lakesweep_commits_by_age ON lakesweep_commits (committed_at);
