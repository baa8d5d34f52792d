//! Single requests, each with a deadline. None is sent again unless the client is told to honour `Retry-After`.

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
use serde_json::Value;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tower::{BoxError, Service, ServiceBuilder, service_fn};

use super::connector::{connector, secure};
use super::kubeconfig::{plugin_advice, with_trimmed_token};
use crate::error::from_transport;
use crate::watch::page;
use crate::writes::into_call;
use crate::{LeaderGuard, describe};

/// The field manager of everything but a Workload's status.
pub const MANAGER: &str = "roadstead";
const JSON: &str = "application/json";
/// The largest reply that is read: a full page of the largest objects that etcd stores.
pub(super) const REPLY_LIMIT: usize = 384 << 20;
/// What a `Retry-After` of 0 is taken for.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Client {
    inner: kube::Client,
    deadline: Duration,
    tokens: Option<watch::Receiver<String>>,
    leader_guard: Option<LeaderGuard>,
    /// For how long in all a request may wait on `Retry-After`.
    patience: Duration,
}

/// Opens a stream to an API server.
pub type Opener = Arc<dyn Fn() -> BoxFuture<'static, std::io::Result<UnixStream>> + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("the kubeconfig cannot be used: {0}")]
pub struct ConnectError(String);

#[expect(deprecated, reason = "ring is what kube uses, and a second provider would double the build")]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// A request, ready to send.
#[derive(Clone)]
pub(super) struct Call {
    pub method: Method,
    pub path: String,
    pub content_type: &'static str,
    pub accept: &'static str,
    pub body: Vec<u8>,
}

impl Call {
    pub fn get(path: String) -> Self {
        Self { method: Method::GET, path, content_type: JSON, accept: JSON, body: Vec::new() }
    }

    pub fn with_body(method: Method, path: String, content_type: &'static str, body: &Value) -> Self {
        Self { method, path, content_type, accept: JSON, body: serde_json::to_vec(body).unwrap_or_default() }
    }

    pub fn post(kind: Kind, namespace: Option<&str>, query: &str, body: &Value) -> Self {
        let path = format!("{}?fieldManager={MANAGER}{query}", kind.collection_path(namespace));
        Self::with_body(Method::POST, path, JSON, body)
    }

    pub fn apply(path: &str, manager: &str, query: &str, body: &Value) -> Self {
        let path = format!("{path}?fieldManager={manager}&force=true{query}");
        Self::with_body(Method::PATCH, path, "application/apply-patch+yaml", body)
    }
}

impl Client {
    pub fn new(config: &kube::Config, deadline: Duration) -> Result<Self, ConnectError> {
        Self::with_connector(config, deadline, connector(config).map_err(|it| ConnectError(describe(&*it)))?)
    }

    /// For an API server that is reached through streams of another's making. TLS still goes end to end.
    pub fn through(config: &kube::Config, deadline: Duration, open: Opener) -> Result<Self, ConnectError> {
        Self::with_connector(config, deadline, service_fn(move |_| open().map_ok(TokioIo::new)))
    }

    /// It sends the latest of these tokens, in place of any of its own.
    pub fn with_tokens(self, tokens: watch::Receiver<String>) -> Self {
        Self { tokens: Some(tokens), ..self }
    }

    /// It sends a write only while this holds.
    pub fn guarded_by(self, mandate: Option<LeaderGuard>) -> Self {
        Self { leader_guard: mandate, ..self }
    }

    /// It waits and sends a request again when the server asks for that. This is for commands, which have no writer.
    pub fn honouring_retry_after(self) -> Self {
        Self { patience: self.deadline, ..self }
    }

    pub fn leader_guard(&self) -> Option<LeaderGuard> {
        self.leader_guard.clone()
    }

    fn with_connector<C, S>(
        config: &kube::Config,
        deadline: Duration,
        connector: C,
    ) -> Result<Self, ConnectError>
    where
        C: Service<Uri, Response = S, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static,
        S: hyper::rt::Read + hyper::rt::Write + Connection + Send + Unpin + 'static,
    {
        let unusable = |error: kube::Error| ConnectError(describe(&error));
        let unauthenticated = |error: kube::Error| ConnectError(describe(&error) + &plugin_advice(config));
        let https = secure(config, connector).map_err(|error| ConnectError(describe(&*error)))?;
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
            deadline,
            tokens: None,
            leader_guard: None,
            patience: Duration::ZERO,
        })
    }

    /// Sends a request, and returns the body of a successful reply before it has all arrived.
    pub(super) async fn open(&self, call: Call) -> Result<Body, ApiError> {
        let mut patience = self.patience;
        while !patience.is_zero() {
            let reply = self.send(call.clone()).await;
            let asked = reply.as_ref().err().and_then(ApiError::retry_after);
            let Some(pause) = asked.map(|it| it.max(SHORTEST_WAIT)).filter(|it| *it <= patience) else {
                return reply;
            };
            tokio::time::sleep(pause).await;
            patience -= pause;
        }
        self.send(call).await
    }

    async fn send(&self, call: Call) -> Result<Body, ApiError> {
        if let Some(mandate) = self.leader_guard.as_ref().filter(|_| call.method != Method::GET) {
            mandate.until_leading().await;
        }
        let bearer = self.tokens.iter().map(|tokens| format!("Bearer {}", *tokens.borrow()));
        let request = bearer
            .fold(Request::builder(), |request, value| request.header(AUTHORIZATION, value))
            .method(call.method)
            .uri(call.path)
            .header(CONTENT_TYPE, call.content_type)
            .header(ACCEPT, call.accept)
            .header(http::header::USER_AGENT, concat!("roadstead/", env!("CARGO_PKG_VERSION")))
            .body(Body::from(call.body))
            .map_err(|error| ApiError::Refused { code: 400, message: error.to_string() })?;
        let reply = self.in_time(self.inner.send(request)).await?;
        let (head, body) = reply.map_err(|error| from_transport(&error))?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let retry_after = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        Err(ApiError::from_reply(head.status.as_u16(), retry_after, &self.read(body).await?))
    }

    pub(super) async fn call(&self, call: Call) -> Result<Bytes, ApiError> {
        self.read(self.open(call).await?).await
    }

    pub(super) async fn call_for<T: DeserializeOwned>(&self, call: Call) -> Result<T, ApiError> {
        serde_json::from_slice(&self.call(call).await?).map_err(ApiError::unreadable)
    }

    async fn read(&self, body: Body) -> Result<Bytes, ApiError> {
        let collected = self.in_time(Limited::new(body, REPLY_LIMIT).collect()).await?;
        Ok(collected.map_err(|error| ApiError::NoAnswer(describe(&*error)))?.to_bytes())
    }

    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T, ApiError> {
        let late = |_| ApiError::NoAnswer(format!("no answer in {} seconds", self.deadline.as_secs()));
        tokio::time::timeout(self.deadline, work).await.map_err(late)
    }

    /// Whether the API server says that it is ready.
    pub async fn is_ready(&self) -> bool {
        self.call(Call::get("/readyz".into())).await.is_ok()
    }

    /// The plurals of the resources that are served in a group's version.
    pub async fn served(&self, api_version: &str) -> Result<Vec<String>, ApiError> {
        match self.call_for::<APIResourceList>(Call::get(format!("/apis/{api_version}"))).await {
            Ok(list) => Ok(list.resources.into_iter().map(|resource| resource.name).collect()),
            Err(error) if error.code() == Some(404) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    pub async fn get(&self, object: &ObjectRef) -> Result<Option<Object>, ApiError> {
        match self.call_for(Call::get(object.kind.path(&object.key))).await {
            Ok(json) => Object::new(json).map(Some).map_err(ApiError::unreadable),
            Err(error) if shows_absence(&error, object.kind) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Gets any path, whose parts the caller has escaped.
    pub async fn fetch<T: DeserializeOwned>(&self, path: String) -> Result<T, ApiError> {
        self.call_for(Call::get(path)).await
    }

    /// The same for a reply that may go on for ever.
    pub async fn stream(&self, path: String) -> Result<Body, ApiError> {
        self.open(Call::get(path)).await
    }

    /// Lists once what a watch of this source would list.
    pub async fn list(&self, source: &Source, mut take: impl FnMut(Object)) -> Result<(), ApiError> {
        let mut next = String::new();
        loop {
            let page = page(source, self, &next).await?;
            page.items.into_iter().flatten().filter_map(|json| Object::new(json).ok()).for_each(&mut take);
            next = page.metadata.next;
            if next.is_empty() {
                return Ok(());
            }
        }
    }

    /// The namespace of its kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.inner.default_namespace()
    }

    /// The names of the first few hundred objects of a kind.
    pub async fn names(&self, kind: Kind, namespace: Option<&str>) -> Result<Vec<String>, ApiError> {
        let page =
            page(&Source { namespace: namespace.map(String::from), ..Source::all(kind) }, self, "").await?;
        let objects = page.items.into_iter().flatten().filter_map(|json| Object::new(json).ok());
        Ok(objects.map(|object| object.meta.key.name().into()).collect())
    }

    /// A JSON merge patch, to the `version` of the object that is given, or else to any.
    pub async fn merge(
        &self,
        object: &ObjectRef,
        version: Option<u64>,
        patch: Value,
    ) -> Result<(), ApiError> {
        self.call(into_call(Action::Merge(patch), object, version)).await.map(drop)
    }

    /// A JSON patch, to its status.
    pub async fn patch_status(&self, object: &ObjectRef, operations: Vec<Value>) -> Result<(), ApiError> {
        self.call(into_call(Action::Patch { subresource: "/status", operations }, object, None))
            .await
            .map(drop)
    }

    /// A JSON patch, to any version of the object.
    pub async fn patch(&self, object: &ObjectRef, operations: Vec<Value>) -> Result<(), ApiError> {
        self.call(into_call(Action::Patch { subresource: "", operations }, object, None)).await.map(drop)
    }

    /// Says whether it was there.
    pub async fn delete(&self, object: &ObjectRef) -> Result<bool, ApiError> {
        let options = serde_json::json!({"propagationPolicy": "Background"});
        match self.call(Call::with_body(Method::DELETE, object.kind.path(&object.key), JSON, &options)).await
        {
            Err(error) if shows_absence(&error, object.kind) => Ok(false),
            reply => reply.map(|_| true),
        }
    }

    /// A new token of a service account, for a TokenRequest with this spec.
    pub async fn token(&self, account: &Key, spec: Value) -> Result<String, ApiError> {
        let path = format!("{}/token", Kind::SERVICE_ACCOUNT.path(account));
        let reply: Value = self
            .call_for(Call::with_body(Method::POST, path, JSON, &serde_json::json!({"spec": spec})))
            .await?;
        reply["status"]["token"]
            .as_str()
            .map(String::from)
            .ok_or_else(|| ApiError::unreadable("it has no token"))
    }

    /// Creates or updates an object, server-side. The manifest needs no `apiVersion` or `kind`.
    pub async fn apply(&self, kind: Kind, manifest: Value) -> Result<(), ApiError> {
        let text = |field: &str| manifest["metadata"][field].as_str();
        let name = text("name").unwrap_or_default();
        let key = text("namespace").map_or_else(|| Key::global(name), |namespace| Key::new(namespace, name));
        self.call(Call::apply(&kind.path(&key), MANAGER, "", &typed(kind, manifest))).await.map(drop)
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
        let manifest = typed(kind, manifest);
        self.call_for(Call::post(kind, manifest["metadata"]["namespace"].as_str(), query, &manifest)).await
    }
}

/// Every API server serves the built-in kinds, so a 404 for the whole path of one comes from something in between.
fn shows_absence(error: &ApiError, kind: Kind) -> bool {
    error.code() == Some(404) && (*error != ApiError::NotServed || !kind.is_built_in())
}

pub(super) fn typed(kind: Kind, mut manifest: Value) -> Value {
    json_patch::merge(&mut manifest, &serde_json::json!({"apiVersion": kind.api_version, "kind": kind.name}));
    manifest
}
