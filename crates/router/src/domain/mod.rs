//! The rules for tasks, access, channels and webhooks, without I/O.

pub mod access;
pub mod admission;
pub mod batch;
pub mod channel;
pub mod checkpoint;
pub mod claim;
pub mod command;
pub mod context;
pub mod duplicate;
pub mod inbox;
pub mod lease;
pub mod lineage;
pub mod notice;
pub mod queue;
pub mod rate_limit;
pub mod send;
pub mod task;
pub mod terms;
pub mod timeout;
pub mod transition;
pub mod tree;
pub mod usage;
pub mod webhook;

#[cfg(test)]
mod batch_tests;
#[cfg(test)]
mod test_support;
#[cfg(test)]
mod transition_tests;
#[cfg(test)]
mod tree_tests;
