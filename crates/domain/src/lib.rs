//! The types and rules that the hub's services share. This crate performs no I/O and does not depend on protobuf.

mod event;
mod feed;
mod id;
mod limit;
mod page;
mod party;
mod principal;
mod sequence;
mod task_view;
mod tenant_limit;
mod time;

pub use event::{Event, EventKind};
pub use feed::{AgentRecord, FeedPage, TenantRecord};
pub use id::{AgentId, ChannelId, FileId, LeaseId, PrincipalName, TaskId, TenantId, WorkerTag};
pub use limit::{Limit, MAX_PRIORITY};
pub use page::{Page, PageRequest};
pub use party::{Party, QuotaKey};
pub use principal::{
    AGENTIC_SCOPE, Actor, AgentPrincipal, AgentRef, BYPASS_PERMISSIONS_SCOPE, DelegatePrincipal, EVERY_SKILL_SCOPE,
    GUESTS_NAME, GuestPrincipal, OwnerPrincipal, Principal, QUEUE_READ_SCOPE, Validity,
};
pub use sequence::{ChangeKey, ChangeSeq, ChangeSet, EventSeq, InboxSeq};
pub use task_view::{Frame, SHORT_TURN_THRESHOLD, SendReceipt, TaskView, merge_metadata};
pub use tenant_limit::{LimitOverrides, LimitUsage, TenantLimit, check_storage_quota};
pub use time::{DurationMs, Timestamp};

/// The result of a conversion to or from a column value.
pub type SqlResult<T> = Result<T, Box<dyn std::error::Error + Sync + Send>>;
