//! The loop of anything that the sandbox plays in place of a real controller.

use jiff::Timestamp;
use tokio::sync::mpsc;

use crate::cluster::{
    Agenda, Change, Client, Health, Kind, Link, News, ObjectRef, Sink, Source, Write, WriteCounter,
};

pub trait Actor {
    fn sources(&self) -> Vec<Source>;

    /// Takes in a change, and touches what may have to be written because of it.
    fn observe(&mut self, kind: Kind, change: Change, now: Timestamp, agenda: &mut Agenda);

    /// When something is due for an object although nothing changes.
    fn wake_at(&self, _object: &ObjectRef) -> Option<Timestamp> {
        None
    }

    fn next_write(&self, object: &ObjectRef, now: Timestamp) -> Option<Write>;
}

pub async fn play(mut actor: impl Actor, client: Client) {
    let Ok(counter) = WriteCounter::register(&prometheus::Registry::new()) else { return };
    let (sender, mut signals) = mpsc::channel(256);
    let mut link = Link::open(client, actor.sources(), Sink::new(sender, |signal| signal), counter);
    let mut agenda = Agenda::default();
    loop {
        let is_live = *link.health() == Health::Live;
        let wake_at = [agenda.wake_at(), link.writer.wake_at()].into_iter().flatten().min();
        let signal = match wake_at.filter(|_| is_live) {
            Some(deadline) => tokio::time::timeout_at(deadline, signals.recv()).await.ok().flatten(),
            None => signals.recv().await,
        };
        let now = Timestamp::now();
        if let Some(News::Changed(kind, change)) = signal.and_then(|signal| link.receive(signal)) {
            actor.observe(kind, change, now, &mut agenda);
        }
        if is_live {
            agenda.extend(link.writer.take_released());
            for object in agenda.take(now) {
                if let Some(due) = actor.wake_at(&object).filter(|due| now < *due) {
                    agenda.touch_at(object.clone(), due);
                }
                link.writer.consider(object, |object, _| actor.next_write(object, now));
            }
            link.writer.flush(|object, _| actor.next_write(object, now));
        }
    }
}
