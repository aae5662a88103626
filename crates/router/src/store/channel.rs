//! The `channel` and `member` tables. A channel that the hub created gets rows only when it is used again or listed.

use std::sync::LazyLock;

use hub_domain::{AgentId, ChannelId, Party, Principal, TenantId};
use hub_model::Result;
use hub_stores::{Db, Row, Sql, Transaction, read_row};

use super::unnest::{BulkWrite, build_bulk_write};
use crate::domain::batch::Batch;
use crate::domain::channel::{NewMember, VisibleChannel};

/// Selects a viewer's channels: `$1` is its tenant, `$2` its party. An owner inherits its agents' memberships.
pub(super) const SELECT_MEMBERSHIPS: &str =
    "SELECT channel FROM member WHERE tenant = $1 AND (party = $2 OR $2 LIKE 'o:%')";
pub(super) const LOCK_CHANNELS: &str = "SELECT FROM channel WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE";
pub(super) const SELECT_MEMBERS: &str = "SELECT channel, party FROM member WHERE channel = ANY($1)";

/// Returns the `name_owner` value of a tenant-scoped channel name. A party-scoped name stores the party instead.
fn encode_name_owner(tenant: Option<TenantId>) -> String {
    format!("t:{}", TenantId::encode(tenant))
}

fn read_ids(rows: Vec<Row>) -> Vec<ChannelId> {
    rows.iter().map(|row| row.get("id")).collect()
}

pub async fn filter_memberships(db: &Db, viewer: &Principal, channels: &[ChannelId]) -> Result<Vec<ChannelId>> {
    static SELECT: LazyLock<String> = LazyLock::new(|| {
        format!("SELECT id FROM unnest($3::uuid[]) id, LATERAL ({SELECT_MEMBERSHIPS} AND channel = id LIMIT 1) member")
    });
    let Some(tenant) = viewer.tenant().filter(|_| !channels.is_empty()) else { return Ok(Vec::new()) };
    db.query(&SELECT, &[&tenant, &viewer.party(), &channels]).await.map(read_ids)
}

/// Inserts the rows of channels that exist only as a column of their first task.
async fn materialize_channels(db: &Db, ids: &[ChannelId]) -> Result<()> {
    const INSERT: &str = "
        WITH first_task AS (
            SELECT t.* FROM unnest($1::uuid[]) channel_id,
                LATERAL (SELECT * FROM task WHERE channel = channel_id LIMIT 1) t
            WHERE NOT EXISTS (SELECT FROM channel WHERE id = channel_id)),
        inserted AS (
            INSERT INTO channel (id, admin, admin_name)
            SELECT channel, greatest(sender_tenant, 0), sender_owner FROM first_task ORDER BY channel
            ON CONFLICT DO NOTHING RETURNING id)
        INSERT INTO member (channel, party, tenant, principal, name) SELECT channel, m.party, m.tenant, m.name, m.name
        FROM first_task JOIN inserted ON inserted.id = channel, LATERAL (VALUES
            (sender, greatest(sender_tenant, 0), sender_name), ('a:' || executor, executor_tenant, executor_name)
        ) m (party, tenant, name)
        ON CONFLICT DO NOTHING";
    db.query(INSERT, &[&ids]).await.map(drop)
}

/// Returns the channels that `viewer` or its tenant has named `context_id`, then the channel with that id.
pub async fn find_candidates(db: &Db, viewer: &Principal, context_id: &str) -> Result<Vec<ChannelId>> {
    const SELECT: &str =
        "SELECT id FROM channel WHERE name_owner IN ($1, $2) AND name = $3 ORDER BY name_target, used_at DESC";
    let mut ids =
        read_ids(db.query(SELECT, &[&viewer.party(), &encode_name_owner(viewer.tenant()), &context_id]).await?);
    ids.extend(ChannelId::parse(context_id));
    Ok(ids)
}

pub struct SharedChannel {
    pub id: ChannelId,
    pub admin: Option<TenantId>,
    /// The number of members among the sender and the executor.
    pub member_count: i64,
}

/// Finds the channel whose id, or whose name in `sender`'s tenant, is `context_id`, and updates its `used_at`.
pub async fn touch_shared_channel(
    db: &Db,
    context_id: &str,
    [sender, executor]: &[NewMember; 2],
) -> Result<Option<SharedChannel>> {
    const UPDATE: &str = "
        UPDATE channel c SET used_at = now_ms(),
            is_multi_party = is_multi_party OR (SELECT count(*) FROM member WHERE channel = c.id AND party IN ($4, $5)) < 2
        WHERE id = coalesce($1, (SELECT id FROM channel WHERE name_owner = $2 AND name = $3 AND name_target = 0))
        RETURNING id, admin, (SELECT count(*) FROM member WHERE channel = c.id AND party IN ($4, $5)) AS member_count";
    let id = ChannelId::parse(context_id);
    if let Some(id) = id {
        materialize_channels(db, &[id]).await?;
    }
    let row = db
        .query_opt(UPDATE, &[&id, &encode_name_owner(sender.tenant), &context_id, &sender.party, &executor.party])
        .await?;
    Ok(row.map(|row| read_row!(row => SharedChannel { id, admin: TenantId::decode(row.get("admin")), member_count })))
}

/// Returns the channel that `sender` has named `name` for `executor`. If there is none, it is created with `new_id`.
pub async fn upsert_pair_channel(
    db: &Db,
    new_id: ChannelId,
    sender: &Principal,
    executor: AgentId,
    name: &str,
) -> Result<ChannelId> {
    const UPSERT: &str = "
        INSERT INTO channel (id, admin, admin_name, name_owner, name, name_target) VALUES ($1, $2, $3, $4, $5, $6)
        ON CONFLICT (name_owner, name, name_target) DO UPDATE SET used_at = now_ms() RETURNING id";
    let (admin, admin_name) = (TenantId::encode(sender.tenant()), sender.tenant_name().unwrap_or_default());
    Ok(db.query_one(UPSERT, &[&new_id, &admin, &admin_name, &sender.party(), &name, &executor]).await?.get("id"))
}

/// Returns false if the tenant already has a channel named `name`.
pub async fn insert_channel(tx: &Transaction, id: ChannelId, admin: &Principal, name: &str) -> Result<bool> {
    const INSERT: &str = "
        INSERT INTO channel (id, admin, admin_name, name_owner, name, name_target, is_persistent)
        VALUES ($1, $2, $3, $4, nullif($5, ''), 0, true) ON CONFLICT DO NOTHING RETURNING id";
    Ok(tx
        .query_opt(INSERT, &[&id, &admin.tenant(), &admin.tenant_name(), &encode_name_owner(admin.tenant()), &name])
        .await?
        .is_some())
}

/// Returns the channels in `ids` that `viewer`'s tenant administers or has a member in, in the same order.
pub async fn load_visible_channels(db: &Db, viewer: &Principal, ids: &[ChannelId]) -> Result<Vec<VisibleChannel>> {
    const SELECT: &str = "
        SELECT c.id, c.admin = $2 AS is_admin, c.admin_name, m.principals, m.names,
            CASE WHEN c.name_owner IN ($3, $4) THEN c.name END AS private_name
        FROM unnest($1::uuid[]) WITH ORDINALITY u (id, position) JOIN channel c USING (id), LATERAL (
            SELECT coalesce(array_agg(principal ORDER BY party), '{}') AS principals,
                coalesce(array_agg(name ORDER BY party), '{}') AS names, bool_or(tenant = $2) AS has_member
            FROM member WHERE channel = c.id) m
        WHERE c.admin = $2 OR m.has_member ORDER BY position";
    materialize_channels(db, ids).await?;
    let rows =
        db.query(SELECT, &[&ids, &viewer.tenant(), &viewer.party(), &encode_name_owner(viewer.tenant())]).await?;
    let read_members = |row: &Row| {
        std::iter::zip(row.get::<_, Vec<String>>("principals"), row.get::<_, Vec<String>>("names")).collect()
    };
    Ok(rows.iter().map(|row| read_row!(row => VisibleChannel { id, private_name, is_admin, admin_name, members: read_members(row) })).collect())
}

pub async fn list_channel_ids(
    db: &Db,
    tenant: Option<TenantId>,
    before_id: ChannelId,
    limit: i64,
) -> Result<Vec<ChannelId>> {
    const SELECT: &str = "
        SELECT id FROM (
            SELECT id FROM channel WHERE admin = $1
            UNION SELECT channel FROM member WHERE tenant = $1
            UNION (SELECT channel FROM task WHERE channel < $2
                AND (sender_tenant = $1 OR executor_tenant = $1 AND sender_tenant <> executor_tenant)
                AND NOT EXISTS (SELECT FROM channel c WHERE c.id = task.channel) ORDER BY channel DESC LIMIT $3)
        ) visible WHERE id < $2 ORDER BY id DESC LIMIT $3";
    db.query(SELECT, &[&tenant, &before_id, &limit]).await.map(read_ids)
}

/// Locks the channel and exempts it from retention. Returns the member count that it would have with `party`.
pub async fn lock_for_new_member(tx: &Transaction, id: ChannelId, party: &Party) -> Result<usize> {
    tx.query("UPDATE channel SET is_persistent = true, is_multi_party = true WHERE id = $1", &[&id]).await?;
    let row = tx.query_one("SELECT count(*) FROM member WHERE channel = $1 AND party <> $2", &[&id, party]).await?;
    Ok(row.get::<_, i64>("count") as usize + 1)
}

const INSERT_MEMBERS: &str = "
    INSERT INTO member (channel, party, tenant, principal, name) SELECT channel, party, tenant, principal, principal
    FROM unnest($1::uuid[], $2::text[], $3::bigint[], $4::text[]) u (channel, party, tenant, principal)
    ON CONFLICT DO NOTHING";

fn build_insert(members: Vec<(ChannelId, &NewMember)>) -> BulkWrite<'_> {
    build_bulk_write!(
        INSERT_MEMBERS,
        members,
        |(id, member)| id,
        &member.party,
        TenantId::encode(member.tenant),
        &member.principal_name
    )
}

pub(super) fn build_member_insert(batch: &Batch) -> BulkWrite<'_> {
    let members = batch.collect_changes(|entry| &entry.new_members).into_iter();
    build_insert(members.map(|(entry, member)| (entry.task.definition.channel, member)).collect())
}

pub async fn insert_member(tx: &Transaction, id: ChannelId, member: &NewMember) -> Result<()> {
    let write = build_insert(vec![(id, member)]);
    tx.query(write.sql, &write.to_statement().1).await.map(drop)
}

/// Returns whether another member has `name`.
pub async fn rename_member(tx: &Transaction, id: ChannelId, party: &Party, name: &str) -> Result<bool> {
    const UPDATE: &str = "
        UPDATE member SET name = $3 WHERE channel = $1 AND party = $2
        RETURNING EXISTS (SELECT FROM member WHERE channel = $1 AND party <> $2 AND lower(name) = lower($3))";
    Ok(tx.query_opt(UPDATE, &[&id, party, &name]).await?.is_some_and(|row| row.get("exists")))
}

/// Deletes the member `principal_name` if `channel.is_admin` is set or the member is in `tenant`. Returns whether a row
/// was deleted.
pub async fn delete_member(
    db: &Db,
    channel: &VisibleChannel,
    tenant: Option<TenantId>,
    principal_name: &str,
) -> Result<bool> {
    const DELETE: &str =
        "DELETE FROM member WHERE channel = $1 AND lower(principal) = lower($2) AND ($3 OR tenant = $4) RETURNING 1";
    Ok(db.query_opt(DELETE, &[&channel.id, &principal_name, &channel.is_admin, &tenant]).await?.is_some())
}
