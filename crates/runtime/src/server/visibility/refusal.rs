//! Saying no, in the form in which an API server does.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use roadstead_controller::views::Unfound;
use roadstead_model::cluster::ApiError;
use serde_json::json;

use crate::server::query::Closed;

pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn not_found(message: impl Into<String>) -> Self {
        Self(StatusCode::NOT_FOUND, message.into())
    }

    pub fn bad_parameter(name: &str, problem: impl std::fmt::Display) -> Self {
        Self(StatusCode::BAD_REQUEST, format!("{name}: {problem}"))
    }
}

impl From<Closed> for Refusal {
    fn from(closed: Closed) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, closed.to_string())
    }
}

impl From<Unfound> for Refusal {
    fn from(unfound: Unfound) -> Self {
        match unfound {
            Unfound::Missing(message) => Self::not_found(message),
            Unfound::Ambiguous(message) => Self(StatusCode::CONFLICT, message),
        }
    }
}

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("the controller cannot use its API server: {error}"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(code, message) = self;
        let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
        let status = json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure",
            "code": code.as_u16(), "reason": reason, "message": message,
        });
        (code, Json(status)).into_response()
    }
}
