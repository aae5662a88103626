-- Times are milliseconds since the epoch.
CREATE SEQUENCE principal_key;

CREATE TABLE change_counter (number bigint NOT NULL);
INSERT INTO change_counter VALUES (0);
CREATE TABLE change (key bigint PRIMARY KEY, number bigint NOT NULL);
CREATE INDEX ON change (number);

CREATE TABLE tenant (
    key bigint PRIMARY KEY DEFAULT nextval('principal_key'),
    name text NOT NULL,
    -- Vouched for by an account or an outside issuer, rather than self-declared.
    verified boolean NOT NULL,
    user_token bytea UNIQUE,
    suspended boolean NOT NULL DEFAULT false,
    -- Replaced by an approved account of the same name.
    retired boolean NOT NULL DEFAULT false,
    -- Owner tokens from before this time are void.
    owner_tokens_since bigint NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX ON tenant (lower(name COLLATE "C")) WHERE NOT retired;

-- Users and agents share one set of names, in lower case.
CREATE TABLE name (name text PRIMARY KEY, tenant bigint NOT NULL REFERENCES tenant);
CREATE INDEX ON name (tenant);

CREATE TABLE agent (
    key bigint PRIMARY KEY DEFAULT nextval('principal_key'),
    tenant bigint NOT NULL REFERENCES tenant,
    name text NOT NULL,
    card text NOT NULL,
    extended_card text,
    public boolean NOT NULL,
    revoked boolean NOT NULL DEFAULT false,
    retired boolean NOT NULL DEFAULT false
);
CREATE UNIQUE INDEX ON agent (lower(name COLLATE "C")) WHERE NOT retired;
CREATE INDEX ON agent (tenant, key);

CREATE TABLE agent_token (
    agent bigint NOT NULL REFERENCES agent,
    instance text NOT NULL,
    digest bytea NOT NULL UNIQUE,
    expires_at bigint NOT NULL,
    PRIMARY KEY (agent, instance)
);

CREATE TABLE guest_token (
    key bigint GENERATED ALWAYS AS IDENTITY,
    id text PRIMARY KEY,
    agent bigint NOT NULL REFERENCES agent,
    subject text NOT NULL,
    scopes text[] NOT NULL,
    expires_at bigint NOT NULL,
    revoked boolean NOT NULL DEFAULT false
);
CREATE INDEX ON guest_token (agent, key);
CREATE INDEX ON guest_token (expires_at);

CREATE TABLE account (
    id text PRIMARY KEY,
    name text NOT NULL,
    password text NOT NULL,
    status text NOT NULL CHECK (status IN ('pending', 'active', 'rejected')),
    -- The tenant that the account owns, or whose user token came with the request.
    tenant bigint REFERENCES tenant,
    created_at bigint NOT NULL DEFAULT now_ms()
);

CREATE TABLE login_attempt (
    account text NOT NULL,
    network text NOT NULL,
    count integer NOT NULL,
    expires_at bigint NOT NULL,
    PRIMARY KEY (account, network)
);

-- New tenants and accounts of the last hour.
CREATE TABLE arrival (network text NOT NULL, expires_at bigint NOT NULL);
CREATE INDEX ON arrival (network, expires_at);

-- Recent answers to registrations, encrypted.
CREATE TABLE replay (request bytea PRIMARY KEY, token bytea NOT NULL, answer bytea NOT NULL, expires_at bigint NOT NULL);

CREATE TABLE audit (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    time bigint NOT NULL DEFAULT now_ms(),
    tenant bigint NOT NULL,
    action text NOT NULL,
    actor text NOT NULL,
    subject text NOT NULL,
    address text NOT NULL
);
CREATE INDEX ON audit (tenant, key);
CREATE INDEX ON audit (time);
