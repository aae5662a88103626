//! Limits the tenants and accounts that one network creates in an hour.

use hub_domain::Limit;
use hub_model::{Reason, Result};
use hub_stores::{Sql, Transaction};

use crate::domain::rate_limit::Network;
use crate::store::rate_limit;

pub async fn check_registration_rate(db: &impl Sql, network: &Network, hourly_limit: Limit) -> Result<()> {
    let recent_requests = rate_limit::count_registrations(db, network).await?;
    if hourly_limit.allows_total(recent_requests.request_count + 1) {
        return Ok(());
    }
    let error =
        Reason::TooMany.with_message(format!("this address has made {hourly_limit} registrations in the last hour"));
    Err(error.with_retry_after(recent_requests.reset_delay.as_seconds() as u32 + 1))
}

pub async fn record_registration(tx: &Transaction, network: &Network, hourly_limit: Limit) -> Result<()> {
    if hourly_limit != Limit::UNLIMITED {
        check_registration_rate(tx, network, hourly_limit).await?;
        rate_limit::insert_registration(tx, network).await?;
    }
    Ok(())
}
