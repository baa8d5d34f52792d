//! Waits for something to happen, takes in everything that has, and then makes one pass.
//!
//! All state is on this one task, so nothing is locked, and a pass sees one consistent picture. Under load,
//! passes simply cover more events each.

use std::convert::Infallible;

use jiff::Timestamp;
use prometheus::Registry;
use roadstead_api::config::Configuration;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::parts::Parts;
use crate::admission::{Admission, Routes};
use crate::cluster::{Agenda, Client, Health, Link, News, Signal, Sink, WriteCounter};
use crate::fleet::{Fleet, WorkerSignal};
use crate::jobs::Jobs;

/// How many signals may wait in each channel, and so how many one pass takes in.
const BATCH: usize = 256;

pub struct EventLoop {
    link: Link,
    parts: Parts,
    agenda: Agenda,
    from_home: mpsc::Receiver<Signal>,
    from_workers: mpsc::Receiver<WorkerSignal>,
}

impl EventLoop {
    pub fn new(
        config: &Configuration,
        client: Client,
        home: String,
        routes: Routes,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let counter = WriteCounter::register(registry)?;
        let ((to_home, from_home), (to_workers, from_workers)) = (mpsc::channel(BATCH), mpsc::channel(BATCH));
        let sources = Admission::sources().chain(Jobs::sources(config)).chain(Fleet::sources(config));
        let parts = Parts {
            admission: Admission::new(config, routes, registry)?,
            jobs: Jobs::new(config),
            fleet: Fleet::new(config, home, to_workers, counter.clone()),
        };
        let link = Link::open(client, sources, Sink::new(to_home, |signal| signal), counter);
        Ok(Self { link, parts, agenda: Agenda::default(), from_home, from_workers })
    }

    pub async fn run(mut self, loaded: watch::Sender<bool>) -> Infallible {
        // Nothing is decided before every existing admission is counted.
        while *self.link.health() != Health::Live {
            self.take_in(None).await;
        }
        loop {
            self.parts.pass(&mut self.agenda, &mut self.link.writer, Timestamp::now());
            loaded.send_if_modified(|loaded| !std::mem::replace(loaded, true));
            self.take_in(self.wake_at()).await;
        }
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
            match self.link.receive(signal) {
                Some(News::Changed(kind, change)) => self.parts.observe(kind, change, &mut self.agenda),
                Some(News::Failed(failure)) => {
                    self.parts.write_failed(&failure, &mut self.link.writer, Timestamp::now())
                }
                Some(News::Health(Health::Down(problem))) => {
                    tracing::warn!(problem, "lost touch with the API server")
                }
                Some(News::Health(Health::Live)) => tracing::info!("in touch with the API server"),
                Some(News::Health(Health::Connecting)) | None => {}
            }
        }
    }
}
