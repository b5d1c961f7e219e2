-- Each `keep` rule that has been swept, with the state of its guard.
CREATE TABLE lakesweep_table_rules (
    rule        TEXT   NOT NULL PRIMARY KEY,
    used_at     BIGINT NOT NULL,
    refused_at  BIGINT,
    accepted_at BIGINT
);

-- The rows that a rule was first found not to retain at `seen_at`. Each is a fingerprint of eight
-- bytes, little-endian, whose six highest bits are its bucket.
CREATE TABLE lakesweep_table_sightings (
    rule         TEXT   NOT NULL,
    bucket       BIGINT NOT NULL,
    seen_at      BIGINT NOT NULL,
    fingerprints BYTEA  NOT NULL,
    PRIMARY KEY (rule, bucket, seen_at)
);

-- Earlier sightings cannot show that their rows are unchanged, so those rows get a new grace.
DROP TABLE lakesweep_sightings;
