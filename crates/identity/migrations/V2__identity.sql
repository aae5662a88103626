-- Every format 1 write names this column, so a format 1 replica fails instead of applying its outdated rules.
ALTER TABLE change_counter RENAME number TO last_seq;

-- Revoking a kind of credential increments its generation. A stored caller of another generation is invalid.
ALTER TABLE agent ADD token_generation bigint NOT NULL DEFAULT 1;
ALTER TABLE tenant ADD user_token_generation bigint NOT NULL DEFAULT 1,
    ADD owner_token_generation bigint NOT NULL DEFAULT 1;

-- Format 1 stored callers without a generation, so they are compared with the time of its last revocation.
ALTER TABLE agent ADD format1_revoked_at bigint;
UPDATE agent SET format1_revoked_at = revocation.time
FROM (SELECT tenant, subject, max(time) AS time FROM audit WHERE action = 'revoked' GROUP BY 1, 2) revocation
WHERE (revocation.tenant, revocation.subject) = (agent.tenant, agent.name);
UPDATE agent SET token_generation = 2 WHERE revoked;
ALTER TABLE tenant ADD format1_user_token_revoked_at bigint;
UPDATE tenant SET format1_user_token_revoked_at = revocation.time
FROM (SELECT tenant, max(time) AS time FROM audit WHERE action = 'user_token_rotated' GROUP BY 1) revocation
WHERE revocation.tenant = tenant.key;

ALTER TABLE tenant ADD suspended_at bigint;
UPDATE tenant SET suspended_at = coalesce(
    (SELECT max(time) FROM audit WHERE audit.tenant = tenant.key AND action = 'suspended'), now_ms())
WHERE suspended;
ALTER TABLE tenant ADD CHECK (suspended = (suspended_at IS NOT NULL));

-- Revoked guest tokens are retained for longer, so each kind is purged by its own index range.
DROP INDEX guest_token_expires_at_idx;
CREATE INDEX ON guest_token (revoked, expires_at);

-- Format 1 also writes these tables outside a change: when it purges them, and at login.
ALTER TABLE guest_token RENAME expires_at TO valid_until;
ALTER TABLE login_attempt RENAME count TO attempt_count;
ALTER TABLE arrival RENAME TO registration;
ALTER TABLE replay RENAME TO registration_replay;
ALTER TABLE registration_replay RENAME answer TO response;

-- An agent whose tasks the gateways forward to an A2A server. `secrets` is encrypted: the server's URL and credential,
-- and the token of the gateways' workers. `seq` is the change that last set the server.
CREATE TABLE remote_agent (
    agent bigint PRIMARY KEY REFERENCES agent,
    token_digest bytea NOT NULL UNIQUE,
    secrets bytea NOT NULL,
    seq bigint NOT NULL
);

-- The remote server's ids for a task or context of the hub.
CREATE TABLE server_ids (
    agent bigint NOT NULL REFERENCES remote_agent ON DELETE CASCADE,
    hub_id text NOT NULL,
    ids bytea NOT NULL,
    used_at bigint NOT NULL DEFAULT now_ms(),
    PRIMARY KEY (agent, hub_id)
);
CREATE INDEX ON server_ids (used_at);

-- The admin's limit overrides as a JSON object, or empty.
ALTER TABLE tenant ADD limits text NOT NULL DEFAULT '';

-- Called after a restore or promotion. Values derived from the clock exceed those of any lost commit.
ALTER TABLE change_counter ADD epoch_start_seq bigint NOT NULL DEFAULT 0;
CREATE FUNCTION start_epoch() RETURNS void LANGUAGE sql AS $$
    UPDATE change_counter
    SET last_seq = greatest(last_seq + 1, now_ms() * 100), epoch_start_seq = greatest(last_seq + 1, now_ms() * 100);
    SELECT setval('principal_key', greatest(nextval('principal_key'), now_ms()));
$$;

-- Task tokens that were issued before this time are invalid. A restore sets it.
ALTER TABLE change_counter ADD task_tokens_since bigint NOT NULL DEFAULT 0;
