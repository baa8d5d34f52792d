//! Follows one collection: list, watch, and list again when the watch cannot be resumed.
//!
//! kube's watcher hides three things that the controller depends on: the version that a watch has reached
//! (to know when our own write is visible), the moment that contact is regained, and what a relist dropped.

use std::time::Duration;

use http_body_util::BodyExt;
use roadstead_engine::Backoff;
use roadstead_model::cluster::{ApiError, Change, IoEvent, Object, Reflector, Source, WatchEvent, escape};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::client::{Call, REPLY_LIMIT};
use crate::{Client, Sink, describe, retry_delay};

const PAGE_SIZE: usize = 250;
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const FIRST_RETRY: Duration = Duration::from_millis(250);
/// The pauses between tries to reach a server.
pub const RECONNECTION: Backoff = Backoff::new(FIRST_RETRY, Duration::from_secs(6));
/// How much longer than it was asked to a watch may last.
const OVERTIME: Duration = Duration::from_secs(5);

/// Returns the highest `resourceVersion` among the objects of a source, and retries until it has an answer. A denial
/// counts as an empty list.
pub(super) async fn newest_version(source: Source, client: &Client) -> u64 {
    let (source, mut failures) = (Source { metadata_only: true, ..source }, 0);
    loop {
        let mut newest = 0;
        match client.list(&source, |object| newest = newest.max(object.meta.version)).await {
            Err(error) if !(source.optional && error.is_denial()) => {
                failures += 1;
                sleep(retry_delay(&error, RECONNECTION, failures)).await;
            }
            _ => return newest,
        }
    }
}

pub(super) async fn page(source: &Source, client: &Client, next: &str) -> Result<Page, ApiError> {
    let query = format!("limit={PAGE_SIZE}&continue={}", escape(next));
    client.call_for(call(source, &query, METADATA_LIST)).await
}

/// `partial` is the media type to accept if the source wants only metadata.
fn call(source: &Source, query: &str, partial: &'static str) -> Call {
    let collection = source.kind.collection_path(source.namespace.as_deref());
    let (labels, fields) = (escape(&source.labels), escape(&source.fields));
    let call = Call::get(format!("{collection}?labelSelector={labels}&fieldSelector={fields}&{query}"));
    if source.metadata_only { Call { accept: partial, ..call } } else { call }
}

pub(super) struct Watch {
    /// Tells it from an earlier watch of the same kind.
    id: u64,
    client: Client,
    source: Source,
    sink: Sink,
    reflector: Reflector,
    /// Those since the watch last opened.
    failures: u32,
}

#[derive(Deserialize)]
pub(super) struct Page {
    pub metadata: PageMeta,
    pub items: Option<Vec<Box<RawValue>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PageMeta {
    resource_version: String,
    #[serde(default, rename = "continue")]
    pub next: String,
}

#[derive(Deserialize)]
struct Line {
    #[serde(rename = "type")]
    verb: String,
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
            if let Err(error) = self.follow().await {
                self.reflector.interrupt();
                if error.code() != Some(410) {
                    self.failures = self.failures.saturating_add(1);
                    let pause = retry_delay(&error, RECONNECTION, self.failures);
                    self.send(self.source.event_for_error(error)).await;
                    sleep(pause).await;
                }
            }
            sleep_until(started + FIRST_RETRY).await;
        }
    }

    async fn follow(&mut self) -> Result<(), ApiError> {
        let version = match self.reflector.resume_from() {
            Some(version) => version,
            None => self.list().await?,
        };
        let seconds = self.source.renewal.as_secs();
        let query =
            format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={version}");
        let mut body = self.client.open(call(&self.source, &query, METADATA)).await?;
        self.failures = 0;
        self.send(WatchEvent::Live(version)).await;

        let (opened, patience) = (Instant::now(), self.source.renewal + OVERTIME);
        let silent =
            |_| ApiError::NoAnswer(format!("the watch was silent for {} seconds", patience.as_secs()));
        let mut line = Vec::new();
        while let Some(frame) = timeout(patience, body.frame()).await.map_err(silent)? {
            let data =
                frame.map_err(|error| ApiError::NoAnswer(describe(&error)))?.into_data().unwrap_or_default();
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if line.ends_with(b"\n") {
                    self.take_line(&std::mem::take(&mut line)).await?;
                } else if line.len() > REPLY_LIMIT / PAGE_SIZE * 8 {
                    return Err(ApiError::unreadable("an event is larger than any object can be"));
                }
            }
        }
        // This process was frozen, and anything may have happened to the store since the watch ended.
        if opened.elapsed() > patience {
            self.reflector.interrupt();
        }
        Ok(())
    }

    async fn take_line(&mut self, line: &[u8]) -> Result<(), ApiError> {
        let Line { verb, object } = serde_json::from_slice(line).map_err(ApiError::unreadable)?;
        if verb == "ERROR" {
            let status: serde_json::Value = serde_json::from_str(object.get()).unwrap_or_default();
            let code = status["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(500);
            return Err(ApiError::from_reply(code, None, object.get().as_bytes()));
        }
        let Some(object) = self.open_envelope(object) else { return Ok(()) };
        let version = object.meta.version;
        let change = match verb.as_str() {
            "BOOKMARK" => {
                self.reflector.take_bookmark(version);
                return Ok(());
            }
            "DELETED" => Change::Gone(object.meta.key),
            _ => Change::Put(object.into()),
        };
        let report = self.reflector.take_event(change, version);
        self.send(report).await;
        Ok(())
    }

    async fn list(&mut self) -> Result<u64, ApiError> {
        self.reflector.begin_list();
        let mut next = String::new();
        loop {
            let Page { metadata, items } = page(&self.source, &self.client, &next).await?;
            let version = metadata.resource_version.parse().map_err(ApiError::unreadable)?;
            let objects = items.into_iter().flatten().filter_map(|json| self.open_envelope(json)).collect();
            let mut reports = self.reflector.take_page(version, objects);
            next = metadata.next;
            if next.is_empty() {
                reports.extend(self.reflector.end_list());
            }
            for report in reports {
                self.send(report).await;
            }
            if next.is_empty() {
                return Ok(version);
            }
        }
    }

    /// One object that cannot be read must not hold up the rest.
    fn open_envelope(&self, json: Box<RawValue>) -> Option<Object> {
        let skip = |error: &_| {
            tracing::warn!(
                kind = %self.source.kind,
                %error,
                "skipped an object with unreadable metadata"
            )
        };
        Object::new(json).inspect_err(skip).ok()
    }

    async fn send(&self, report: WatchEvent) {
        self.sink.send(IoEvent::Watched { kind: self.source.kind, id: self.id, event: report }).await;
    }
}
