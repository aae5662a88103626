//! The hub's downtime, which does not count against leases or inactivity timeouts.
//!
//! Each gateway that can authenticate callers reports twice a second. A report is stored only if the gateway, identity,
//! a router and Postgres all work, so a longer interval between reports is an outage. A task stores the total downtime
//! that its timers include, and the writer adds the difference when it next loads the task.

use hub_model::Result;
use hub_stores::{Db, Sql};

/// An expression over the `availability` row. It includes an outage that is still in progress.
pub(super) const TOTAL_DOWNTIME_MS: &str =
    "downtime_ms + CASE WHEN now_ms() - reported_at > 1000 THEN now_ms() - reported_at ELSE 0 END";

pub async fn record_availability(db: &Db) -> Result<()> {
    // The condition bounds the write rate for any number of gateways, and tolerates a backward clock adjustment.
    let sql = format!(
        "UPDATE availability SET downtime_ms = {TOTAL_DOWNTIME_MS}, reported_at = now_ms()
        WHERE abs(now_ms() - reported_at) > 250"
    );
    db.query(&sql, &[]).await.map(drop)
}
