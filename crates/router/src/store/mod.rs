//! The router's tables.

pub mod availability;
pub mod batch_commit;
pub mod batch_load;
pub mod channel;
pub mod checkpoint;
pub mod counter;
pub mod event;
pub mod grant_usage;
pub mod idempotency;
pub mod inbox;
pub mod purge;
pub mod queue;
pub mod storage;
pub mod task;
pub mod task_count;
pub mod task_file;
pub mod task_list;
pub mod tree;
pub mod unnest;
pub mod usage;
pub mod webhook;
