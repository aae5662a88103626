//! The HTTP server, and the request and response types that all routes share.

pub mod auth;
pub mod body;
pub mod console;
mod cors;
pub mod errors;
pub mod extract;
mod handler;
pub mod head;
pub mod openapi;
pub mod response;
pub mod server;
pub mod sse;
pub mod table;
mod telemetry;
