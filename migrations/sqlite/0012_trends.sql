-- Each target's figures over its recent runs, as JSON. `kind` is 'sweep' or 'plan'.
CREATE TABLE lakesweep_trends (
    kind  TEXT   NOT NULL,
    name  TEXT   NOT NULL,
    -- The newest of those runs.
    run   BIGINT NOT NULL,
    trend TEXT   NOT NULL,
    PRIMARY KEY (kind, name)
);
