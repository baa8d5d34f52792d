//! Watches every cluster of a sandbox, and tells what happens in them.

use std::time::Duration;

use anyhow::bail;
use roadstead_client::{Driver, Sink, WriteMetrics};
use roadstead_model::cluster::{Change, Connection, IoEvent, Kind, Notification, Now, Source};
use roadstead_sandbox::{MANAGER, Plane, Sandbox};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::story::Story;
use crate::cli::say;

/// Many times what any scene takes.
const PATIENCE: Duration = Duration::from_secs(180);

pub struct Stage {
    pub story: Story,
    /// Each with the name of its cluster.
    links: Vec<(String, Connection, Driver)>,
    signals: mpsc::Receiver<(usize, Instant, IoEvent)>,
    start: Instant,
}

impl Stage {
    pub fn open(sandbox: &Sandbox) -> anyhow::Result<Self> {
        let (sender, signals) = mpsc::channel(4096);
        let counter = WriteMetrics::register(&prometheus::Registry::new())?;
        let open = |(index, plane): (usize, &Plane)| {
            let sink = Sink::new(sender.clone(), move |signal| (index, Instant::now(), signal));
            let mut link =
                Connection::open([Kind::JOB, Kind::WORKLOAD, Kind::POD].map(Source::all), Now::read());
            let mut wire = Driver::new(plane.client.clone(), sink, counter.clone());
            wire.execute(link.take_commands());
            (plane.name.clone(), link, wire)
        };
        let links = sandbox.planes.iter().enumerate().map(open).collect();
        Ok(Self { story: Story::default(), links, signals, start: Instant::now() })
    }

    /// The `goal` is for the error, if it is not `reached` in time.
    pub async fn follow_until(&mut self, goal: &str, reached: impl Fn(&Story) -> bool) -> anyhow::Result<()> {
        say("")?;
        let deadline = Instant::now() + PATIENCE;
        while !reached(&self.story) {
            let Ok(Some((index, at, signal))) = tokio::time::timeout_at(deadline, self.signals.recv()).await
            else {
                bail!("{} seconds passed before {goal}", PATIENCE.as_secs());
            };
            let (cluster, link, _) = &mut self.links[index];
            let Some(Notification::Changed(kind, change)) = link.receive(signal, Now::read()) else {
                continue;
            };
            let line = match change {
                Change::Put(object) => self.story.observe(cluster, cluster == MANAGER, kind, *object),
                Change::Gone(key) => self.story.forget(cluster, kind, &key),
            };
            if let Some((job, news)) = line {
                say(format!("{:5.1}s  {cluster:9} {job:11} {news}", (at - self.start).as_secs_f64()))?;
            }
        }
        Ok(())
    }
}
