//! Converts transport errors to `ApiError`s and to text, and computes the backoff after a failed request.

use std::error::Error;
use std::time::Duration;

use kube::client::AuthError;
use roadstead_engine::Backoff;
use roadstead_model::cluster::ApiError;

/// Returns how long to wait after `error`, which is the last of `failures` in a row.
pub fn retry_delay(error: &ApiError, backoff: Backoff, failures: u32) -> Duration {
    backoff.pause(failures, fastrand::u64(..)).max(error.retry_after().unwrap_or_default())
}

/// Classifies a request that got no response. If the connection was never made, the request had no effect.
pub(super) fn from_transport(error: &(dyn Error + 'static)) -> ApiError {
    let is_unsent = |cause: &(dyn Error + 'static)| {
        cause.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect)
    };
    match causes(error).any(is_unsent) {
        true => ApiError::unavailable(root_cause(error)),
        false => ApiError::NoAnswer(root_cause(error)),
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// Returns the text of an error's innermost cause, which is the one that says what happened.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let auth_error = causes(error).find_map(|cause| describe_credentials(cause.downcast_ref()?));
    auth_error.unwrap_or_else(|| causes(error).last().unwrap_or(error).to_string())
}

/// Describes an authentication error. kube's own text quotes a plug-in's environment and output, and so any token.
fn describe_credentials(error: &AuthError) -> Option<String> {
    Some(match error {
        AuthError::AuthExecStart(cause) => format!("its credential plug-in cannot be started: {cause}"),
        AuthError::AuthExecRun { out, .. } => format!("its credential plug-in failed with {}", out.status),
        AuthError::AuthExecParse(_) | AuthError::AuthExec(_) => {
            "its credential plug-in gave no credentials".into()
        }
        AuthError::ReadTokenFile(cause, path) => {
            format!("its tokenFile {} cannot be read: {cause}", path.display())
        }
        _ => return None,
    })
}
