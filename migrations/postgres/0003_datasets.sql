CREATE TABLE sources (
    name            TEXT PRIMARY KEY,
    expire_after_ms BIGINT
);
CREATE UNIQUE INDEX sources_in_any_case ON sources (lower(name));

CREATE TABLE datasets (
    id              TEXT COLLATE "C" PRIMARY KEY,
    source          TEXT,
    kind            TEXT NOT NULL,
    current_version BIGINT
);

CREATE TABLE partition_chunks (
    dataset_id TEXT COLLATE "C" NOT NULL,
    version    BIGINT NOT NULL,
    split_key  TEXT COLLATE "C" NOT NULL,
    payload    BYTEA,
    PRIMARY KEY (dataset_id, version, split_key)
);

CREATE TABLE multi_splits (LIKE partition_chunks INCLUDING ALL);

-- When a version last stopped being current. The row goes with the version.
CREATE TABLE lakesweep_retired (
    dataset_id TEXT COLLATE "C" NOT NULL,
    version    BIGINT NOT NULL,
    retired_at BIGINT NOT NULL,
    PRIMARY KEY (dataset_id, version)
);

CREATE FUNCTION lakesweep_change(changed datasets, is_listed BIGINT) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    was      lakesweep_datasets;
    new_kind TEXT := lower(trim(changed.kind));
    moment   BIGINT;
BEGIN
    -- The gate. This waits for a sweep of the dataset, and holds off the next one until the commit.
    INSERT INTO lakesweep_datasets AS d (id) VALUES (changed.id)
    ON CONFLICT (id) DO UPDATE SET dropped_at = d.dropped_at
    RETURNING * INTO was;
    SELECT now_ms INTO moment FROM lakesweep_clock;

    IF is_listed = 1 AND new_kind <> 'virtual' AND changed.current_version <= (
        SELECT last_version FROM lakesweep_swept
        WHERE dataset_id = changed.id AND first_version <= changed.current_version
        ORDER BY first_version DESC LIMIT 1
    ) THEN
        RAISE check_violation
        USING MESSAGE = 'lakesweep: this version has been swept and cannot become current';
    END IF;

    IF was.listed = 1 AND was.current_version IS NOT NULL
        AND (is_listed = 0 OR was.current_version IS DISTINCT FROM changed.current_version)
    THEN
        INSERT INTO lakesweep_retired AS r VALUES (changed.id, was.current_version, moment)
        ON CONFLICT (dataset_id, version) DO UPDATE SET retired_at = greatest(r.retired_at, moment);
    END IF;

    -- A dataset that turns virtual stops retaining its versions, just as a dropped one does.
    UPDATE lakesweep_datasets SET
        source = changed.source,
        kind = new_kind,
        current_version = changed.current_version,
        listed = is_listed,
        dropped_at = CASE
            WHEN is_listed = 0 OR (new_kind = 'virtual' AND was.kind <> 'virtual')
            THEN greatest(dropped_at, moment)
            ELSE dropped_at
        END
    WHERE id = changed.id;
END $$;

-- It runs as the catalog's owner, so writers need no rights on the lakesweep_ tables.
CREATE FUNCTION lakesweep_on_change() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    IF TG_OP = 'DELETE' OR (TG_OP = 'UPDATE' AND OLD.id <> NEW.id) THEN
        PERFORM lakesweep_change(OLD, 0);
    END IF;
    IF TG_OP <> 'DELETE' THEN
        PERFORM lakesweep_change(NEW, 1);
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER lakesweep_on_change AFTER INSERT OR UPDATE OR DELETE ON datasets
FOR EACH ROW EXECUTE FUNCTION lakesweep_on_change();

-- Until its writer commits, a replaced version is still the one that readers see. So its grace
-- starts again at the commit, however long the transaction was open.
CREATE FUNCTION lakesweep_on_commit() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    UPDATE lakesweep_retired SET retired_at = greatest(retired_at, now_ms) FROM lakesweep_clock
    WHERE dataset_id = OLD.id AND version = OLD.current_version;
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER lakesweep_on_commit AFTER UPDATE OR DELETE ON datasets
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION lakesweep_on_commit();

DO $$ BEGIN
    EXECUTE format(
        'ALTER FUNCTION lakesweep_on_change SET search_path = %1$I, pg_temp;
         ALTER FUNCTION lakesweep_on_commit SET search_path = %1$I, pg_temp',
        current_schema()
    );
END $$;
