-- Times are milliseconds since the epoch. A row exists before its first byte is stored, so no object is orphaned.
CREATE TABLE file (
    id uuid PRIMARY KEY,
    -- Who pays for the storage: the uploader's tenant, or a guest's host's.
    tenant bigint NOT NULL,
    uploader text NOT NULL,
    name text NOT NULL,
    media_type text NOT NULL,
    size bigint NOT NULL DEFAULT 0,
    -- NULL until the upload is complete.
    sha256 text,
    multipart_upload text,
    -- Until then its uploader can read it, although it belongs to no task.
    loose_until bigint NOT NULL DEFAULT 0,
    -- When to ask again whether any task still has it.
    check_at bigint NOT NULL
);
CREATE INDEX ON file (check_at);

CREATE TABLE usage (tenant bigint PRIMARY KEY, bytes bigint NOT NULL);
