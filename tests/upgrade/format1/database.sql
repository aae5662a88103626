SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA artifacts;

CREATE SCHEMA directory;

CREATE SCHEMA identity;

CREATE SCHEMA router;

CREATE FUNCTION artifacts.now_ms() RETURNS bigint
    LANGUAGE sql STABLE
    AS $$SELECT (extract(epoch FROM statement_timestamp()) * 1000)::bigint$$;

CREATE FUNCTION directory.index_terms() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'directory'
    AS $$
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

CREATE FUNCTION directory.now_ms() RETURNS bigint
    LANGUAGE sql STABLE
    AS $$SELECT (extract(epoch FROM statement_timestamp()) * 1000)::bigint$$;

CREATE FUNCTION directory.reachable(sender_tenant bigint, sender_agent bigint) RETURNS TABLE(agent bigint, until bigint)
    LANGUAGE sql STABLE
    AS $$
    SELECT key, NULL::bigint FROM agent WHERE tenant = sender_tenant
    UNION ALL
    SELECT a.key, least(theirs.expires_at, ours.expires_at)
    FROM live_contact theirs
    JOIN live_contact ours ON ours.tenant = sender_tenant AND ours.to_tenant = theirs.tenant
    JOIN agent a ON a.tenant = theirs.tenant AND theirs.only_agent IN (0, a.key)
    WHERE theirs.to_tenant = sender_tenant AND theirs.to_agent IN (0, sender_agent)
$$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE directory.agent (
    key bigint NOT NULL,
    tenant bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL,
    revoked boolean NOT NULL,
    public boolean NOT NULL,
    card text NOT NULL,
    extended_card text,
    skills text[] NOT NULL,
    words tsvector NOT NULL,
    modified_at bigint NOT NULL
);

CREATE TABLE directory.tenant (
    key bigint NOT NULL,
    id text NOT NULL,
    name text NOT NULL,
    suspended boolean NOT NULL
);

CREATE VIEW directory.live_agent AS
 SELECT a.key,
    a.tenant,
    a.id,
    a.name,
    a.revoked,
    a.public,
    a.card,
    a.extended_card,
    a.skills,
    a.words,
    a.modified_at,
    ( SELECT tenant.name
           FROM directory.tenant
          WHERE (tenant.key = a.tenant)) AS tenant_name
   FROM directory.agent a
  WHERE ((NOT a.revoked) AND ( SELECT (NOT tenant.suspended)
           FROM directory.tenant
          WHERE (tenant.key = a.tenant)));

CREATE FUNCTION directory.visible(viewer_tenant bigint, viewer_agent bigint, all_public boolean) RETURNS SETOF directory.live_agent
    LANGUAGE sql STABLE
    AS $$
    (SELECT * FROM live_agent WHERE all_public ORDER BY id)
    UNION ALL
    (SELECT * FROM live_agent WHERE public AND NOT all_public ORDER BY id)
    UNION ALL
    (SELECT * FROM live_agent
    WHERE NOT public AND NOT all_public AND key IN (SELECT agent FROM reachable(viewer_tenant, viewer_agent))
    ORDER BY id)
$$;

CREATE FUNCTION identity.now_ms() RETURNS bigint
    LANGUAGE sql STABLE
    AS $$SELECT (extract(epoch FROM statement_timestamp()) * 1000)::bigint$$;

CREATE FUNCTION router.now_ms() RETURNS bigint
    LANGUAGE sql STABLE
    AS $$SELECT (extract(epoch FROM statement_timestamp()) * 1000)::bigint$$;

CREATE TABLE artifacts.file (
    id uuid NOT NULL,
    tenant bigint NOT NULL,
    uploader text NOT NULL,
    name text NOT NULL,
    media_type text NOT NULL,
    size bigint DEFAULT 0 NOT NULL,
    sha256 text,
    multipart_upload text,
    loose_until bigint DEFAULT 0 NOT NULL,
    check_at bigint NOT NULL
);

CREATE TABLE artifacts.refinery_schema_history (
    version integer NOT NULL,
    name character varying(255),
    applied_on character varying(255),
    checksum character varying(255)
);

CREATE TABLE artifacts.usage (
    tenant bigint NOT NULL,
    bytes bigint NOT NULL
);

CREATE TABLE directory.change (
    key bigint NOT NULL,
    number bigint NOT NULL
);

CREATE TABLE directory.change_counter (
    number bigint NOT NULL,
    identity_number bigint NOT NULL
);

CREATE TABLE directory.contact (
    key bigint NOT NULL,
    tenant bigint NOT NULL,
    principal text NOT NULL,
    principal_name text NOT NULL,
    only_agent bigint NOT NULL,
    to_tenant bigint,
    to_agent bigint,
    binds_until bigint NOT NULL,
    expires_at bigint
);

ALTER TABLE directory.contact ALTER COLUMN key ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME directory.contact_key_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE VIEW directory.live_contact AS
 SELECT contact.key,
    contact.tenant,
    contact.principal,
    contact.principal_name,
    contact.only_agent,
    contact.to_tenant,
    contact.to_agent,
    contact.binds_until,
    contact.expires_at
   FROM directory.contact
  WHERE ((contact.expires_at IS NULL) OR (contact.expires_at > directory.now_ms()));

CREATE TABLE directory.presence (
    agent bigint NOT NULL,
    last_seen bigint NOT NULL,
    online boolean NOT NULL
)
WITH (fillfactor='50');

CREATE TABLE directory.refinery_schema_history (
    version integer NOT NULL,
    name character varying(255),
    applied_on character varying(255),
    checksum character varying(255)
);

CREATE TABLE directory.term (
    agent bigint NOT NULL,
    word text NOT NULL COLLATE pg_catalog."C",
    public boolean NOT NULL,
    weight integer NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE identity.account (
    id text NOT NULL,
    name text NOT NULL,
    password text NOT NULL,
    status text NOT NULL,
    tenant bigint,
    created_at bigint DEFAULT identity.now_ms() NOT NULL,
    CONSTRAINT account_status_check CHECK ((status = ANY (ARRAY['pending'::text, 'active'::text, 'rejected'::text])))
);

CREATE SEQUENCE identity.principal_key
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

CREATE TABLE identity.agent (
    key bigint DEFAULT nextval('identity.principal_key'::regclass) NOT NULL,
    tenant bigint NOT NULL,
    name text NOT NULL,
    card text NOT NULL,
    extended_card text,
    public boolean NOT NULL,
    revoked boolean DEFAULT false NOT NULL,
    retired boolean DEFAULT false NOT NULL
);

CREATE TABLE identity.agent_token (
    agent bigint NOT NULL,
    instance text NOT NULL,
    digest bytea NOT NULL,
    expires_at bigint NOT NULL
);

CREATE TABLE identity.arrival (
    network text NOT NULL,
    expires_at bigint NOT NULL
);

CREATE TABLE identity.audit (
    key bigint NOT NULL,
    "time" bigint DEFAULT identity.now_ms() NOT NULL,
    tenant bigint NOT NULL,
    action text NOT NULL,
    actor text NOT NULL,
    subject text NOT NULL,
    address text NOT NULL
);

ALTER TABLE identity.audit ALTER COLUMN key ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME identity.audit_key_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE identity.change (
    key bigint NOT NULL,
    number bigint NOT NULL
);

CREATE TABLE identity.change_counter (
    number bigint NOT NULL
);

CREATE TABLE identity.guest_token (
    key bigint NOT NULL,
    id text NOT NULL,
    agent bigint NOT NULL,
    subject text NOT NULL,
    scopes text[] NOT NULL,
    expires_at bigint NOT NULL,
    revoked boolean DEFAULT false NOT NULL
);

ALTER TABLE identity.guest_token ALTER COLUMN key ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME identity.guest_token_key_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE identity.login_attempt (
    account text NOT NULL,
    network text NOT NULL,
    count integer NOT NULL,
    expires_at bigint NOT NULL
);

CREATE TABLE identity.name (
    name text NOT NULL,
    tenant bigint NOT NULL
);

CREATE TABLE identity.refinery_schema_history (
    version integer NOT NULL,
    name character varying(255),
    applied_on character varying(255),
    checksum character varying(255)
);

CREATE TABLE identity.replay (
    request bytea NOT NULL,
    token bytea NOT NULL,
    answer bytea NOT NULL,
    expires_at bigint NOT NULL
);

CREATE TABLE identity.tenant (
    key bigint DEFAULT nextval('identity.principal_key'::regclass) NOT NULL,
    name text NOT NULL,
    verified boolean NOT NULL,
    user_token bytea,
    suspended boolean DEFAULT false NOT NULL,
    retired boolean DEFAULT false NOT NULL,
    owner_tokens_since bigint DEFAULT 0 NOT NULL
);

CREATE TABLE router.channel (
    id uuid NOT NULL,
    admin bigint NOT NULL,
    admin_name text NOT NULL,
    name_owner text,
    name text,
    name_target bigint,
    kept boolean DEFAULT false NOT NULL,
    mixed boolean DEFAULT false NOT NULL,
    used_at bigint DEFAULT router.now_ms() NOT NULL
);

CREATE TABLE router.counter (
    key bigint NOT NULL,
    value bigint NOT NULL
)
WITH (fillfactor='30');

CREATE TABLE router.event (
    task uuid NOT NULL,
    kind integer NOT NULL,
    seq integer NOT NULL,
    "time" bigint NOT NULL,
    state integer NOT NULL,
    direct boolean NOT NULL,
    payload bytea NOT NULL
)
WITH (toast_tuple_target='8160');
ALTER TABLE ONLY router.event ALTER COLUMN payload SET STORAGE EXTERNAL;

CREATE TABLE router.idempotency (
    key uuid NOT NULL,
    content uuid NOT NULL,
    task uuid NOT NULL,
    made_at bigint NOT NULL
);

CREATE TABLE router.inbox (
    agent bigint NOT NULL,
    seq bigint NOT NULL,
    task uuid NOT NULL,
    kind integer NOT NULL,
    state integer NOT NULL
);

CREATE TABLE router.member (
    channel uuid NOT NULL,
    party text NOT NULL,
    tenant bigint NOT NULL,
    principal text NOT NULL,
    name text NOT NULL
);

CREATE TABLE router.push (
    task uuid NOT NULL,
    setter text NOT NULL,
    caller bytea NOT NULL,
    id text NOT NULL,
    tenant bigint NOT NULL,
    lane uuid NOT NULL,
    config bytea NOT NULL,
    legacy boolean NOT NULL,
    context_id text NOT NULL,
    head integer NOT NULL,
    delivered integer NOT NULL,
    failures integer DEFAULT 0 NOT NULL,
    due_at bigint DEFAULT 0 NOT NULL,
    claim uuid
);

CREATE TABLE router.refinery_schema_history (
    version integer NOT NULL,
    name character varying(255),
    applied_on character varying(255),
    checksum character varying(255)
);

CREATE TABLE router.tally (
    sender_tenant bigint NOT NULL,
    sender text NOT NULL COLLATE pg_catalog."C",
    executor_tenant bigint NOT NULL,
    executor_name text NOT NULL COLLATE pg_catalog."C",
    executor_owner text NOT NULL COLLATE pg_catalog."C",
    skill text NOT NULL COLLATE pg_catalog."C",
    state integer NOT NULL,
    tasks bigint NOT NULL
)
WITH (fillfactor='50');

CREATE TABLE router.task (
    id uuid NOT NULL,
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
)
WITH (autovacuum_vacuum_scale_factor='0.05');

CREATE TABLE router.task_file (
    task uuid NOT NULL,
    file uuid NOT NULL,
    name text NOT NULL,
    "position" bigint NOT NULL
);

ALTER TABLE router.task_file ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME router.task_file_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

INSERT INTO artifacts.file VALUES
	('957dbf73-61bd-437e-abdc-393283085cb5', 1, 'a:2', 'uncited.bin', 'application/octet-stream', 263, '77a0260d9fcd014ec7e3565d5d9211e6eda6eb6afff0e66a1c12a1107dfe25af', NULL, 4102531204002, 4102531234002),
	('b342ff6c-9535-45a4-8d02-2d8ca212bab6', 6, 'g:7:guest', 'guest_upload.bin', 'application/octet-stream', 268, '1720c6dd64634220eeb80b296a7b36ec11712101a35edd5f2430873714c7c7c7', NULL, 4102531204016, 4102531234016),
	('8ccbeb2c-2a21-4a13-8d80-65208d2aceac', 1, 'a:2', 'cited.bin', 'application/octet-stream', 261, '9b6f40ee469db7ab8f5e0ea97d9563cf4d6ade6d14045fc28074c65e8acbdc3d', NULL, 0, 4102448404039),
	('347458b8-03e0-4f23-9bd9-b00514481a09', 1, 'a:2', 'attached.bin', 'application/octet-stream', 264, 'd3abbf4d29250335ceed6de1905b30cabf4a8f5c6e912efb07171958d1222fec', NULL, 4102444804052, 4102444834052),
	('fb030409-2978-44bf-b7c2-ffb622bde392', 6, 'a:7', 'output.bin', 'application/octet-stream', 262, '2c9582f12a2fa4ce21c1482d35ea3f18cd58e9d0a83bee78646ac243cf6e9cdd', NULL, 4102444804068, 4102444834068),
	('646f59ea-bcbd-44b2-94d2-c678449d2b1b', 21, 'a:23', 'notes.txt', 'text/plain', 19, 'd97ec0e23a0557a113afac32e2feae49f046df894337562018f6e66e10da5343', NULL, 0, 4102448407285);

INSERT INTO artifacts.refinery_schema_history VALUES
	(1, 'artifacts', '2100-01-01T00:00:00.171910394Z', '16417003995836645724');

INSERT INTO artifacts.usage VALUES
	(1, 788),
	(6, 530),
	(21, 19);

INSERT INTO directory.agent VALUES
	(2, 1, 'planner', 'planner', false, false, '{"name":"planner"}', NULL, '{}', '''planner'':1A,2A', 4102444800826),
	(9, 6, 'catalog', 'Catalog', false, true, '{"name":"Catalog"}', NULL, '{}', '''catalog'':1A,2A', 4102444800963),
	(11, 10, 'reviewer', 'reviewer', false, false, '{"name":"reviewer"}', NULL, '{}', '''review'':1A,2A', 4102444800984),
	(13, 12, 'suspended', 'suspended', false, false, '{"name":"suspended"}', NULL, '{}', '''suspend'':1A,2A', 4102444801005),
	(8, 6, 'pool', 'pool', false, false, '{"name":"pool"}', NULL, '{}', '''pool'':1A,2A', 4102444800944),
	(15, 14, 'replaceable-agent', 'replaceable-agent', false, false, '{"name":"replaceable-agent"}', NULL, '{}', '''agent'':2A,4A ''replac'':1A,3A', 4102444801639),
	(20, 19, 'replayed', 'replayed', false, false, '{"name":"Replayed"}', NULL, '{}', '''replay'':1A,2A', 4102444804275),
	(3, 1, 'revoked', 'revoked', true, false, '{"name":"revoked"}', NULL, '{}', '''revok'':1A,2A', 4102444800853),
	(4, 1, 'restored', 'restored', false, false, '{"name":"restored"}', NULL, '{}', '''restor'':1A,2A', 4102444800877),
	(5, 1, 'rotated', 'rotated', false, false, '{"name":"rotated"}', NULL, '{}', '''rotat'':1A,2A', 4102444800900),
	(7, 6, 'worker', 'worker', false, false, '{"name":"Worker","description":"Translates and summarizes documents","skills":[{"id":"translate","name":"Translation","tags":["language"]},{"id":"summarize","name":"Summary","tags":["text"]}]}', '{"name":"Extended worker","description":"Translates and summarizes documents","skills":[{"id":"translate","name":"Translation","tags":["language"]},{"id":"summarize","name":"Summary","tags":["text"]}]}', '{translate,translation,summarize,summary}', '''document'':12C ''languag'':7B ''summar'':5B,11C ''summari'':6B ''text'':8B ''translat'':3B,4B,9C ''worker'':1A,2A', 4102444800925),
	(23, 21, 'shell', 'shell', false, false, '{"name":"shell"}', NULL, '{}', '''shell'':1A,2A', 4102444807145),
	(24, 21, 'cli-caller', 'cli-caller', false, false, '{"name":"cli-caller"}', NULL, '{}', '''caller'':2A,4A ''cli'':1A,3A', 4102444807186),
	(22, 21, 'forwarder', 'forwarder', false, false, '{"name":"Forwarded server","supportedInterfaces":[{"url":"/","protocolBinding":"JSONRPC","protocolVersion":"1.0"}]}', NULL, '{}', '''forward'':1A,2A ''server'':3A', 4102444807267),
	(26, 25, 'sdk-agent', 'sdk-agent', false, false, '{"name":"sdk-agent","description":"","skills":[]}', NULL, '{}', '''agent'':2A,4A ''sdk'':1A,3A', 4102444808305);

INSERT INTO directory.change VALUES
	(14, 12),
	(18, 14),
	(16, 14),
	(10, 21),
	(19, 27),
	(1, 31),
	(6, 32),
	(12, 33),
	(21, 37),
	(25, 38);

INSERT INTO directory.change_counter VALUES
	(38, 36);

INSERT INTO directory.contact OVERRIDING SYSTEM VALUE VALUES
	(1, 1, 'bob', 'bob', 0, 6, 0, 4102531203524, NULL),
	(2, 6, 'alice', 'Alice', 0, 1, 0, 4102531203539, NULL),
	(3, 1, 'reviewer', 'reviewer', 0, 10, 11, 4102531203549, NULL),
	(4, 10, 'planner', 'planner', 0, 1, 2, 4102531203560, NULL),
	(5, 10, 'bob', 'bob', 0, 6, 0, 4102531203568, 4102531203568),
	(6, 6, 'reviewer', 'reviewer', 7, 10, 11, 4102531203578, NULL),
	(7, 6, 'suspended', 'suspended', 0, 12, 13, 4102531203586, NULL),
	(8, 12, 'worker', 'worker', 0, 6, 7, 4102531203598, NULL),
	(9, 1, 'unregistered', 'unregistered', 0, NULL, NULL, 4102531203606, NULL);

INSERT INTO directory.presence VALUES
	(8, 4102444807896, true),
	(22, 4102444807896, true),
	(23, 4102444807896, true);

INSERT INTO directory.refinery_schema_history VALUES
	(1, 'directory', '2100-01-01T00:00:00.057291599Z', '4245182743940487314');

INSERT INTO directory.tenant VALUES
	(10, 'carol', 'carol', false),
	(14, 'replaceable', 'replaceable', false),
	(18, 'replaced', 'replaced', false),
	(19, 'rita', 'rita', false),
	(1, 'alice', 'Alice', false),
	(6, 'bob', 'bob', false),
	(12, 'sam', 'sam', true),
	(21, 'cli-owner', 'cli-owner', false),
	(25, 'sdk-owner', 'sdk-owner', false);

INSERT INTO directory.term VALUES
	(2, 'planner', false, 759909, 'planner'),
	(3, 'revok', false, 759909, 'revoked'),
	(4, 'restor', false, 759909, 'restored'),
	(5, 'rotat', false, 759909, 'rotated'),
	(7, 'worker', false, 759909, 'worker'),
	(7, 'translat', false, 317473, 'worker'),
	(7, 'summar', false, 273567, 'worker'),
	(7, 'languag', false, 243171, 'worker'),
	(7, 'summari', false, 243171, 'worker'),
	(7, 'text', false, 243171, 'worker'),
	(7, 'document', false, 121585, 'worker'),
	(8, 'pool', false, 759909, 'pool'),
	(9, 'catalog', true, 759909, 'catalog'),
	(11, 'review', false, 759909, 'reviewer'),
	(13, 'suspend', false, 759909, 'suspended'),
	(15, 'agent', false, 759909, 'replaceable-agent'),
	(15, 'replac', false, 759909, 'replaceable-agent'),
	(20, 'replay', false, 759909, 'replayed'),
	(23, 'shell', false, 759909, 'shell'),
	(24, 'caller', false, 759909, 'cli-caller'),
	(24, 'cli', false, 759909, 'cli-caller'),
	(22, 'forward', false, 759909, 'forwarder'),
	(22, 'server', false, 607927, 'forwarder'),
	(26, 'agent', false, 759909, 'sdk-agent'),
	(26, 'sdk', false, 759909, 'sdk-agent');

INSERT INTO identity.account VALUES
	('pending', 'pending', '$argon2id$v=19$m=19456,t=2,p=1$LcoJLfuN/Nxswivu2McCEA$zWQ5HWxgvgJ5UX4RUFt8YwysoO38ie4eP/raXu7bnbs', 'pending', NULL, 4102444801058),
	('rejected', 'rejected', '$argon2id$v=19$m=19456,t=2,p=1$eo0vN3yL6b0qU056An6jDw$vZUAzPs0ZMSSu2ihyM/c2ApbA9yvP73PVsaqzbwTIZw', 'rejected', NULL, 4102444801101),
	('replaceable', 'replaceable', '$argon2id$v=19$m=19456,t=2,p=1$z4WhtahDO+ZtVmX1A4/cWw$7MLaDG8M/6U6bZ0w5IJ+capG0AY02uvw/vwWCckjm2w', 'pending', NULL, 4102444801671),
	('replaced', 'replaced', '$argon2id$v=19$m=19456,t=2,p=1$W5Z8MAGLndIfH0B5ouRf1g$RGEf3ixeiGM9twkCFl0hvLQQXUwBV6PPpVA1kWdyUxc', 'active', 18, 4102444801737),
	('bob', 'bob', '$argon2id$v=19$m=19456,t=2,p=1$U0LFwD/jfKARTLUYqLH6Pw$KnKcoKa148HiJsUT4OM28e93hBNIwPeehKPcRXtEbxU', 'active', 6, 4102444802305);

INSERT INTO identity.agent VALUES
	(2, 1, 'planner', '{"name":"planner"}', NULL, false, false, false),
	(5, 1, 'rotated', '{"name":"rotated"}', NULL, false, false, false),
	(7, 6, 'worker', '{"name":"Worker","description":"Translates and summarizes documents","skills":[{"id":"translate","name":"Translation","tags":["language"]},{"id":"summarize","name":"Summary","tags":["text"]}]}', '{"name":"Extended worker","description":"Translates and summarizes documents","skills":[{"id":"translate","name":"Translation","tags":["language"]},{"id":"summarize","name":"Summary","tags":["text"]}]}', false, false, false),
	(8, 6, 'pool', '{"name":"pool"}', NULL, false, false, false),
	(9, 6, 'Catalog', '{"name":"Catalog"}', NULL, true, false, false),
	(11, 10, 'reviewer', '{"name":"reviewer"}', NULL, false, false, false),
	(13, 12, 'suspended', '{"name":"suspended"}', NULL, false, false, false),
	(15, 14, 'replaceable-agent', '{"name":"replaceable-agent"}', NULL, false, false, false),
	(17, 16, 'retired-agent', '{"name":"retired-agent"}', NULL, false, true, true),
	(20, 19, 'replayed', '{"name":"Replayed"}', NULL, false, false, false),
	(3, 1, 'revoked', '{"name":"revoked"}', NULL, false, true, false),
	(4, 1, 'restored', '{"name":"restored"}', NULL, false, false, false),
	(23, 21, 'shell', '{"name":"shell"}', NULL, false, false, false),
	(24, 21, 'cli-caller', '{"name":"cli-caller"}', NULL, false, false, false),
	(22, 21, 'forwarder', '{"name":"Forwarded server","supportedInterfaces":[{"url":"/","protocolBinding":"JSONRPC","protocolVersion":"1.0"}]}', NULL, false, false, false),
	(26, 25, 'sdk-agent', '{"name":"sdk-agent","description":"","skills":[]}', NULL, false, false, false);

INSERT INTO identity.agent_token VALUES
	(2, '', '\xb7d2b9efc57a5667488e860073a6ad80f2d9d8932257d7e8e286b5a0971e3eef', 4102531200810),
	(7, '', '\x25f3204536c72817355b25b547249768c6cc819bb429535d2498a9756e908b90', 4102531200916),
	(8, '', '\x214b83b6d2bff9c7eb5b655b5bae30e076254fc6ea490cc8ea1c12ffe72556af', 4102531200935),
	(9, '', '\xb0fe63bedc6cf4ad444d8d40108e5cf62f1b2781878c707d90329cb8a2c15b71', 4102531200955),
	(11, '', '\xb336fcd452a6e3848e06286b2972ca359ae787c1a6046da998efeb67d6447a33', 4102531200977),
	(13, '', '\x8b407265a88f6adcaa8c8619189b1f0f92c0a90cfc5babb1534ea43def501d5f', 4102531200997),
	(8, 'second', '\xf394d5cb2480458ccdb8402da83bab3172a3da4d82f5c9f676369fb4a23b23f1', 4102531201012),
	(15, '', '\x5f156304875429c513228b716826eb6a022296f852e78a6d6b390bbf15057dd1', 4102531201630),
	(20, '', '\xc0aadde5370e0e1d2a848bee7d49b6a0e69b8d64fdf4f5b7ce511b107750c93d', 4102531204266),
	(4, '', '\x0b9c8f0b542c5000d234c3a9d0a69d94822c0d52cb144b0fead6859d917b9363', 4102531205500),
	(5, '', '\x469e43bc69d763d1a6449406d04f9aad0cdda59a56589d73218f652f0b22497a', 4102531205517),
	(22, '', '\x9f4bab00f5fa911f5059658f3a04f578a9864dbba0c884a8bc58d638ede14577', 4102531207096),
	(23, '', '\x5b94c54e484c51d8e8d68c6782dd005b20f3dd0b9402a0dfe2f01c570d6ab60c', 4102531207138),
	(24, '', '\x8d642b18a6b00ee40e58aed58c07b45abb063d33ab9fb416b72800dc3fdab87a', 4102531207178),
	(26, '', '\xa38f2970f02d6350a404f35deedcbbdce7adc22967875faf88a5a599f35fced3', 4102531208297);

INSERT INTO identity.arrival VALUES
	('127.0.0.1', 4102448400803),
	('127.0.0.1', 4102448400912),
	('127.0.0.1', 4102448400974),
	('127.0.0.1', 4102448400993),
	('127.0.0.1', 4102448401061),
	('127.0.0.1', 4102448401102),
	('127.0.0.1', 4102448401627),
	('127.0.0.1', 4102448401673),
	('127.0.0.1', 4102448401680),
	('127.0.0.1', 4102448401738),
	('127.0.0.1', 4102448402306),
	('127.0.0.1', 4102448404261),
	('127.0.0.1', 4102448407092),
	('127.0.0.1', 4102448408295);

INSERT INTO identity.audit OVERRIDING SYSTEM VALUE VALUES
	(1, 4102444800811, 1, 'registered', 'Alice', 'planner', '127.0.0.1'),
	(2, 4102444800841, 1, 'registered', 'Alice', 'revoked', '127.0.0.1'),
	(3, 4102444800870, 1, 'registered', 'Alice', 'restored', '127.0.0.1'),
	(4, 4102444800887, 1, 'registered', 'Alice', 'rotated', '127.0.0.1'),
	(5, 4102444800917, 6, 'registered', 'bob', 'worker', '127.0.0.1'),
	(6, 4102444800936, 6, 'registered', 'bob', 'pool', '127.0.0.1'),
	(7, 4102444800956, 6, 'registered', 'bob', 'Catalog', '127.0.0.1'),
	(8, 4102444800978, 10, 'registered', 'carol', 'reviewer', '127.0.0.1'),
	(9, 4102444800998, 12, 'registered', 'sam', 'suspended', '127.0.0.1'),
	(10, 4102444801013, 6, 'renewed', 'bob', 'pool', '127.0.0.1'),
	(11, 4102444801062, 0, 'account_requested', 'pending', 'pending', '127.0.0.1'),
	(12, 4102444801102, 0, 'account_requested', 'rejected', 'rejected', '127.0.0.1'),
	(13, 4102444801112, 0, 'rejected', '(admin)', 'rejected', '127.0.0.1'),
	(14, 4102444801631, 14, 'registered', 'replaceable', 'replaceable-agent', '127.0.0.1'),
	(15, 4102444801673, 0, 'account_requested', 'replaceable', 'replaceable', '127.0.0.1'),
	(16, 4102444801687, 16, 'registered', 'replaced', 'retired-agent', '127.0.0.1'),
	(17, 4102444801739, 0, 'account_requested', 'replaced', 'replaced', '127.0.0.1'),
	(18, 4102444801754, 18, 'approved', '(admin)', 'replaced', '127.0.0.1'),
	(19, 4102444802307, 6, 'account_requested', 'bob', 'bob', '127.0.0.1'),
	(20, 4102444802316, 6, 'approved', '(admin)', 'bob', '127.0.0.1'),
	(21, 4102444802894, 6, 'logged_in', 'bob', 'bob', '127.0.0.1'),
	(22, 4102444802966, 6, 'password_changed', 'bob', 'bob', '127.0.0.1'),
	(23, 4102444803512, 6, 'logged_in', 'bob', 'bob', '127.0.0.1'),
	(24, 4102444803522, 1, 'granted', 'planner', 'bob', '127.0.0.1'),
	(25, 4102444803536, 6, 'granted', 'worker', 'Alice', '127.0.0.1'),
	(26, 4102444803546, 1, 'granted', 'planner', 'reviewer', '127.0.0.1'),
	(27, 4102444803558, 10, 'granted', 'reviewer', 'planner', '127.0.0.1'),
	(28, 4102444803566, 10, 'granted', 'reviewer', 'bob', '127.0.0.1'),
	(29, 4102444803576, 6, 'granted', 'worker', 'reviewer', '127.0.0.1'),
	(30, 4102444803584, 6, 'granted', 'worker', 'suspended', '127.0.0.1'),
	(31, 4102444803596, 12, 'granted', 'suspended', 'worker', '127.0.0.1'),
	(32, 4102444803604, 1, 'granted', 'planner', 'unregistered', '127.0.0.1'),
	(33, 4102444803613, 6, 'minted', 'worker', 'guest:guest at worker', '127.0.0.1'),
	(34, 4102444803620, 6, 'minted', 'worker', 'guest:scoped_guest at worker', '127.0.0.1'),
	(35, 4102444803625, 6, 'minted', 'worker', 'guest:revoked_guest at worker', '127.0.0.1'),
	(36, 4102444804266, 19, 'registered', 'rita', 'replayed', '127.0.0.1'),
	(37, 4102444804465, 1, 'revoked', 'Alice', 'revoked', '127.0.0.1'),
	(38, 4102444804981, 1, 'revoked', 'Alice', 'restored', '127.0.0.1'),
	(39, 4102444805501, 1, 'renewed', 'Alice', 'restored', '127.0.0.1'),
	(40, 4102444805518, 1, 'renewed', 'rotated', 'rotated', '127.0.0.1'),
	(41, 4102444806035, 6, 'token_revoked', 'worker', 'guest:revoked_guest at worker', '127.0.0.1'),
	(42, 4102444806552, 12, 'suspended', '(admin)', 'sam', '127.0.0.1'),
	(43, 4102444807097, 21, 'registered', 'cli-owner', 'forwarder', '127.0.0.1'),
	(44, 4102444807139, 21, 'registered', 'cli-owner', 'shell', '127.0.0.1'),
	(45, 4102444807179, 21, 'registered', 'cli-owner', 'cli-caller', '127.0.0.1'),
	(46, 4102444807257, 21, 'card_changed', 'forwarder', 'forwarder', '127.0.0.1'),
	(47, 4102444808297, 25, 'registered', 'sdk-owner', 'sdk-agent', '127.0.0.1');

INSERT INTO identity.change VALUES
	(1, 1),
	(2, 1),
	(9, 7),
	(10, 8),
	(11, 8),
	(13, 9),
	(8, 10),
	(14, 14),
	(15, 14),
	(17, 18),
	(16, 18),
	(18, 18),
	(6, 21),
	(19, 25),
	(20, 25),
	(3, 26),
	(4, 28),
	(5, 29),
	(7, 30),
	(12, 31),
	(21, 32),
	(23, 33),
	(24, 34),
	(22, 35),
	(25, 36),
	(26, 36);

INSERT INTO identity.change_counter VALUES
	(36);

INSERT INTO identity.guest_token OVERRIDING SYSTEM VALUE VALUES
	(1, 'g-f6e47f4ef165f3cd53d3d323713f950f6efe5b3bc2cd3ac1', 7, 'guest', '{*}', 4102445703612, false),
	(2, 'g-2eb0bc7b4aa550ee6c4cf957670a605c5ea33af05b7dd9fb', 7, 'scoped_guest', '{summarize,agentic}', 4102445703619, false),
	(3, 'g-88bc055db54a9636162b8326b7b2a7fc78a0acf966cd4db2', 7, 'revoked_guest', '{*}', 4102445703625, true);

INSERT INTO identity.name VALUES
	('alice', 1),
	('planner', 1),
	('revoked', 1),
	('restored', 1),
	('rotated', 1),
	('bob', 6),
	('worker', 6),
	('pool', 6),
	('catalog', 6),
	('carol', 10),
	('reviewer', 10),
	('sam', 12),
	('suspended', 12),
	('replaceable', 14),
	('replaceable-agent', 14),
	('replaced', 18),
	('retired-agent', 18),
	('rita', 19),
	('replayed', 19),
	('cli-owner', 21),
	('forwarder', 21),
	('shell', 21),
	('cli-caller', 21),
	('sdk-owner', 25),
	('sdk-agent', 25);

INSERT INTO identity.refinery_schema_history VALUES
	(1, 'identity', '2099-12-31T23:59:59.995775748Z', '4269843838019965132');

INSERT INTO identity.replay VALUES
	('\x5b19f2966bb6cfa762279a0c7f484449ca2ce23c2f7c3baf8f1f95f2b3089919', '\xc0aadde5370e0e1d2a848bee7d49b6a0e69b8d64fdf4f5b7ce511b107750c93d', '\xb950b6e64718d136417898b52533ae7e38b88dab0d6ac895b6bf429c2474da609cda0f97e7dc5d523311d8c26e5d3b58f58c2c1af3cb290fa3f5bb3a242ffa031815da8f28072bbb802acc71d99a02d76a65cfd8cee6785fdbe6421bc70ce7bb943850965c194ff9128aceed1ec022932b73a30acbc02539a7c3f4842afd3ac81f9c5871ec936d216ee1ec8b15aa32c63d001d1d410aaf2613d3898d44dd7b444f469f48f30d0f3e', 4102445104267),
	('\x7e56068188d21e08e6441584c473a55cfb42ab70a7435c2f66774278a753644c', '\x9f4bab00f5fa911f5059658f3a04f578a9864dbba0c884a8bc58d638ede14577', '\x448c621c9dda84e89fac14e26c10af423b051efbd1770056192900971244c0484e64f03f6fa60da9c5ced52bf48d169ada7d6db38270b60f399578ff8574672c023c10311b4d1818688f1234429134bf495dfb6c87798f66ff8668c37641fcb8de79f2d78c95ee05580fd873d59106719f9dc4bec93b4b01d5be036f33dd6667e07072fc79591aff76d1dc09e35b008f25884fc049abed0bd4a712388248c3ef2d4f6ee24975d46d77', 4102445107098),
	('\x2480e25a529c8338c6cb1f3fef09d43a390f6d867768025d97cce3a627b632cd', '\x5b94c54e484c51d8e8d68c6782dd005b20f3dd0b9402a0dfe2f01c570d6ab60c', '\x72e87e172bdad27f8d8c2d1650edd2e7e074f3860f2d7762414fe7d7c509d5cc2a927e9fee54e7123f8e88e65028c7776147d57040426fcb800a9a05151aeb7b8191e4a4c23e6731cd5552e278f18eb06ca3b76b837150155b550b7c1fc32da0c120c25391fd870d0f23', 4102445107139),
	('\xaf50bacf131e9e062f660b50d3e2f83ecc4e335020dfbcda770c8ee1c493c69a', '\x8d642b18a6b00ee40e58aed58c07b45abb063d33ab9fb416b72800dc3fdab87a', '\x9fbfe1d2641693981d2da792aceebbc42ca0f9bd2fe5facac0568ba688176fb89dad5ca96580c637dff698716ca8a38b611ef0ba00c63ea84741b8d930f4c5d42819c5575077e7455f63f7eaa56ceb3f36f964a01c244d00b3be56b90eda5de249884addd4f34c5f05d425ad90cfbd', 4102445107179),
	('\x90dc50b4cae743a6f3fab42b15ec6667e19069ef84663199b5ea6c1f8dac96d4', '\xa38f2970f02d6350a404f35deedcbbdce7adc22967875faf88a5a599f35fced3', '\x9e02efc9fcc12655b13560b8dadfc93da2d8d1253029b22ee6e4126810ed2d94aa12f286af2d9db37738040663c32159f68fce61f7718a89ba5aca73b3eb0bcfb58ce8ca350bbdc4a74f0c56f18fb21eff351d2adef721f687c0ecda345971ceb766772089393bcd6730d22a3d320cd53e7b0e6c64d1030bad46e3cdc4900a82d942b19bc8dfc388543ae633663e6d188dbec6371c8945afbd47f4373dce941bb6802d1a7978295075', 4102445108298);

INSERT INTO identity.tenant VALUES
	(1, 'Alice', false, '\xa031d60ff38ff2bdafd99d4db35c472238736d02d7bf58bc191b0e63e2569e4a', false, false, 0),
	(10, 'carol', false, '\x67f1b13ecf72f63ecd35a26a876106465c24953f4fa7466d792bc5db7738635a', false, false, 0),
	(14, 'replaceable', false, '\xb59933f36660e5ce4de523878fab0c3ceb27996c052fc04f78a80901ab47ce5b', false, false, 0),
	(16, 'replaced', false, NULL, false, true, 0),
	(18, 'replaced', true, NULL, false, false, 0),
	(6, 'bob', true, '\xb1ef85c1aae3080b669984acee260d5dba9255ad95209886178a66fb9c6d7ebd', false, false, 4102444802965),
	(19, 'rita', false, '\xcabcf1f09064914e3f1a87cf72eaad603c3f2f6cb6acbb8b3802b283488f636c', false, false, 0),
	(12, 'sam', false, '\x0e71b26cafed17076236e9eae5cb482026e1d00aa1cc34d19ed245d973566a12', true, false, 0),
	(21, 'cli-owner', false, '\x64d0b07188117bd90165f9ee28e9df66bb60fe5dca10256f74366422d99de916', false, false, 0),
	(25, 'sdk-owner', false, '\x6badfd3369247e359c01d1907e3480ba9ec1837bb7cf081123d83d07a70722a6', false, false, 0);

INSERT INTO router.channel VALUES
	('03bb2cc3-e7fa-7b83-b1f5-45e204f01f7a', 1, 'Alice', 't:1', 'project', 0, true, true, 4102444804123),
	('03bb2cc3-e82a-7adf-8b32-abedaa932aaf', 1, 'Alice', 'a:2', 'default', 7, false, false, 4102444804140),
	('03bb2cc3-e83e-7631-88a1-147c898dc341', 0, '', 'g:7:guest', 'default', 7, false, false, 4102444804159),
	('03bb2cc3-e847-7a3a-b1ea-83bcc6e4c930', 1, 'Alice', NULL, NULL, NULL, false, false, 4102444804176),
	('03bb2cc3-f44a-7ff3-ae5a-b6b0dcb73851', 21, 'cli-owner', 'a:24', 'notes', 23, false, false, 4102444807243),
	('03bb2cc3-f491-73af-9aee-703d88c20f4b', 21, 'cli-owner', 'a:24', 'chat', 22, false, false, 4102444807314);

INSERT INTO router.counter VALUES
	(24, 4),
	(8, 2),
	(1152921504606846969, -3),
	(-7, 6),
	(12, 1),
	(1, 24),
	(7, 32),
	(10, 1),
	(2, 17),
	(1152921504606846977, -9),
	(23, 1),
	(1152921504606846997, -1),
	(21, 2),
	(22, 1);

INSERT INTO router.event VALUES
	('03bb2cc3-e634-772f-ad11-b50b7e706221', 0, 1, 4102444803670, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a22636c61696d6564227d5d2c226d6573736167654964223a226d2d63343339323764326261227d'),
	('03bb2cc3-e634-772f-ad11-b50b7e706221', 2, 2, 4102444803692, 2, false, '\x'),
	('03bb2cc3-e634-772f-ad11-b50b7e706221', 2, 3, 4102444803742, 2, false, '\x7b22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a2270726f6772657373206e6f7465227d5d2c226d6573736167654964223a226d2d34616533616564656163227d'),
	('03bb2cc3-e634-772f-ad11-b50b7e706221', 3, 4, 4102444803753, 2, false, '\x7b2261727469666163744964223a226f7574707574222c227061727473223a5b7b2274657874223a22666972737420227d5d7d'),
	('03bb2cc3-e6b1-7244-98b3-8d17bea2d35d', 0, 1, 4102444803762, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a22636c61696d61626c65227d5d2c226d6573736167654964223a226d2d30313336316439653437227d'),
	('03bb2cc3-e6bc-738c-9ae0-145bca6b3a53', 0, 1, 4102444803773, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a227375626d6974746564227d5d2c226d6573736167654964223a226d2d32353233373163646532227d'),
	('03bb2cc3-e6c3-764b-b82c-ec05c2a68ee6', 0, 1, 4102444803781, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a22776f726b696e67227d5d2c226d6573736167654964223a226d2d65653933303137346138227d'),
	('03bb2cc3-e6c3-764b-b82c-ec05c2a68ee6', 2, 2, 4102444803787, 2, false, '\x7b22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22737461747573206d657373616765206f6620776f726b696e67227d5d2c226d6573736167654964223a226d2d61313765313830653637227d'),
	('03bb2cc3-e6d0-71ce-a358-0040e468d679', 0, 1, 4102444803793, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a22696e7075745f7265717569726564227d5d2c226d6573736167654964223a226d2d64343563386137393437227d'),
	('03bb2cc3-e6d0-71ce-a358-0040e468d679', 1, 2, 4102444803799, 6, false, '\x7b22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22737461747573206d657373616765206f6620696e7075745f7265717569726564227d5d2c226d6573736167654964223a226d2d62356538373232343335227d'),
	('03bb2cc3-e6dd-736d-8a5f-3a4aa2a9fb07', 0, 1, 4102444803806, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a22617574685f7265717569726564227d5d2c226d6573736167654964223a226d2d66633363326338613138227d'),
	('03bb2cc3-e6dd-736d-8a5f-3a4aa2a9fb07', 1, 2, 4102444803813, 8, false, '\x7b22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22737461747573206d657373616765206f6620617574685f7265717569726564227d5d2c226d6573736167654964223a226d2d34386462346262653735227d'),
	('03bb2cc3-e6eb-7702-854d-bc046c033bb2', 0, 1, 4102444803819, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a226661696c6564227d5d2c226d6573736167654964223a226d2d35393730336133326636227d'),
	('03bb2cc3-e6eb-7702-854d-bc046c033bb2', 1, 2, 4102444803826, 4, false, '\x7b22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22737461747573206d657373616765206f66206661696c6564227d5d2c226d6573736167654964223a226d2d61336232376536326565227d'),
	('03bb2cc3-e6f8-75e0-86eb-8663d0cded62', 0, 1, 4102444803833, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a2272656a6563746564227d5d2c226d6573736167654964223a226d2d38353639653833626532227d'),
	('03bb2cc3-e6f8-75e0-86eb-8663d0cded62', 1, 2, 4102444803839, 7, false, '\x7b22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22737461747573206d657373616765206f662072656a6563746564227d5d2c226d6573736167654964223a226d2d63326362346664323265227d'),
	('03bb2cc3-e705-7141-8db0-97de278aff6f', 0, 1, 4102444803846, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a2263616e63656c6564227d5d2c226d6573736167654964223a226d2d39623331326237373334227d'),
	('03bb2cc3-e705-7141-8db0-97de278aff6f', 2, 2, 4102444803854, 5, false, '\x'),
	('03bb2cc3-e71a-70f1-9136-12784c6f895a', 0, 1, 4102444803867, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a224772c3bcc39f65205c753030303020e280a820f09f9880227d2c7b2264617461223a7b22696e7465676572223a393232333337323033363835343737353830372c226c697374223a5b312e352c6e756c6c2c747275655d7d7d2c7b2264617461223a5b312c325d7d2c7b22726177223a22414145432f773d3d222c2266696c656e616d65223a22696e6c696e652e62696e222c226d6564696154797065223a226170706c69636174696f6e2f6f637465742d73747265616d227d2c7b2275726c223a2268747470733a2f2f66696c65732e6578616d706c652e636f6d2f7265706f72742e706466227d5d2c226d6573736167654964223a226d2d63346465313232376564222c227265666572656e63655461736b496473223a5b22742d3033626232636333653665623737303238353464626330343663303333626232225d7d'),
	('03bb2cc3-e71a-70f1-9136-12784c6f895a', 1, 2, 4102444803875, 6, false, '\x7b22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a225768696368206c616e67756167653f227d5d2c226d6573736167654964223a226d2d35356465633866336431227d'),
	('03bb2cc3-e71a-70f1-9136-12784c6f895a', 0, 3, 4102444803884, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a224672656e6368227d5d2c226d6573736167654964223a226d2d32323438393565316465227d'),
	('03bb2cc3-e71a-70f1-9136-12784c6f895a', 3, 4, 4102444803895, 1, false, '\x7b2261727469666163744964223a227265706c61636564222c227061727473223a5b7b2274657874223a226472616674227d5d7d'),
	('03bb2cc3-e71a-70f1-9136-12784c6f895a', 2, 5, 4102444803895, 2, false, '\x7b22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a227472616e736c6174696e67227d5d2c226d6573736167654964223a226d2d36613133626366383338227d'),
	('03bb2cc3-e71a-70f1-9136-12784c6f895a', 3, 6, 4102444803902, 2, false, '\x7b2261727469666163744964223a226368756e6b6564222c226e616d65223a224368756e6b73222c227061727473223a5b7b2274657874223a226f6e6520227d5d7d'),
	('03bb2cc3-e71a-70f1-9136-12784c6f895a', 3, 7, 4102444803908, 2, false, '\x7b2261727469666163744964223a226368756e6b6564222c227061727473223a5b7b2274657874223a2274776f20227d5d2c22617070656e64223a747275657d'),
	('03bb2cc3-e71a-70f1-9136-12784c6f895a', 3, 8, 4102444803914, 2, false, '\x7b2261727469666163744964223a226368756e6b6564222c227061727473223a5b7b2274657874223a227468726565227d5d2c22617070656e64223a747275652c226c6173744368756e6b223a747275657d'),
	('03bb2cc3-e71a-70f1-9136-12784c6f895a', 3, 9, 4102444803920, 2, false, '\x7b2261727469666163744964223a227265706c61636564222c227061727473223a5b7b2274657874223a2266696e616c227d5d7d'),
	('03bb2cc3-e71a-70f1-9136-12784c6f895a', 1, 10, 4102444803920, 3, false, '\x7b22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a227472616e736c61746564227d5d2c226d6573736167654964223a226d2d33663733613565636532227d'),
	('03bb2cc3-e75b-77fb-91ee-921eb5b8ffc0', 0, 1, 4102444803932, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a22646972656374227d5d2c226d6573736167654964223a226d2d64353437663963616136227d'),
	('03bb2cc3-e75b-77fb-91ee-921eb5b8ffc0', 1, 2, 4102444803940, 3, true, '\x7b22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22646972656374207265706c79227d5d2c226d6573736167654964223a226d2d35323431356363353434227d'),
	('03bb2cc3-e771-76a5-a0b2-15f794a04232', 0, 1, 4102444803954, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a2273636f706564227d5d2c226d6573736167654964223a226d2d64333265383265616539227d'),
	('03bb2cc3-e771-76a5-a0b2-15f794a04232', 1, 2, 4102444803960, 3, false, '\x7b22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a2273756d6d617279227d5d2c226d6573736167654964223a226d2d66306261656664303232227d'),
	('03bb2cc3-e782-73fe-a52c-51bb67f8de2e', 0, 1, 4102444803971, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a226f6e655f6167656e745f6772616e74227d5d2c226d6573736167654964223a226d2d32386538656537306630227d'),
	('03bb2cc3-e7c1-767f-8075-88e675787535', 0, 1, 4102444804034, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2275726c223a2268747470733a2f2f6875622e6578616d706c652e636f6d2f72656c61792f6172746966616374732f662d3863636265623263326132313461313338643830363532303864326163656163222c2266696c656e616d65223a2263697465642e62696e227d5d2c226d6573736167654964223a226d2d33626332306632376536227d'),
	('03bb2cc3-e7c1-767f-8075-88e675787535', 3, 2, 4102444804071, 1, false, '\x7b2261727469666163744964223a22662d6662303330343039323937383434626662376332666662363232626465333932222c226e616d65223a226f75747075742e62696e222c227061727473223a5b7b2275726c223a2268747470733a2f2f6875622e6578616d706c652e636f6d2f72656c61792f6172746966616374732f662d6662303330343039323937383434626662376332666662363232626465333932222c2266696c656e616d65223a226f75747075742e62696e222c226d6564696154797065223a226170706c69636174696f6e2f6f637465742d73747265616d222c226d65746164617461223a7b2273697a65223a3236322c22736861323536223a2232633935383266313261326661346365323163313438326433356561336631386364353865396430613833626565373836343661633234336366366539636464227d7d5d7d'),
	('03bb2cc3-e7c1-767f-8075-88e675787535', 2, 3, 4102444804077, 3, false, '\x'),
	('03bb2cc3-e81b-7501-9363-34ace1abe271', 0, 1, 4102444804124, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a2274656e616e745f6368616e6e656c227d5d2c226d6573736167654964223a226d2d32376665323361313030227d'),
	('03bb2cc3-e82c-702b-861c-9e1de5e0bc98', 0, 1, 4102444804141, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a22707269766174655f6368616e6e656c227d5d2c226d6573736167654964223a226d2d65613663336135383139227d'),
	('03bb2cc3-e83f-7787-b51e-139bf5bc736b', 0, 1, 4102444804160, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a2267756573745f6368616e6e656c227d5d2c226d6573736167654964223a226d2d37646266316130313166227d'),
	('03bb2cc3-e847-713d-acc7-29e368bd0479', 0, 1, 4102444804168, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a2267656e6572617465645f6368616e6e656c227d5d2c226d6573736167654964223a226d2d65333263313832613230227d'),
	('03bb2cc3-e850-702a-b08e-cd70b90bc82b', 0, 1, 4102444804177, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a2267656e6572617465645f6368616e6e656c5f726575736564227d5d2c226d6573736167654964223a226d2d37653134313434616265227d'),
	('03bb2cc3-e857-7799-bf94-a8b6640a4e3b', 0, 1, 4102444804184, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a2277697468206b6579227d5d2c226d6573736167654964223a226d2d37636132393663653063227d'),
	('03bb2cc3-e857-7799-bf94-a8b6640a4e3b', 2, 2, 4102444804191, 3, false, '\x'),
	('03bb2cc3-e865-7780-9cba-b47b5dbcad14', 0, 1, 4102444804199, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a2277697468206b6579227d5d2c226d6573736167654964223a226d2d36636638616661306530227d'),
	('03bb2cc3-e865-7780-9cba-b47b5dbcad14', 2, 2, 4102444804206, 3, false, '\x'),
	('03bb2cc3-e873-7142-93b2-c079da170044', 0, 1, 4102444804212, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a2277697468206b6579227d5d2c226d6573736167654964223a226d2d32636638313736306161227d'),
	('03bb2cc3-e873-7142-93b2-c079da170044', 2, 2, 4102444804219, 3, false, '\x'),
	('03bb2cc3-e881-7167-b207-8e0d2a302506', 0, 1, 4102444804226, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a226a6f62227d5d2c226d6573736167654964223a226d2d3436623735326334393332666436316134633332303164643439663430303836227d'),
	('03bb2cc3-e881-7167-b207-8e0d2a302506', 1, 2, 4102444804233, 3, false, '\x7b22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a226a6f62206f7574707574227d5d2c226d6573736167654964223a226d2d35333334313533633639227d'),
	('03bb2cc3-e88d-73eb-a1d5-49ff9479f292', 0, 1, 4102444804238, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a22776974686f7574206b6579227d5d2c226d6573736167654964223a226d2d36376434336363393134227d'),
	('03bb2cc3-e88d-73eb-a1d5-49ff9479f292', 3, 2, 4102444804245, 1, false, '\x7b2261727469666163744964223a226f7574707574222c227061727473223a5b7b2274657874223a22666972737420227d5d7d'),
	('03bb2cc3-e88d-73eb-a1d5-49ff9479f292', 2, 3, 4102444804245, 2, false, '\x'),
	('03bb2cc3-e88d-73eb-a1d5-49ff9479f292', 3, 4, 4102444804251, 2, false, '\x7b2261727469666163744964223a226f7574707574222c227061727473223a5b7b2274657874223a227365636f6e64227d5d2c22617070656e64223a747275657d'),
	('03bb2cc3-e8ba-7697-b8ee-7e9e4c37786e', 0, 1, 4102444804283, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a22776562686f6f6b5f6167656e74227d5d2c226d6573736167654964223a226d2d37646461376637386531227d'),
	('03bb2cc3-e8e7-75ee-9db9-232f28866e8c', 0, 1, 4102444804328, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a22776562686f6f6b5f6775657374227d5d2c226d6573736167654964223a226d2d38396466393361396164227d'),
	('03bb2cc3-e8fe-7594-8660-895b6d79cf29', 0, 1, 4102444804351, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a22776562686f6f6b5f726f7461746564227d5d2c226d6573736167654964223a226d2d35323561313063386637227d'),
	('03bb2cc3-e914-754c-820c-db1df2f339ed', 0, 1, 4102444804373, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a22776562686f6f6b5f7265766f6b6564227d5d2c226d6573736167654964223a226d2d66323064613131383932227d'),
	('03bb2cc3-e929-70b8-9312-8f30c0e64deb', 0, 1, 4102444804394, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a22776562686f6f6b5f726573746f726564227d5d2c226d6573736167654964223a226d2d61353232333037396537227d'),
	('03bb2cc3-e938-76c8-83db-419f96a31e70', 0, 1, 4102444804409, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a22776562686f6f6b5f7265766f6b65645f6775657374227d5d2c226d6573736167654964223a226d2d38656437656165666334227d'),
	('03bb2cc3-e947-7182-80c7-85707b2e242f', 0, 1, 4102444804424, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a22776562686f6f6b5f73757370656e646564227d5d2c226d6573736167654964223a226d2d34623962376365316335227d'),
	('03bb2cc3-e953-747c-b565-170d24b38880', 0, 1, 4102444804436, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a22776562686f6f6b5f6261636b6c6f67227d5d2c226d6573736167654964223a226d2d63313530643366386466227d'),
	('03bb2cc3-f44a-71e2-ab25-22c2fe4d19b6', 0, 1, 4102444807244, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a227772697474656e20627920666f726d61742031227d5d2c226d6573736167654964223a226d2d6531353531333637323337663465376662336263653461366139333939313761227d'),
	('03bb2cc3-f44a-71e2-ab25-22c2fe4d19b6', 2, 2, 4102444807244, 2, false, '\x'),
	('03bb2cc3-f492-76f4-bcd0-3cf9a3a01fde', 0, 1, 4102444807316, 1, false, '\x7b22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a227175657374696f6e227d5d2c226d6573736167654964223a226d2d3663353362666139353437613439333962373332633838373832306139616237227d'),
	('03bb2cc3-f492-76f4-bcd0-3cf9a3a01fde', 2, 2, 4102444807787, 2, false, '\x'),
	('03bb2cc3-e953-747c-b565-170d24b38880', 2, 2, 4102444804448, 2, false, '\x'),
	('03bb2cc3-e953-747c-b565-170d24b38880', 2, 3, 4102444804455, 3, false, '\x'),
	('03bb2cc3-f44a-71e2-ab25-22c2fe4d19b6', 3, 3, 4102444807281, 2, false, '\x7b226e616d65223a226e6f7465732e747874222c227061727473223a5b7b2275726c223a2268747470733a2f2f6875622e6578616d706c652e636f6d2f72656c61792f6172746966616374732f662d3634366635396561626362643434623239346432633637383434396432623162222c2266696c656e616d65223a226e6f7465732e747874222c226d6564696154797065223a22746578742f706c61696e222c226d65746164617461223a7b2273697a65223a31392c22736861323536223a2264393765633065323361303535376131313361666163333265326665616534396630343664663839343333373536323031386636653636653130646135333433227d7d5d7d'),
	('03bb2cc3-f44a-71e2-ab25-22c2fe4d19b6', 1, 4, 4102444807281, 3, false, '\x7b22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22227d5d2c226d6573736167654964223a226d2d3462373534663162353934323461326661393164633163633661653136363235227d'),
	('03bb2cc3-f492-76f4-bcd0-3cf9a3a01fde', 1, 3, 4102444807798, 6, false, '\x7b22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22736572766572207265706c79227d5d2c226d6573736167654964223a226d2d63386231636437343435227d');

INSERT INTO router.idempotency VALUES
	('0fb51b64-eed5-2a81-513d-24d4a90374cb', '14dff4a6-1428-f5c2-0268-2d1846abd09e', '03bb2cc3-e857-7799-bf94-a8b6640a4e3b', 4102444804186),
	('372c2977-f4f7-03d9-5234-f784572e6858', '27fb7420-f7a5-f066-6a35-3fb9bdf654a3', '03bb2cc3-e865-7780-9cba-b47b5dbcad14', 4102444804200),
	('12f66727-526c-3116-b083-f3147db6a6a3', '1b2f83db-d4ce-1ecc-2e0d-2e0a99d90e7b', '03bb2cc3-e873-7142-93b2-c079da170044', 4102444804214),
	('e3aad0e7-d30f-85f2-3cfe-010f4776b347', '903ed1a2-7a74-e5dc-1174-e62dd189b4d0', '03bb2cc3-e881-7167-b207-8e0d2a302506', 4102444804227),
	('38157ecd-62a9-c96a-6fa2-20a2c81bb4f7', 'a22f55c2-9963-3392-e6be-c2e075b91af2', '03bb2cc3-e88d-73eb-a1d5-49ff9479f292', 4102444804252),
	('19d66918-a85a-7303-adc3-0011e9dd0a89', '257b72a0-2747-6ab1-f19e-7c07bffc7c66', '03bb2cc3-f44a-71e2-ab25-22c2fe4d19b6', 4102444807245),
	('9376475d-bcfe-d7f5-39e4-f79315688ffe', '491ff981-cb54-3f44-2cef-581c5b6fa924', '03bb2cc3-f492-76f4-bcd0-3cf9a3a01fde', 4102444807318);

INSERT INTO router.inbox VALUES
	(8, 1, '03bb2cc3-e634-772f-ad11-b50b7e706221', 0, 1),
	(2, 1, '03bb2cc3-e634-772f-ad11-b50b7e706221', 3, 2),
	(2, 2, '03bb2cc3-e634-772f-ad11-b50b7e706221', 3, 2),
	(8, 2, '03bb2cc3-e6b1-7244-98b3-8d17bea2d35d', 0, 1),
	(7, 1, '03bb2cc3-e6bc-738c-9ae0-145bca6b3a53', 0, 1),
	(7, 2, '03bb2cc3-e6c3-764b-b82c-ec05c2a68ee6', 0, 1),
	(2, 3, '03bb2cc3-e6c3-764b-b82c-ec05c2a68ee6', 3, 2),
	(7, 3, '03bb2cc3-e6d0-71ce-a358-0040e468d679', 0, 1),
	(2, 4, '03bb2cc3-e6d0-71ce-a358-0040e468d679', 3, 6),
	(7, 4, '03bb2cc3-e6dd-736d-8a5f-3a4aa2a9fb07', 0, 1),
	(2, 5, '03bb2cc3-e6dd-736d-8a5f-3a4aa2a9fb07', 3, 8),
	(7, 5, '03bb2cc3-e6eb-7702-854d-bc046c033bb2', 0, 1),
	(2, 6, '03bb2cc3-e6eb-7702-854d-bc046c033bb2', 3, 4),
	(7, 6, '03bb2cc3-e6f8-75e0-86eb-8663d0cded62', 0, 1),
	(2, 7, '03bb2cc3-e6f8-75e0-86eb-8663d0cded62', 3, 7),
	(7, 7, '03bb2cc3-e705-7141-8db0-97de278aff6f', 0, 1),
	(2, 8, '03bb2cc3-e705-7141-8db0-97de278aff6f', 3, 5),
	(7, 8, '03bb2cc3-e705-7141-8db0-97de278aff6f', 2, 5),
	(7, 9, '03bb2cc3-e71a-70f1-9136-12784c6f895a', 0, 1),
	(2, 9, '03bb2cc3-e71a-70f1-9136-12784c6f895a', 3, 6),
	(2, 10, '03bb2cc3-e71a-70f1-9136-12784c6f895a', 3, 1),
	(7, 10, '03bb2cc3-e71a-70f1-9136-12784c6f895a', 1, 1),
	(2, 11, '03bb2cc3-e71a-70f1-9136-12784c6f895a', 3, 2),
	(2, 12, '03bb2cc3-e71a-70f1-9136-12784c6f895a', 3, 3),
	(7, 11, '03bb2cc3-e75b-77fb-91ee-921eb5b8ffc0', 0, 1),
	(7, 12, '03bb2cc3-e771-76a5-a0b2-15f794a04232', 0, 1),
	(7, 13, '03bb2cc3-e782-73fe-a52c-51bb67f8de2e', 0, 1),
	(7, 14, '03bb2cc3-e7c1-767f-8075-88e675787535', 0, 1),
	(2, 13, '03bb2cc3-e7c1-767f-8075-88e675787535', 3, 3),
	(7, 15, '03bb2cc3-e81b-7501-9363-34ace1abe271', 0, 1),
	(7, 16, '03bb2cc3-e82c-702b-861c-9e1de5e0bc98', 0, 1),
	(7, 17, '03bb2cc3-e83f-7787-b51e-139bf5bc736b', 0, 1),
	(7, 18, '03bb2cc3-e847-713d-acc7-29e368bd0479', 0, 1),
	(7, 19, '03bb2cc3-e850-702a-b08e-cd70b90bc82b', 0, 1),
	(7, 20, '03bb2cc3-e857-7799-bf94-a8b6640a4e3b', 0, 1),
	(2, 14, '03bb2cc3-e857-7799-bf94-a8b6640a4e3b', 3, 3),
	(7, 21, '03bb2cc3-e865-7780-9cba-b47b5dbcad14', 0, 1),
	(7, 22, '03bb2cc3-e873-7142-93b2-c079da170044', 0, 1),
	(7, 23, '03bb2cc3-e881-7167-b207-8e0d2a302506', 0, 1),
	(7, 24, '03bb2cc3-e88d-73eb-a1d5-49ff9479f292', 0, 1),
	(2, 15, '03bb2cc3-e88d-73eb-a1d5-49ff9479f292', 3, 2),
	(7, 25, '03bb2cc3-e8ba-7697-b8ee-7e9e4c37786e', 0, 1),
	(7, 26, '03bb2cc3-e8e7-75ee-9db9-232f28866e8c', 0, 1),
	(7, 27, '03bb2cc3-e8fe-7594-8660-895b6d79cf29', 0, 1),
	(7, 28, '03bb2cc3-e914-754c-820c-db1df2f339ed', 0, 1),
	(7, 29, '03bb2cc3-e929-70b8-9312-8f30c0e64deb', 0, 1),
	(7, 30, '03bb2cc3-e938-76c8-83db-419f96a31e70', 0, 1),
	(7, 31, '03bb2cc3-e947-7182-80c7-85707b2e242f', 0, 1),
	(7, 32, '03bb2cc3-e953-747c-b565-170d24b38880', 0, 1),
	(2, 16, '03bb2cc3-e953-747c-b565-170d24b38880', 3, 2),
	(2, 17, '03bb2cc3-e953-747c-b565-170d24b38880', 3, 3),
	(23, 1, '03bb2cc3-f44a-71e2-ab25-22c2fe4d19b6', 0, 1),
	(24, 1, '03bb2cc3-f44a-71e2-ab25-22c2fe4d19b6', 3, 2),
	(24, 2, '03bb2cc3-f44a-71e2-ab25-22c2fe4d19b6', 3, 3),
	(22, 1, '03bb2cc3-f492-76f4-bcd0-3cf9a3a01fde', 0, 1),
	(24, 3, '03bb2cc3-f492-76f4-bcd0-3cf9a3a01fde', 3, 2),
	(24, 4, '03bb2cc3-f492-76f4-bcd0-3cf9a3a01fde', 3, 6);

INSERT INTO router.member VALUES
	('03bb2cc3-e7fa-7b83-b1f5-45e204f01f7a', 'a:2', 1, 'planner', 'planner'),
	('03bb2cc3-e7fa-7b83-b1f5-45e204f01f7a', 'a:11', 10, 'reviewer', 'auditor'),
	('03bb2cc3-e7fa-7b83-b1f5-45e204f01f7a', 'a:7', 6, 'worker', 'worker'),
	('03bb2cc3-e82a-7adf-8b32-abedaa932aaf', 'a:2', 1, 'planner', 'planner'),
	('03bb2cc3-e82a-7adf-8b32-abedaa932aaf', 'a:7', 6, 'worker', 'worker'),
	('03bb2cc3-e83e-7631-88a1-147c898dc341', 'g:7:guest', 0, 'guest:guest', 'guest:guest'),
	('03bb2cc3-e83e-7631-88a1-147c898dc341', 'a:7', 6, 'worker', 'worker'),
	('03bb2cc3-e847-7a3a-b1ea-83bcc6e4c930', 'a:2', 1, 'planner', 'planner'),
	('03bb2cc3-e847-7a3a-b1ea-83bcc6e4c930', 'a:7', 6, 'worker', 'worker'),
	('03bb2cc3-f44a-7ff3-ae5a-b6b0dcb73851', 'a:24', 21, 'cli-caller', 'cli-caller'),
	('03bb2cc3-f44a-7ff3-ae5a-b6b0dcb73851', 'a:23', 21, 'shell', 'shell'),
	('03bb2cc3-f491-73af-9aee-703d88c20f4b', 'a:24', 21, 'cli-caller', 'cli-caller'),
	('03bb2cc3-f491-73af-9aee-703d88c20f4b', 'a:22', 21, 'forwarder', 'forwarder');

INSERT INTO router.push VALUES
	('03bb2cc3-e8ba-7697-b8ee-7e9e4c37786e', 'a:2', '\x080110011a05416c69636520022a07706c616e6e657248aaeea88fb377', 'a135328d-237f-2e73-1587-a8d422ec0d60', 1, '780b2b5d-a792-aa81-ed5a-67dca6d20a44', '\x2d29aa4803595310edf95d4a1b3e1058fc2994f7fd7d37b1a3397753788d5c78e67b5b7eb2afb7fc6e0396e7e570e656b6ca1eb8f878144d2ba1cd63f950639fce602463789b34b591c92c5e7f9079a104bec7d0abf5ccfd70993ee89a4505c8d564d4418ab8b2e2ece8482980c60581cc1d3d0fa0b45c34499670498001ce1d424290db8725bfcf875bfd96caa9ee4119ddcba88a52b3fe929d2baf428e0c8b382816e735ff2e3b385d753d52b2b6446dbbebf7344f0735b59aeb64298ff0d7fe4e2f9b56ca613aed3309bb30ce20e23b4ed729a4c04ea807e14027e7f79ee1ec75a9bb4cc8124599a8fb9349bfb8a172ca39253bf7ce895ba82d72d1f0', false, 'c-03bb2cc3e8ba79328c98a92a6d78b4dc', 1, 1, 0, 0, NULL),
	('03bb2cc3-e8ba-7697-b8ee-7e9e4c37786e', 'o:1', '\x080210011a05416c696365', 'b4ccf1d2-dcf2-90b2-d0c1-1dd9a0ef06d1', 1, '46f44db2-0b85-adf6-89a6-ae6b98b2a744', '\xdfe061176492a4e783046018a59b1812c926d4adffea9f2fe2966495414f927a642709ee833041d9f5919ea626b122da15377691597f3d218d0ea969553d73f112472045cd4abd3d832c6fe391def8f60810cab5d8d1310c75c58401cab3ae2f287252ee38caa7fa4a5d7cd855772d338dde19bd999e48644219945e7db80d2fe8220f0274c957d152dd8a7cd77740830c783c8a25b1ff100e3f28be7f4cd731224dc111135c2f662adc5c5aa2316fd1a3358fd267b424fa4d5c4dfc45e0cada2188d006b85e797507d9aa68c60eae72e4138fffc616d22f3b3bd4c1dc43cbecf573911e4079ba06f6bbc8fd800dfa6a3d6b59c546dd58c4c6c27d088260', false, 'c-03bb2cc3e8ba79328c98a92a6d78b4dc', 1, 1, 0, 0, NULL),
	('03bb2cc3-e8ba-7697-b8ee-7e9e4c37786e', 'o:6', '\x080210061a03626f6248a0acebe7b277', 'd96bcc80-b753-ce36-793c-5187bb21799d', 6, '9e8069b3-3844-c6e7-3303-ea7cf4b8ec36', '\x89cec111557f25c597bbf4c27ce6b53770eacfe5745e15e03e3ce7d15953586a6bf85ce89fcfd5c7a04694fadffe9e17c7025156aaab667881f6e2c80ba84876f03d8a3accafcd1e0274e30ac630031b452a8591184ccf8bb832bce2254716a62735d3431ae851da6651ce2f09a5e1b2263cf9aeb3b992e93cd5fec704eb187ddaca1eeda48901a2e130e69c0b9160dffd152968ce3eeb355979ff3fac0897abdb727a80c9b5ce9fe80cb68b675b0ae773894aea65af3a0e110e390923ab1cb9ef265b5a4604d75be4aa9e63444c3e1f091e1c18b667c94bae009ba724e6f8184064a34cb306d44091af06f2b9c4c9cfec6ae3bdd3af90f90f3e41ab99eda38a5b25', false, 'c-03bb2cc3e8ba79328c98a92a6d78b4dc', 1, 1, 0, 0, NULL),
	('03bb2cc3-e8ba-7697-b8ee-7e9e4c37786e', 'a:7', '\x080110061a03626f6220072a06776f726b65724894efa88fb377', 'v03', 6, 'd743c5a4-8553-70d4-74f7-0b7a75ecf16f', '\x86d0f37a06fca3a7c86672a2ed694bd067f60b9d259e0c798d4ab4fa67bd5532f6452d1172a27f26f79009a1b765bf10231ef4c27a1ebdbfaeac50d11425fbe15b06bd0db995eb4a83011a717e1c7e6a476a0da9627f7cb5f4836f49b80742481a79bea5fb932dc7ce6fb3e9e5fff54c06f111b0d6e94376f80967b87074d709dda98816e9c75dbae1c729d35fd99b6c275fbe70510f78f026c909b1fd4e61267e78614c4fdfc7b26857b6c2c402c6950f9f46ec83494d9e18d48bfb6c84e39be55d4ba5862895eb880e6b7c86e3c3149a6ae182485c422311a0ea', true, 'c-03bb2cc3e8ba79328c98a92a6d78b4dc', 1, 1, 0, 0, NULL),
	('03bb2cc3-e8e7-75ee-9db9-232f28866e8c', 'g:7:guest', '\x080310061a03626f6220072a06776f726b65723a05677565737442012a48bcc3c6e6b2775a32672d663665343766346566313635663363643533643364333233373133663935306636656665356233626332636433616331', 'd1461f3d-bdc2-19e9-b4f7-c02eca696959', -7, '81adf62b-ce23-175c-c262-c1a05f4761fc', '\xca709f75350af412c4511a03afa4166a307050d194e63e54179e91ed4d2daa01e586bdbafa9f8a3b18f001608c6ac18e4816c6172d060944e760320c3de752a934d4ab1e217ce54ff9cfe1d3b8ea474ddaf149ddb623cf6352fefe51d09b3045e7d258f6446b35ce0b482f8e92a89e669032f4cc7e38db74255c146c1002bf5222a68d5b3bf605bba64fbf6723676cd2ad78830e13dac2212cffb74daeaa61803fbd556b1706e28fb573448c44642e2ab923a98b17d4ea59bf58e624982f1fa5e70431f0fdeb5273c3bf5ff702c52a6a2bcfa9b16a84763bf6330de08f1ee486a6192295e895c61a2ad20ae85fe3c87eb1cf85dd1bba81b49533aebd69f8', false, 'c-03bb2cc3e8e776dabf063cae74ea5e5c', 1, 1, 0, 0, NULL),
	('03bb2cc3-e8fe-7594-8660-895b6d79cf29', 'a:5', '\x080110011a05416c69636520052a07726f746174656448f7eea88fb377', '08032fb4-b7c6-b904-c944-ee276dfa0223', 1, '5c2fe2c5-3ba8-3cdb-8f45-0d0f39f8f005', '\x681ec7223b2f9fd113d517d42b844141e89e706acbe01b0c0831fe3bdc7301945ef423a553a50a0aaf82cde49302ffe36cf8db70d2d868a6f745491439da2a5224e1f11b646b60e6d0cef588f3542f35d760745ddc0b9fe8cc2c421ad817455bd0dad1724389bb7ea08370b93ec82dacb979119bdbe5875095c2c3e32562ba67469aa785460fafe1fb336bdeada8b03d1de8344ef4d7811e54d7947939fd9ba147abc4e694cdc444756c6744f8227ea1f5fe21dd1c135f7718f6bbf97690694d96c4f52546a568bd97fbf7734b2ec9eb3a6edf7854ade2a4e5c9c059af822e06e2c23ce93b4e3155a45fe82eca355753de8e958e6c420798d30bfd63791b6e64', false, 'c-03bb2cc3e8fe71feb03c2abbce52f83a', 1, 1, 0, 0, NULL),
	('03bb2cc3-e914-754c-820c-db1df2f339ed', 'a:3', '\x080110011a05416c69636520032a077265766f6b656448c8eea88fb377', 'd06e52c7-21a0-d71e-595d-6987cc67a88d', 1, 'b0122885-5702-5fda-c6cd-cd6d0b6bf297', '\x3750b76899c3d1fd44157e58303895c82e7f0daedd6fe8925a4614114732db38d5c01ef7dde4159d22d36dfb55e37d1d52e25406e2a55cd49fc3cb7fe97fd6f3d2b7cb25fd2203958d8478755f4bea70fab89d9d009eede8449f3cb20a444620c600dc1ad6d310f273e581adf569f4ad03bb61f17364f547801b920defddc1455571e690c423075e566e36903946517dffdbe0d93452ccd00505a4c49dfd01d1ed14bd1ab0ec7c2ad4c212a8d48f77ea2141bb8284d31da81594436bd07bd94e31cf2a28b6b867d8ff66226f84e6c17c7a319efa10fe35cb451a7433edc41725298f21abdb9abfc745546f5890f5908219c5835f1cda28d635685f70f11c2625', false, 'c-03bb2cc3e914756e9b7ef5f9d298b1ee', 1, 1, 0, 0, NULL),
	('03bb2cc3-e929-70b8-9312-8f30c0e64deb', 'a:4', '\x080110011a05416c69636520042a08726573746f72656448e5eea88fb377', 'd75b91ca-141c-593d-ca0f-5050e01d346e', 1, 'c3a63a51-3f8a-447c-3065-f4d095f74478', '\x736fd68d2a88cbee7c7e525473e0d61991d989aef061ec954ed40f19a300c9898ed7f34e70f37fef3578f8b1eb77a792a490a5e2cb2e92aac19b7d8f343e3138bfc68a8efa243b7df40b063c3cac9d387e909d911359919afe85c460131eed5eb355425c3053a6ec744a9a4ca893763c07086fe11d8cc1ff8c9ee753fb0858805cf3c5945bdea73d13afc2a987c5d378088c012e7e3299ef62ab13f80a8ac334d1f63c7a0f5200142b51cb8f3e0022985a7b609fc86657e2d2f88403102d8b0d9c06b868bcf2a429f59fba468b88eb9b4963b0b51aa70f85ac5408031b275ce7ae7cdcf784c1ddf9ed1ab33cd0c38f4cddce3877b290e37877327eaeac4e74f2b1', false, 'c-03bb2cc3e9287ff9a965c40d153c7b76', 1, 1, 0, 0, NULL),
	('03bb2cc3-e938-76c8-83db-419f96a31e70', 'g:7:revoked_guest', '\x080310061a03626f6220072a06776f726b65723a0d7265766f6b65645f677565737442012a48c9c3c6e6b2775a32672d383862633035356462353461393633363136326238333236623762326137666337386130616366393636636434646232', 'd2dd15ce-8a11-28d3-03e9-fa37758328b6', -7, '808ebc65-a793-b16c-a70a-7839cb80084c', '\x4e6754e87efbec6c93f1a9a072d179e866e2ff591897911e00b46b939843a12dc0da3a36793a858f5457740b9ac878f01b11b65a768b1b55ee6ccadda1ea5470888d506aca3df4f1fdfadde18ebd60fb58dd8c6b6297a6953ebdbd863211c7007f35f6409372240d5cc33636b31431c2f86acf7866a8605df426544ce6d4e888c0ec89bf390c36fad02a3ca38e2570c555c4af0cc99d4a4302c7b43f03d37e27b705e2658756b5552d37a92c9117aa44a9c78c04823149cab277e682cdc1f26b7cc2a157ff78ba53c89cfe453af7fe637d0ab2ff7caf59d5e0830fa7628d1e0ae496020af7b63ffbb5f6b9ee2b0b9ed4dcbece583f6413b75f64cc8393f561048a73d30c678a', false, 'c-03bb2cc3e9387c22b7fc46da2cd040c4', 1, 1, 0, 0, NULL),
	('03bb2cc3-e947-7182-80c7-85707b2e242f', 'a:13', '\x0801100c1a0373616d200d2a0973757370656e64656448e5efa88fb377', 'e0de61e3-e40c-e757-04a1-3340c5db2135', 12, 'e47a885b-4833-f63f-2e4a-f804323c7f7b', '\x07e5ab71bf4671e344a6e7c804c02687e05fa9ac8ed1a34965471eff1db35408e8dccc34c8db62f4d85bedc2853058648237556e5e9106304bc2121db53aacfa8e9c18ca30297865bfead1c7c098d0826b26640724154a0702d310ace7bd7ee1a41695c8461bfc10b6dfd72cda6d70ce0ce7073a86f6d49cf5669cf27314bb494b00e327b8c6b8a3aea1bec839f1b049bcc36f62fe693854e024b117602650cf13ad364ec9020011fa932a0959061b0e1113978b7cb373104c2c017a2ed8b1393d10f0eee06b8e4c6648f2543da447f825a0b39a2ded7fad98d4589b950616a70609abbd8ae47f8b83f51ea94a2845f0838b6194a223b057e81b09a8036c715ce738', false, 'c-03bb2cc3e9477dd5ae4a1137496b0392', 1, 1, 0, 0, NULL),
	('03bb2cc3-e953-747c-b565-170d24b38880', 'a:2', '\x080110011a05416c69636520022a07706c616e6e657248aaeea88fb377', '33819dee-64b9-7a7e-f566-929ba00f5534', 1, '96c4741b-e406-1d92-90b0-16fbe969ec29', '\x3359d65b07fc239eef7c35812f65b81bae8e70ed524c4ef5554b9dbc18f0365f091f79d4aaa42638bbb61aa2cb3d9044150b1053942ef0a49cbbf5718f7855ec694fa2b8bcc88b06e6f9dc7576e94a8827a2c864463b2b31ed5c36046a441288349e13ad698ef8357522f9b98d4526f1b8635dc0056c1af1078a9bcbc372013ba1ae4daba994ba2ffd57a8339f29f8a782628c1cbaf55877fd6decdd6f4e95d3457ab52680c88b28c84a67fe345b360966648468161a702b069989801dbef1f4a4360bc2d8a87045c85c56a6733bfc42576a33a67210202099840bad45e42dcb4b930cbcee9f7811ff4acb80c1232141332b2f8df45029e6fdfb53b823b483d5', false, 'c-03bb2cc3e95373d28075e52378c74844', 3, 1, 4, 4102444812057, NULL);

INSERT INTO router.refinery_schema_history VALUES
	(1, 'router', '2100-01-01T00:00:00.112629421Z', '8027881936339672100');

INSERT INTO router.tally VALUES
	(1, '', 6, 'worker', 'bob', '', 4, 1),
	(1, '', 6, 'worker', 'bob', '', 7, 1),
	(1, '', 6, 'worker', 'bob', '', 5, 1),
	(-7, 'g:7:scoped_guest', 6, 'worker', 'bob', 'summarize', 3, 1),
	(-7, 'g:7:guest', 6, 'worker', 'bob', 'translate', 3, 2),
	(1, '', 6, 'worker', 'bob', '', 3, 6),
	(21, '', 21, 'shell', 'cli-owner', '', 3, 1);

INSERT INTO router.task VALUES
	('03bb2cc3-e634-772f-ad11-b50b7e706221', '03bb2cc3-e634-7fb2-8714-50d6db960a1a', '', false, 'a:2', 2, 1, 'planner', 'Alice', 8, 6, 'pool', 'bob', true, 'default', '\x7b22746f223a22706f6f6c222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22706f6f6c222c22736b696c6c223a2264656661756c74227d7d', '', 2, 4102444803742, 3, 4102444803692, 4102444803692, 4, 4102444803753, NULL, 4102448403753, '19666cd0-04e2-4524-a799-e5055c40673c', 4102448403753, 3600000, 1, 2, true, false, 177, 166, '3cca2b36-a866-3685-37f2-ac019bf6e005', NULL),
	('03bb2cc3-e6b1-7244-98b3-8d17bea2d35d', '03bb2cc3-e6b1-7481-81c2-7acb69082d47', '', false, 'a:2', 2, 1, 'planner', 'Alice', 8, 6, 'pool', 'bob', true, 'default', '\x7b22746f223a22706f6f6c222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22706f6f6c222c22736b696c6c223a2264656661756c74227d7d', '', 1, 4102444803762, 1, 4102444803762, NULL, 1, 4102444803762, NULL, 4103049603762, NULL, NULL, 0, 0, 0, false, false, 179, 0, 'b1fd9e75-b1a4-8c9d-5e33-7f4997feefd3', NULL),
	('03bb2cc3-e6bc-738c-9ae0-145bca6b3a53', '03bb2cc3-e6bc-7395-a40d-da8e95e774be', '', false, 'a:2', 2, 1, 'planner', 'Alice', 7, 6, 'worker', 'bob', true, 'summarize', '\x7b22746f223a22776f726b6572222c22736b696c6c223a2273756d6d6172697a65222c2274696d656f75745365636f6e6473223a333630302c227072696f72697479223a332c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22776f726b6572222c22736b696c6c223a2273756d6d6172697a65227d7d', '', 1, 4102444803773, 1, 4102444803773, NULL, 1, 4102444803773, 4102448403773, 4102448403773, NULL, NULL, 0, 0, 0, false, false, 240, 0, '43e3713d-785b-24e8-d3b7-1cb2e29a7753', NULL),
	('03bb2cc3-e6c3-764b-b82c-ec05c2a68ee6', '03bb2cc3-e6c3-7cc8-971c-3b90846fe7b9', '', false, 'a:2', 2, 1, 'planner', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 2, 4102444803787, 2, 4102444803787, 4102444803787, 2, 4102444803787, NULL, 4102448403787, NULL, NULL, 0, 0, 0, false, false, 183, 95, '1254ec26-45a6-70bd-0e42-f09363390d4f', NULL),
	('03bb2cc3-e6d0-71ce-a358-0040e468d679', '03bb2cc3-e6d0-7c59-92e1-c1342ca2f795', '', false, 'a:2', 2, 1, 'planner', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 6, 4102444803799, 2, 4102444803799, 4102444803799, 2, 4102444803799, NULL, 4103049603799, NULL, NULL, 0, 0, 0, false, false, 292, 0, NULL, NULL),
	('03bb2cc3-e6dd-736d-8a5f-3a4aa2a9fb07', '03bb2cc3-e6dd-78ea-bdf1-a474fea97fc9', '', false, 'a:2', 2, 1, 'planner', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 8, 4102444803813, 2, 4102444803813, 4102444803813, 2, 4102444803813, NULL, 4103049603813, NULL, NULL, 0, 0, 0, false, false, 290, 0, NULL, NULL),
	('03bb2cc3-e6eb-7702-854d-bc046c033bb2', '03bb2cc3-e6eb-7573-99b5-8746b44df12b', '', false, 'a:2', 2, 1, 'planner', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 4, 4102444803826, 2, 4102444803826, 4102444803826, 2, 4102444803826, NULL, NULL, NULL, NULL, 0, 0, 0, false, false, 276, 0, NULL, NULL),
	('03bb2cc3-e6f8-75e0-86eb-8663d0cded62', '03bb2cc3-e6f8-7c7a-b769-f1e55ccbf354', '', false, 'a:2', 2, 1, 'planner', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 7, 4102444803839, 2, 4102444803839, 4102444803839, 2, 4102444803839, NULL, NULL, NULL, NULL, 0, 0, 0, false, false, 280, 0, NULL, NULL),
	('03bb2cc3-e705-7141-8db0-97de278aff6f', '03bb2cc3-e705-7e8f-b57d-1a15978fea0c', '', false, 'a:2', 2, 1, 'planner', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 5, 4102444803854, 2, 4102444803854, NULL, 2, 4102444803854, NULL, NULL, NULL, NULL, 0, 0, 0, false, false, 184, 32, NULL, NULL),
	('03bb2cc3-e771-76a5-a0b2-15f794a04232', '03bb2cc3-e771-70ac-8b93-d036d6481fc6', '', false, 'g:7:scoped_guest', 0, -7, 'guest:scoped_guest', '', 7, 6, 'worker', 'bob', false, 'summarize', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a2267756573743a73636f7065645f6775657374222c22746f223a22776f726b6572222c22736b696c6c223a2273756d6d6172697a65222c2273636f706573223a5b2273756d6d6172697a65222c226167656e746963225d7d7d', '', 3, 4102444803960, 2, 4102444803960, 4102444803960, 2, 4102444803960, NULL, NULL, NULL, NULL, 0, 0, 0, false, false, 303, 0, NULL, NULL),
	('03bb2cc3-e71a-70f1-9136-12784c6f895a', '03bb2cc3-e71a-7322-85f6-2c8d1aacbb28', '', false, 'a:2', 2, 1, 'planner', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 3, 4102444803920, 10, 4102444803920, 4102444803875, 10, 4102444803920, NULL, NULL, NULL, NULL, 0, 0, 0, true, false, 812, 397, NULL, NULL),
	('03bb2cc3-e75b-77fb-91ee-921eb5b8ffc0', '03bb2cc3-e75b-76fb-95fb-38cfb7dd7627', '', false, 'o:1', 0, 1, 'Alice', 'Alice', 7, 6, 'worker', 'bob', false, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22416c696365222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 3, 4102444803940, 2, 4102444803940, 4102444803940, 2, 4102444803940, NULL, NULL, NULL, NULL, 0, 0, 0, false, false, 262, 0, NULL, NULL),
	('03bb2cc3-e782-73fe-a52c-51bb67f8de2e', '03bb2cc3-e782-7cc2-bd97-d2b95454a016', '', false, 'a:11', 11, 10, 'reviewer', 'carol', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a227265766965776572222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 1, 4102444803971, 1, 4102444803971, NULL, 1, 4102444803971, NULL, 4103049603971, NULL, NULL, 0, 0, 0, false, false, 192, 0, '930df39c-23b0-59b6-5b3a-e0abd7126cbd', NULL),
	('03bb2cc3-e7c1-767f-8075-88e675787535', '03bb2cc3-e7c1-7ef5-9b7a-3f7e39198a14', '', false, 'a:2', 2, 1, 'planner', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 3, 4102444804077, 3, 4102444804077, 4102444804077, 3, 4102444804077, NULL, NULL, NULL, NULL, 0, 0, 0, true, false, 272, 361, NULL, NULL),
	('03bb2cc3-e81b-7501-9363-34ace1abe271', '03bb2cc3-e7fa-7b83-b1f5-45e204f01f7a', 'project', true, 'a:2', 2, 1, 'planner', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 1, 4102444804124, 1, 4102444804124, NULL, 1, 4102444804124, NULL, 4103049604124, NULL, NULL, 0, 0, 0, false, false, 190, 0, '1c7f8b4f-8548-087b-158f-f9c564998bb0', NULL),
	('03bb2cc3-e82c-702b-861c-9e1de5e0bc98', '03bb2cc3-e82a-7adf-8b32-abedaa932aaf', 'default', false, 'a:2', 2, 1, 'planner', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 1, 4102444804141, 1, 4102444804141, NULL, 1, 4102444804141, NULL, 4103049604141, NULL, NULL, 0, 0, 0, false, false, 191, 0, 'c3a7c73f-07d6-15cc-ccc9-6d4df58a528c', NULL),
	('03bb2cc3-e83f-7787-b51e-139bf5bc736b', '03bb2cc3-e83e-7631-88a1-147c898dc341', 'default', false, 'g:7:guest', 0, -7, 'guest:guest', '', 7, 6, 'worker', 'bob', false, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a2267756573743a6775657374222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465222c2273636f706573223a5b222a225d7d7d', '', 1, 4102444804160, 1, 4102444804160, NULL, 1, 4102444804160, NULL, 4103049604160, NULL, NULL, 0, 0, 0, false, false, 208, 0, 'fb3ad61b-44d3-6d8a-e21b-67ffa80e8bc0', NULL),
	('03bb2cc3-e847-713d-acc7-29e368bd0479', '03bb2cc3-e847-7a3a-b1ea-83bcc6e4c930', '', false, 'a:2', 2, 1, 'planner', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 1, 4102444804168, 1, 4102444804168, NULL, 1, 4102444804168, NULL, 4103049604168, NULL, NULL, 0, 0, 0, false, false, 193, 0, '537f4fb7-6398-378f-38ec-dbc7399f27b4', NULL),
	('03bb2cc3-e850-702a-b08e-cd70b90bc82b', '03bb2cc3-e847-7a3a-b1ea-83bcc6e4c930', '', false, 'a:2', 2, 1, 'planner', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 1, 4102444804177, 1, 4102444804177, NULL, 1, 4102444804177, NULL, 4103049604177, NULL, NULL, 0, 0, 0, false, false, 200, 0, '5e399bf3-321d-a271-db4c-81f6dcfc3ba9', NULL),
	('03bb2cc3-e857-7799-bf94-a8b6640a4e3b', '03bb2cc3-e857-7754-9399-4a8c1339aeb9', '', false, 'a:2', 2, 1, 'planner', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 3, 4102444804191, 2, 4102444804191, 4102444804191, 2, 4102444804191, NULL, NULL, NULL, NULL, 0, 0, 0, false, false, 184, 32, NULL, NULL),
	('03bb2cc3-e865-7780-9cba-b47b5dbcad14', '03bb2cc3-e865-73c4-88fc-ed9d34923bf1', '', false, 'o:1', 0, 1, 'Alice', 'Alice', 7, 6, 'worker', 'bob', false, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22416c696365222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 3, 4102444804206, 2, 4102444804206, 4102444804206, 2, 4102444804206, NULL, NULL, NULL, NULL, 0, 0, 0, false, false, 182, 32, NULL, NULL),
	('03bb2cc3-e873-7142-93b2-c079da170044', '03bb2cc3-e873-7a0c-9215-26de295b14cb', '', false, 'g:7:guest', 0, -7, 'guest:guest', '', 7, 6, 'worker', 'bob', false, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a2267756573743a6775657374222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465222c2273636f706573223a5b222a225d7d7d', '', 3, 4102444804219, 2, 4102444804219, 4102444804219, 2, 4102444804219, NULL, NULL, NULL, NULL, 0, 0, 0, false, false, 203, 32, NULL, NULL),
	('03bb2cc3-e881-7167-b207-8e0d2a302506', '03bb2cc3-e881-78f6-9b3c-498b9aa9bb4f', '', false, 'g:7:guest', 0, -7, 'guest:guest', '', 7, 6, 'worker', 'bob', false, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a2267756573743a6775657374222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465222c2273636f706573223a5b222a225d7d7d', '', 3, 4102444804233, 2, 4102444804233, 4102444804233, 2, 4102444804233, NULL, NULL, NULL, NULL, 0, 0, 0, false, false, 300, 0, NULL, NULL),
	('03bb2cc3-e88d-73eb-a1d5-49ff9479f292', '03bb2cc3-e88d-7f6b-b6be-8f03361e92dc', '', false, 'a:2', 2, 1, 'planner', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 2, 4102444804245, 3, 4102444804245, 4102444804245, 4, 4102444804251, NULL, 4102448404251, NULL, NULL, 0, 0, 0, true, false, 187, 148, 'cb077573-5341-1dbc-7a20-fe746cae7b73', NULL),
	('03bb2cc3-e8fe-7594-8660-895b6d79cf29', '03bb2cc3-e8fe-71fe-b03c-2abbce52f83a', '', false, 'a:5', 5, 1, 'rotated', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22726f7461746564222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 1, 4102444804351, 1, 4102444804351, NULL, 1, 4102444804351, NULL, 4103049604351, NULL, NULL, 0, 0, 0, false, true, 191, 0, 'dfbdf7e8-f6d7-634c-7f52-08526e7d6bcb', NULL),
	('03bb2cc3-e8ba-7697-b8ee-7e9e4c37786e', '03bb2cc3-e8ba-7932-8c98-a92a6d78b4dc', '', false, 'a:2', 2, 1, 'planner', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 1, 4102444804283, 1, 4102444804283, NULL, 1, 4102444804283, NULL, 4103049604283, NULL, NULL, 0, 0, 0, false, true, 189, 0, '6779b477-d0a4-1539-4ca4-4d39d20deb66', NULL),
	('03bb2cc3-e8e7-75ee-9db9-232f28866e8c', '03bb2cc3-e8e7-76da-bf06-3cae74ea5e5c', '', false, 'g:7:guest', 0, -7, 'guest:guest', '', 7, 6, 'worker', 'bob', false, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a2267756573743a6775657374222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465222c2273636f706573223a5b222a225d7d7d', '', 1, 4102444804328, 1, 4102444804328, NULL, 1, 4102444804328, NULL, 4103049604328, NULL, NULL, 0, 0, 0, false, true, 208, 0, 'ca9cdd7c-9f7b-9e6c-3682-41d04f0754b1', NULL),
	('03bb2cc3-e914-754c-820c-db1df2f339ed', '03bb2cc3-e914-756e-9b7e-f5f9d298b1ee', '', false, 'a:3', 3, 1, 'revoked', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a227265766f6b6564222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 1, 4102444804373, 1, 4102444804373, NULL, 1, 4102444804373, NULL, 4103049604373, NULL, NULL, 0, 0, 0, false, true, 191, 0, '0f4dcbf3-4f3c-7dfc-691c-6185e41aa2f9', NULL),
	('03bb2cc3-e929-70b8-9312-8f30c0e64deb', '03bb2cc3-e928-7ff9-a965-c40d153c7b76', '', false, 'a:4', 4, 1, 'restored', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22726573746f726564222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 1, 4102444804394, 1, 4102444804394, NULL, 1, 4102444804394, NULL, 4103049604394, NULL, NULL, 0, 0, 0, false, true, 193, 0, 'e65879f1-0318-4a38-2d98-cf4290996309', NULL),
	('03bb2cc3-e938-76c8-83db-419f96a31e70', '03bb2cc3-e938-7c22-b7fc-46da2cd040c4', '', false, 'g:7:revoked_guest', 0, -7, 'guest:revoked_guest', '', 7, 6, 'worker', 'bob', false, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a2267756573743a7265766f6b65645f6775657374222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465222c2273636f706573223a5b222a225d7d7d', '', 1, 4102444804409, 1, 4102444804409, NULL, 1, 4102444804409, NULL, 4103049604409, NULL, NULL, 0, 0, 0, false, true, 224, 0, '661a6440-79ce-0bc3-420b-2ef9c8c89328', NULL),
	('03bb2cc3-e947-7182-80c7-85707b2e242f', '03bb2cc3-e947-7dd5-ae4a-1137496b0392', '', false, 'a:13', 13, 12, 'suspended', 'sam', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a2273757370656e646564222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 1, 4102444804424, 1, 4102444804424, NULL, 1, 4102444804424, NULL, 4103049604424, NULL, NULL, 0, 0, 0, false, true, 195, 0, '20528ee4-1d50-485e-8b1e-dcc5b1ca2a9c', NULL),
	('03bb2cc3-f44a-71e2-ab25-22c2fe4d19b6', '03bb2cc3-f44a-7ff3-ae5a-b6b0dcb73851', 'notes', false, 'a:24', 24, 21, 'cli-caller', 'cli-owner', 23, 21, 'shell', 'cli-owner', true, 'default', '\x7b22746f223a227368656c6c222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22636c692d63616c6c6572222c22746f223a227368656c6c222c22736b696c6c223a2264656661756c74227d7d', '', 3, 4102444807281, 4, 4102444807281, 4102444807244, 4, 4102444807281, NULL, NULL, 'c7c23a25-ed7e-445b-af39-26db16debe5e', NULL, 30000, 1, 1, true, false, 308, 294, NULL, NULL),
	('03bb2cc3-e953-747c-b565-170d24b38880', '03bb2cc3-e953-73d2-8075-e52378c74844', '', false, 'a:2', 2, 1, 'planner', 'Alice', 7, 6, 'worker', 'bob', true, 'translate', '\x7b22746f223a22776f726b6572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22706c616e6e6572222c22746f223a22776f726b6572222c22736b696c6c223a227472616e736c617465227d7d', '', 3, 4102444804455, 3, 4102444804455, 4102444804448, 3, 4102444804455, NULL, NULL, NULL, NULL, 0, 0, 0, false, true, 191, 64, NULL, NULL),
	('03bb2cc3-f492-76f4-bcd0-3cf9a3a01fde', '03bb2cc3-f491-73af-9aee-703d88c20f4b', 'chat', false, 'a:24', 24, 21, 'cli-caller', 'cli-owner', 22, 21, 'forwarder', 'cli-owner', true, 'default', '\x7b22746f223a22666f72776172646572222c2268747470733a2f2f613261646f636b2e636f6d2f6132612f6578742f72656c61792f7631223a7b2266726f6d223a22636c692d63616c6c6572222c22746f223a22666f72776172646572222c22736b696c6c223a2264656661756c74227d7d', '', 6, 4102444807798, 3, 4102444807798, 4102444807787, 3, 4102444807798, NULL, 4103049607798, '94dfc414-fa11-4478-af92-90de46582a14', NULL, 30000, 1, 1, false, false, 295, 32, NULL, NULL);

INSERT INTO router.task_file OVERRIDING SYSTEM VALUE VALUES
	('03bb2cc3-e7c1-767f-8075-88e675787535', '8ccbeb2c-2a21-4a13-8d80-65208d2aceac', 'cited.bin', 1),
	('03bb2cc3-e7c1-767f-8075-88e675787535', '347458b8-03e0-4f23-9bd9-b00514481a09', 'attached.bin', 2),
	('03bb2cc3-e7c1-767f-8075-88e675787535', 'fb030409-2978-44bf-b7c2-ffb622bde392', 'output.bin', 3),
	('03bb2cc3-f44a-71e2-ab25-22c2fe4d19b6', '646f59ea-bcbd-44b2-94d2-c678449d2b1b', 'notes.txt', 4);

SELECT pg_catalog.setval('directory.contact_key_seq', 9, true);

SELECT pg_catalog.setval('identity.audit_key_seq', 47, true);

SELECT pg_catalog.setval('identity.guest_token_key_seq', 3, true);

SELECT pg_catalog.setval('identity.principal_key', 26, true);

SELECT pg_catalog.setval('router.task_file_position_seq', 4, true);

ALTER TABLE ONLY artifacts.file
    ADD CONSTRAINT file_pkey PRIMARY KEY (id);

ALTER TABLE ONLY artifacts.refinery_schema_history
    ADD CONSTRAINT refinery_schema_history_pkey PRIMARY KEY (version);

ALTER TABLE ONLY artifacts.usage
    ADD CONSTRAINT usage_pkey PRIMARY KEY (tenant);

ALTER TABLE ONLY directory.agent
    ADD CONSTRAINT agent_pkey PRIMARY KEY (key);

ALTER TABLE ONLY directory.change
    ADD CONSTRAINT change_pkey PRIMARY KEY (key);

ALTER TABLE ONLY directory.contact
    ADD CONSTRAINT contact_pkey PRIMARY KEY (tenant, principal, only_agent);

ALTER TABLE ONLY directory.presence
    ADD CONSTRAINT presence_pkey PRIMARY KEY (agent);

ALTER TABLE ONLY directory.refinery_schema_history
    ADD CONSTRAINT refinery_schema_history_pkey PRIMARY KEY (version);

ALTER TABLE ONLY directory.tenant
    ADD CONSTRAINT tenant_pkey PRIMARY KEY (key);

ALTER TABLE ONLY directory.term
    ADD CONSTRAINT term_pkey PRIMARY KEY (agent, word);

ALTER TABLE ONLY identity.account
    ADD CONSTRAINT account_pkey PRIMARY KEY (id);

ALTER TABLE ONLY identity.agent
    ADD CONSTRAINT agent_pkey PRIMARY KEY (key);

ALTER TABLE ONLY identity.agent_token
    ADD CONSTRAINT agent_token_digest_key UNIQUE (digest);

ALTER TABLE ONLY identity.agent_token
    ADD CONSTRAINT agent_token_pkey PRIMARY KEY (agent, instance);

ALTER TABLE ONLY identity.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (key);

ALTER TABLE ONLY identity.change
    ADD CONSTRAINT change_pkey PRIMARY KEY (key);

ALTER TABLE ONLY identity.guest_token
    ADD CONSTRAINT guest_token_pkey PRIMARY KEY (id);

ALTER TABLE ONLY identity.login_attempt
    ADD CONSTRAINT login_attempt_pkey PRIMARY KEY (account, network);

ALTER TABLE ONLY identity.name
    ADD CONSTRAINT name_pkey PRIMARY KEY (name);

ALTER TABLE ONLY identity.refinery_schema_history
    ADD CONSTRAINT refinery_schema_history_pkey PRIMARY KEY (version);

ALTER TABLE ONLY identity.replay
    ADD CONSTRAINT replay_pkey PRIMARY KEY (request);

ALTER TABLE ONLY identity.tenant
    ADD CONSTRAINT tenant_pkey PRIMARY KEY (key);

ALTER TABLE ONLY identity.tenant
    ADD CONSTRAINT tenant_user_token_key UNIQUE (user_token);

ALTER TABLE ONLY router.channel
    ADD CONSTRAINT channel_name_owner_name_name_target_key UNIQUE (name_owner, name, name_target);

ALTER TABLE ONLY router.channel
    ADD CONSTRAINT channel_pkey PRIMARY KEY (id);

ALTER TABLE ONLY router.counter
    ADD CONSTRAINT counter_pkey PRIMARY KEY (key);

ALTER TABLE ONLY router.event
    ADD CONSTRAINT event_pkey PRIMARY KEY (task, kind, seq);

ALTER TABLE ONLY router.idempotency
    ADD CONSTRAINT idempotency_pkey PRIMARY KEY (key);

ALTER TABLE ONLY router.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (agent, seq);

ALTER TABLE ONLY router.member
    ADD CONSTRAINT member_pkey PRIMARY KEY (channel, party);

ALTER TABLE ONLY router.push
    ADD CONSTRAINT push_pkey PRIMARY KEY (task, setter, id);

ALTER TABLE ONLY router.refinery_schema_history
    ADD CONSTRAINT refinery_schema_history_pkey PRIMARY KEY (version);

ALTER TABLE ONLY router.tally
    ADD CONSTRAINT tally_pkey PRIMARY KEY (sender_tenant, sender, executor_tenant, executor_name, executor_owner, skill, state);

ALTER TABLE ONLY router.task_file
    ADD CONSTRAINT task_file_pkey PRIMARY KEY (task, file);

ALTER TABLE ONLY router.task
    ADD CONSTRAINT task_pkey PRIMARY KEY (id);

CREATE INDEX file_check_at_idx ON artifacts.file USING btree (check_at);

CREATE INDEX agent_id_idx ON directory.agent USING btree (id);

CREATE INDEX agent_id_idx1 ON directory.agent USING btree (id) WHERE public;

CREATE INDEX agent_tenant_idx ON directory.agent USING btree (tenant);

CREATE INDEX change_number_idx ON directory.change USING btree (number);

CREATE INDEX contact_expires_at_idx ON directory.contact USING btree (expires_at) WHERE (expires_at IS NOT NULL);

CREATE INDEX contact_principal_idx ON directory.contact USING btree (principal) WHERE (to_tenant IS NULL);

CREATE INDEX contact_to_tenant_tenant_idx ON directory.contact USING btree (to_tenant, tenant);

CREATE INDEX tenant_id_idx ON directory.tenant USING btree (id);

CREATE INDEX term_word_public_weight_id_agent_idx ON directory.term USING btree (word, public, weight DESC, id) INCLUDE (agent);

CREATE UNIQUE INDEX agent_lower_idx ON identity.agent USING btree (lower((name COLLATE "C"))) WHERE (NOT retired);

CREATE INDEX agent_tenant_key_idx ON identity.agent USING btree (tenant, key);

CREATE INDEX arrival_network_expires_at_idx ON identity.arrival USING btree (network, expires_at);

CREATE INDEX audit_tenant_key_idx ON identity.audit USING btree (tenant, key);

CREATE INDEX audit_time_idx ON identity.audit USING btree ("time");

CREATE INDEX change_number_idx ON identity.change USING btree (number);

CREATE INDEX guest_token_agent_key_idx ON identity.guest_token USING btree (agent, key);

CREATE INDEX guest_token_expires_at_idx ON identity.guest_token USING btree (expires_at);

CREATE INDEX name_tenant_idx ON identity.name USING btree (tenant);

CREATE UNIQUE INDEX tenant_lower_idx ON identity.tenant USING btree (lower((name COLLATE "C"))) WHERE (NOT retired);

CREATE INDEX channel_admin_idx ON router.channel USING btree (admin);

CREATE INDEX channel_id_idx ON router.channel USING btree (id) WHERE mixed;

CREATE INDEX channel_used_at_idx ON router.channel USING btree (used_at) WHERE (NOT kept);

CREATE INDEX idempotency_made_at_idx ON router.idempotency USING btree (made_at);

CREATE INDEX inbox_task_idx ON router.inbox USING btree (task);

CREATE INDEX member_tenant_idx ON router.member USING btree (tenant);

CREATE INDEX push_due_at_idx ON router.push USING btree (due_at) WHERE (head > delivered);

CREATE INDEX tally_executor_tenant_idx ON router.tally USING btree (executor_tenant);

CREATE INDEX task_channel_idx ON router.task USING btree (channel);

CREATE INDEX task_due_at_idx ON router.task USING btree (due_at) WHERE (due_at IS NOT NULL);

CREATE INDEX task_executor_state_id_idx ON router.task USING btree (executor, state, id) WHERE (due_at IS NOT NULL);

CREATE INDEX task_executor_tenant_state_status_at_id_idx ON router.task USING btree (executor_tenant, state, status_at, id) WHERE (sender_tenant <> executor_tenant);

CREATE INDEX task_file_file_idx ON router.task_file USING btree (file);

CREATE UNIQUE INDEX task_fingerprint_idx ON router.task USING btree (fingerprint) WHERE (fingerprint IS NOT NULL);

CREATE INDEX task_sender_agent_idx ON router.task USING btree (sender_agent) WHERE ((due_at IS NOT NULL) AND notify_sender);

CREATE INDEX task_sender_tenant_state_status_at_id_idx ON router.task USING btree (sender_tenant, state, status_at, id);

CREATE INDEX task_status_at_idx ON router.task USING btree (status_at) WHERE (due_at IS NULL);

CREATE TRIGGER inserted AFTER INSERT ON directory.agent FOR EACH ROW EXECUTE FUNCTION directory.index_terms();

CREATE TRIGGER updated AFTER UPDATE ON directory.agent FOR EACH ROW WHEN (((old.words <> new.words) OR (old.public <> new.public))) EXECUTE FUNCTION directory.index_terms();

ALTER TABLE ONLY directory.term
    ADD CONSTRAINT term_agent_fkey FOREIGN KEY (agent) REFERENCES directory.agent(key) ON DELETE CASCADE;

ALTER TABLE ONLY identity.account
    ADD CONSTRAINT account_tenant_fkey FOREIGN KEY (tenant) REFERENCES identity.tenant(key);

ALTER TABLE ONLY identity.agent
    ADD CONSTRAINT agent_tenant_fkey FOREIGN KEY (tenant) REFERENCES identity.tenant(key);

ALTER TABLE ONLY identity.agent_token
    ADD CONSTRAINT agent_token_agent_fkey FOREIGN KEY (agent) REFERENCES identity.agent(key);

ALTER TABLE ONLY identity.guest_token
    ADD CONSTRAINT guest_token_agent_fkey FOREIGN KEY (agent) REFERENCES identity.agent(key);

ALTER TABLE ONLY identity.name
    ADD CONSTRAINT name_tenant_fkey FOREIGN KEY (tenant) REFERENCES identity.tenant(key);

ALTER TABLE ONLY router.member
    ADD CONSTRAINT member_channel_fkey FOREIGN KEY (channel) REFERENCES router.channel(id) ON DELETE CASCADE;

ALTER TABLE ONLY router.push
    ADD CONSTRAINT push_task_fkey FOREIGN KEY (task) REFERENCES router.task(id) ON DELETE CASCADE;
