//! Waits for something to happen, takes in everything that has, and then makes one pass.
//!
//! All state is on this one task, so nothing is locked, and a pass sees one consistent picture. Under load,
//! passes simply cover more events each.

use std::convert::Infallible;
use std::sync::Arc;

use jiff::Timestamp;
use prometheus::Registry;
use roadstead_api::config::Configuration;
use roadstead_api::keys;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::parts::Parts;
use crate::admission::{Admission, Routes};
use crate::cluster::{Agenda, Client, Health, Kind, Link, News, Signal, Sink, WriteCounter};
use crate::fleet::{Fleet, WorkerSignal};
use crate::jobs::{Jobs, Scope, Turnover};

/// How many signals may wait in each channel, and so how many one pass takes in.
const BATCH: usize = 256;

pub struct EventLoop<'a> {
    config: &'a Configuration,
    link: Link,
    parts: Parts,
    agenda: Agenda,
    /// Whether a LocalQueue named `default` has changed since the scope was worked out.
    defaults_changed: bool,
    in_touch: bool,
    from_home: mpsc::Receiver<Signal>,
    from_workers: mpsc::Receiver<WorkerSignal>,
}

impl<'a> EventLoop<'a> {
    pub fn new(
        config: &'a Configuration,
        client: Client,
        home: String,
        routes: Routes,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let counter = WriteCounter::register(registry)?;
        let ((to_home, from_home), (to_workers, from_workers)) = (mpsc::channel(BATCH), mpsc::channel(BATCH));
        let sources = Admission::sources().chain(Jobs::sources()).chain(Fleet::sources(config));
        let parts = Parts {
            admission: Admission::new(config, routes, registry)?,
            jobs: Jobs::new(config),
            fleet: Fleet::new(config, home, to_workers, counter.clone()),
        };
        let link = Link::open(client, sources, Sink::new(to_home, |signal| signal), counter);
        let (agenda, defaults_changed, in_touch) = Default::default();
        Ok(Self { config, link, parts, agenda, defaults_changed, in_touch, from_home, from_workers })
    }

    /// Announces the first scope once everything is loaded, and any later one as it comes about.
    pub async fn run(mut self, scopes: watch::Sender<Option<Arc<Scope>>>) -> Infallible {
        let mut scope = None;
        // Nothing is decided before every existing admission is counted.
        while *self.link.health() != Health::Live {
            self.take_in(None).await;
            scope = self.follow_scope().or(scope);
        }
        loop {
            self.parts.pass(&mut self.agenda, &mut self.link.writer, Timestamp::now());
            if let Some(scope) = scope {
                scopes.send_replace(Some(Arc::new(scope)));
            }
            self.take_in(self.wake_at()).await;
            scope = self.follow_scope();
        }
    }

    /// Watches the kinds of job that there are now. Returns the scope if it may have changed.
    fn follow_scope(&mut self) -> Option<Scope> {
        let turnover = self.parts.jobs.refresh_kinds(&mut self.agenda);
        (std::mem::take(&mut self.defaults_changed) || turnover.is_some()).then_some(())?;
        let scope = Scope::new(self.config, &self.parts.jobs.catalog, self.parts.admission.declared());
        let Turnover { dropped, added } = turnover.unwrap_or_default();
        dropped.into_iter().for_each(|kind| self.link.unfollow(kind));
        added.into_iter().for_each(|kind| self.link.follow(scope.source(kind.kind())));
        Some(scope)
    }

    fn wake_at(&self) -> Option<Instant> {
        let engine = self.parts.admission.wake_at().map(Agenda::on_timer);
        [self.agenda.wake_at(), self.link.writer.wake_at(), self.parts.fleet.wake_at(), engine]
            .into_iter()
            .flatten()
            .min()
    }

    async fn take_in(&mut self, until: Option<Instant>) {
        let (mut from_home, mut from_workers) = (Vec::new(), Vec::new());
        tokio::select! {
            1.. = self.from_home.recv_many(&mut from_home, BATCH) => {}
            1.. = self.from_workers.recv_many(&mut from_workers, BATCH) => {}
            () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => {}
            else => std::future::pending().await,
        }
        for signal in from_workers {
            self.parts.fleet.receive(signal, &self.parts.jobs, &mut self.agenda);
        }
        for signal in from_home {
            if let Some(news) = self.link.receive(signal) {
                self.hear(news);
            }
        }
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Changed(kind, change) => {
                self.defaults_changed |=
                    kind == Kind::LOCAL_QUEUE && change.key().name() == keys::DEFAULT_QUEUE;
                return self.parts.observe(kind, change, &mut self.agenda);
            }
            News::Failed(failure) => {
                return self.parts.write_failed(&failure, &mut self.link.writer, Timestamp::now());
            }
            News::Health(Health::Down(problem)) => {
                self.in_touch = false;
                tracing::warn!(problem, "lost touch with the API server");
            }
            News::Health(Health::Live) if !self.in_touch => {
                self.in_touch = true;
                tracing::info!("in touch with the API server");
            }
            News::Health(_) | News::Access => {}
        }
        self.parts.set_access(self.link.access(), &mut self.agenda);
    }
}
