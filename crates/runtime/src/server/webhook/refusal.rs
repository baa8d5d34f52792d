//! Why a webhook refuses a request, as the `Status` that the API server passes on.

use roadstead_api::validation::FieldErrors;
use serde_json::{Value, json};

pub enum Refusal {
    /// 422: nobody could store the object as it is written.
    Invalid(String),
    /// 403: it breaks a rule of the queue's, or its author lacks a right.
    Forbidden(String),
}

impl From<String> for Refusal {
    fn from(message: String) -> Self {
        Self::Forbidden(message)
    }
}

impl From<FieldErrors> for Refusal {
    fn from(errors: FieldErrors) -> Self {
        let refusal = if errors.has_invalid() { Self::Invalid } else { Self::Forbidden };
        refusal(errors.to_string())
    }
}

impl Refusal {
    pub fn status(&self) -> Value {
        match self {
            Self::Invalid(message) => json!({"code": 422, "reason": "Invalid", "message": message}),
            Self::Forbidden(message) => json!({"code": 403, "reason": "Forbidden", "message": message}),
        }
    }
}
