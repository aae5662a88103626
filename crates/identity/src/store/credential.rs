//! Finds the principal that a token belongs to. Each lookup fails if the principal's tenant is suspended.

use hub_domain::{
    AgentPrincipal, AgentRef, DelegatePrincipal, GuestPrincipal, OwnerPrincipal, Principal, TaskId, Timestamp, Validity,
};
use hub_model::{Error, Result};
use hub_runtime::keys::Digest;
use hub_stores::postgres::Params;
use hub_stores::{Db, Row, Sql, read_row};

use crate::domain::credential::CredentialState;
use crate::domain::jwt::TaskClaims;

async fn find_credential(db: &impl Sql, sql: &str, params: Params<'_>) -> Result<(Row, Validity)> {
    let row = db.query_opt(sql, params).await?.ok_or_else(Error::invalid_credential)?;
    if row.get("suspended") {
        return Err(Error::tenant_suspended());
    }
    let validity = read_row!(row => Validity { expires_at, generation });
    Ok((row, validity))
}

fn read_agent(row: &Row) -> AgentRef {
    read_row!(row => AgentRef { id, name, tenant, tenant_name })
}

pub async fn find_agent(db: &impl Sql, token_digest: &Digest) -> Result<AgentPrincipal> {
    // A token that was valid when a suspension began is reported as suspended, because resuming extends it.
    const SELECT: &str = "
        SELECT a.key AS id, a.name, a.tenant, t.name AS tenant_name, t.suspended, t.limits,
            a.token_generation AS generation,
            k.expires_at, k.instance
        FROM agent_token k JOIN agent a ON a.key = k.agent JOIN tenant t ON t.key = a.tenant
        WHERE k.digest = $1 AND k.expires_at > least(t.suspended_at, now_ms())";
    let (row, validity) = find_credential(db, SELECT, &[&token_digest.as_slice()]).await?;
    Ok(AgentPrincipal { agent: read_agent(&row), instance: row.get("instance"), validity, limits: row.get("limits") })
}

pub async fn find_remote_agent(db: &impl Sql, token_digest: &Digest) -> Result<AgentPrincipal> {
    const SELECT: &str = "
        SELECT a.key AS id, a.name, a.tenant, t.name AS tenant_name, t.suspended, t.limits,
            a.token_generation AS generation,
            NULL::bigint AS expires_at
        FROM remote_agent r JOIN agent a ON a.key = r.agent JOIN tenant t ON t.key = a.tenant WHERE r.token_digest = $1";
    let (row, validity) = find_credential(db, SELECT, &[&token_digest.as_slice()]).await?;
    Ok(AgentPrincipal { agent: read_agent(&row), instance: "remote".into(), validity, limits: row.get("limits") })
}

pub async fn find_delegate(db: &Db, claims: &TaskClaims) -> Result<DelegatePrincipal> {
    const SELECT: &str = "
        SELECT a.key AS id, a.name, a.tenant, t.name AS tenant_name, t.suspended, t.limits,
            a.token_generation AS generation,
            $3::bigint AS expires_at
        FROM agent a JOIN tenant t ON t.key = a.tenant
        WHERE a.key = $1 AND a.token_generation = $2 AND NOT a.revoked AND NOT t.retired AND $3 > now_ms()
            AND $4 >= (SELECT task_tokens_since FROM change_counter)";
    let (row, validity) =
        find_credential(db, SELECT, &[&claims.agent, &claims.generation, &claims.expires_at, &claims.issued_at])
            .await?;
    let task = TaskId::parse(&claims.task).ok_or_else(Error::invalid_credential)?;
    Ok(DelegatePrincipal { agent: read_agent(&row), task, validity, limits: row.get("limits") })
}

pub async fn find_guest(db: &impl Sql, token_id: String) -> Result<GuestPrincipal> {
    const SELECT: &str = "
        SELECT a.key AS id, a.name, a.tenant, t.name AS tenant_name, t.suspended, t.limits,
            a.token_generation AS generation,
            g.valid_until AS expires_at, g.subject, g.scopes
        FROM guest_token g JOIN agent a ON a.key = g.agent JOIN tenant t ON t.key = a.tenant
        WHERE g.id = $1 AND g.valid_until > now_ms() AND NOT g.revoked";
    let (row, validity) = find_credential(db, SELECT, &[&token_id]).await?;
    Ok(GuestPrincipal {
        audience: Some(read_agent(&row)),
        subject: row.get("subject"),
        scopes: row.get("scopes"),
        token_id,
        validity,
        limits: row.get("limits"),
    })
}

pub async fn find_owner(db: &impl Sql, user_token_digest: &Digest) -> Result<OwnerPrincipal> {
    const SELECT: &str = "
        SELECT key, name, suspended, limits, user_token_generation AS generation, NULL::bigint AS expires_at
        FROM tenant WHERE user_token = $1";
    let (row, validity) = find_credential(db, SELECT, &[&user_token_digest.as_slice()]).await?;
    Ok(OwnerPrincipal { tenant: row.get("key"), name: row.get("name"), validity, limits: row.get("limits") })
}

/// Returns `None` for a principal without a tenant, which has no credential that could be revoked.
pub async fn load_state(db: &Db, principal: &Principal) -> Result<Option<CredentialState>> {
    const SELECT: &str = "
        SELECT t.retired AS is_retired, t.suspended AS is_suspended, t.user_token_generation,
            t.format1_user_token_revoked_at, t.owner_token_generation, t.owner_tokens_since, a.token_generation,
            a.format1_revoked_at, (SELECT revoked FROM guest_token WHERE id = $3) AS is_token_revoked
        FROM tenant t LEFT JOIN agent a ON a.key = $2 WHERE t.key = $1";
    let (generation_column, revocation_column) = match principal {
        Principal::Owner(owner) if owner.validity.expires_at.is_none() => {
            ("user_token_generation", "format1_user_token_revoked_at")
        }
        Principal::Owner(_) => ("owner_token_generation", "owner_tokens_since"),
        _ => ("token_generation", "format1_revoked_at"),
    };
    let (agent, token_id) =
        (principal.issuing_agent().map(|agent| agent.id), principal.as_guest().map(|guest| &guest.token_id));
    Ok(db.query_opt(SELECT, &[&principal.issuing_tenant(), &agent, &token_id]).await?.map(|row| {
        let (generation, format1_revoked_at) = (row.get(generation_column), row.get(revocation_column));
        read_row!(row => CredentialState {
            is_retired, is_suspended, is_token_revoked, generation: generation, format1_revoked_at: format1_revoked_at
        })
    }))
}

pub async fn load_database_time(db: &impl Sql) -> Result<Timestamp> {
    Ok(db.query_one("SELECT now_ms()", &[]).await?.get("now_ms"))
}
