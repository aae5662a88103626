//! The rules for tenants, agents, accounts and credentials, without I/O.

pub mod account;
pub mod admission;
pub mod agent;
pub mod audit;
pub mod card_scan;
pub mod change;
pub mod credential;
pub mod guest_token;
pub mod jwt;
pub mod password;
pub mod rate_limit;
pub mod remote_agent;
pub mod tenant;
