//! Infrastructure shared by all hub services: settings, internal gRPC, caches, keys and telemetry.

pub mod egress;
pub mod fair_share;
pub mod keys;
mod lifecycle;
pub mod offload;
pub mod revocation_cache;
pub mod rpc;
pub mod settings;
pub mod supervision;
pub mod telemetry;
pub mod unsent;

pub use lifecycle::Lifecycle;
pub use settings::Settings;
