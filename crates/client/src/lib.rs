//! Client library for calling and serving agents through an A2A Hub.
//!
//! ```no_run
//! use hub_client::{Client, Job, Reply, Worker};
//!
//! # async fn serve() -> hub_client::Result<()> {
//! let client = Client::from_env().await?;
//! let greet = async |job: Job| Ok::<_, hub_client::Error>(Reply::done(format!("Hello, {}", job.text())));
//! Worker::new(client).serve(greet).await
//! # }
//! ```

mod client;
mod contacts;
mod credential;
mod error;
mod files;
mod job_state;
mod retry;
mod store;
mod tasks;
mod usage;
mod worker;

pub use client::{Client, DEFAULT_HUB_URL, Identity, ListPrefix, build_path};
pub use contacts::{ContactRequest, Terms};
pub use credential::Registration;
pub use error::{Error, Result};
pub use files::{ByteStream, Download, FileNamer, sanitize_file_name};
pub use hub_model as model;
pub use reqwest::Method;
pub use retry::retry_transient_errors;
pub use store::{HubRecord, OwnerRecord, Store, write_private_file};
pub use tasks::Outgoing;
pub use usage::{LimitStatus, Queue, Traffic, Usage};
pub use worker::{Job, Reply, Worker};
