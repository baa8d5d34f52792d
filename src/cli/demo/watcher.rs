//! Watches every cluster of a sandbox, and prints a line when something happens to a job.

use std::time::Duration;

use anyhow::{Result, bail};
use roadstead_client::{Driver, Sink, WriteMetrics};
use roadstead_model::cluster::{Change, Connection, IoEvent, Kind, Notification, Now, Source};
use roadstead_sandbox::{ControlPlane, MANAGER, Sandbox};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::history::History;
use crate::cli::print;

/// Many times longer than any step of the demo takes.
const TIMEOUT: Duration = Duration::from_secs(180);

pub struct Watcher {
    pub history: History,
    /// Each cluster's name, with its watches.
    clusters: Vec<(String, Connection, Driver)>,
    events: mpsc::Receiver<(usize, Instant, IoEvent)>,
    start: Instant,
}

impl Watcher {
    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        let (sender, events) = mpsc::channel(4096);
        let metrics = WriteMetrics::register(&prometheus::Registry::new())?;
        let watch = |(index, plane): (usize, &ControlPlane)| {
            let sink = Sink::new(sender.clone(), move |event| (index, Instant::now(), event));
            let mut connection =
                Connection::open([Kind::JOB, Kind::WORKLOAD, Kind::POD].map(Source::all), Now::read());
            let mut driver = Driver::new(plane.client.clone(), sink, metrics.clone());
            driver.execute(connection.take_commands());
            (plane.name.clone(), connection, driver)
        };
        let clusters = sandbox.planes.iter().enumerate().map(watch).collect();
        Ok(Self { history: History::default(), clusters, events, start: Instant::now() })
    }

    /// Prints what happens until `reached` is true. `goal` describes that condition, for the error on a timeout.
    pub async fn watch_until(&mut self, goal: &str, reached: impl Fn(&History) -> bool) -> Result<()> {
        print("")?;
        let deadline = Instant::now() + TIMEOUT;
        while !reached(&self.history) {
            let Ok(Some((index, at, event))) = tokio::time::timeout_at(deadline, self.events.recv()).await
            else {
                bail!("{} seconds passed before {goal}", TIMEOUT.as_secs());
            };
            let (cluster, connection, _) = &mut self.clusters[index];
            let Some(Notification::Changed(kind, change)) = connection.receive(event, Now::read()) else {
                continue;
            };
            let line = match change {
                Change::Applied(object) => self.history.observe(cluster, cluster == MANAGER, kind, *object),
                Change::Deleted(key) => self.history.observe_deletion(cluster, kind, &key),
            };
            if let Some((job, message)) = line {
                print(format!("{:5.1}s  {cluster:9} {job:11} {message}", (at - self.start).as_secs_f64()))?;
            }
        }
        Ok(())
    }
}
