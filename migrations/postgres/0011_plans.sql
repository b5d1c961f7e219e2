-- The plans that `serve --plan-only` has made. They are numbered apart from the runs, and nothing
-- that removes data reads them. In lakesweep_targets, their `swept_by` is 'plan ' and the
-- fingerprint of their config.
CREATE TABLE lakesweep_plans (
    id          BIGINT PRIMARY KEY,
    origin      TEXT   NOT NULL,
    status      TEXT   NOT NULL,
    started_at  BIGINT NOT NULL,
    finished_at BIGINT NOT NULL,
    targets     TEXT   NOT NULL,
    report      TEXT   NOT NULL
);
