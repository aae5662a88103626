//! Reports to the router whether the response to a send without an `Idempotency-Key` reached its caller.
//!
//! An identical resend returns the first task for as long as that response is undelivered.

use std::time::{Duration, Instant};

use hub_domain::{Frame, SHORT_TURN_THRESHOLD};
use hub_proto::DeliveryReport;

use super::Gateway;

/// The tolerance for the difference between this gateway's clock rate and the database's.
const CLOCK_MARGIN: Duration = Duration::from_millis(100);

/// Reports the response as undelivered when dropped, unless it is disarmed.
#[derive(Default)]
pub struct DeliveryGuard(Option<PendingDelivery>);

struct PendingDelivery {
    gateway: Gateway,
    report: DeliveryReport,
    is_duplicate: bool,
}

impl DeliveryGuard {
    pub fn new(gateway: &Gateway, first_frame: &Frame, is_follow_up: bool) -> Self {
        Self(first_frame.task.as_ref().map(|task| {
            let (task_id, fingerprint) = (task.id.clone(), first_frame.receipt.fingerprint.clone());
            let report = DeliveryReport { task_id, fingerprint, is_follow_up, is_delivered: false };
            PendingDelivery { gateway: gateway.clone(), report, is_duplicate: first_frame.receipt.is_duplicate }
        }))
    }

    /// Reports the response as delivered, if the router's default for a send that began at `start_time` is undelivered.
    ///
    /// Call it before writing the response, so that the caller's next identical send creates a task. The guard stays
    /// armed.
    pub async fn report_delivered(&self, start_time: Instant) {
        if let Some(PendingDelivery { gateway, report, is_duplicate }) = &self.0
            && (*is_duplicate || start_time.elapsed() + CLOCK_MARGIN >= SHORT_TURN_THRESHOLD.to_std())
        {
            Box::pin(send_report(gateway.clone(), DeliveryReport { is_delivered: true, ..report.clone() })).await;
        }
    }

    pub fn disarm(mut self) {
        self.0.take();
    }
}

async fn send_report(gateway: Gateway, report: DeliveryReport) {
    if let Err(status) = gateway.router.clone().record_delivery(report).await {
        tracing::debug!(code = ?status.code(), "the delivery of a response was not recorded");
    }
}

impl Drop for DeliveryGuard {
    fn drop(&mut self) {
        if let Some(PendingDelivery { gateway, report, .. }) = self.0.take() {
            gateway.lifecycle.spawn_tracked_task(send_report(gateway.clone(), report));
        }
    }
}
