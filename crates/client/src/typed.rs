//! kube's typed [`Api`] on top of our [`Client`], for the commands.
//!
//! The commands use it to read the fields of Kubernetes' own kinds. They use `Client` itself for custom kinds, and where
//! one piece of code handles objects of any kind, as `join` does when it applies and prunes.
//!
//! Every request goes through `Client`, so it has the same deadline, `Retry-After` handling and error classes as any
//! other request. Replies are read whole, so an `Api` from here cannot watch.

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Request, Response};
use kube::client::Body;
use kube::core::NamespaceResourceScope;
use kube::{Api, Resource};
use roadstead_model::cluster::ApiError;

use crate::request::HttpRequest;
use crate::{Client, root_cause};

/// The media types other than plain JSON that `Api` sends or accepts.
const MEDIA_TYPES: [&str; 6] = [
    "application/apply-patch+yaml",
    "application/json-patch+json",
    "application/merge-patch+json",
    "application/strategic-merge-patch+json",
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
];

impl Client {
    /// Returns the `Api` of a cluster-scoped kind.
    pub fn api<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.as_kube())
    }

    /// Returns the `Api` of a kind in one namespace.
    pub fn api_in<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.as_kube(), namespace)
    }

    fn as_kube(&self) -> kube::Client {
        let client = self.clone();
        let service = tower::service_fn(move |request| client.clone().forward(request));
        kube::Client::new(service, self.default_namespace())
    }

    async fn forward(self, request: Request<Body>) -> Result<Response<Body>, ApiError> {
        let (head, body) = request.into_parts();
        let media_type = |header| {
            let given = head.headers.get(header)?;
            MEDIA_TYPES.into_iter().find(|known| given == known)
        };
        let mut call = HttpRequest::get(head.uri.to_string());
        call.content_type = media_type(CONTENT_TYPE).unwrap_or(call.content_type);
        call.accept = media_type(ACCEPT).unwrap_or(call.accept);
        call.method = head.method;
        call.body = body.collect_bytes().await.map_err(from_kube)?.into();
        Ok(Response::new(self.request_bytes(call).await?.into()))
    }
}

/// Converts the result of `Api::get`, with `None` for an object that the API server says does not exist.
///
/// A 404 for the whole path stays an error, since a gateway that has lost its route sends the same.
pub fn optional<K>(reply: kube::Result<K>) -> Result<Option<K>, ApiError> {
    match reply.map_err(from_kube) {
        Err(ApiError::Refused { code: 404, .. }) => Ok(None),
        reply => reply.map(Some),
    }
}

/// Recovers the `ApiError` that `Client` returned to kube.
fn from_kube(error: kube::Error) -> ApiError {
    match error {
        kube::Error::Service(cause) => {
            cause.downcast_ref().cloned().unwrap_or_else(|| ApiError::NoAnswer(root_cause(&*cause)))
        }
        kube::Error::BuildRequest(cause) => ApiError::Refused { code: 400, message: cause.to_string() },
        other => ApiError::unreadable(root_cause(&other)),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Read, Write};
    use std::net::TcpListener;
    use std::sync::mpsc::{Receiver, channel};
    use std::time::Duration;

    use k8s_openapi::api::core::v1::Secret;
    use kube::api::{Patch, PatchParams};
    use serde_json::json;

    use super::*;

    const SECRET: &str =
        r#"{"apiVersion": "v1", "kind": "Secret", "metadata": {}, "data": {"token": "YWJj"}}"#;

    /// Returns an `Api` whose server sends these replies in order, and the text of each request that the server gets.
    fn serve(replies: &'static [(&str, &str)]) -> (Api<Secret>, Receiver<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        let (sender, requests) = channel();
        std::thread::spawn(move || {
            for (status, body) in replies {
                let mut stream = BufReader::new(listener.accept().unwrap().0);
                let mut request = String::new();
                while stream.read_line(&mut request).unwrap() > 2 {}
                let length =
                    request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                (&mut stream).take(length.unwrap_or(0)).read_to_string(&mut request).unwrap();
                drop(sender.send(request));
                write!(stream.get_mut(), "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{body}").unwrap();
            }
        });
        let client = Client::new(&config, Duration::from_secs(30)).unwrap().honouring_retry_after();
        (client.api_in("team"), requests)
    }

    #[tokio::test]
    async fn a_typed_get_waits_for_retry_after() {
        let (api, requests) = serve(&[("429 Busy\r\nretry-after: 1", ""), ("200 OK", SECRET)]);
        let secret = optional(api.get("a").await).unwrap().unwrap();
        assert_eq!(secret.data.unwrap()["token"].0, b"abc");
        assert!(requests.recv().unwrap().starts_with("GET /api/v1/namespaces/team/secrets/a "));
    }

    #[tokio::test]
    async fn only_the_api_servers_404_shows_absence() {
        let (api, _requests) = serve(&[
            ("404 Not Found", r#"{"kind": "Status", "message": "secrets \"a\" not found"}"#),
            ("404 Not Found", "no route"),
            ("403 Forbidden", r#"{"kind": "Status", "message": "no"}"#),
        ]);
        assert_eq!(optional(api.get("a").await), Ok(None));
        assert_eq!(optional(api.get("a").await), Err(ApiError::NotServed));
        assert_eq!(optional(api.get("a").await), Err(ApiError::Refused { code: 403, message: "no".into() }));
    }

    #[tokio::test]
    async fn a_patch_keeps_its_method_media_type_and_body() {
        let (api, requests) = serve(&[("200 OK", SECRET)]);
        api.patch("a", &PatchParams::default(), &Patch::Merge(json!({"data": null}))).await.unwrap();
        let request = requests.recv().unwrap();
        assert!(request.starts_with("PATCH ") && request.ends_with(r#"{"data":null}"#), "{request}");
        assert!(request.contains("content-type: application/merge-patch+json"), "{request}");
    }
}
