//! Probes the services, and reports to the router that executors can reach the hub. The router excludes intervals
//! without a report from lease timeouts.

use std::time::Duration;

use hub_model::{Reason, Result};
use hub_proto::{ChangePosition, FileIds, GatewayReport, ThrottleCount};

use super::Gateway;

const REPORT_INTERVAL: Duration = Duration::from_millis(500);
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// Each probe queries its service's database schema.
pub async fn probe_services(gateway: &Gateway) -> Result<()> {
    let (mut identity, mut directory, mut router) =
        (gateway.identity.clone(), gateway.directory.clone(), gateway.router.clone());
    let position = ChangePosition { seq: None };
    let probes = futures::future::try_join3(
        identity.changes_after(position),
        directory.changes_after(position),
        router.filter_linked_files(FileIds::default()),
    );
    // Probes use no share, so that anonymous load cannot make a replica unready.
    match tokio::time::timeout(PROBE_TIMEOUT, hub_runtime::fair_share::run_as_tenant(None, probes)).await {
        Ok(Ok(_)) => Ok(()),
        _ => Err(Reason::Unavailable
            .with_message("a service or the database is not ready")
            .with_hint("See the log. Has `a2a-hub migrate` run?")),
    }
}

pub async fn wait_for_services(gateway: Gateway) {
    while probe_services(&gateway).await.is_err() {
        tokio::time::sleep(PROBE_INTERVAL).await;
    }
}

pub fn start_reporting(gateway: &Gateway) {
    let reporter = gateway.clone();
    gateway.lifecycle.spawn_periodic_job("report availability", REPORT_INTERVAL, move || {
        let gateway = reporter.clone();
        async move {
            if gateway.authenticator.is_identity_reachable() {
                let counts = std::mem::take(&mut *gateway.throttled_counts.lock()).into_iter();
                let throttle_counts =
                    counts.map(|((tenant, agent_name), count)| ThrottleCount { tenant, agent_name, count }).collect();
                gateway.router.clone().record_availability(GatewayReport { throttle_counts }).await?;
            }
            Ok(false)
        }
    });
}
