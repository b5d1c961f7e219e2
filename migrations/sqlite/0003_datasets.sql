CREATE TABLE sources (
    name            TEXT NOT NULL COLLATE NOCASE PRIMARY KEY,
    expire_after_ms BIGINT
) WITHOUT ROWID;

CREATE TABLE datasets (
    id              TEXT NOT NULL PRIMARY KEY,
    source          TEXT,
    kind            TEXT NOT NULL,
    current_version BIGINT
) WITHOUT ROWID;

-- WITHOUT ROWID keeps a version's rows together in one tree, so that a range of them goes quickly.
CREATE TABLE partition_chunks (
    dataset_id TEXT   NOT NULL,
    version    BIGINT NOT NULL,
    split_key  TEXT   NOT NULL,
    payload    BLOB,
    PRIMARY KEY (dataset_id, version, split_key)
) WITHOUT ROWID;

CREATE TABLE multi_splits (
    dataset_id TEXT   NOT NULL,
    version    BIGINT NOT NULL,
    split_key  TEXT   NOT NULL,
    payload    BLOB,
    PRIMARY KEY (dataset_id, version, split_key)
) WITHOUT ROWID;

-- When a version last stopped being current. The row goes with the version.
CREATE TABLE lakesweep_retired (
    dataset_id TEXT   NOT NULL,
    version    BIGINT NOT NULL,
    retired_at BIGINT NOT NULL,
    PRIMARY KEY (dataset_id, version)
) WITHOUT ROWID;

-- SQLite has no procedures. Inserting into this view is the one that the triggers below share.
CREATE VIEW lakesweep_change (id, source, kind, current_version, listed) AS
SELECT NULL, NULL, NULL, NULL, NULL WHERE 0;

CREATE TRIGGER lakesweep_on_change INSTEAD OF INSERT ON lakesweep_change
BEGIN
    SELECT RAISE(ABORT, 'lakesweep: this version has been swept and cannot become current')
    WHERE NEW.listed AND lower(trim(NEW.kind)) <> 'virtual' AND NEW.current_version <= (
        SELECT last_version FROM lakesweep_swept
        WHERE dataset_id = NEW.id AND first_version <= NEW.current_version
        ORDER BY first_version DESC LIMIT 1
    );

    INSERT INTO lakesweep_retired
    SELECT id, current_version, now_ms FROM lakesweep_datasets, lakesweep_clock
    WHERE id = NEW.id AND listed AND typeof(current_version) = 'integer'
        AND (NOT NEW.listed OR current_version IS NOT NEW.current_version)
    ON CONFLICT (dataset_id, version) DO UPDATE SET retired_at = max(retired_at, excluded.retired_at);

    -- A dataset that turns virtual stops retaining its versions, just as a dropped one does.
    INSERT INTO lakesweep_datasets (id, source, kind, current_version, listed)
    VALUES (NEW.id, NEW.source, lower(trim(NEW.kind)), NEW.current_version, NEW.listed)
    ON CONFLICT (id) DO UPDATE SET
        source = excluded.source,
        kind = excluded.kind,
        current_version = excluded.current_version,
        listed = excluded.listed,
        dropped_at = CASE
            WHEN NOT excluded.listed OR (excluded.kind = 'virtual' AND kind <> 'virtual')
            THEN (SELECT max(now_ms, coalesce(dropped_at, now_ms)) FROM lakesweep_clock)
            ELSE dropped_at
        END;
END;

CREATE TRIGGER lakesweep_on_insert AFTER INSERT ON datasets
BEGIN
    INSERT INTO lakesweep_change VALUES (NEW.id, NEW.source, NEW.kind, NEW.current_version, 1);
END;

CREATE TRIGGER lakesweep_on_update AFTER UPDATE ON datasets
BEGIN
    INSERT INTO lakesweep_change
    SELECT OLD.id, OLD.source, OLD.kind, OLD.current_version, 0 WHERE OLD.id IS NOT NEW.id;
    INSERT INTO lakesweep_change VALUES (NEW.id, NEW.source, NEW.kind, NEW.current_version, 1);
END;

CREATE TRIGGER lakesweep_on_delete AFTER DELETE ON datasets
BEGIN
    INSERT INTO lakesweep_change VALUES (OLD.id, OLD.source, OLD.kind, OLD.current_version, 0);
END;
