//! The router's operations. Each authorizes its caller, then calls `domain` and `store`.

pub mod authorization;
pub mod channel;
pub mod channel_resolution;
pub mod commit_bus;
pub mod content_reader;
pub mod fanout;
pub mod file;
pub mod hub_gauges;
pub mod inbox;
pub mod maintenance;
pub mod query;
pub mod route_cache;
pub mod send;
mod span_attributes;
pub mod subscription;
pub mod timeline;
pub mod usage;
pub mod usage_recorder;
pub mod webhook;
pub mod work;
pub mod writer;
