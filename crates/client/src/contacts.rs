//! Sends, lists, approves and denies contact requests for a one-way grant.

use hub_model::define_lenient_struct;
use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Client, Result, build_path};

define_lenient_struct! {
    #[derive(Serialize)]
    pub struct ContactRequest {
        pub id: String,
        /// `sent` or `received`.
        pub direction: String,
        pub from: String,
        pub from_owner: String,
        pub to: String,
        pub note: String,
        /// `pending`, `approved`, `denied` or `blocked`.
        pub state: String,
        pub created_at: f64,
    }
}

/// The limits of a one-way grant. The default value sets no limit.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    /// Restricts the grant to this agent of the approving tenant, if the request is for all of its agents.
    pub agent_id: Option<String>,
    /// The grant's lifetime in seconds.
    pub expires_in: Option<f64>,
    pub skills: Vec<String>,
    pub tasks_per_day: Option<u64>,
    pub active_tasks: Option<u64>,
    /// From -10 to 10. Tasks with a higher priority are claimed first.
    pub priority: Option<i32>,
}

const REQUESTS_ROUTE: &str = "/relay/contacts/requests";

impl Client {
    /// Requests a grant from the owner of the agent `to`, or from the user `to`. Returns the request's id.
    pub async fn request_contact(&self, to: &str, note: &str) -> Result<String> {
        let body = json!({"to": to, "note": note});
        Ok(self.send_json::<ContactRequest>(Method::POST, REQUESTS_ROUTE, &body).await?.id)
    }

    pub async fn list_contact_requests(&self) -> Result<Vec<ContactRequest>> {
        self.list_all_items(REQUESTS_ROUTE, &[]).await
    }

    pub async fn approve_contact_request(&self, id: &str, terms: &Terms) -> Result<()> {
        let route = format!("{REQUESTS_ROUTE}{}", build_path(&[id, "approve"]));
        self.send_json::<Value>(Method::POST, &route, terms).await.map(drop)
    }

    /// With `blocks_tenant`, also hides later requests from the sender's tenant.
    pub async fn deny_contact_request(&self, id: &str, blocks_tenant: bool) -> Result<()> {
        let route = format!("{REQUESTS_ROUTE}{}", build_path(&[id, "deny"]));
        self.send_json::<Value>(Method::POST, &route, &json!({"block": blocks_tenant})).await.map(drop)
    }
}
