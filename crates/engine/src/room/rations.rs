//! How many offers of each shape a worker may be made, where its numbers do not settle that.
//!
//! A worker that only may have room gets one trial offer for each shape. Each offer that it accepts earns it
//! two more, so one with much room fills quickly, and a full one is not flooded. After a refusal it gets one
//! when a pause is over, which grows each time; and if it was full, one whenever something leaves it.

use std::borrow::Cow;
use std::time::Duration;

use indexmap::IndexMap;

use crate::why::{Refusal, Unavailable};
use crate::workload::Shape;
use crate::{Backoff, Instant};

const FOR_ROOM: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(60));
/// After a refusal that room would not cure.
const FOR_A_REMEDY: Backoff = Backoff::new(Duration::from_secs(5), REFUSED_OFFER_INTERVAL).growing_by(4);
/// A refused offer costs about a dozen writes. All the workers together get one of a shape this often.
const REFUSED_OFFER_INTERVAL: Duration = Duration::from_secs(240);

#[derive(Clone, Default)]
pub struct Rations(IndexMap<Shape, Ration>);

#[derive(Clone)]
struct Ration {
    /// Its latest answer and when it came, if that was a no.
    refusal: Option<(Refusal, Instant)>,
    /// It has refused what its numbers had room for, so offers that are no trials count too.
    binds_all: bool,
    offers: i64,
    /// How many pauses it has begun.
    pauses: u32,
    due: Instant,
}

impl Ration {
    fn new(shape: &Shape, now: Instant) -> Self {
        let mut ration = Self { refusal: None, binds_all: false, offers: 1, pauses: 1, due: now };
        ration.pause(shape, 1, now);
        ration
    }

    fn backoff(&self, workers: usize) -> Backoff {
        match &self.refusal {
            Some((refusal, _)) if !refusal.full => FOR_A_REMEDY.shared_by(workers, REFUSED_OFFER_INTERVAL),
            _ => FOR_ROOM,
        }
    }

    fn pause(&mut self, shape: &Shape, workers: usize, now: Instant) {
        let pause = self.backoff(workers).pause(self.pauses, (&shape.local_queue, now));
        self.due = now.after(pause.as_millis().try_into().unwrap_or(i64::MAX));
    }
}

/// A workload that a worker has failed may not preempt for a while, which is nothing to that worker.
fn key(shape: &Shape) -> Cow<'_, Shape> {
    if shape.may_preempt {
        Cow::Borrowed(shape)
    } else {
        Cow::Owned(Shape { may_preempt: true, ..shape.clone() })
    }
}

fn shapes_of(key: &Shape) -> [Shape; 2] {
    [true, false].map(|may_preempt| Shape { may_preempt, ..key.clone() })
}

impl Rations {
    fn binding(&self, shape: &Shape, trial: bool) -> Option<&Ration> {
        self.0.get(&*key(shape)).filter(|ration| trial || ration.binds_all)
    }

    /// Whether one more offer may be made. If so, gives the worker's latest answer, if that was a no.
    pub fn allows(&self, shape: &Shape, trial: bool) -> Result<Option<&(Refusal, Instant)>, Unavailable> {
        match self.binding(shape, trial) {
            Some(Ration { offers: ..=0, refusal, .. }) => Err(refusal
                .clone()
                .map_or(Unavailable::OnTrial, |(refusal, _)| Unavailable::Refused(refusal))),
            ration => Ok(ration.and_then(|ration| ration.refusal.as_ref())),
        }
    }

    /// Whether its latest answer was a no that its numbers do not explain.
    pub fn belies_its_numbers(&self, shape: &Shape) -> bool {
        self.binding(shape, false).is_some_and(|ration| ration.refusal.is_some())
    }

    /// Counts offers that are made, or with a negative `count`, taken back.
    pub fn spend(&mut self, shape: &Shape, trial: bool, count: i64, now: Instant) {
        let shape = &*key(shape);
        if trial && !self.0.contains_key(shape) {
            self.0.insert(shape.clone(), Ration::new(shape, now));
        }
        if let Some(ration) = self.0.get_mut(shape).filter(|ration| trial || ration.binds_all) {
            ration.offers -= count;
        }
    }

    /// `workers` is how many there are in all.
    pub fn refused(&mut self, shape: Shape, trial: bool, refusal: Refusal, workers: usize, now: Instant) {
        let ration = self.0.entry(key(&shape).into_owned()).or_insert_with(|| Ration::new(&shape, now));
        ration.binds_all |= !(trial && refusal.full);
        ration.refusal = Some((refusal, now));
        ration.pause(&shape, workers, now);
        // It may have accepted this same workload first, and what that earned must not start it over.
        ration.offers = 0;
    }

    pub fn accepted(&mut self, shape: &Shape, trial: bool) {
        if let Some(ration) = self.0.get_mut(&*key(shape)).filter(|ration| trial || ration.binds_all) {
            ration.refusal = None;
            ration.offers += 2;
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&Shape) -> bool) {
        self.0.retain(|shape, _| keep(shape));
    }

    /// Something has left the worker.
    pub fn freed(&mut self) {
        let was_full =
            |ration: &&mut Ration| ration.refusal.as_ref().is_some_and(|(refusal, _)| refusal.full);
        self.0.values_mut().filter(was_full).for_each(|ration| ration.offers += 1);
    }

    /// Renews those whose pause is over, and returns their shapes. Forgets those long unwanted.
    pub fn renew(&mut self, workers: usize, now: Instant, wanted: impl Fn(&Shape) -> bool) -> Vec<Shape> {
        let mut renewed = Vec::new();
        self.0.retain(|shape, ration| {
            if now < ration.due {
                return true;
            }
            let keep = !FOR_ROOM.is_at_limit(ration.pauses) || shapes_of(shape).iter().any(&wanted);
            ration.offers = ration.offers.max(1);
            ration.pauses = ration.pauses.saturating_add(1);
            ration.pause(shape, workers, now);
            renewed.extend(shapes_of(shape));
            keep
        });
        renewed
    }

    pub fn next_renewal(&self) -> Option<Instant> {
        self.0.values().map(|ration| ration.due).min()
    }
}
