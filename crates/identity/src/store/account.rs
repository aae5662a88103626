//! The `account` table.

use hub_domain::{PrincipalName, TenantId, Timestamp};
use hub_model::Result;
use hub_stores::{Db, Row, Sql, Transaction, read_row};

use crate::domain::account::{Account, AccountStatus, AccountSummary};

fn read_status(row: &Row) -> AccountStatus {
    AccountStatus::from_stored(row.get("status"))
}

fn read_account(row: &Row) -> Account {
    read_row!(row => Account { name, status: read_status(row), tenant, password_hash: row.get("password"), created_at })
}

pub async fn find_account(tx: &Transaction, name: &PrincipalName) -> Result<Option<Account>> {
    const SELECT: &str = "SELECT name, status, tenant, password, created_at FROM account WHERE id = $1";
    Ok(tx.query_opt(SELECT, &[&name.key()]).await?.as_ref().map(read_account))
}

/// The state of an active account's tenant at the time when its password hash was read.
pub struct LoginState {
    pub tenant: TenantId,
    pub tenant_name: String,
    pub is_suspended: bool,
    pub owner_tokens_since: Timestamp,
    pub now: Timestamp,
}

pub async fn find_account_for_login(db: &Db, name: &PrincipalName) -> Result<Option<(Account, Option<LoginState>)>> {
    const SELECT: &str = "
        SELECT a.name, a.status, a.tenant, a.password, a.created_at, t.name AS tenant_name,
            t.suspended AS is_suspended, t.owner_tokens_since, now_ms() AS now
        FROM account a LEFT JOIN tenant t ON t.key = a.tenant WHERE a.id = $1";
    Ok(db.query_opt(SELECT, &[&name.key()]).await?.map(|row| {
        let account = read_account(&row);
        let read_state = || read_row!(row => LoginState { tenant, tenant_name, is_suspended, owner_tokens_since, now });
        let state = (account.status == AccountStatus::Active).then(read_state);
        (account, state)
    }))
}

pub async fn is_request_pending(tx: &Transaction, name: &PrincipalName) -> Result<bool> {
    Ok(tx.query_opt("SELECT FROM account WHERE id = $1 AND status = 'pending'", &[&name.key()]).await?.is_some())
}

/// Returns the request's creation time, or `None` if the name has an account that is not rejected.
pub async fn insert_request(
    tx: &Transaction,
    name: &PrincipalName,
    password_hash: &str,
    tenant: Option<TenantId>,
) -> Result<Option<Timestamp>> {
    // Only a rejected request is overwritten, so that an approval applies to the request that the admin reviewed.
    const INSERT: &str = "
        INSERT INTO account (id, name, password, status, tenant) VALUES ($1, $2, $3, 'pending', $4)
        ON CONFLICT (id) DO UPDATE SET name = $2, password = $3, status = 'pending', tenant = $4, created_at = now_ms()
        WHERE account.status = 'rejected'
        RETURNING created_at";
    Ok(tx
        .query_opt(INSERT, &[&name.key(), &name.as_str(), &password_hash, &tenant])
        .await?
        .map(|row| row.get("created_at")))
}

pub async fn set_status(
    tx: &Transaction,
    name: &PrincipalName,
    status: AccountStatus,
    tenant: Option<TenantId>,
) -> Result<()> {
    tx.query("UPDATE account SET status = $2, tenant = $3 WHERE id = $1", &[&name.key(), &status.as_str(), &tenant])
        .await
        .map(drop)
}

/// Rejects an unapproved request that was made with `tenant`'s user token.
pub async fn reject_proven_request(tx: &Transaction, name: &PrincipalName, tenant: TenantId) -> Result<()> {
    const UPDATE: &str =
        "UPDATE account SET status = 'rejected', tenant = NULL WHERE id = $1 AND tenant = $2 AND status <> 'active'";
    tx.query(UPDATE, &[&name.key(), &tenant]).await.map(drop)
}

/// Returns false if the stored hash is no longer `old_hash`.
pub async fn replace_password(tx: &Transaction, name: &PrincipalName, old_hash: &str, new_hash: &str) -> Result<bool> {
    const UPDATE: &str = "UPDATE account SET password = $3 WHERE id = $1 AND password = $2 RETURNING 1";
    Ok(tx.query_opt(UPDATE, &[&name.key(), &old_hash, &new_hash]).await?.is_some())
}

/// Returns `tenant`'s name if the approval of a pending account would retire it.
pub async fn find_pending_replacement(db: &impl Sql, tenant: TenantId) -> Result<Option<String>> {
    const SELECT: &str = r#"
        SELECT t.name FROM tenant t JOIN account a ON a.id = lower(t.name COLLATE "C") COLLATE "default"
        WHERE t.key = $1 AND NOT t.verified AND a.status = 'pending' AND a.tenant IS DISTINCT FROM t.key"#;
    Ok(db.query_opt(SELECT, &[&tenant]).await?.map(|row| row.get("name")))
}

pub async fn list_accounts(db: &Db, after_name: &str, limit: i64) -> Result<Vec<AccountSummary>> {
    const SELECT: &str = r#"
        SELECT a.name, a.status, a.created_at, EXISTS (
            SELECT FROM tenant t WHERE lower(t.name COLLATE "C") = a.id COLLATE "C"
            AND NOT t.retired AND NOT t.verified AND t.key IS DISTINCT FROM a.tenant) AS replaces_tenant
        FROM account a WHERE a.id > $1 ORDER BY a.id LIMIT $2"#;
    let rows = db.query(SELECT, &[&after_name, &limit]).await?;
    Ok(rows
        .iter()
        .map(|row| read_row!(row => AccountSummary { name, status: read_status(row), created_at, replaces_tenant }))
        .collect())
}
