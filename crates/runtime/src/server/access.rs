//! Asking the API server who someone is, and what they may do.

use std::collections::BTreeMap;

use roadstead_client::Client;
use roadstead_model::cluster::{ApiError, Kind};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Caller {
    #[serde(alias = "username")]
    pub user: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

/// Something to be done with a resource. An empty field is any, or none.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Act<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub namespace: &'a str,
    pub resource: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
}

impl Caller {
    /// `None` if the API server does not know the token.
    pub async fn bearing(token: &str, client: &Client) -> Result<Option<Self>, ApiError> {
        let mut status =
            client.create(Kind::TOKEN_REVIEW, json!({"spec": {"token": token}})).await?["status"].take();
        Ok((status["authenticated"] == true)
            .then(|| serde_json::from_value(status["user"].take()).ok())
            .flatten())
    }

    pub async fn may(&self, act: Act<'_>, client: &Client) -> Result<bool, ApiError> {
        self.review(json!({"resourceAttributes": act}), client).await
    }

    pub async fn may_get(&self, path: &str, client: &Client) -> Result<bool, ApiError> {
        self.review(json!({"nonResourceAttributes": {"verb": "get", "path": path}}), client).await
    }

    async fn review(&self, mut spec: Value, client: &Client) -> Result<bool, ApiError> {
        json_patch::merge(&mut spec, &json!(self));
        Ok(client.create(Kind::ACCESS_REVIEW, json!({"spec": spec})).await?["status"]["allowed"] == true)
    }
}
