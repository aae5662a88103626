//! The identity service's operations. Each authorizes its caller, then calls the `domain` and `store` modules.

pub mod account;
pub mod admin;
pub mod agent;
pub mod audit;
pub mod authentication;
pub mod change_feed;
pub mod guest_token;
pub mod password_hasher;
pub mod rate_limit;
pub mod registration;
pub mod registration_replay;
pub mod remote_agent;
pub mod tenant_limit;
