-- Every format 1 write names this column, so a format 1 replica fails instead of applying its outdated rules.
ALTER TABLE change_counter RENAME number TO last_seq;

DROP INDEX contact_to_tenant_tenant_idx;
CREATE INDEX ON contact (to_tenant, tenant, expires_at DESC);

-- A one-way grant requires no reciprocal grant, and is the only kind with terms.
ALTER TABLE contact
    ADD is_one_way boolean NOT NULL DEFAULT false,
    ADD skills text[] NOT NULL DEFAULT '{}',
    ADD tasks_per_day bigint,
    ADD active_tasks bigint,
    ADD priority integer NOT NULL DEFAULT 0,
    DROP CONSTRAINT contact_pkey,
    ADD PRIMARY KEY (tenant, principal, only_agent, is_one_way);
CREATE UNIQUE INDEX ON contact (key);
CREATE OR REPLACE VIEW live_contact AS SELECT * FROM contact WHERE expires_at IS NULL OR expires_at > now_ms();

ALTER TABLE tenant ADD contacts_need_owner boolean NOT NULL DEFAULT false;

CREATE TABLE contact_request (
    id text PRIMARY KEY DEFAULT 'r-' || replace(gen_random_uuid()::text, '-', ''),
    position bigint GENERATED ALWAYS AS IDENTITY,
    from_tenant bigint NOT NULL,
    from_name text NOT NULL,
    to_name text NOT NULL,
    -- NULL if the name is not registered, or its tenant has blocked the sender.
    to_tenant bigint,
    -- NULL if `to_name` is a user name.
    to_agent text,
    is_target_visible boolean NOT NULL,
    note text NOT NULL,
    state text NOT NULL DEFAULT 'pending',
    -- A denial must not reveal to the sender that a private name is registered.
    sender_state text GENERATED ALWAYS AS (
        CASE WHEN state = 'approved' THEN state WHEN state <> 'pending' AND is_target_visible THEN 'denied'
        ELSE 'pending' END) STORED,
    -- The grant of the latest approval.
    approved_grant bigint,
    created_at bigint NOT NULL DEFAULT now_ms(),
    expires_at bigint NOT NULL
);
CREATE INDEX ON contact_request (from_tenant, position);
CREATE INDEX ON contact_request (to_tenant, position);
CREATE INDEX ON contact_request (expires_at) WHERE state <> 'blocked';

-- The consent rule: the agents that a sender may send to, until when (NULL if no grant expires), and under which
-- one-way grant. An agent appears once for each grant that applies to it. Only the sender's last-expiring grant to each
-- tenant is read, and each branch finds its agents by index, so the cost is linear in the number of grants.
DROP FUNCTION reachable;
CREATE FUNCTION reachable(sender_tenant bigint, sender_agent bigint)
RETURNS TABLE (agent bigint, until bigint, one_way_grant bigint) STABLE LANGUAGE sql AS $$
    SELECT key, NULL::bigint, NULL::bigint FROM agent WHERE tenant = sender_tenant
    UNION ALL
    SELECT target.key, least(received.expires_at, given.expires_at), CASE WHEN received.is_one_way THEN received.key END
    FROM live_contact received,
    LATERAL (
        SELECT NULL::bigint AS expires_at WHERE received.is_one_way
        UNION ALL
        (SELECT expires_at FROM live_contact
        WHERE to_tenant = received.tenant AND tenant = sender_tenant AND NOT is_one_way AND NOT received.is_one_way
        ORDER BY expires_at DESC LIMIT 1)) given,
    LATERAL (
        SELECT key FROM agent WHERE received.only_agent = 0 AND tenant = received.tenant
        UNION ALL
        SELECT key FROM agent WHERE key = received.only_agent AND tenant = received.tenant) target
    WHERE received.to_tenant = sender_tenant AND received.to_agent IN (0, sender_agent)
$$;

-- The service computes search terms. It replaces those of existing agents in the background, and they match until then.
DROP FUNCTION index_terms CASCADE;
DROP VIEW live_agent CASCADE;
ALTER TABLE agent DROP words, ADD is_indexed boolean NOT NULL DEFAULT false;
CREATE INDEX ON agent (key) WHERE NOT is_indexed;
-- With `public` first, a range of words contains no private agent's terms.
DROP INDEX term_word_public_weight_id_agent_idx;
CREATE INDEX ON term (public, word, weight DESC, id) INCLUDE (agent);

-- Both are as in format 1, without the dropped column. The view has no join, so that agents can always be read in the
-- order of their own indexes.
CREATE VIEW live_agent AS
SELECT key, tenant, id, name, public, card, extended_card, skills, modified_at,
    (SELECT name FROM tenant WHERE key = a.tenant) AS tenant_name
FROM agent a WHERE NOT a.revoked AND (SELECT NOT suspended FROM tenant WHERE key = a.tenant);

-- The visibility rule for lists, cards and the timeline. Each branch is ordered, so that a page is a merge of them.
CREATE FUNCTION visible(viewer_tenant bigint, viewer_agent bigint, all_public boolean) RETURNS SETOF live_agent
STABLE LANGUAGE sql AS $$
    (SELECT * FROM live_agent WHERE all_public ORDER BY id)
    UNION ALL
    (SELECT * FROM live_agent WHERE public AND NOT all_public ORDER BY id)
    UNION ALL
    (SELECT * FROM live_agent
    WHERE NOT public AND NOT all_public AND key IN (SELECT agent FROM reachable(viewer_tenant, viewer_agent))
    ORDER BY id)
$$;

-- Called after a restore or promotion. Values derived from the clock exceed those of any lost commit.
ALTER TABLE change_counter ADD epoch_start_seq bigint NOT NULL DEFAULT 0;
CREATE FUNCTION start_epoch() RETURNS void LANGUAGE sql AS $$
    UPDATE change_counter
    SET last_seq = greatest(last_seq + 1, now_ms() * 100), epoch_start_seq = greatest(last_seq + 1, now_ms() * 100);
$$;
