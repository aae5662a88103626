//! Forwards an agent's tasks to an A2A server, and the server's results to the hub.
//!
//! `hubctl agent --forward` runs it beside a server. Each gateway runs it for every remote agent.

mod card;
mod connection;
mod error;
mod files;
mod forwarder;
mod id_store;
mod origin;
mod progress;
mod server;
mod turn;

pub use connection::{Connection, MemoryBudget, ServerCredential};
pub use error::ServerError;
pub use forwarder::{Forwarder, Options};
pub use id_store::{IdStore, ServerIds};
pub use server::Server;
