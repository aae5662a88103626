-- Every format 1 read or write of a task, and every webhook delivery, names one of these columns. A format 1 replica
-- therefore fails instead of applying its outdated rules.
ALTER TABLE task RENAME spoke_at TO last_activity_at;
ALTER TABLE push RENAME lane TO url_digest;

ALTER TABLE task ADD downtime_ms bigint NOT NULL DEFAULT 0, ADD keep_fingerprint_from bigint;

-- One row: when a gateway last reported that the hub was available, and the sum of the outages before that.
CREATE TABLE availability (reported_at bigint NOT NULL, downtime_ms bigint NOT NULL);
-- The hub is stopped for this migration, so the outage is taken to have begun at the last write to an open task.
INSERT INTO availability (reported_at, downtime_ms)
SELECT least(now_ms(), max(greatest(last_activity_at, lease_until - lease_length))), 0 FROM task WHERE due_at IS NOT NULL;

ALTER TABLE push RENAME TO webhook;
ALTER TABLE task RENAME has_push TO has_webhook;
ALTER TABLE task RENAME name_is_tenants TO is_tenant_context_name;
ALTER TABLE tally RENAME TO task_count;
ALTER TABLE task_count RENAME tasks TO count;
ALTER TABLE idempotency RENAME made_at TO created_at;
ALTER TABLE channel RENAME kept TO is_persistent;
ALTER TABLE channel RENAME mixed TO is_multi_party;

ALTER TABLE task ADD executor_metadata bytea NOT NULL DEFAULT '';
ALTER TABLE event ADD metadata bytea;

ALTER TABLE task
    ADD parent uuid,
    ADD is_detached boolean NOT NULL DEFAULT false,
    ADD lineage bytea,
    ADD descendant_count bigint NOT NULL DEFAULT 0,
    ADD one_way_grant bigint,
    ADD priority integer NOT NULL DEFAULT 0,
    ADD not_before bigint,
    ADD lapsed_at bigint,
    ADD retry_count integer NOT NULL DEFAULT 0,
    ADD correction_count integer;
CREATE INDEX ON task (parent) WHERE parent IS NOT NULL;
CREATE INDEX ON task (one_way_grant) WHERE one_way_grant IS NOT NULL AND due_at IS NOT NULL;

-- Tasks that were canceled or have failed, and whose descendants are not yet canceled.
CREATE TABLE pending_cascade (task uuid PRIMARY KEY);

-- The number of tasks that were sent under a grant on `day`, counted in UTC days since the epoch.
CREATE TABLE grant_usage (one_way_grant bigint PRIMARY KEY, day bigint NOT NULL, task_count bigint NOT NULL);

-- `sender_key` is an expression, so that only the index below has the order of the queries on this view.
CREATE VIEW queued_task AS SELECT executor, priority, sender_tenant + 0 AS sender_key
FROM task WHERE state = 1 AND due_at IS NOT NULL AND not_before IS NULL;
CREATE INDEX ON task (executor, priority, (sender_tenant + 0), id)
WHERE state = 1 AND due_at IS NOT NULL AND not_before IS NULL;

-- Locks up to `remaining` of an agent's queued tasks: by descending priority, then an equal share of each sender's
-- oldest. Senders take turns in descending order of their keys, starting after `last_senders[priority + 11]`. The cost
-- depends only on `remaining`.
CREATE FUNCTION lock_queued_tasks(agent bigint, remaining bigint, last_senders bigint[]) RETURNS SETOF task
LANGUAGE plpgsql SET enable_sort = off AS $$
DECLARE
    max_key CONSTANT bigint := 9223372036854775807;
    level integer := 11;
    next_sender bigint;
    has_wrapped boolean;
    senders bigint[];
    last_ids uuid[];
    share bigint;
    locked task;
BEGIN
    WHILE remaining > 0 LOOP
        SELECT priority INTO level FROM queued_task WHERE executor = agent AND priority < level
        ORDER BY priority DESC LIMIT 1;
        EXIT WHEN NOT FOUND;
        next_sender := last_senders[level + 11];
        has_wrapped := next_sender = max_key;
        senders := '{}';
        -- The additional senders replace those whose tasks another replica has locked.
        WHILE cardinality(senders) < remaining + 8 LOOP
            SELECT sender_key INTO next_sender FROM queued_task
            WHERE executor = agent AND priority = level AND sender_key < next_sender ORDER BY sender_key DESC LIMIT 1;
            IF FOUND THEN
                EXIT WHEN next_sender = senders[1];
                senders := senders || next_sender;
            ELSE
                EXIT WHEN has_wrapped;
                has_wrapped := true;
                next_sender := max_key;
            END IF;
        END LOOP;
        last_ids := array_fill('00000000-0000-0000-0000-000000000000'::uuid, ARRAY[cardinality(senders)]);
        -- A sender that has less than its share leaves the list, and the next pass divides the rest among the others.
        WHILE remaining > 0 AND cardinality(senders) > 0 LOOP
            FOR i IN 1..cardinality(senders) LOOP
                EXIT WHEN remaining = 0;
                share := ceil(remaining::numeric / (cardinality(senders) - i + 1));
                FOR locked IN
                    SELECT * FROM task
                    WHERE state = 1 AND due_at IS NOT NULL AND not_before IS NULL AND due_at + 0 > now_ms()
                        AND executor = agent AND priority = level
                        AND sender_tenant + 0 BETWEEN senders[i] AND senders[i] AND id > last_ids[i]
                    ORDER BY sender_tenant + 0, id LIMIT share FOR NO KEY UPDATE SKIP LOCKED
                LOOP
                    RETURN NEXT locked;
                    last_ids[i] := locked.id;
                    share := share - 1;
                    remaining := remaining - 1;
                END LOOP;
                IF share > 0 THEN
                    senders[i] := NULL;
                    last_ids[i] := NULL;
                END IF;
            END LOOP;
            senders := array_remove(senders, NULL);
            last_ids := array_remove(last_ids, NULL);
        END LOOP;
    END LOOP;
END $$;

-- The bytes that each party has written, which count against its tenant's storage quota. Format 1 charged none.
ALTER TABLE task ADD sender_bytes bigint NOT NULL DEFAULT 0, ADD executor_bytes bigint NOT NULL DEFAULT 0;
ALTER TABLE task ADD progress_bytes bigint NOT NULL DEFAULT 0;
CREATE INDEX ON task (substr(traceparent, 4, 32)) WHERE traceparent <> '';

-- The artifact service's total of each tenant's files.
CREATE TABLE file_usage (tenant bigint PRIMARY KEY, bytes bigint NOT NULL, read_at bigint NOT NULL);

-- Statistics, which each router adds to once a second. `sender_tenant` is a quota key, and `day` a UTC day number.
CREATE TABLE daily_usage (
    sender_tenant bigint NOT NULL,
    day bigint NOT NULL,
    sender_name text COLLATE "C" NOT NULL,
    sender_owner text NOT NULL,
    executor_tenant bigint NOT NULL,
    executor_name text COLLATE "C" NOT NULL,
    executor_owner text NOT NULL,
    task_count bigint NOT NULL,
    sender_bytes bigint NOT NULL,
    executor_bytes bigint NOT NULL,
    PRIMARY KEY (sender_tenant, day, sender_name, executor_tenant, executor_name)
) WITH (fillfactor = 70);
CREATE INDEX ON daily_usage (executor_tenant, day);
CREATE INDEX ON daily_usage (day);

CREATE TABLE activity (
    start_time bigint NOT NULL,
    tenant bigint NOT NULL,
    agent_name text COLLATE "C" NOT NULL,
    message_count bigint NOT NULL,
    throttled_count bigint NOT NULL,
    PRIMARY KEY (start_time, tenant, agent_name)
) WITH (fillfactor = 70);

CREATE TABLE agent_storage (
    tenant bigint NOT NULL,
    agent_name text COLLATE "C" NOT NULL,
    bytes bigint NOT NULL,
    PRIMARY KEY (tenant, agent_name)
) WITH (fillfactor = 50);

-- The ranges of artifact events that a view of the task at `seq` or later must read. The others are replaced.
CREATE TABLE artifact_checkpoint (
    task uuid PRIMARY KEY,
    seq integer NOT NULL,
    event_count integer NOT NULL,
    first_seqs integer[] NOT NULL,
    last_seqs integer[] NOT NULL
);

ALTER TABLE task ADD tracestate text NOT NULL DEFAULT '';

-- One row. The head of every inbox is at least `seq`.
CREATE TABLE inbox_floor (seq bigint NOT NULL);
INSERT INTO inbox_floor VALUES (0);

-- Called after a restore or promotion. The floor exceeds every cursor of a lost commit, unless an inbox has received
-- over 100 items in each millisecond since the previous call. It stays below 2^53, so JavaScript reads it exactly.
CREATE FUNCTION start_epoch() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Waits for the writers that have read the previous floor.
    LOCK TABLE counter IN EXCLUSIVE MODE;
    UPDATE inbox_floor SET seq = greatest(seq + 1000000, now_ms() * 100);
    IF NOT FOUND THEN
        RAISE EXCEPTION 'a dump is still being loaded';
    END IF;
END $$;
