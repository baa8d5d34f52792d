//! The loop of anything that the sandbox plays in place of a real controller.

use jiff::Timestamp;
use roadstead_client::{Client, Driver, Sink, WriteMetrics};
use roadstead_model::cluster::{
    Change, Connection, Health, Kind, Notification, Now, ObjectRef, Source, WorkQueue, Write,
};
use tokio::sync::mpsc;

pub trait Actor {
    fn sources(&self) -> Vec<Source>;

    /// Takes in a change, and touches what may have to be written because of it.
    fn observe(&mut self, kind: Kind, change: Change, now: Timestamp, work_queue: &mut WorkQueue);

    /// When something is due for an object although nothing changes.
    fn wake_at(&self, _object: &ObjectRef, _now: Timestamp) -> Option<Timestamp> {
        None
    }

    fn next_write(&self, object: &ObjectRef, now: Timestamp) -> Option<Write>;
}

pub async fn play(mut actor: impl Actor, client: Client) {
    let Ok(metrics) = WriteMetrics::register(&prometheus::Registry::new()) else { return };
    let (sender, mut signals) = mpsc::channel(256);
    let mut wire = Driver::new(client, Sink::new(sender, |signal| signal), metrics);
    let (mut link, mut work_queue) = (Connection::open(actor.sources(), Now::read()), WorkQueue::default());
    loop {
        wire.execute(link.take_commands());
        let is_live = *link.health() == Health::Live;
        let due = work_queue.wake_at().map(|at| Now::read().steady_at(at));
        let signal = match due.into_iter().chain(link.writer.wake_at()).min().filter(|_| is_live) {
            Some(deadline) => tokio::time::timeout_at(deadline.into(), signals.recv()).await.ok().flatten(),
            None => signals.recv().await,
        };
        let clocks @ Now { time: now, .. } = Now::read();
        if let Some(Notification::Changed(kind, change)) =
            signal.and_then(|signal| link.receive(signal, clocks))
        {
            actor.observe(kind, change, now, &mut work_queue);
        }
        if is_live {
            work_queue.extend(link.writer.take_released(clocks));
            for object in work_queue.take(now) {
                if let Some(due) = actor.wake_at(&object, now).filter(|due| now < *due) {
                    work_queue.requeue_at(object.clone(), due);
                }
                link.writer.consider(object, |object, _| actor.next_write(object, now));
            }
            link.writer.flush(|object, _| actor.next_write(object, now));
        }
    }
}
