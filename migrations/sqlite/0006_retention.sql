-- Stored versions that a sweep found unused, and what their rows were like then.
CREATE TABLE lakesweep_unused (
    dataset_id    TEXT   NOT NULL,
    first_version BIGINT NOT NULL,
    last_version  BIGINT NOT NULL,
    since         BIGINT NOT NULL,
    -- Whether `since` is when the rows were found changed, which outweighs an earlier replacement.
    after_change  BIGINT NOT NULL,
    -- These two are NULL once a sweep has begun to delete a single version.
    row_count     BIGINT,
    checksum      BIGINT,
    PRIMARY KEY (dataset_id, first_version)
) WITHOUT ROWID;

-- Datasets for which the guard refused, until they are back or their rows are gone.
CREATE TABLE lakesweep_guarded (
    dataset_id TEXT   NOT NULL PRIMARY KEY,
    -- Whether a `sweep --force` has accepted the dataset as gone.
    accepted   BIGINT NOT NULL
) WITHOUT ROWID;

-- The versions of which each batch of the archive has rows.
CREATE TABLE lakesweep_archived_versions (
    batch         BIGINT NOT NULL,
    dataset_id    TEXT   NOT NULL,
    first_version BIGINT NOT NULL,
    last_version  BIGINT NOT NULL,
    -- Whether this batch added them to `lakesweep_swept`, so that its undo takes them out.
    set_bar       BIGINT NOT NULL,
    -- Whether the dataset has been made again, so that these numbers now mean other versions.
    superseded    BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX lakesweep_archived_versions_by_batch ON lakesweep_archived_versions (batch);
CREATE INDEX lakesweep_archived_versions_by_dataset
ON lakesweep_archived_versions (dataset_id, last_version);

CREATE TRIGGER lakesweep_archive_forget_versions AFTER DELETE ON lakesweep_archive
BEGIN
    DELETE FROM lakesweep_archived_versions WHERE batch = OLD.id;
END;

-- Once a dropped dataset has no rows left, a new one may use its version numbers up to this.
ALTER TABLE lakesweep_datasets ADD COLUMN reusable_up_to BIGINT;
UPDATE lakesweep_datasets AS d SET reusable_up_to = current_version
WHERE listed = 0 AND dropped_at IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM partition_chunks WHERE dataset_id = d.id)
    AND NOT EXISTS (SELECT 1 FROM multi_splits WHERE dataset_id = d.id);

-- The total length of a version's keys and payloads when it was replaced, to notice a later write.
ALTER TABLE lakesweep_retired ADD COLUMN partition_chunks_size BIGINT;
ALTER TABLE lakesweep_retired ADD COLUMN multi_splits_size BIGINT;
