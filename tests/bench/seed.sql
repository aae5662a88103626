-- Copies the rows that were created through the API. Only the columns named here differ in a copy.
-- Each copy is an independent dataset, except that the tasks of even copies belong to the original agents, so that
-- both the tables and those agents' own lists and inboxes grow.

CREATE FUNCTION pg_temp.shift_key(key bigint, copy_index integer) RETURNS bigint LANGUAGE sql
    AS 'SELECT key + copy_index * 10000::bigint';
CREATE FUNCTION pg_temp.suffix_name(name text, copy_index integer) RETURNS text LANGUAGE sql
    AS $$ SELECT CASE copy_index WHEN 0 THEN name ELSE name || '-' || copy_index::text END $$;
-- A task id starts with its timestamp. One unit of the first 32 bits is 65,536 ms.
CREATE FUNCTION pg_temp.backdate_id(id uuid, copy_index integer) RETURNS uuid LANGUAGE sql AS $$
    SELECT (lpad(to_hex(('x' || left(id::text, 8))::bit(32)::integer - copy_index), 8, '0')
        || substr(id::text, 9))::uuid $$;

-- In `changes`, $1 is the copy's index and $2 the index of the copy that owns its tasks. The oldest is inserted first.
CREATE PROCEDURE pg_temp.copy_rows(original regclass, copy_count integer, VARIADIC changes text[])
LANGUAGE plpgsql AS $$
DECLARE
    insert_statement text;
BEGIN
    EXECUTE format('CREATE TEMP TABLE source AS TABLE %s', original);
    SELECT format('INSERT INTO %s (%s) SELECT %s FROM source', original, string_agg(quote_ident(attname), ', '),
        string_agg(coalesce(jsonb_object(changes) ->> attname, quote_ident(attname)), ', '))
    INTO insert_statement
    FROM pg_attribute WHERE attrelid = original AND attnum > 0 AND NOT attisdropped AND attidentity = '';
    FOR copy_index IN REVERSE copy_count..1 LOOP
        EXECUTE insert_statement USING copy_index, copy_index % 2 * copy_index;
    END LOOP;
    DROP TABLE source;
END $$;

DO $$
DECLARE
    copy_count integer := current_setting('bench.copies');
    new_key text[] := ARRAY['key', 'pg_temp.shift_key(key, $1)'];
    new_name text[] := ARRAY['name', 'pg_temp.suffix_name(name, $1)'];
    new_id text[] := ARRAY['id', 'pg_temp.suffix_name(id, $1)'];
    new_tenant text[] := ARRAY['tenant', 'pg_temp.shift_key(tenant, $1)'];
    new_agent text[] := ARRAY['agent', 'pg_temp.shift_key(agent, $1)'];
    new_task text[] := ARRAY['task', 'pg_temp.backdate_id(task, $1)'];
BEGIN
    CALL pg_temp.copy_rows('identity.tenant', copy_count, VARIADIC new_key || new_name
        || ARRAY['user_token', 'sha256(user_token || int4send($1))']);
    CALL pg_temp.copy_rows('identity.name', copy_count, VARIADIC new_name || new_tenant);
    CALL pg_temp.copy_rows('identity.agent', copy_count, VARIADIC new_key || new_name || new_tenant);
    CALL pg_temp.copy_rows('identity.agent_token', copy_count, VARIADIC new_agent
        || ARRAY['digest', 'sha256(digest || int4send($1))']);
    PERFORM setval('identity.principal_key', pg_temp.shift_key(0, copy_count + 1));

    CALL pg_temp.copy_rows('directory.tenant', copy_count, VARIADIC new_key || new_id || new_name);
    CALL pg_temp.copy_rows('directory.agent', copy_count, VARIADIC new_key || new_id || new_name || new_tenant);
    -- Only the original rows contain the rare search term.
    CALL pg_temp.copy_rows('directory.term', copy_count, VARIADIC new_agent || new_id
        || ARRAY['word', $x$CASE word WHEN 'quartz' THEN 'copy' || $1 ELSE word END$x$]);
    CALL pg_temp.copy_rows('directory.presence', copy_count, VARIADIC new_agent || ARRAY['online', 'false']);
    CALL pg_temp.copy_rows('directory.contact', copy_count, VARIADIC new_tenant || ARRAY[
        'principal', 'pg_temp.suffix_name(principal, $1)', 'principal_name', 'pg_temp.suffix_name(principal_name, $1)',
        'to_tenant', 'pg_temp.shift_key(to_tenant, $1)']);

    CALL pg_temp.copy_rows('router.task', copy_count,
        'id', 'pg_temp.backdate_id(id, $1)', 'channel', 'md5(channel::text || $1)::uuid',
        'status_at', 'status_at - $1 * 65536::bigint', 'sender', $x$'a:' || pg_temp.shift_key(sender_agent, $2)$x$,
        'sender_agent', 'pg_temp.shift_key(sender_agent, $2)', 'sender_tenant', 'pg_temp.shift_key(sender_tenant, $2)',
        'sender_name', 'pg_temp.suffix_name(sender_name, $2)', 'sender_owner', 'pg_temp.suffix_name(sender_owner, $2)',
        'executor', 'pg_temp.shift_key(executor, $2)', 'executor_tenant', 'pg_temp.shift_key(executor_tenant, $2)',
        'executor_name', 'pg_temp.suffix_name(executor_name, $2)',
        'executor_owner', 'pg_temp.suffix_name(executor_owner, $2)');
    -- One task in ten belongs to a conversation, whose channel and members have rows.
    CREATE TEMP TABLE conversation_task AS SELECT * FROM router.task WHERE hashtext(id::text) % 10 = 0;
    INSERT INTO router.channel (id, admin, admin_name)
    SELECT channel, sender_tenant, sender_owner FROM conversation_task;
    INSERT INTO router.member SELECT channel, sender, sender_tenant, sender_name, sender_name FROM conversation_task
    UNION ALL SELECT channel, 'a:' || executor, executor_tenant, executor_name, executor_name FROM conversation_task;
    TRUNCATE router.task_count;
    INSERT INTO router.task_count
    SELECT sender_tenant, '', executor_tenant, executor_name, executor_owner, '', state, count(*)
    FROM router.task WHERE due_at IS NULL GROUP BY 1, 3, 4, 5, 7;
    CALL pg_temp.copy_rows('router.event', copy_count, VARIADIC new_task);
    CALL pg_temp.copy_rows('router.inbox', copy_count, VARIADIC new_task || ARRAY[
        'agent', 'pg_temp.shift_key(agent, $2)',
        'seq', 'seq + ($1 - $2) / 2 * max(seq) OVER (PARTITION BY agent)']);
    INSERT INTO router.counter SELECT agent, max(seq) FROM router.inbox GROUP BY agent
    ON CONFLICT (key) DO UPDATE SET value = excluded.value;
END $$;
