//! Limits the concurrent use of one resource in a gateway. No tenant may hold more than half of the capacity.

use std::collections::HashMap;
use std::sync::Arc;

use hub_domain::{Limit, Principal, TenantId};
use hub_model::{Error, Reason};
use parking_lot::Mutex;

/// A smaller capacity is not divided into shares.
const MIN_DIVIDED_CAPACITY: usize = 100;

/// Identifies the share of a capacity that a request uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CapacityKey {
    Tenant(i64),
    /// All the guests of one tenant. Their share is part of the tenant's, because a tenant can mint any number of guest
    /// tokens.
    GuestsOf(i64),
    /// All callers without a credential. They are limited together, because any tenant can also call anonymously.
    Anonymous,
    /// The hash of the IP address of an anonymous caller.
    Address(u64),
}

impl CapacityKey {
    /// `principal` must not be anonymous. The local guest has no tenant, and uses `Tenant(0)`.
    pub fn from_principal(principal: &Principal) -> Self {
        let tenant = TenantId::encode(principal.issuing_tenant());
        if principal.audience().is_some() { Self::GuestsOf(tenant) } else { Self::Tenant(tenant) }
    }

    /// Yields this key, then the parent key whose share contains it, if any.
    fn iter_with_parent(self) -> impl Iterator<Item = Self> {
        let parent_key = match self {
            Self::GuestsOf(tenant) => Some(Self::Tenant(tenant)),
            Self::Address(_) => Some(Self::Anonymous),
            Self::Tenant(_) | Self::Anonymous => None,
        };
        std::iter::once(self).chain(parent_key)
    }

    fn share_divisor(self) -> usize {
        match self {
            Self::Tenant(_) => 2,
            Self::GuestsOf(_) | Self::Anonymous => 4,
            Self::Address(_) => 8,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum CapacityError {
    GatewayFull,
    ShareFull,
}

impl CapacityError {
    pub fn into_error(self, resource: &str) -> Error {
        match self {
            Self::GatewayFull => Reason::Unavailable.with_message(format!("too many {resource} are in progress")),
            Self::ShareFull => Reason::TooMany.with_message(format!("this tenant has too many {resource} in progress")),
        }
    }
}

#[derive(Default)]
struct Usage {
    total_amount: usize,
    by_key: HashMap<CapacityKey, usize>,
}

pub struct CapacityLimiter {
    capacity: usize,
    min_share: usize,
    allows_overcommit: bool,
    usage: Arc<Mutex<Usage>>,
}

/// A reservation of `amount` units of capacity, released on drop.
pub struct Permit {
    key: CapacityKey,
    amount: usize,
    usage: Arc<Mutex<Usage>>,
}

impl CapacityLimiter {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            min_share: if capacity < MIN_DIVIDED_CAPACITY { capacity } else { 0 },
            allows_overcommit: false,
            usage: Arc::default(),
        }
    }

    /// Unlike `new`, divides a capacity of any size into shares.
    pub fn with_shares(capacity: usize) -> Self {
        Self { capacity, min_share: 1, allows_overcommit: false, usage: Arc::default() }
    }

    /// Enforces only the shares. The caller checks `is_full` before it starts an operation that cannot be refused later.
    pub fn with_overcommit(self) -> Self {
        Self { allows_overcommit: true, ..self }
    }

    pub fn is_full(&self) -> bool {
        self.usage.lock().total_amount >= self.capacity
    }

    pub fn get_used_amount(&self, key: CapacityKey) -> usize {
        self.usage.lock().by_key.get(&key).copied().unwrap_or_default()
    }

    pub fn get_share(&self, key: CapacityKey) -> usize {
        (self.capacity / key.share_divisor()).max(self.min_share)
    }

    /// No share is smaller than `min_share`, the largest amount that one request needs.
    pub fn with_min_share(self, min_share: usize) -> Self {
        Self { min_share: self.min_share.max(min_share), ..self }
    }

    pub fn acquire_permit(&self, key: CapacityKey, amount: usize) -> Result<Permit, CapacityError> {
        self.acquire_permit_within(key, amount, Limit::UNLIMITED)
    }

    /// Also applies `tenant_limit`, of which the other kinds of key get the same fraction as of a tenant's share.
    pub fn acquire_permit_within(
        &self,
        key: CapacityKey,
        amount: usize,
        tenant_limit: Limit,
    ) -> Result<Permit, CapacityError> {
        let mut usage = self.usage.lock();
        let exceeds_share = |key: CapacityKey| {
            let used_amount = usage.by_key.get(&key).unwrap_or(&0) + amount;
            // The subtraction rounds each fraction up.
            let scaled_amount = used_amount.saturating_sub(1) * key.share_divisor() / 2 + 1;
            used_amount > self.get_share(key) || !tenant_limit.allows_total(scaled_amount as i64)
        };
        if usage.total_amount + amount > self.capacity && !self.allows_overcommit {
            return Err(CapacityError::GatewayFull);
        } else if key.iter_with_parent().any(exceeds_share) {
            return Err(CapacityError::ShareFull);
        }
        usage.total_amount += amount;
        key.iter_with_parent().for_each(|key| *usage.by_key.entry(key).or_default() += amount);
        Ok(Permit { key, amount, usage: self.usage.clone() })
    }
}

impl Permit {
    pub fn key(&self) -> CapacityKey {
        self.key
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut usage = self.usage.lock();
        usage.total_amount -= self.amount;
        for key in self.key.iter_with_parent() {
            let remaining_amount = usage
                .by_key
                .remove(&key)
                .map(|used_amount| used_amount - self.amount)
                .filter(|used_amount| *used_amount > 0);
            usage.by_key.extend(remaining_amount.map(|used_amount| (key, used_amount)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::CapacityKey::*;
    use super::*;

    /// Acquires permits of amount 1 for each of `keys` in order, until `acquire_permit` fails.
    fn fill_shares(limiter: &CapacityLimiter, keys: &[CapacityKey]) -> Vec<Permit> {
        keys.iter().flat_map(|key| std::iter::from_fn(|| limiter.acquire_permit(*key, 1).ok())).collect()
    }

    #[test]
    fn one_tenant_is_limited_to_half_the_capacity() {
        let limiter = CapacityLimiter::new(100);
        let first_permit = limiter.acquire_permit(Tenant(1), 50);
        assert_eq!(limiter.acquire_permit(Tenant(1), 1).err(), Some(CapacityError::ShareFull));
        let second_permit = limiter.acquire_permit(Tenant(2), 50);
        assert!(first_permit.is_ok() && second_permit.is_ok());
        assert_eq!(limiter.acquire_permit(Tenant(3), 1).err(), Some(CapacityError::GatewayFull));
        drop(first_permit);
        assert!(limiter.acquire_permit(Tenant(3), 50).is_ok());
    }

    #[test]
    fn guests_and_anonymous_callers_have_nested_shares() {
        let limiter = CapacityLimiter::new(200);
        let count_permits = |keys| fill_shares(&limiter, keys).len();
        assert_eq!(count_permits(&[GuestsOf(1)]), 50);
        assert_eq!(count_permits(&[GuestsOf(1), Tenant(1)]), 100);
        assert_eq!(count_permits(&[Tenant(1), GuestsOf(1)]), 100);
        assert_eq!(count_permits(&[Address(1)]), 25);
        assert_eq!(count_permits(&[Address(1), Address(2), Address(3), Tenant(1), GuestsOf(1)]), 150);
        assert!(limiter.usage.lock().by_key.is_empty());
    }

    #[test]
    fn every_share_fits_the_largest_request() {
        assert!(CapacityLimiter::new(200).with_min_share(100).acquire_permit(GuestsOf(1), 100).is_ok());
        assert!(CapacityLimiter::new(99).acquire_permit(Address(1), 99).is_ok());
    }
}
