//! Delegates authentication and authorisation to the API server, by TokenReview and SubjectAccessReview.

use std::collections::BTreeMap;

use roadstead_client::{Client, merged};
use roadstead_model::cluster::{ApiError, Kind};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UserInfo {
    #[serde(alias = "username")]
    pub user: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

/// What a SubjectAccessReview asks about. An empty field means any value, or none.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Attributes<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub namespace: &'a str,
    pub resource: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
}

impl UserInfo {
    /// Returns the user whom a bearer token belongs to, or `None` if the API server rejects the token.
    pub async fn authenticate(token: &str, client: &Client) -> Result<Option<Self>, ApiError> {
        let mut review = client.create(Kind::TOKEN_REVIEW, json!({"spec": {"token": token}})).await?;
        let user = serde_json::from_value(review["status"]["user"].take()).ok();
        Ok(user.filter(|_| review["status"]["authenticated"] == true))
    }

    pub async fn may(&self, attributes: Attributes<'_>, client: &Client) -> Result<bool, ApiError> {
        self.review(json!({"resourceAttributes": attributes}), client).await
    }

    pub async fn may_get(&self, path: &str, client: &Client) -> Result<bool, ApiError> {
        self.review(json!({"nonResourceAttributes": {"verb": "get", "path": path}}), client).await
    }

    async fn review(&self, attributes: Value, client: &Client) -> Result<bool, ApiError> {
        let spec = merged(attributes, json!(self));
        Ok(client.create(Kind::ACCESS_REVIEW, json!({"spec": spec})).await?["status"]["allowed"] == true)
    }
}
