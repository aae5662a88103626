-- Times are milliseconds since the epoch. Columns are described on the structs in src/task.rs.
-- There are no foreign keys on the hot path: the writer and the purge keep these tables in step.
CREATE TABLE task (
    id uuid PRIMARY KEY,
    channel uuid NOT NULL,
    context_name text NOT NULL,
    name_is_tenants boolean NOT NULL,
    sender text NOT NULL,
    sender_agent bigint NOT NULL,
    sender_tenant bigint NOT NULL,
    sender_name text NOT NULL,
    sender_owner text NOT NULL,
    executor bigint NOT NULL,
    executor_tenant bigint NOT NULL,
    executor_name text NOT NULL,
    executor_owner text NOT NULL,
    notify_sender boolean NOT NULL,
    skill text NOT NULL,
    metadata bytea NOT NULL,
    traceparent text NOT NULL,

    state integer NOT NULL,
    status_at bigint NOT NULL,
    status_seq integer NOT NULL,
    state_since bigint NOT NULL,
    started_at bigint,
    seq integer NOT NULL,
    spoke_at bigint NOT NULL,
    deadline bigint,
    due_at bigint,
    lease uuid,
    lease_until bigint,
    lease_length bigint NOT NULL,
    attempt integer NOT NULL,
    step integer NOT NULL,
    has_output boolean NOT NULL,
    has_push boolean NOT NULL,
    history_bytes bigint NOT NULL,
    output_bytes bigint NOT NULL,
    fingerprint uuid,
    follow_up uuid
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX ON task (sender_tenant, state, status_at, id);
CREATE INDEX ON task (executor_tenant, state, status_at, id) WHERE sender_tenant <> executor_tenant;
CREATE INDEX ON task (channel);
CREATE UNIQUE INDEX ON task (fingerprint) WHERE fingerprint IS NOT NULL;
-- A task has a `due_at` exactly while it is open.
CREATE INDEX ON task (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX ON task (executor, state, id) WHERE due_at IS NOT NULL;
CREATE INDEX ON task (sender_agent) WHERE due_at IS NOT NULL AND notify_sender;
CREATE INDEX ON task (status_at) WHERE due_at IS NULL;

-- How many ended tasks have these values. `sender` and `skill` are empty unless the sender is a guest.
CREATE TABLE tally (
    sender_tenant bigint NOT NULL,
    sender text COLLATE "C" NOT NULL,
    executor_tenant bigint NOT NULL,
    executor_name text COLLATE "C" NOT NULL,
    executor_owner text COLLATE "C" NOT NULL,
    skill text COLLATE "C" NOT NULL,
    state integer NOT NULL,
    tasks bigint NOT NULL,
    PRIMARY KEY (sender_tenant, sender, executor_tenant, executor_name, executor_owner, skill, state)
) WITH (fillfactor = 50);
CREATE INDEX ON tally (executor_tenant);

-- The kind is in the key so that history is read without walking past chunks and progress notes.
CREATE TABLE event (
    task uuid NOT NULL,
    kind integer NOT NULL,
    seq integer NOT NULL,
    time bigint NOT NULL,
    state integer NOT NULL,
    direct boolean NOT NULL,
    payload bytea NOT NULL,
    PRIMARY KEY (task, kind, seq)
) WITH (toast_tuple_target = 8160);
-- Compressing would cost the writer more than everything else it does.
ALTER TABLE event ALTER payload SET STORAGE EXTERNAL;

CREATE TABLE inbox (
    agent bigint NOT NULL,
    seq bigint NOT NULL,
    task uuid NOT NULL,
    kind integer NOT NULL,
    state integer NOT NULL,
    PRIMARY KEY (agent, seq)
);
CREATE INDEX ON inbox (task);

-- Under an agent's key, the head of its inbox. A sender's open tasks are the sum of two rows: one under its
-- quota key that rises, and one 2^60 higher that falls.
CREATE TABLE counter (key bigint PRIMARY KEY, value bigint NOT NULL) WITH (fillfactor = 30);

CREATE TABLE idempotency (key uuid PRIMARY KEY, content uuid NOT NULL, task uuid NOT NULL, made_at bigint NOT NULL);
CREATE INDEX ON idempotency (made_at);

CREATE TABLE task_file (
    task uuid NOT NULL,
    file uuid NOT NULL,
    name text NOT NULL,
    position bigint GENERATED ALWAYS AS IDENTITY,
    PRIMARY KEY (task, file)
);
CREATE INDEX ON task_file (file);

-- A hub-made channel gets rows only when it is used again or looked at.
CREATE TABLE channel (
    id uuid PRIMARY KEY,
    admin bigint NOT NULL,
    admin_name text NOT NULL,
    -- A private name: a party's for one target, or a tenant's with target 0.
    name_owner text,
    name text,
    name_target bigint,
    -- Made or managed on purpose, so it outlasts its tasks.
    kept boolean NOT NULL DEFAULT false,
    -- Its tasks and members may be of more than one pair. Until then every member is a party to every task.
    mixed boolean NOT NULL DEFAULT false,
    used_at bigint NOT NULL DEFAULT now_ms(),
    UNIQUE (name_owner, name, name_target)
);
CREATE INDEX ON channel (admin);
CREATE INDEX ON channel (id) WHERE mixed;
CREATE INDEX ON channel (used_at) WHERE NOT kept;

CREATE TABLE member (
    channel uuid NOT NULL REFERENCES channel ON DELETE CASCADE,
    party text NOT NULL,
    tenant bigint NOT NULL,
    principal text NOT NULL,
    name text NOT NULL,
    PRIMARY KEY (channel, party)
);
CREATE INDEX ON member (tenant);

-- A webhook is a cursor over its task's events.
CREATE TABLE push (
    task uuid NOT NULL REFERENCES task ON DELETE CASCADE,
    setter text NOT NULL,
    caller bytea NOT NULL,
    id text NOT NULL,
    tenant bigint NOT NULL,
    -- Identifies the tenant's URL without revealing it.
    lane uuid NOT NULL,
    config bytea NOT NULL,
    legacy boolean NOT NULL,
    context_id text NOT NULL,
    head integer NOT NULL,
    delivered integer NOT NULL,
    failures integer NOT NULL DEFAULT 0,
    due_at bigint NOT NULL DEFAULT 0,
    -- Set by the delivery in progress.
    claim uuid,
    PRIMARY KEY (task, setter, id)
);
CREATE INDEX ON push (due_at) WHERE head > delivered;
