//! The request and the response of an AdmissionReview.

use axum::Json;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roadstead_api::validation::FieldErrors;
use roadstead_model::cluster::{Kind, Object};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::server::auth::UserInfo;

#[derive(Deserialize)]
pub struct AdmissionReview {
    pub request: Request,
}

/// The objects stay raw JSON, because typed objects would drop the fields that are newer than this program.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub uid: String,
    pub resource: Resource,
    #[serde(default)]
    pub sub_resource: String,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub user_info: UserInfo,
    object: Box<RawValue>,
    pub old_object: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
pub struct Resource {
    pub group: String,
    #[serde(default)]
    pub version: String,
    resource: String,
}

pub type Verdict = Result<Allowed, Denial>;

#[derive(Default)]
pub struct Allowed {
    pub patch: json_patch::Patch,
    pub warning: Option<String>,
}

pub enum Denial {
    /// 422: nobody could store the object as it is written.
    Invalid(String),
    /// 403: the request breaks a rule of queueing, or the user lacks a permission.
    Forbidden(String),
}

impl From<String> for Denial {
    fn from(message: String) -> Self {
        Self::Forbidden(message)
    }
}

impl From<FieldErrors> for Denial {
    fn from(errors: FieldErrors) -> Self {
        if errors.has_invalid() {
            Self::Invalid(errors.to_string())
        } else {
            Self::Forbidden(errors.to_string())
        }
    }
}

impl Request {
    pub fn is_for(&self, kind: Kind) -> bool {
        self.resource.resource == kind.plural && self.resource.group == kind.group()
    }

    /// Returns the new object and, for an update, the old object.
    pub fn objects(&self) -> Result<(Object, Option<Object>), String> {
        let parse =
            |json: &RawValue| Object::new(json.to_owned()).map_err(|error| format!("metadata: {error}"));
        Ok((parse(&self.object)?, self.old_object.as_deref().map(parse).transpose()?))
    }

    pub fn json(&self) -> Result<Value, String> {
        serde_json::from_str(self.object.get()).map_err(|error| error.to_string())
    }

    pub fn old_json(&self) -> Result<Value, String> {
        let text = self.old_object.as_deref().map_or("null", RawValue::get);
        serde_json::from_str(text).map_err(|error| error.to_string())
    }

    pub fn respond(&self, verdict: Verdict) -> Json<Value> {
        let mut response = json!({"uid": self.uid, "allowed": verdict.is_ok()});
        let status = |code: u16, reason, message| json!({"code": code, "reason": reason, "message": message});
        match verdict {
            Ok(Allowed { patch, warning }) => {
                response["warnings"] = json!(warning.as_slice());
                if !patch.is_empty() {
                    response["patchType"] = "JSONPatch".into();
                    response["patch"] = BASE64_STANDARD.encode(patch.to_string()).into();
                }
            }
            Err(Denial::Invalid(message)) => response["status"] = status(422, "Invalid", message),
            Err(Denial::Forbidden(message)) => response["status"] = status(403, "Forbidden", message),
        }
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    }
}
