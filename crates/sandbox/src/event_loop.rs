//! The event loop of the controllers that the sandbox simulates: the kubelet, and Ray's operator.

use jiff::Timestamp;
use roadstead_client::{Client, Driver, Sink, WriteMetrics};
use roadstead_model::cluster::{
    Change, Connection, Health, Kind, Notification, Now, ObjectRef, Source, WorkQueue, Write,
};
use tokio::sync::mpsc;

pub trait SimulatedController {
    fn sources(&self) -> Vec<Source>;

    /// Stores a change, and enqueues the objects that may have to be written because of it.
    fn observe(&mut self, kind: Kind, change: Change, now: Timestamp, work_queue: &mut WorkQueue);

    /// Returns when to reconcile an object again, even if nothing changes.
    fn wake_at(&self, _object: &ObjectRef, _now: Timestamp) -> Option<Timestamp> {
        None
    }

    fn next_write(&self, object: &ObjectRef, now: Timestamp) -> Option<Write>;
}

pub async fn run(mut controller: impl SimulatedController, client: Client) {
    let Ok(metrics) = WriteMetrics::register(&prometheus::Registry::new()) else { return };
    let (sender, mut events) = mpsc::channel(256);
    let mut driver = Driver::new(client, Sink::new(sender, |event| event), metrics);
    let (mut connection, mut work_queue) =
        (Connection::open(controller.sources(), Now::read()), WorkQueue::default());
    loop {
        driver.execute(connection.take_commands());
        let is_live = *connection.health() == Health::Live;
        let due = work_queue.wake_at().map(|at| Now::read().steady_at(at));
        let event = match due.into_iter().chain(connection.writer.wake_at()).min().filter(|_| is_live) {
            Some(deadline) => tokio::time::timeout_at(deadline.into(), events.recv()).await.ok().flatten(),
            None => events.recv().await,
        };
        let clocks @ Now { time: now, .. } = Now::read();
        let notification = event.and_then(|event| connection.receive(event, clocks));
        if let Some(Notification::Changed(kind, change)) = notification {
            controller.observe(kind, change, now, &mut work_queue);
        }
        if is_live {
            work_queue.extend(connection.writer.take_released(clocks));
            for object in work_queue.take_due(now) {
                if let Some(due) = controller.wake_at(&object, now).filter(|due| now < *due) {
                    work_queue.requeue_at(object.clone(), due);
                }
                connection.writer.schedule_if_needed(object, |object, _| controller.next_write(object, now));
            }
            connection.writer.flush(|object, _| controller.next_write(object, now));
        }
    }
}
