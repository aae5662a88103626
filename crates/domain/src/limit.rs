//! A configurable maximum of a count or a size.

/// A grant's priority is between this value and its negation.
pub const MAX_PRIORITY: i32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit(i64);

impl Limit {
    pub const UNLIMITED: Self = Self(i64::MAX);

    pub const fn new(max_value: i64) -> Self {
        Self(max_value)
    }

    /// Settings, overrides and the public API encode no limit as 0.
    pub fn decode(value: u64) -> Self {
        value.try_into().ok().filter(|value| *value > 0).map_or(Self::UNLIMITED, Self)
    }

    pub fn encode(self) -> u64 {
        if self == Self::UNLIMITED { 0 } else { self.0 as u64 }
    }

    pub fn allows_total(self, total_amount: i64) -> bool {
        total_amount <= self.0
    }

    pub fn multiply_by(self, factor: i64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl std::fmt::Display for Limit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}
