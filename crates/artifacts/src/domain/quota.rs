//! The limits on one file and on a tenant's storage.

use hub_domain::{Limit, LimitOverrides, TenantLimit};
use hub_model::{Reason, Result};

/// The minimum part size of an S3 multipart upload.
pub const PART_BYTES: usize = 5 << 20;
/// An S3 multipart upload has at most 10,000 parts.
const MAX_FILE_BYTES: Limit = Limit::new(10_000 * PART_BYTES as i64);
const FILE_ROW_BYTES: usize = 128;

#[derive(Clone, Copy)]
pub struct StorageQuota {
    pub file_bytes: Limit,
    pub tenant_bytes: Limit,
}

impl StorageQuota {
    pub fn apply_overrides(self, overrides: &LimitOverrides) -> Self {
        Self {
            file_bytes: overrides.resolve_limit(TenantLimit::FileBytes, self.file_bytes),
            tenant_bytes: overrides.resolve_limit(TenantLimit::StorageBytes, self.tenant_bytes),
        }
    }

    pub fn check_file_size(self, size: i64) -> Result<()> {
        let limit = self.file_bytes.min(MAX_FILE_BYTES);
        if limit.allows_total(size) {
            Ok(())
        } else {
            Err(Reason::TooLarge.with_message(format!("the file is larger than {limit} bytes")))
        }
    }

    pub fn check_tenant_usage(self, used_bytes: i64) -> Result<()> {
        hub_domain::check_storage_quota(self.tenant_bytes, used_bytes)
    }
}

/// Returns the bytes that count against the quota in addition to `size`, so that empty files also use quota.
pub fn get_overhead_bytes(name: &str, media_type: &str, size: usize) -> usize {
    (FILE_ROW_BYTES + name.len() + media_type.len()).saturating_sub(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_inclusive_and_s3_bounds_an_unlimited_file() {
        let quota = StorageQuota { file_bytes: Limit::UNLIMITED, tenant_bytes: Limit::new(100) };
        assert!(quota.check_tenant_usage(100).is_ok() && quota.check_tenant_usage(101).is_err());
        assert!(quota.check_file_size(50_000 << 20).is_ok() && quota.check_file_size((50_000 << 20) + 1).is_err());
    }

    #[test]
    fn only_a_file_smaller_than_its_row_has_overhead() {
        assert_eq!([0, 100, 143, 5000].map(|size| get_overhead_bytes("a.txt", "text/plain", size)), [143, 43, 0, 0]);
    }
}
