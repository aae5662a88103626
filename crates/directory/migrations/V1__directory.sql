-- Times are milliseconds since the epoch.
CREATE TABLE change_counter (number bigint NOT NULL, identity_number bigint NOT NULL);
INSERT INTO change_counter VALUES (0, 0);
CREATE TABLE change (key bigint PRIMARY KEY, number bigint NOT NULL);
CREATE INDEX ON change (number);

-- `tenant` and `agent` follow identity's feed. `id` is the name in lower case.
CREATE TABLE tenant (key bigint PRIMARY KEY, id text NOT NULL, name text NOT NULL, suspended boolean NOT NULL);
CREATE INDEX ON tenant (id);

CREATE TABLE agent (
    key bigint PRIMARY KEY,
    tenant bigint NOT NULL,
    id text COLLATE "C" NOT NULL,
    name text NOT NULL,
    revoked boolean NOT NULL,
    public boolean NOT NULL,
    card text NOT NULL,
    extended_card text,
    skills text[] NOT NULL,
    words tsvector NOT NULL,
    modified_at bigint NOT NULL
);
CREATE INDEX ON agent (id);
CREATE INDEX ON agent (tenant);
CREATE INDEX ON agent (id) WHERE public;

-- What search reads: each agent's words, kept in rank order so that a page of the best matches is read directly.
CREATE TABLE term (
    agent bigint NOT NULL REFERENCES agent ON DELETE CASCADE,
    word text COLLATE "C" NOT NULL,
    public boolean NOT NULL,
    weight integer NOT NULL,
    id text COLLATE "C" NOT NULL,
    PRIMARY KEY (agent, word)
);
CREATE INDEX ON term (word, public, weight DESC, id) INCLUDE (agent);

-- The feed waits for this, so a card has a bounded number of terms.
CREATE FUNCTION index_terms() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    -- A copy in memory. A large stored value would be fetched again for each word.
    words tsvector := new.words || ''::tsvector;
BEGIN
    DELETE FROM term WHERE agent = new.key;
    INSERT INTO term
    SELECT new.key, word, new.public, ts_rank(words, quote_literal(word)::tsquery) * 1e6 AS weight, new.id
    FROM unnest(tsvector_to_array(words)) word ORDER BY weight DESC, word LIMIT 2000;
    RETURN NULL;
END $$;
CREATE TRIGGER inserted AFTER INSERT ON agent FOR EACH ROW EXECUTE FUNCTION index_terms();
CREATE TRIGGER updated AFTER UPDATE ON agent FOR EACH ROW
WHEN ((old.words, old.public) <> (new.words, new.public)) EXECUTE FUNCTION index_terms();

CREATE TABLE presence (agent bigint PRIMARY KEY, last_seen bigint NOT NULL, online boolean NOT NULL) WITH (fillfactor = 50);

CREATE TABLE contact (
    key bigint GENERATED ALWAYS AS IDENTITY,
    tenant bigint NOT NULL,
    -- The name that was allowed, in lower case, and as it was written.
    principal text NOT NULL,
    principal_name text NOT NULL,
    -- The one agent of `tenant` that this opens, or 0 for all.
    only_agent bigint NOT NULL,
    -- Whom the name is bound to: NULL until it is registered, and agent 0 for a user with all their agents.
    to_tenant bigint,
    to_agent bigint,
    binds_until bigint NOT NULL,
    expires_at bigint,
    PRIMARY KEY (tenant, principal, only_agent)
);
CREATE INDEX ON contact (to_tenant, tenant);
CREATE INDEX ON contact (principal) WHERE to_tenant IS NULL;

CREATE INDEX ON contact (expires_at) WHERE expires_at IS NOT NULL;

CREATE VIEW live_contact AS SELECT * FROM contact WHERE expires_at IS NULL OR expires_at > now_ms();

-- Not a join, so that agents can always be read in the order of their own indexes.
CREATE VIEW live_agent AS
SELECT a.*, (SELECT name FROM tenant WHERE key = a.tenant) AS tenant_name FROM agent a
WHERE NOT a.revoked AND (SELECT NOT suspended FROM tenant WHERE key = a.tenant);

-- The consent rule: whom a sender may send to, and until when (NULL for good). An agent may appear more than once.
CREATE FUNCTION reachable(sender_tenant bigint, sender_agent bigint) RETURNS TABLE (agent bigint, until bigint)
STABLE LANGUAGE sql AS $$
    SELECT key, NULL::bigint FROM agent WHERE tenant = sender_tenant
    UNION ALL
    SELECT a.key, least(theirs.expires_at, ours.expires_at)
    FROM live_contact theirs
    JOIN live_contact ours ON ours.tenant = sender_tenant AND ours.to_tenant = theirs.tenant
    JOIN agent a ON a.tenant = theirs.tenant AND theirs.only_agent IN (0, a.key)
    WHERE theirs.to_tenant = sender_tenant AND theirs.to_agent IN (0, sender_agent)
$$;

-- The visibility rule, for the list, the cards and the timeline alike. Each part is in order, so that a page of the
-- list merges their starts.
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
