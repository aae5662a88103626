//! Push notifications.

pub mod config;
pub mod dispatcher;
mod sender;
