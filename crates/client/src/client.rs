//! A client for single requests, each with a timeout. It retries only if it is told to honour `Retry-After`.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryFutureExt;
use futures::future::BoxFuture;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use http::{Method, Request, Uri};
use http_body_util::{BodyExt, Limited};
use hyper_util::client::legacy::connect::Connection;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::client::{Body, ConfigExt};
use roadstead_model::cluster::{Action, ApiError, Key, Kind, Object, ObjectRef, Source};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::UnixStream;
use tokio::sync::watch;
use tower::{BoxError, Service, ServiceBuilder, service_fn};

use super::connector::{connector, https_connector};
use super::kubeconfig::{exec_plugin_hint, with_trimmed_token};
use crate::error::from_transport;
use crate::request::{FIELD_MANAGER, HttpRequest, JSON, with_type_meta};
use crate::watch::list_page;
use crate::{LeaderGuard, root_cause};

/// The size limit of a response: a full page of the largest objects that etcd stores.
pub(super) const MAX_RESPONSE_SIZE: usize = 384 << 20;
/// The shortest delay before a retry, since a `Retry-After` may be 0.
const MIN_RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Client {
    inner: kube::Client,
    timeout: Duration,
    tokens: Option<watch::Receiver<String>>,
    leader_guard: Option<LeaderGuard>,
    /// The total time that one request may spend waiting on `Retry-After`.
    retry_budget: Duration,
}

/// Opens a byte stream to an API server, such as a connection through a tunnel.
pub type Dialer = Arc<dyn Fn() -> BoxFuture<'static, std::io::Result<UnixStream>> + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("the kubeconfig cannot be used: {0}")]
pub struct ConnectError(String);

#[expect(deprecated, reason = "ring is what kube uses, and a second provider would double the build")]
pub fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

impl Client {
    pub fn new(config: &kube::Config, timeout: Duration) -> Result<Self, ConnectError> {
        let connector = connector(config).map_err(|error| ConnectError(root_cause(&*error)))?;
        Self::with_connector(config, timeout, connector)
    }

    /// Creates a client that opens its connections with `dial`. TLS still runs end to end.
    pub fn with_dialer(config: &kube::Config, timeout: Duration, dial: Dialer) -> Result<Self, ConnectError> {
        Self::with_connector(config, timeout, service_fn(move |_| dial().map_ok(TokioIo::new)))
    }

    /// Authenticates with the latest value of `tokens`, in place of any token in the kubeconfig.
    pub fn with_tokens(self, tokens: watch::Receiver<String>) -> Self {
        Self { tokens: Some(tokens), ..self }
    }

    /// Makes each write wait until this replica is the leader.
    pub fn guarded_by(self, leader_guard: Option<LeaderGuard>) -> Self {
        Self { leader_guard, ..self }
    }

    /// Retries when the server sends `Retry-After`. This is for the CLI: the controller's writer has its own retries.
    pub fn honouring_retry_after(self) -> Self {
        Self { retry_budget: self.timeout, ..self }
    }

    pub fn leader_guard(&self) -> Option<LeaderGuard> {
        self.leader_guard.clone()
    }

    fn with_connector<C, S>(
        config: &kube::Config,
        timeout: Duration,
        connector: C,
    ) -> Result<Self, ConnectError>
    where
        C: Service<Uri, Response = S, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static,
        S: hyper::rt::Read + hyper::rt::Write + Connection + Send + Unpin + 'static,
    {
        let unusable = |error: kube::Error| ConnectError(root_cause(&error));
        let unauthenticated =
            |error: kube::Error| ConnectError(root_cause(&error) + &exec_plugin_hint(config));
        let https = https_connector(config, connector).map_err(|error| ConnectError(root_cause(&*error)))?;
        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(Duration::from_secs(30))
            .build::<_, Body>(https);
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(with_trimmed_token(config).auth_layer().map_err(unauthenticated)?)
            .layer(config.extra_headers_layer().map_err(unusable)?)
            .map_err(BoxError::from)
            .service(http);
        Ok(Self {
            inner: kube::Client::new(service, &config.default_namespace),
            timeout,
            tokens: None,
            leader_guard: None,
            retry_budget: Duration::ZERO,
        })
    }

    /// Sends a request, and returns the body of a successful response as a stream.
    pub(super) async fn request_stream(&self, request: HttpRequest) -> Result<Body, ApiError> {
        let mut budget = self.retry_budget;
        while !budget.is_zero() {
            let response = self.send_once(request.clone()).await;
            let retry_after = response.as_ref().err().and_then(ApiError::retry_after);
            match retry_after.map(|delay| delay.max(MIN_RETRY_DELAY)) {
                Some(delay) if delay <= budget => {
                    tokio::time::sleep(delay).await;
                    budget -= delay;
                }
                _ => return response,
            }
        }
        self.send_once(request).await
    }

    async fn send_once(&self, request: HttpRequest) -> Result<Body, ApiError> {
        if let Some(guard) = self.leader_guard.as_ref().filter(|_| request.method != Method::GET) {
            guard.until_leading().await;
        }
        let mut builder = Request::builder().method(request.method).uri(request.path);
        if let Some(tokens) = &self.tokens {
            builder = builder.header(AUTHORIZATION, format!("Bearer {}", *tokens.borrow()));
        }
        let request = builder
            .header(CONTENT_TYPE, request.content_type)
            .header(ACCEPT, request.accept)
            .header(http::header::USER_AGENT, concat!("roadstead/", env!("CARGO_PKG_VERSION")))
            .body(Body::from(request.body))
            .map_err(|error| ApiError::Refused { code: 400, message: error.to_string() })?;
        let response = self.with_timeout(self.inner.send(request)).await?;
        let (head, body) = response.map_err(|error| from_transport(&error))?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let retry_after = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        Err(ApiError::from_reply(head.status.as_u16(), retry_after, &self.read(body).await?))
    }

    pub(super) async fn request_bytes(&self, request: HttpRequest) -> Result<Bytes, ApiError> {
        self.read(self.request_stream(request).await?).await
    }

    pub(super) async fn request<T: DeserializeOwned>(&self, request: HttpRequest) -> Result<T, ApiError> {
        serde_json::from_slice(&self.request_bytes(request).await?).map_err(ApiError::unreadable)
    }

    async fn write(&self, action: Action, object: &ObjectRef, version: Option<u64>) -> Result<(), ApiError> {
        self.request_bytes(HttpRequest::for_action(action, object, version)).await.map(drop)
    }

    async fn read(&self, body: Body) -> Result<Bytes, ApiError> {
        let collected = self.with_timeout(Limited::new(body, MAX_RESPONSE_SIZE).collect()).await?;
        Ok(collected.map_err(|error| ApiError::NoAnswer(root_cause(&*error)))?.to_bytes())
    }

    async fn with_timeout<T>(&self, work: impl Future<Output = T>) -> Result<T, ApiError> {
        let timed_out = |_| ApiError::NoAnswer(format!("no answer in {} seconds", self.timeout.as_secs()));
        tokio::time::timeout(self.timeout, work).await.map_err(timed_out)
    }

    pub async fn is_ready(&self) -> bool {
        self.request_bytes(HttpRequest::get("/readyz".into())).await.is_ok()
    }

    /// Returns the plural names of the resources that a group version serves, by API discovery.
    pub async fn served_resources(&self, api_version: &str) -> Result<Vec<String>, ApiError> {
        match self.get_path::<APIResourceList>(format!("/apis/{api_version}")).await {
            Ok(list) => Ok(list.resources.into_iter().map(|resource| resource.name).collect()),
            Err(error) if error.code() == Some(404) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    pub async fn get(&self, object: &ObjectRef) -> Result<Option<Object>, ApiError> {
        match self.get_path(object.kind.path(&object.key)).await {
            Ok(json) => Object::new(json).map(Some).map_err(ApiError::unreadable),
            Err(error) if proves_absence(&error, object.kind) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Returns an object as JSON, or `Null` if the object does not exist or cannot be parsed.
    pub async fn get_json(&self, object: &ObjectRef) -> Result<Value, ApiError> {
        Ok(self.get(object).await?.and_then(|found| found.read().ok()).unwrap_or_default())
    }

    /// Gets any path, and parses the response. The caller has to escape the path's segments.
    pub async fn get_path<T: DeserializeOwned>(&self, path: String) -> Result<T, ApiError> {
        self.request(HttpRequest::get(path)).await
    }

    /// Gets any path as a stream, for a response that may never end.
    pub async fn stream(&self, path: String) -> Result<Body, ApiError> {
        self.request_stream(HttpRequest::get(path)).await
    }

    /// Lists the objects of `source` page by page, and calls `visit` with each.
    pub async fn list(&self, source: &Source, mut visit: impl FnMut(Object)) -> Result<(), ApiError> {
        let mut continue_token = String::new();
        loop {
            let page = list_page(source, self, &continue_token).await?;
            page.items.into_iter().flatten().filter_map(|json| Object::new(json).ok()).for_each(&mut visit);
            continue_token = page.metadata.continue_token;
            if continue_token.is_empty() {
                return Ok(());
            }
        }
    }

    /// Returns the namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.inner.default_namespace()
    }

    /// Returns the names of the first few hundred objects of a kind.
    pub async fn list_names(&self, kind: Kind, namespace: Option<&str>) -> Result<Vec<String>, ApiError> {
        let source = Source { namespace: namespace.map(String::from), ..Source::all(kind) };
        let page = list_page(&source, self, "").await?;
        let objects = page.items.into_iter().flatten().filter_map(|json| Object::new(json).ok());
        Ok(objects.map(|object| object.meta.key.name().into()).collect())
    }

    /// Sends a JSON merge patch. With `version`, the patch succeeds only at that `resourceVersion`.
    pub async fn merge(
        &self,
        object: &ObjectRef,
        version: Option<u64>,
        patch: Value,
    ) -> Result<(), ApiError> {
        self.write(Action::Merge(patch), object, version).await
    }

    /// Sends a JSON patch to the `status` subresource, at any `resourceVersion`.
    pub async fn patch_status(&self, object: &ObjectRef, operations: Vec<Value>) -> Result<(), ApiError> {
        self.write(Action::Patch { subresource: "/status", operations }, object, None).await
    }

    /// Sends a JSON patch, at any `resourceVersion`.
    pub async fn patch(&self, object: &ObjectRef, operations: Vec<Value>) -> Result<(), ApiError> {
        self.write(Action::Patch { subresource: "", operations }, object, None).await
    }

    /// Deletes an object, and returns whether it existed.
    pub async fn delete(&self, object: &ObjectRef) -> Result<bool, ApiError> {
        let options = json!({"propagationPolicy": "Background"});
        let request = HttpRequest::with_body(Method::DELETE, object.kind.path(&object.key), JSON, &options);
        match self.request_bytes(request).await {
            Err(error) if proves_absence(&error, object.kind) => Ok(false),
            response => response.map(|_| true),
        }
    }

    /// Creates a token for a service account, by a TokenRequest with this `spec`.
    pub async fn create_token(&self, account: &Key, spec: Value) -> Result<String, ApiError> {
        let path = format!("{}/token", Kind::SERVICE_ACCOUNT.path(account));
        let request = HttpRequest::with_body(Method::POST, path, JSON, &json!({"spec": spec}));
        let response: Value = self.request(request).await?;
        let token = response["status"]["token"].as_str();
        token.map(String::from).ok_or_else(|| ApiError::unreadable("it has no token"))
    }

    /// Creates or updates an object by server-side apply. The manifest needs no `apiVersion` or `kind`.
    pub async fn apply(&self, kind: Kind, manifest: Value) -> Result<(), ApiError> {
        let metadata = |field: &str| manifest["metadata"][field].as_str();
        let name = metadata("name").unwrap_or_default();
        let namespace = metadata("namespace");
        let key = namespace.map_or_else(|| Key::global(name), |namespace| Key::new(namespace, name));
        let body = with_type_meta(kind, manifest);
        self.request_bytes(HttpRequest::apply(&kind.path(&key), FIELD_MANAGER, "", &body)).await.map(drop)
    }

    /// Creates an object, and returns it as stored.
    pub async fn create(&self, kind: Kind, manifest: Value) -> Result<Value, ApiError> {
        self.post(kind, "", manifest).await
    }

    /// Returns an object as it would be stored, without storing it. An unknown field is an error.
    pub async fn dry_run(&self, kind: Kind, manifest: Value) -> Result<Value, ApiError> {
        self.post(kind, "&dryRun=All&fieldValidation=Strict", manifest).await
    }

    async fn post(&self, kind: Kind, query: &str, manifest: Value) -> Result<Value, ApiError> {
        let manifest = with_type_meta(kind, manifest);
        let namespace = manifest["metadata"]["namespace"].as_str();
        self.request(HttpRequest::create(kind, namespace, query, &manifest)).await
    }
}

/// True if `error` proves that an object does not exist. Every API server serves the built-in kinds, so a "not served"
/// 404 for such a kind comes from a proxy in between, and proves nothing.
fn proves_absence(error: &ApiError, kind: Kind) -> bool {
    error.code() == Some(404) && (*error != ApiError::NotServed || !kind.is_built_in())
}
