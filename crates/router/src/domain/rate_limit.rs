//! Limits each caller's sends in a sliding window of one minute. Other replicas' sends are counted from their commit
//! notifications.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use hub_domain::{Limit, LimitOverrides, Party, TenantLimit};
use hub_model::{Reason, Result};
use parking_lot::Mutex;

const WINDOW_SECONDS: u64 = 60;

pub struct RateLimiter {
    sends_per_minute: Limit,
    start_time: Instant,
    windows: Mutex<HashMap<Party, Window>>,
}

#[derive(Default)]
struct Window {
    /// The second and its send count, for each second with at least one send.
    buckets: VecDeque<(u64, i64)>,
    total_count: i64,
}

impl Window {
    fn drop_expired_buckets(&mut self, now: u64) -> &mut Self {
        while let Some((_, send_count)) = self.buckets.pop_front_if(|(second, _)| *second + WINDOW_SECONDS <= now) {
            self.total_count -= send_count;
        }
        self
    }

    fn add_send(&mut self, now: u64) {
        self.total_count += 1;
        match self.buckets.back_mut() {
            Some((second, send_count)) if *second >= now => *send_count += 1,
            _ => self.buckets.push_back((now, 1)),
        }
    }
}

impl RateLimiter {
    pub fn new(sends_per_minute: Limit) -> Self {
        Self { sends_per_minute, start_time: Instant::now(), windows: Mutex::default() }
    }

    fn with_window<T>(&self, party: &Party, operation: impl FnOnce(&mut Window, u64) -> T) -> T {
        let (now, mut windows) = (self.start_time.elapsed().as_secs(), self.windows.lock());
        if windows.len() == windows.capacity() {
            windows.retain(|_, window| window.drop_expired_buckets(now).total_count > 0);
            windows.reserve(64);
        }
        operation(windows.entry(party.clone()).or_default().drop_expired_buckets(now), now)
    }

    pub fn record_send(&self, party: &Party) {
        self.with_window(party, Window::add_send);
    }

    pub fn admit_send(&self, party: &Party, overrides: &LimitOverrides) -> Result<()> {
        let limit = overrides.resolve_limit(TenantLimit::TasksPerMinute, self.sends_per_minute);
        self.with_window(party, |window, now| match window.buckets.front() {
            Some((oldest_second, _)) if !limit.allows_total(window.total_count + 1) => {
                let error = Reason::TooMany.with_message(format!("more than {limit} tasks in a minute"));
                Err(error.with_retry_after((oldest_second + WINDOW_SECONDS).saturating_sub(now) as u32))
            }
            _ => {
                window.add_send(now);
                Ok(())
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limit_is_per_party_and_includes_other_replicas_sends() {
        let (limiter, party) = (RateLimiter::new(Limit::new(2)), Party::Owner(None));
        limiter.record_send(&party);
        assert_eq!([(); 2].map(|()| limiter.admit_send(&party, &LimitOverrides::NONE).is_ok()), [true, false]);
        assert!(
            limiter.admit_send(&Party::Guest { agent: None, subject: "other".into() }, &LimitOverrides::NONE).is_ok()
        );
    }

    #[test]
    fn send_expires_from_the_window_after_a_minute() {
        let mut window = Window::default();
        [0, 0, 30].into_iter().for_each(|second| window.add_send(second));
        assert_eq!([59, 60, 90].map(|second| window.drop_expired_buckets(second).total_count), [3, 1, 0]);
    }
}
