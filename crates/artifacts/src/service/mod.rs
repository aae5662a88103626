//! The artifact service's operations. Each authorizes its caller, then calls `domain` and `store`.

pub mod archive;
pub mod download;
pub mod garbage_collection;
pub mod part_reader;
pub mod storage_usage;
pub mod task_links;
pub mod upload;
