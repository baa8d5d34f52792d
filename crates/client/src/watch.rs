//! Lists and watches one collection, like client-go's reflector, and relists when the watch cannot be resumed.
//!
//! kube's watcher hides three things that the controller depends on: the version that a watch has reached (which shows
//! when the controller's own write is visible), the moment of reconnection, and the objects that a relist dropped.

use std::time::Duration;

use http_body_util::BodyExt;
use roadstead_engine::Backoff;
use roadstead_model::cluster::{ApiError, Change, IoEvent, Object, Reflector, Source, WatchEvent, escape};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::client::MAX_RESPONSE_SIZE;
use crate::request::HttpRequest;
use crate::{Client, Sink, retry_delay, root_cause};

const PAGE_SIZE: usize = 250;
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const FIRST_RETRY: Duration = Duration::from_millis(250);
/// The backoff between attempts to reach a server.
pub const RECONNECT_BACKOFF: Backoff = Backoff::new(FIRST_RETRY, Duration::from_secs(6));
/// How long a watch may outlast its `timeoutSeconds`.
const TIMEOUT_SLACK: Duration = Duration::from_secs(5);

/// Returns the highest `resourceVersion` among the objects of a source, and retries until it has an answer. A denial
/// counts as an empty list.
pub(super) async fn newest_version(source: Source, client: &Client) -> u64 {
    let source = Source { metadata_only: true, ..source };
    let mut failures = 0;
    loop {
        let mut newest = 0;
        match client.list(&source, |object| newest = newest.max(object.meta.version)).await {
            Err(error) if !(source.optional && error.is_denial()) => {
                failures += 1;
                sleep(retry_delay(&error, RECONNECT_BACKOFF, failures)).await;
            }
            _ => return newest,
        }
    }
}

pub(super) async fn list_page(source: &Source, client: &Client, token: &str) -> Result<Page, ApiError> {
    let query = format!("limit={PAGE_SIZE}&continue={}", escape(token));
    client.request(collection_request(source, &query, METADATA_LIST)).await
}

/// Returns a GET of the source's collection. It accepts the media type `partial` if the source wants only metadata.
fn collection_request(source: &Source, query: &str, partial: &'static str) -> HttpRequest {
    let collection = source.kind.collection_path(source.namespace.as_deref());
    let (labels, fields) = (escape(&source.labels), escape(&source.fields));
    let path = format!("{collection}?labelSelector={labels}&fieldSelector={fields}&{query}");
    let request = HttpRequest::get(path);
    if source.metadata_only { HttpRequest { accept: partial, ..request } } else { request }
}

pub(super) struct Watch {
    /// Distinguishes this watch from an earlier watch of the same kind.
    id: u64,
    client: Client,
    source: Source,
    sink: Sink,
    reflector: Reflector,
    /// The number of failures since the watch last opened.
    failures: u32,
}

#[derive(Deserialize)]
pub(super) struct Page {
    pub metadata: ListMeta,
    pub items: Option<Vec<Box<RawValue>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListMeta {
    resource_version: String,
    #[serde(default, rename = "continue")]
    pub continue_token: String,
}

#[derive(Deserialize)]
struct RawEvent {
    #[serde(rename = "type")]
    event_type: String,
    object: Box<RawValue>,
}

impl Watch {
    pub fn new(id: u64, client: Client, source: Source, sink: Sink) -> Self {
        Self { id, client, source, sink, reflector: Reflector::default(), failures: 0 }
    }

    /// Runs until its task is dropped.
    pub async fn run(mut self) {
        loop {
            let started = Instant::now();
            if let Err(error) = self.list_and_watch().await {
                self.reflector.interrupt();
                // 410 Gone only says that the version is too old to resume from, and is not a failure.
                if error.code() != Some(410) {
                    self.failures = self.failures.saturating_add(1);
                    let delay = retry_delay(&error, RECONNECT_BACKOFF, self.failures);
                    self.send(self.source.event_for_error(error)).await;
                    sleep(delay).await;
                }
            }
            sleep_until(started + FIRST_RETRY).await;
        }
    }

    async fn list_and_watch(&mut self) -> Result<(), ApiError> {
        let version = match self.reflector.resume_from() {
            Some(version) => version,
            None => self.list().await?,
        };
        let seconds = self.source.timeout.as_secs();
        let query =
            format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={version}");
        let mut body = self.client.request_stream(collection_request(&self.source, &query, METADATA)).await?;
        self.failures = 0;
        self.send(WatchEvent::Live(version)).await;

        let opened = Instant::now();
        let limit = self.source.timeout + TIMEOUT_SLACK;
        let silent = |_| ApiError::NoAnswer(format!("the watch was silent for {} seconds", limit.as_secs()));
        let mut line = Vec::new();
        while let Some(frame) = timeout(limit, body.frame()).await.map_err(silent)? {
            let frame = frame.map_err(|error| ApiError::NoAnswer(root_cause(&error)))?;
            let data = frame.into_data().unwrap_or_default();
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if line.ends_with(b"\n") {
                    self.handle_line(&std::mem::take(&mut line)).await?;
                } else if line.len() > MAX_RESPONSE_SIZE / PAGE_SIZE * 8 {
                    return Err(ApiError::unreadable("an event is larger than any object can be"));
                }
            }
        }
        // If this process was frozen, anything may have happened to the store since the watch ended.
        if opened.elapsed() > limit {
            self.reflector.interrupt();
        }
        Ok(())
    }

    async fn handle_line(&mut self, line: &[u8]) -> Result<(), ApiError> {
        let RawEvent { event_type, object } = serde_json::from_slice(line).map_err(ApiError::unreadable)?;
        if event_type == "ERROR" {
            let status: serde_json::Value = serde_json::from_str(object.get()).unwrap_or_default();
            let code = status["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(500);
            return Err(ApiError::from_reply(code, None, object.get().as_bytes()));
        }
        let Some(object) = self.parse_object(object) else { return Ok(()) };
        let version = object.meta.version;
        let change = match event_type.as_str() {
            "BOOKMARK" => {
                self.reflector.take_bookmark(version);
                return Ok(());
            }
            "DELETED" => Change::Deleted(object.meta.key),
            _ => Change::Applied(object.into()),
        };
        let event = self.reflector.take_event(change, version);
        self.send(event).await;
        Ok(())
    }

    async fn list(&mut self) -> Result<u64, ApiError> {
        self.reflector.begin_list();
        let mut continue_token = String::new();
        loop {
            let Page { metadata, items } = list_page(&self.source, &self.client, &continue_token).await?;
            let version = metadata.resource_version.parse().map_err(ApiError::unreadable)?;
            let objects = items.into_iter().flatten().filter_map(|json| self.parse_object(json)).collect();
            let mut events = self.reflector.take_page(version, objects);
            continue_token = metadata.continue_token;
            if continue_token.is_empty() {
                events.extend(self.reflector.end_list());
            }
            for event in events {
                self.send(event).await;
            }
            if continue_token.is_empty() {
                return Ok(version);
            }
        }
    }

    /// Parses an object's metadata. An unreadable object is skipped, so that it does not block the others.
    fn parse_object(&self, json: Box<RawValue>) -> Option<Object> {
        let kind = self.source.kind;
        let log = |error: &_| tracing::warn!(%kind, %error, "skipped an object with unreadable metadata");
        Object::new(json).inspect_err(log).ok()
    }

    async fn send(&self, event: WatchEvent) {
        self.sink.send(IoEvent::Watched { kind: self.source.kind, id: self.id, event }).await;
    }
}
