-- The triggers on `datasets`. `lakesweep init` runs this again whenever they are missing.

-- While a trigger was missing, a version may have been in use with no record of it. So no earlier
-- time counts, and what is known of each dataset is read afresh.
CREATE TEMP VIEW lakesweep_trigger_missing AS
SELECT count(*) < 3 AS is_missing FROM main.sqlite_schema
WHERE tbl_name = 'datasets' AND name IN ('lakesweep_on_insert', 'lakesweep_on_update', 'lakesweep_on_delete');

DELETE FROM lakesweep_retired WHERE (SELECT is_missing FROM lakesweep_trigger_missing);
DELETE FROM lakesweep_unused WHERE (SELECT is_missing FROM lakesweep_trigger_missing);
UPDATE lakesweep_datasets SET listed = 0, dropped_at = (SELECT now_ms FROM lakesweep_clock)
WHERE listed AND id NOT IN (SELECT id FROM datasets WHERE id IS NOT NULL)
    AND (SELECT is_missing FROM lakesweep_trigger_missing);
INSERT INTO lakesweep_datasets (id, source, kind, current_version, listed)
SELECT id, source, lower(trim(kind)), current_version, 1 FROM datasets
WHERE id IS NOT NULL AND (SELECT is_missing FROM lakesweep_trigger_missing)
ON CONFLICT (id) DO UPDATE SET source = excluded.source, kind = excluded.kind,
    current_version = excluded.current_version, listed = 1, reusable_up_to = NULL;

DROP VIEW lakesweep_trigger_missing;
DROP TRIGGER IF EXISTS lakesweep_on_insert;
DROP TRIGGER IF EXISTS lakesweep_on_update;
DROP TRIGGER IF EXISTS lakesweep_on_delete;
DROP VIEW IF EXISTS lakesweep_change;
DROP VIEW IF EXISTS lakesweep_remake;
DROP VIEW IF EXISTS lakesweep_rename;

-- SQLite has no procedures, so inserting into one of these views stands in for a call.
CREATE VIEW lakesweep_remake (id, reusable_up_to) AS SELECT NULL, NULL WHERE 0;
CREATE VIEW lakesweep_change (id, source, kind, current_version, listed) AS
SELECT NULL, NULL, NULL, NULL, NULL WHERE 0;
CREATE VIEW lakesweep_rename (old_id, new_id, current_version) AS SELECT NULL, NULL, NULL WHERE 0;

-- Frees the version numbers of a dataset that was dropped and swept, for a new one with its id.
CREATE TRIGGER lakesweep_on_remake INSTEAD OF INSERT ON lakesweep_remake
BEGIN
    DELETE FROM lakesweep_swept WHERE dataset_id = NEW.id AND last_version <= NEW.reusable_up_to;
    UPDATE lakesweep_swept SET first_version = NEW.reusable_up_to + 1
    WHERE dataset_id = NEW.id AND first_version <= NEW.reusable_up_to;
    UPDATE lakesweep_archived_versions SET superseded = 1 WHERE dataset_id = NEW.id;
END;

-- Records a dataset's new state, and refuses a current version that has been swept.
CREATE TRIGGER lakesweep_on_change INSTEAD OF INSERT ON lakesweep_change
BEGIN
    -- All of the old dataset's rows were gone, so any rows of this version are new.
    INSERT INTO lakesweep_remake
    SELECT id, reusable_up_to FROM lakesweep_datasets
    WHERE id = NEW.id AND NEW.listed AND NEW.current_version <= reusable_up_to AND EXISTS (
        SELECT 1 FROM partition_chunks WHERE dataset_id = NEW.id AND version = NEW.current_version
        UNION ALL
        SELECT 1 FROM multi_splits WHERE dataset_id = NEW.id AND version = NEW.current_version
    );

    SELECT RAISE(ABORT, 'lakesweep: this version has been swept and cannot become current')
    WHERE NEW.listed AND lower(trim(NEW.kind)) <> 'virtual' AND NEW.current_version <= (
        SELECT last_version FROM lakesweep_swept
        WHERE dataset_id = NEW.id AND first_version <= NEW.current_version
        ORDER BY first_version DESC LIMIT 1
    );

    -- A dataset that turns virtual stops using its current version, just as a dropped one does.
    -- The casts stand for `octet_length`, which the application's SQLite may be too old to have.
    INSERT INTO lakesweep_retired
    SELECT id, current_version, now_ms, (
        SELECT total(length(CAST(split_key AS BLOB))) + total(length(payload))
        FROM partition_chunks WHERE dataset_id = d.id AND version = d.current_version
    ), (
        SELECT total(length(CAST(split_key AS BLOB))) + total(length(payload))
        FROM multi_splits WHERE dataset_id = d.id AND version = d.current_version
    )
    FROM lakesweep_datasets AS d, lakesweep_clock
    WHERE id = NEW.id AND listed AND kind <> 'virtual' AND typeof(current_version) = 'integer'
        AND (NOT NEW.listed OR lower(trim(NEW.kind)) = 'virtual'
            OR current_version IS NOT NEW.current_version)
    ON CONFLICT (dataset_id, version) DO UPDATE SET retired_at = max(retired_at, excluded.retired_at),
        partition_chunks_size = excluded.partition_chunks_size,
        multi_splits_size = excluded.multi_splits_size;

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
        END,
        reusable_up_to = CASE
            WHEN excluded.current_version IS NULL THEN reusable_up_to
            WHEN NOT excluded.listed
                AND NOT EXISTS (SELECT 1 FROM partition_chunks WHERE dataset_id = NEW.id)
                AND NOT EXISTS (SELECT 1 FROM multi_splits WHERE dataset_id = NEW.id)
            THEN excluded.current_version
        END;
END;

-- Moves a dataset's rows to its new id. A version above the current one that has never been
-- current stays, because its writer is still at work under the old id.
CREATE TRIGGER lakesweep_on_rename INSTEAD OF INSERT ON lakesweep_rename
BEGIN
    SELECT RAISE(ABORT, 'lakesweep: a lease pins this dataset, so it cannot be renamed yet')
    FROM lakesweep_pins WHERE dataset_id = NEW.old_id;

    SELECT RAISE(ABORT, 'lakesweep: a dropped dataset still has rows under the new id')
    WHERE EXISTS (SELECT 1 FROM lakesweep_datasets WHERE id = NEW.new_id AND kind IS NOT NULL)
        AND EXISTS (
            SELECT 1 FROM (
                SELECT version FROM partition_chunks WHERE dataset_id = NEW.old_id
                INTERSECT SELECT version FROM partition_chunks WHERE dataset_id = NEW.new_id
            ) UNION ALL SELECT 1 FROM (
                SELECT version FROM multi_splits WHERE dataset_id = NEW.old_id
                INTERSECT SELECT version FROM multi_splits WHERE dataset_id = NEW.new_id
            )
        );

    -- A version that the application has already copied to the new id is left alone.
    UPDATE partition_chunks SET dataset_id = NEW.new_id
    WHERE dataset_id = NEW.old_id
        AND (version <= coalesce(NEW.current_version, version)
            OR version IN (SELECT version FROM lakesweep_retired WHERE dataset_id = NEW.old_id))
        AND version NOT IN (SELECT version FROM partition_chunks WHERE dataset_id = NEW.new_id);
    UPDATE multi_splits SET dataset_id = NEW.new_id
    WHERE dataset_id = NEW.old_id
        AND (version <= coalesce(NEW.current_version, version)
            OR version IN (SELECT version FROM lakesweep_retired WHERE dataset_id = NEW.old_id))
        AND version NOT IN (SELECT version FROM multi_splits WHERE dataset_id = NEW.new_id);

    INSERT INTO lakesweep_remake
    SELECT id, reusable_up_to FROM lakesweep_datasets
    WHERE id = NEW.new_id AND reusable_up_to IS NOT NULL;
    UPDATE lakesweep_datasets SET reusable_up_to = NULL WHERE id = NEW.new_id;
    INSERT INTO lakesweep_swept
    SELECT NEW.new_id, first_version, last_version FROM lakesweep_swept AS s
    WHERE dataset_id = NEW.old_id AND NOT EXISTS (
        SELECT 1 FROM lakesweep_swept WHERE dataset_id = NEW.new_id
            AND first_version <= s.last_version AND last_version >= s.first_version
    );
END;

CREATE TRIGGER lakesweep_on_insert AFTER INSERT ON datasets
BEGIN
    INSERT INTO lakesweep_change VALUES (NEW.id, NEW.source, NEW.kind, NEW.current_version, 1);
END;

CREATE TRIGGER lakesweep_on_update AFTER UPDATE ON datasets
BEGIN
    INSERT INTO lakesweep_rename SELECT OLD.id, NEW.id, OLD.current_version WHERE OLD.id <> NEW.id;
    INSERT INTO lakesweep_change
    SELECT OLD.id, OLD.source, OLD.kind, OLD.current_version, 0 WHERE OLD.id <> NEW.id;
    INSERT INTO lakesweep_retired
    SELECT NEW.id, version, retired_at, partition_chunks_size, multi_splits_size FROM lakesweep_retired
    WHERE OLD.id <> NEW.id AND dataset_id = OLD.id
    ON CONFLICT (dataset_id, version) DO UPDATE SET retired_at = max(retired_at, excluded.retired_at);
    DELETE FROM lakesweep_retired WHERE OLD.id <> NEW.id AND dataset_id = OLD.id;

    INSERT INTO lakesweep_change VALUES (NEW.id, NEW.source, NEW.kind, NEW.current_version, 1);
END;

CREATE TRIGGER lakesweep_on_delete AFTER DELETE ON datasets
BEGIN
    INSERT INTO lakesweep_change VALUES (OLD.id, OLD.source, OLD.kind, OLD.current_version, 0);
END;
