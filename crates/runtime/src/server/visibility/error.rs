//! The visibility API's errors, which are sent as a `Status` object, as an API server sends them.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use roadstead_controller::views::LookupError;
use roadstead_model::cluster::ApiError;
use serde_json::json;

use crate::server::query::NotServing;

pub struct StatusError(pub StatusCode, pub String);

impl StatusError {
    pub fn not_found(message: impl Into<String>) -> Self {
        Self(StatusCode::NOT_FOUND, message.into())
    }

    pub fn bad_parameter(name: &str, problem: impl std::fmt::Display) -> Self {
        Self(StatusCode::BAD_REQUEST, format!("{name}: {problem}"))
    }
}

impl From<NotServing> for StatusError {
    fn from(error: NotServing) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl From<LookupError> for StatusError {
    fn from(error: LookupError) -> Self {
        match error {
            LookupError::Missing(message) => Self::not_found(message),
            LookupError::Ambiguous(message) => Self(StatusCode::CONFLICT, message),
        }
    }
}

impl From<ApiError> for StatusError {
    fn from(error: ApiError) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("the controller cannot use its API server: {error}"))
    }
}

impl IntoResponse for StatusError {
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
