//! Limits each tenant's concurrent gets and lists, and with them the CPU that it uses in Postgres and in the services.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use hub_model::Result;
use hub_runtime::fair_share::{FairSemaphore, ShareKey, SharePermit, get_current_tenant};
use parking_lot::Mutex;

const MAX_READS_PER_TENANT: u32 = 4;
const WAIT_TIMEOUT: Duration = Duration::from_secs(30);
const MIN_LARGE_RESPONSE_BYTES: usize = 1 << 20;
/// A response's size is unknown in advance, so a tenant's reads count as large for this long after a large one.
const LARGE_READ_PERIOD: Duration = Duration::from_secs(1);

pub struct ReadLimiter {
    all_reads: FairSemaphore,
    /// One large read uses about one core, and a tenant may use half of the cores.
    large_reads: FairSemaphore,
    last_large_read_times: Mutex<HashMap<Option<ShareKey>, Instant>>,
}

impl Default for ReadLimiter {
    fn default() -> Self {
        Self::new(std::thread::available_parallelism().map_or(1, usize::from) as u32)
    }
}

impl ReadLimiter {
    fn new(core_count: u32) -> Self {
        Self {
            all_reads: FairSemaphore::new("reads", MAX_READS_PER_TENANT, WAIT_TIMEOUT),
            large_reads: FairSemaphore::new("large reads", core_count / 2, WAIT_TIMEOUT),
            last_large_read_times: Mutex::default(),
        }
    }

    pub async fn acquire_permits(&self) -> Result<(SharePermit, Option<SharePermit>)> {
        let permit = self.all_reads.wait_for_permit(1).await?;
        let last_large_read_time = self.last_large_read_times.lock().get(&get_current_tenant()).copied();
        match last_large_read_time.is_some_and(|time| time.elapsed() < LARGE_READ_PERIOD) {
            true => Ok((permit, Some(self.large_reads.wait_for_permit(1).await?))),
            false => Ok((permit, None)),
        }
    }

    pub fn record_response(&self, byte_count: usize) {
        if byte_count >= MIN_LARGE_RESPONSE_BYTES {
            let mut times = self.last_large_read_times.lock();
            times.retain(|_, time| time.elapsed() < LARGE_READ_PERIOD);
            times.insert(get_current_tenant(), Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use hub_runtime::fair_share::run_as_tenant;

    use super::*;

    #[tokio::test]
    async fn large_response_reduces_only_its_tenants_concurrency() {
        let limiter = ReadLimiter::new(2);
        // A future time keeps the test independent of its duration.
        run_as_tenant(Some(1), async { limiter.record_response(MIN_LARGE_RESPONSE_BYTES) }).await;
        limiter.last_large_read_times.lock().values_mut().for_each(|time| *time += WAIT_TIMEOUT);
        let count_admitted_reads = |tenant| {
            let try_read = || run_as_tenant(Some(tenant), limiter.acquire_permits()).now_or_never();
            Vec::from_iter(std::iter::from_fn(try_read)).len()
        };
        assert_eq!([1, 2].map(count_admitted_reads), [1, MAX_READS_PER_TENANT as usize]);
    }
}
