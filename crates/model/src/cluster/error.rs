//! Classifies failed requests. This is the one place that decides whether a request may have *landed*, that is, taken
//! effect on the API server.

use std::time::Duration;

use serde::Deserialize;

const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// How an API server says that it has no such resource, as opposed to no such object.
const NO_SUCH_RESOURCE: &str = "the server could not find the requested resource";
/// How an API server begins the message of a request that an admission webhook denied.
const WEBHOOK_DENIAL: &str = "admission webhook";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    /// The API server has judged the request, and would judge it the same way again.
    #[error("{message}")]
    Refused { code: u16, message: String },
    /// A 404 for the whole path. A gateway that has lost its route sends the same reply as an API server that lacks the
    /// CRD, so this error says nothing about any object.
    #[error("{NO_SUCH_RESOURCE}")]
    NotServed,
    /// The request was turned away before the API server judged it. There is no `code` if connecting failed.
    /// `is_untrusted` says that connecting failed because the server's certificate could not be verified.
    #[error("{message}")]
    Unavailable { code: Option<u16>, message: String, retry_after: Option<Duration>, is_untrusted: bool },
    /// The outcome of the request is unknown.
    #[error("{0}")]
    NoAnswer(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// The request had no effect, and may work later.
    NoEffect,
    /// The request may have had its effect, or may yet have it.
    MayHaveLanded,
    /// The request had no effect, and will have none until someone changes the object or the rules.
    Refused,
}

#[derive(Deserialize)]
struct Status {
    kind: String,
    #[serde(default)]
    message: String,
}

impl ApiError {
    pub fn class(&self) -> ErrorClass {
        match self {
            Self::Refused { code: 401, .. } | Self::NotServed | Self::Unavailable { .. } => {
                ErrorClass::NoEffect
            }
            Self::Refused { .. } => ErrorClass::Refused,
            Self::NoAnswer(_) => ErrorClass::MayHaveLanded,
        }
    }

    /// Returns the HTTP status code, unless the failure is transient.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::NotServed => Some(404),
            Self::Unavailable { .. } | Self::NoAnswer(_) => None,
        }
    }

    /// True if the server does not have what was asked for, or will not show it.
    pub fn is_denial(&self) -> bool {
        matches!(self.code(), Some(400 | 403..=405))
    }

    /// True if the object is not as the request assumed: it has changed, is deleted, or already exists.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Refused { code: 404 | 409, .. })
    }

    /// True if the whole server is busy, or cannot be connected to.
    pub fn is_overload(&self) -> bool {
        matches!(self, Self::Unavailable { code: None | Some(429 | 503), .. })
    }

    pub fn retry_after(&self) -> Option<Duration> {
        if let Self::Unavailable { retry_after, .. } = self { *retry_after } else { None }
    }

    /// Returns the name of the admission webhook that the API server could not call, if that is what failed.
    pub fn failed_webhook(&self) -> Option<&str> {
        if let Self::Unavailable { message, .. } = self { failed_webhook(message) } else { None }
    }

    /// True if an admission webhook denied the request, whatever code it chose.
    pub fn is_webhook_denial(&self) -> bool {
        matches!(self, Self::Refused { message, .. } if message.starts_with(WEBHOOK_DENIAL))
    }

    /// True if a ResourceQuota refused the object for what its pods request, and not for the number of objects.
    pub fn exceeds_compute_quota(&self) -> bool {
        matches!(self, Self::Refused { code: 403, message } if message.contains("exceeded quota") && !message.contains("count/"))
    }

    /// Returns the server's list of the fields that its schema lacks, if the write was refused for such fields.
    pub fn unknown_fields(&self) -> Option<&str> {
        let Self::Refused { code: 400 | 422, message } = self else { return None };
        Some(message.rsplit_once("strict decoding error: ")?.1)
    }

    /// Classifies an unsuccessful reply. `retry_after` is the value of the `Retry-After` header.
    pub fn from_reply(code: u16, retry_after: Option<&str>, body: &[u8]) -> Self {
        let status = serde_json::from_slice::<Status>(body).ok().filter(|status| status.kind == "Status");
        let is_from_api_server = status.is_some();
        let message = status.map(|status| status.message).filter(|message| !message.is_empty());
        let message = message.unwrap_or_else(|| format!("HTTP status {code}"));
        let unavailable = |message| {
            let asked = retry_after.and_then(|text| text.trim().parse().ok()).map(Duration::from_secs);
            let retry_after = asked.map(|pause| pause.min(MAX_RETRY_AFTER));
            Self::Unavailable { code: Some(code), message, retry_after, is_untrusted: false }
        };
        match code {
            404 if !is_from_api_server || message == NO_SUCH_RESOURCE => Self::NotServed,
            408 | 429 => unavailable(message),
            // A gateway's 5xx may come after it has passed the request on.
            500.. if !is_from_api_server => Self::NoAnswer(message),
            _ if !is_from_api_server => unavailable(message),
            // A webhook may refuse with any code.
            _ if code < 500 || message.starts_with(WEBHOOK_DENIAL) => Self::Refused { code, message },
            _ if code == 503 || failed_webhook(&message).is_some() => unavailable(message),
            _ => Self::NoAnswer(message),
        }
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::Unavailable { code: None, message: message.into(), retry_after: None, is_untrusted: false }
    }

    pub fn unreadable(error: impl std::fmt::Display) -> Self {
        Self::NoAnswer(format!("the reply cannot be read: {error}"))
    }
}

fn failed_webhook(message: &str) -> Option<&str> {
    Some(message.split_once("failed calling webhook \"")?.1.split_once('"')?.0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::ErrorClass::{MayHaveLanded, NoEffect, Refused};
    use super::*;

    fn status(message: &str) -> String {
        json!({"kind": "Status", "message": message}).to_string()
    }

    #[test]
    fn each_reply_has_its_class() {
        let webhook =
            r#"Internal error occurred: failed calling webhook "policy.example.org": context deadline"#;
        for (code, body, class) in [
            (403, status("forbidden"), Refused),
            (404, status(r#"jobs.batch "a" not found"#), Refused),
            (422, status("invalid"), Refused),
            (500, status(r#"admission webhook "a" denied the request"#), Refused),
            (401, status("Unauthorized"), NoEffect),
            (429, status("Too many requests"), NoEffect),
            (429, "Too many requests, please try again later.".into(), NoEffect),
            (500, status(webhook), NoEffect),
            (503, status("the server is shutting down"), NoEffect),
            (404, status(NO_SUCH_RESOURCE), NoEffect),
            (404, "404 page not found".into(), NoEffect),
            (404, json!({"message": "no Route matched with those values"}).to_string(), NoEffect),
            (403, "<html>Access denied</html>".into(), NoEffect),
            (302, String::new(), NoEffect),
            (500, status("etcdserver: request timed out"), MayHaveLanded),
            (504, status("Timeout: request did not complete"), MayHaveLanded),
            (502, "Bad Gateway".into(), MayHaveLanded),
            (503, "upstream reset".into(), MayHaveLanded),
        ] {
            let error = ApiError::from_reply(code, None, body.as_bytes());
            assert_eq!(error.class(), class, "{code} {body}");
            assert_eq!(error.is_conflict(), body.contains("jobs.batch"), "{code} {body}");
            assert_eq!(error.failed_webhook(), body.contains("calling").then_some("policy.example.org"));
        }
    }

    #[test]
    fn retry_after_is_read_within_a_limit() {
        for (header, seconds) in [("7", Some(7)), ("99999999999", Some(300)), ("-1", None), ("soon", None)] {
            let error = ApiError::from_reply(429, Some(header), b"");
            assert_eq!(error.retry_after(), seconds.map(Duration::from_secs));
        }
    }
}
