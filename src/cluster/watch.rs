//! Follows one collection: list, watch, and list again when the watch cannot be resumed.
//!
//! kube's watcher hides three things that the controller depends on: the version that a watch has reached
//! (to know when our own write is visible), the moment that contact is regained, and what a relist dropped.

use std::collections::HashSet;
use std::time::Duration;

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::client::{Call, REPLY_LIMIT};
use super::kind::escape;
use super::{ApiError, Client, Key, Kind, Object, Report, Signal, Sink, describe};

const PAGE_SIZE: usize = 250;
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(8);

/// What to follow.
#[derive(Clone, Debug)]
pub struct Source {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub labels: String,
    pub fields: String,
    /// The server is asked to end each watch after this long, so a longer silence means a dead link.
    pub renewal: Duration,
    /// Whether to list again after any failure, so that what is known is current the moment it is live.
    pub relist: bool,
    /// Whether the link is of use even if the server does not have this kind, or will not list it.
    pub optional: bool,
    /// Whether the link is of use whatever becomes of this watch, even before it has first been answered.
    pub advisory: bool,
    /// Whether objects are sent without their spec and status.
    pub metadata_only: bool,
}

impl Source {
    /// Every object of a kind.
    pub fn all(kind: Kind) -> Self {
        Self {
            kind,
            namespace: None,
            labels: String::new(),
            fields: String::new(),
            renewal: Duration::from_secs(120),
            relist: false,
            optional: false,
            advisory: false,
            metadata_only: false,
        }
    }

    /// What a failure of its watch means for the link.
    pub fn report_of(&self, error: ApiError) -> Report {
        // A CRD can fail alone, as it does when its conversion webhook is down.
        let is_dispensable = self.optional && (error.is_denial() || self.kind.definition().is_some());
        if self.advisory || is_dispensable { Report::Unserved(error) } else { Report::Lost(error) }
    }

    pub(super) async fn page(&self, client: &Client, next: &str) -> Result<Page, ApiError> {
        client
            .call_for(self.call(&format!("limit={PAGE_SIZE}&continue={}", escape(next)), METADATA_LIST))
            .await
    }

    /// `partial` is the type of the reply if only metadata is wanted.
    fn call(&self, query: &str, partial: &'static str) -> Call {
        let call = Call::get(self.path(query));
        if self.metadata_only { Call { accept: partial, ..call } } else { call }
    }

    fn path(&self, query: &str) -> String {
        let collection = self.kind.collection_path(self.namespace.as_deref());
        format!(
            "{collection}?labelSelector={}&fieldSelector={}&{query}",
            escape(&self.labels),
            escape(&self.fields)
        )
    }
}

#[derive(Debug)]
pub enum Change {
    Put(Box<Object>),
    Gone(Key),
}

impl Change {
    pub fn key(&self) -> &Key {
        match self {
            Self::Put(object) => &object.meta.key,
            Self::Gone(key) => key,
        }
    }

    pub fn into_object(self) -> Option<Object> {
        match self {
            Self::Put(object) => Some(*object),
            Self::Gone(_) => None,
        }
    }
}

pub(super) struct Watch {
    /// Tells it from an earlier watch of the same kind.
    id: u64,
    client: Client,
    source: Source,
    sink: Sink,
    known: HashSet<Key>,
    /// Where to resume, if there is no need to list.
    version: Option<u64>,
    live: bool,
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
        Self { id, client, source, sink, known: HashSet::new(), version: None, live: false }
    }

    /// Runs until its task is dropped.
    pub async fn run(mut self) {
        let mut pause = FIRST_RETRY;
        loop {
            let started = Instant::now();
            match self.follow().await {
                Ok(()) => {}
                Err(error) if error.code() == Some(410) => self.version = None,
                Err(error) => {
                    pause = if self.live { FIRST_RETRY } else { (2 * pause).min(LONGEST_RETRY) };
                    self.live = false;
                    self.version = self.version.filter(|_| !self.source.relist);
                    self.report_failure(error).await;
                    sleep(pause).await;
                }
            }
            sleep_until(started + FIRST_RETRY).await;
        }
    }

    async fn report_failure(&mut self, error: ApiError) {
        let (is_denied, is_undefined) = (error.is_denial(), error.code() == Some(404));
        let report = self.source.report_of(error);
        let is_unserved = matches!(report, Report::Unserved(_));
        self.version = self.version.filter(|_| !(is_unserved && is_denied));
        self.send(report).await;
        if is_unserved && is_undefined {
            for key in self.known.clone() {
                self.report(Change::Gone(key), None).await;
            }
        }
    }

    async fn follow(&mut self) -> Result<(), ApiError> {
        let version = match self.version {
            Some(version) => version,
            None => self.list().await?,
        };
        let seconds = self.source.renewal.as_secs();
        let query =
            format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={version}");
        let mut body = self.client.open(self.source.call(&query, METADATA)).await?;
        self.live = true;
        self.send(Report::Live(version)).await;

        let patience = self.source.renewal + Duration::from_secs(5);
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
        Ok(())
    }

    async fn take_line(&mut self, line: &[u8]) -> Result<(), ApiError> {
        let Line { verb, object } = serde_json::from_slice(line).map_err(ApiError::unreadable)?;
        if verb == "ERROR" {
            let status: serde_json::Value = serde_json::from_str(object.get()).unwrap_or_default();
            let code = status["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(500);
            self.version = None;
            return Err(ApiError::from_status(code, object.get().as_bytes()));
        }
        let Some(object) = self.open_envelope(object) else { return Ok(()) };
        let version = object.meta.version;
        self.version = Some(version);
        match verb.as_str() {
            "BOOKMARK" => {}
            "DELETED" => self.report(Change::Gone(object.meta.key), Some(version)).await,
            _ => self.report(Change::Put(Box::new(object)), Some(version)).await,
        }
        Ok(())
    }

    async fn list(&mut self) -> Result<u64, ApiError> {
        let mut unseen = self.known.clone();
        let mut next = String::new();
        let version = loop {
            let page = self.source.page(&self.client, &next).await?;
            for json in page.items.unwrap_or_default() {
                if let Some(object) = self.open_envelope(json) {
                    unseen.remove(&object.meta.key);
                    self.report(Change::Put(Box::new(object)), None).await;
                }
            }
            next = page.metadata.next;
            if next.is_empty() {
                break page.metadata.resource_version.parse().map_err(ApiError::unreadable)?;
            }
        };
        for key in unseen {
            self.report(Change::Gone(key), None).await;
        }
        self.version = Some(version);
        Ok(version)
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

    async fn report(&mut self, change: Change, reached: Option<u64>) {
        match &change {
            Change::Put(object) => self.known.insert(object.meta.key.clone()),
            Change::Gone(key) => self.known.remove(key),
        };
        self.send(Report::Changed { change, reached }).await;
    }

    async fn send(&self, report: Report) {
        self.sink.send(Signal::Watched { kind: self.source.kind, id: self.id, report }).await;
    }
}
