//! Times and durations in milliseconds, the unit used in Postgres and the internal APIs.

use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

use hub_model::time;
use postgres_types::{FromSql, ToSql};

/// Milliseconds since the epoch. Stored times come from the database's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromSql, ToSql)]
#[postgres(transparent)]
pub struct Timestamp(pub i64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromSql, ToSql)]
#[postgres(transparent)]
pub struct DurationMs(pub i64);

impl Timestamp {
    /// Returns the current time from the local system clock.
    pub fn now() -> Self {
        Self(time::now())
    }

    pub fn as_seconds(self) -> f64 {
        time::to_seconds(self.0)
    }

    pub fn to_rfc3339(self) -> String {
        time::format_rfc3339(self.0)
    }
}

impl DurationMs {
    pub const ZERO: Self = Self(0);
    pub const HOUR: Self = Self::from_seconds(3600);
    pub const DAY: Self = Self::from_days(1);

    pub const fn from_seconds(seconds: i64) -> Self {
        Self(seconds * 1000)
    }

    pub const fn from_days(days: i64) -> Self {
        Self::from_seconds(days * 86_400)
    }

    pub fn as_seconds(self) -> f64 {
        time::to_seconds(self.0)
    }

    /// A negative duration becomes zero.
    pub fn to_std(self) -> Duration {
        Duration::from_millis(self.0.max(0) as u64)
    }
}

impl Add<DurationMs> for Timestamp {
    type Output = Self;

    fn add(self, duration: DurationMs) -> Self {
        Self(self.0 + duration.0)
    }
}

impl AddAssign<DurationMs> for Timestamp {
    fn add_assign(&mut self, duration: DurationMs) {
        self.0 += duration.0;
    }
}

impl Sub<DurationMs> for Timestamp {
    type Output = Self;

    fn sub(self, duration: DurationMs) -> Self {
        Self(self.0 - duration.0)
    }
}

impl Sub for Timestamp {
    type Output = DurationMs;

    fn sub(self, start_time: Self) -> DurationMs {
        DurationMs(self.0 - start_time.0)
    }
}

impl Add for DurationMs {
    type Output = Self;

    fn add(self, duration: Self) -> Self {
        Self(self.0 + duration.0)
    }
}

impl Sub for DurationMs {
    type Output = Self;

    fn sub(self, duration: Self) -> Self {
        Self(self.0 - duration.0)
    }
}
