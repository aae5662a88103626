//! The writer, which applies every mutation of a task.
//!
//! A worker takes the commands that are queued, locks and reads their tasks in one round trip, applies the rules in
//! memory, and writes and commits the result in a second round trip. It has no timer, so a single command is not
//! delayed. Waiting claims are in the worker too, so a new task can be stored already claimed.
//!
//! Executors' updates have their own worker, so that one worker runs while the other waits for the disk.

pub mod handle;
mod metrics;
pub mod worker;
