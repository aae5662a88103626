-- Every format 1 upload and sweep names one of these columns, so a format 1 replica fails instead of miscounting usage.
ALTER TABLE file RENAME check_at TO next_check_at;
ALTER TABLE file RENAME loose_until TO uploader_access_until;

-- The bytes charged to the storage quota in addition to `size`, for a small file. Usage is the sum of both columns.
ALTER TABLE file ADD overhead_bytes bigint NOT NULL DEFAULT 0;

-- A digest of the uploader, the task and the Idempotency-Key. Concurrent uploads can share one.
ALTER TABLE file ADD idempotency_key bytea;
CREATE INDEX ON file (idempotency_key) WHERE idempotency_key IS NOT NULL;

-- The first complete file of each key.
CREATE TABLE idempotency (
    key bytea PRIMARY KEY,
    file uuid NOT NULL UNIQUE REFERENCES file ON DELETE CASCADE,
    expires_at bigint NOT NULL
);

-- The task whose token uploaded the file, if any.
ALTER TABLE file ADD delegating_task uuid;

-- Whether `bytes` has been reported to the router, which enforces the same quota.
ALTER TABLE usage ADD is_reported boolean NOT NULL DEFAULT false;
CREATE INDEX ON usage (tenant) WHERE NOT is_reported;

-- Whether the bucket has refused to delete versions of this deleted file's object.
ALTER TABLE file ADD has_retained_versions boolean NOT NULL DEFAULT false;

-- Called after a restore or promotion. This schema has no position that a client could hold.
CREATE FUNCTION start_epoch() RETURNS void LANGUAGE sql AS '';
