//! The `tenant` table, and the `name` table in which users and agents share one namespace.

use hub_domain::{LimitOverrides, PrincipalName, TenantId};
use hub_model::Result;
use hub_runtime::keys::Digest;
use hub_stores::{Db, Row, Sql, Transaction, change_log, read_row};

use crate::domain::tenant::{Tenant, create_name_taken_error};

const SELECT_TENANTS: &str = "
    SELECT key AS id, name, verified AS is_verified, suspended AS is_suspended, owner_tokens_since,
        owner_token_generation, limits
    FROM tenant WHERE NOT retired";

fn read_tenant(row: Row) -> Tenant {
    read_row!(row => Tenant { id, name, is_verified, is_suspended, owner_tokens_since, owner_token_generation, limits })
}

pub async fn find_tenant(db: &impl Sql, name: &PrincipalName) -> Result<Option<Tenant>> {
    let sql = format!(r#"{SELECT_TENANTS} AND lower(name COLLATE "C") = $1"#);
    Ok(db.query_opt(&sql, &[&name.key()]).await?.map(read_tenant))
}

pub async fn list_tenants(db: &Db, after_name: &str, limit: i64) -> Result<Vec<Tenant>> {
    let sql = format!(r#"{SELECT_TENANTS} AND lower(name COLLATE "C") > $1 ORDER BY lower(name COLLATE "C") LIMIT $2"#);
    Ok(db.query(&sql, &[&after_name, &limit]).await?.into_iter().map(read_tenant).collect())
}

pub async fn insert_tenant(
    tx: &Transaction,
    name: &PrincipalName,
    is_verified: bool,
    user_token: Option<&Digest>,
) -> Result<TenantId> {
    const INSERT: &str = "INSERT INTO tenant (name, verified, user_token) VALUES ($1, $2, $3) RETURNING key";
    let id: TenantId =
        tx.query_one(INSERT, &[&name.as_str(), &is_verified, &user_token.map(Digest::as_slice)]).await?.get("key");
    change_log::record_keys(tx, &[id.into()]).await.map(|()| id)
}

pub async fn mark_verified(tx: &Transaction, id: TenantId) -> Result<()> {
    tx.query("UPDATE tenant SET verified = true WHERE key = $1", &[&id]).await.map(drop)
}

/// Returns false if the tenant is retired.
pub async fn replace_user_token(tx: &Transaction, id: TenantId, user_token: &Digest) -> Result<bool> {
    const UPDATE: &str = "
        UPDATE tenant SET user_token = $2, user_token_generation = user_token_generation + 1
        WHERE key = $1 AND NOT retired RETURNING 1";
    let is_replaced = tx.query_opt(UPDATE, &[&id, &user_token.as_slice()]).await?.is_some();
    change_log::record_keys(tx, &[id.into()]).await.map(|()| is_replaced)
}

pub async fn revoke_owner_tokens(tx: &Transaction, id: TenantId) -> Result<()> {
    const UPDATE: &str = "
        UPDATE tenant SET owner_tokens_since = greatest(now_ms(), owner_tokens_since + 1),
            owner_token_generation = owner_token_generation + 1
        WHERE key = $1";
    tx.query(UPDATE, &[&id]).await?;
    change_log::record_keys(tx, &[id.into()]).await
}

pub async fn set_suspended(tx: &Transaction, id: TenantId, is_suspended: bool) -> Result<()> {
    const UPDATE: &str = "
        UPDATE tenant SET suspended = $2, suspended_at = CASE WHEN $2 THEN coalesce(suspended_at, now_ms()) END
        WHERE key = $1";
    tx.query(UPDATE, &[&id, &is_suspended]).await?;
    change_log::record_keys(tx, &[id.into()]).await
}

pub async fn set_limits(tx: &Transaction, id: TenantId, limits: &LimitOverrides) -> Result<()> {
    tx.query("UPDATE tenant SET limits = $2 WHERE key = $1", &[&id, &limits.encode()]).await?;
    change_log::record_keys(tx, &[id.into()]).await
}

pub async fn load_limits(tx: &Transaction, id: TenantId) -> Result<LimitOverrides> {
    Ok(tx.query_one("SELECT limits FROM tenant WHERE key = $1", &[&id]).await?.get("limits"))
}

pub async fn load_names(db: &Db, ids: &[TenantId]) -> Result<Vec<(TenantId, String)>> {
    let rows = db.query("SELECT key, name FROM tenant WHERE key = ANY($1)", &[&ids]).await?;
    Ok(rows.iter().map(|row| (row.get("key"), row.get("name"))).collect())
}

/// Retires `old_id`, and transfers its names and its suspension to a new tenant. All other data references `old_id`.
pub async fn replace_tenant(tx: &Transaction, old_id: TenantId, name: &PrincipalName) -> Result<TenantId> {
    const COPY_SUSPENSION: &str = "
        UPDATE tenant SET (suspended, suspended_at) = (SELECT suspended, suspended_at FROM tenant WHERE key = $1)
        WHERE key = $2";
    tx.query("UPDATE tenant SET retired = true, user_token = NULL WHERE key = $1", &[&old_id]).await?;
    change_log::record_keys(tx, &[old_id.into()]).await?;
    let new_id = insert_tenant(tx, name, true, None).await?;
    tx.query("UPDATE name SET tenant = $2 WHERE tenant = $1", &[&old_id, &new_id]).await?;
    tx.query(COPY_SUSPENSION, &[&old_id, &new_id]).await.map(|_| new_id)
}

/// Returns the tenant that a user's or an agent's name belongs to.
pub async fn find_name_owner(tx: &Transaction, name: &PrincipalName) -> Result<Option<TenantId>> {
    Ok(tx.query_opt("SELECT tenant FROM name WHERE name = $1", &[&name.key()]).await?.map(|row| row.get("tenant")))
}

/// Fails if another tenant owns `name`.
pub async fn reserve_name(tx: &Transaction, tenant: TenantId, name: &PrincipalName) -> Result<()> {
    match find_name_owner(tx, name).await? {
        None => tx.query("INSERT INTO name (name, tenant) VALUES ($1, $2)", &[&name.key(), &tenant]).await.map(drop),
        Some(owner) if owner == tenant => Ok(()),
        Some(_) => Err(create_name_taken_error(name.as_str())),
    }
}
