-- The triggers on `datasets`. `lakesweep init` runs this again whenever they are missing or disabled.

LOCK TABLE datasets IN ACCESS EXCLUSIVE MODE;

-- While a trigger was missing, a version may have been in use with no record of it. So no earlier
-- time counts, and what is known of each dataset is read afresh.
DO $$ BEGIN
    IF (SELECT count(*) FROM pg_trigger WHERE tgrelid = 'datasets'::regclass
        AND tgname IN ('lakesweep_on_change', 'lakesweep_on_commit') AND tgenabled IN ('O', 'A')) < 2
    THEN
        DELETE FROM lakesweep_retired;
        DELETE FROM lakesweep_unused;
        UPDATE lakesweep_datasets AS d
        SET listed = 0, dropped_at = (SELECT now_ms FROM lakesweep_clock)
        WHERE listed = 1 AND NOT EXISTS (SELECT FROM datasets WHERE id = d.id);
        INSERT INTO lakesweep_datasets (id, source, kind, current_version, listed)
        SELECT id, source, lower(trim(kind)), current_version, 1 FROM datasets
        ON CONFLICT (id) DO UPDATE SET source = excluded.source, kind = excluded.kind,
            current_version = excluded.current_version, listed = 1, reusable_up_to = NULL;
    END IF;
END $$;

DROP FUNCTION IF EXISTS lakesweep_on_change CASCADE;
DROP FUNCTION IF EXISTS lakesweep_on_commit CASCADE;
DROP FUNCTION IF EXISTS lakesweep_change;

-- Waits for a sweep of the dataset, and holds off the next one until the commit.
CREATE OR REPLACE FUNCTION lakesweep_lock(dataset TEXT) RETURNS lakesweep_datasets
LANGUAGE plpgsql AS $$
DECLARE
    was lakesweep_datasets;
BEGIN
    INSERT INTO lakesweep_datasets AS d (id) VALUES (dataset)
    ON CONFLICT (id) DO UPDATE SET dropped_at = d.dropped_at
    RETURNING * INTO was;
    RETURN was;
END $$;

-- Frees the version numbers of a dataset that was dropped and swept, for a new one with its id.
CREATE OR REPLACE FUNCTION lakesweep_remake(dataset TEXT, up_to BIGINT) RETURNS void
LANGUAGE plpgsql STRICT AS $$
BEGIN
    DELETE FROM lakesweep_swept WHERE dataset_id = dataset AND last_version <= up_to;
    UPDATE lakesweep_swept SET first_version = up_to + 1
    WHERE dataset_id = dataset AND first_version <= up_to;
    UPDATE lakesweep_archived_versions SET superseded = 1 WHERE dataset_id = dataset;
    UPDATE lakesweep_datasets SET reusable_up_to = NULL WHERE id = dataset;
END $$;

-- Records a dataset's new state, and refuses a current version that has been swept.
CREATE FUNCTION lakesweep_change(
    dataset TEXT, new_source TEXT, given_kind TEXT, new_version BIGINT, is_listed BOOLEAN
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    was      lakesweep_datasets := lakesweep_lock(dataset);
    new_kind TEXT := lower(trim(given_kind));
    moment   BIGINT := (SELECT now_ms FROM lakesweep_clock);
BEGIN
    -- All of the old dataset's rows were gone, so any rows of this version are new.
    IF is_listed AND new_version <= was.reusable_up_to THEN
        PERFORM lakesweep_remake(dataset, was.reusable_up_to)
        WHERE EXISTS (SELECT FROM partition_chunks WHERE dataset_id = dataset AND version = new_version)
            OR EXISTS (SELECT FROM multi_splits WHERE dataset_id = dataset AND version = new_version);
    END IF;

    IF is_listed AND new_kind <> 'virtual' AND new_version <= (
        SELECT last_version FROM lakesweep_swept
        WHERE dataset_id = dataset AND first_version <= new_version
        ORDER BY first_version DESC LIMIT 1
    ) THEN
        RAISE check_violation
        USING MESSAGE = 'lakesweep: this version has been swept and cannot become current';
    END IF;

    -- A dataset that turns virtual stops using its current version, just as a dropped one does.
    IF was.listed = 1 AND was.kind <> 'virtual' AND was.current_version IS NOT NULL
        AND (NOT is_listed OR new_kind = 'virtual' OR was.current_version IS DISTINCT FROM new_version)
    THEN
        INSERT INTO lakesweep_retired AS r VALUES (dataset, was.current_version, moment)
        ON CONFLICT (dataset_id, version) DO UPDATE SET retired_at = greatest(r.retired_at, moment);
    END IF;

    UPDATE lakesweep_datasets SET
        source = new_source,
        kind = new_kind,
        current_version = new_version,
        listed = is_listed::int,
        dropped_at = CASE
            WHEN NOT is_listed OR (new_kind = 'virtual' AND was.kind <> 'virtual')
            THEN greatest(dropped_at, moment)
            ELSE dropped_at
        END,
        reusable_up_to = CASE WHEN new_version IS NULL THEN reusable_up_to END
    WHERE id = dataset;

    IF NOT is_listed AND new_version IS NOT NULL THEN
        UPDATE lakesweep_datasets SET reusable_up_to = new_version WHERE id = dataset
            AND NOT EXISTS (SELECT FROM partition_chunks WHERE dataset_id = dataset)
            AND NOT EXISTS (SELECT FROM multi_splits WHERE dataset_id = dataset);
    END IF;
END $$;

-- Moves a dataset's rows to its new id. A version above the current one that has never been
-- current stays, because its writer is still at work under the old id.
CREATE OR REPLACE FUNCTION lakesweep_rename(old_id TEXT, new_id TEXT, old_version BIGINT)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    namesake lakesweep_datasets;
BEGIN
    -- A sweep locks datasets in the order of their ids.
    PERFORM lakesweep_lock(id) FROM (
        SELECT id FROM unnest(ARRAY[old_id, new_id]) AS id ORDER BY id COLLATE "C"
    ) AS both_ids;
    SELECT * INTO namesake FROM lakesweep_datasets WHERE id = new_id;

    IF EXISTS (SELECT FROM lakesweep_pins WHERE dataset_id = old_id) THEN
        RAISE check_violation
        USING MESSAGE = 'lakesweep: a lease pins this dataset, so it cannot be renamed yet';
    END IF;
    IF namesake.kind IS NOT NULL AND EXISTS (
        (SELECT version FROM partition_chunks WHERE dataset_id = old_id
         INTERSECT SELECT version FROM partition_chunks WHERE dataset_id = new_id)
        UNION ALL
        (SELECT version FROM multi_splits WHERE dataset_id = old_id
         INTERSECT SELECT version FROM multi_splits WHERE dataset_id = new_id)
    ) THEN
        RAISE check_violation
        USING MESSAGE = 'lakesweep: a dropped dataset still has rows under the new id';
    END IF;

    -- A version that the application has already copied to the new id is left alone.
    WITH moved_chunks AS (
        UPDATE partition_chunks SET dataset_id = new_id
        WHERE dataset_id = old_id
            AND (version <= coalesce(old_version, version)
                OR version IN (SELECT version FROM lakesweep_retired WHERE dataset_id = old_id))
            AND version NOT IN (SELECT version FROM partition_chunks WHERE dataset_id = new_id)
    )
    UPDATE multi_splits SET dataset_id = new_id
    WHERE dataset_id = old_id
        AND (version <= coalesce(old_version, version)
            OR version IN (SELECT version FROM lakesweep_retired WHERE dataset_id = old_id))
        AND version NOT IN (SELECT version FROM multi_splits WHERE dataset_id = new_id);

    PERFORM lakesweep_remake(new_id, namesake.reusable_up_to);
    INSERT INTO lakesweep_swept
    SELECT new_id, first_version, last_version FROM lakesweep_swept AS s
    WHERE dataset_id = old_id AND NOT EXISTS (
        SELECT FROM lakesweep_swept WHERE dataset_id = new_id
            AND first_version <= s.last_version AND last_version >= s.first_version
    );
END $$;

-- The trigger functions run as the catalog's owner, so writers need no rights on the lakesweep_
-- tables. They look for those tables beside `datasets`, so the schema can be renamed.
CREATE FUNCTION lakesweep_on_change() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('search_path', quote_ident(TG_TABLE_SCHEMA) || ', pg_temp', true);
    IF TG_OP = 'DELETE' THEN
        PERFORM lakesweep_change(OLD.id, OLD.source, OLD.kind, OLD.current_version, false);
        RETURN NULL;
    END IF;
    IF TG_OP = 'UPDATE' AND OLD.id <> NEW.id THEN
        PERFORM lakesweep_rename(OLD.id, NEW.id, OLD.current_version);
        PERFORM lakesweep_change(OLD.id, OLD.source, OLD.kind, OLD.current_version, false);
        WITH moved AS (DELETE FROM lakesweep_retired WHERE dataset_id = OLD.id RETURNING *)
        INSERT INTO lakesweep_retired AS r SELECT NEW.id, version, retired_at FROM moved
        ON CONFLICT (dataset_id, version)
        DO UPDATE SET retired_at = greatest(r.retired_at, excluded.retired_at);
    END IF;
    PERFORM lakesweep_change(NEW.id, NEW.source, NEW.kind, NEW.current_version, true);
    RETURN NULL;
END $$;

-- Until its writer commits, a replaced version is still the one that readers see. So its grace
-- starts again at the commit, however long the transaction was open.
CREATE FUNCTION lakesweep_on_commit() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('search_path', quote_ident(TG_TABLE_SCHEMA) || ', pg_temp', true);
    UPDATE lakesweep_retired SET retired_at = greatest(retired_at, now_ms) FROM lakesweep_clock
    WHERE dataset_id = OLD.id AND version = OLD.current_version;
    RETURN NULL;
END $$;

-- Otherwise anyone could attach them to a table of their own.
REVOKE EXECUTE ON FUNCTION lakesweep_on_change, lakesweep_on_commit FROM PUBLIC;

CREATE TRIGGER lakesweep_on_change AFTER INSERT OR UPDATE OR DELETE ON datasets
FOR EACH ROW EXECUTE FUNCTION lakesweep_on_change();

CREATE CONSTRAINT TRIGGER lakesweep_on_commit AFTER UPDATE OR DELETE ON datasets
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION lakesweep_on_commit();

-- They must also fire for bulk loaders, which set session_replication_role to skip triggers.
ALTER TABLE datasets
    ENABLE ALWAYS TRIGGER lakesweep_on_change,
    ENABLE ALWAYS TRIGGER lakesweep_on_commit;
