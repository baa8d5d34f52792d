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
        true => connect_error(root_cause(error), error),
        false => ApiError::NoAnswer(root_cause(error)),
    }
}

/// Returns the error of a connection that could not be made because of `cause`.
pub(super) fn connect_error(message: String, cause: &(dyn Error + 'static)) -> ApiError {
    ApiError::Unavailable { code: None, message, retry_after: None, is_untrusted: is_untrusted(cause) }
}

fn is_untrusted(error: &(dyn Error + 'static)) -> bool {
    // The `source` of an `io::Error` skips the error that it wraps.
    let wrapped = error.downcast_ref().and_then(std::io::Error::get_ref);
    matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))
        || matches!(error.downcast_ref(), Some(ApiError::Unavailable { is_untrusted: true, .. }))
        || wrapped.map(|inner| inner as &dyn Error).or(error.source()).is_some_and(is_untrusted)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Client;
    use crate::certificate::Certificate;

    #[tokio::test]
    async fn a_certificate_from_another_authority_is_untrusted_on_a_server_and_on_a_proxy() {
        let [served, trusted] = [(); 2].map(|()| Certificate::generate(&["127.0.0.1"]).unwrap());
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url: http::Uri = format!("https://{}", listener.local_addr().unwrap()).parse().unwrap();
        let tls = served.tls_without_client_auth().unwrap().get_inner();
        let handshake =
            move |mut tcp| drop(rustls::ServerConnection::new(tls.clone()).unwrap().complete_io(&mut tcp));
        std::thread::spawn(move || listener.incoming().flatten().for_each(handshake));
        for proxy_url in [None, Some(url.clone())] {
            let mut config = kube::Config::new(url.clone());
            (config.proxy_url, config.root_cert) = (proxy_url, Some(vec![trusted.authority_der().unwrap()]));
            let reply =
                Client::new(&config, Duration::from_secs(30)).unwrap().get_path::<()>("/".into()).await;
            assert!(matches!(reply, Err(ApiError::Unavailable { is_untrusted: true, .. })), "{reply:?}");
        }
    }
}
