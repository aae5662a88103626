//! SQL queries on the identity service's tables.

pub mod account;
pub mod agent;
pub mod agent_token;
pub mod audit;
pub mod credential;
pub mod feed;
pub mod guest_token;
pub mod purge;
pub mod rate_limit;
pub mod remote_agent;
pub mod replay;
pub mod restore;
pub mod tenant;
