//! How many offers of each shape a worker may be made, where its numbers do not settle that.
//!
//! A worker that only may have room gets one trial offer for each shape. Each offer that it accepts earns it
//! two more, so one with much room fills quickly, and a full one is not flooded. After a refusal it gets one
//! when a pause is over, which doubles each time; and if it was full, one whenever something leaves it.

use indexmap::IndexMap;

use crate::Instant;
use crate::why::{Refusal, Unavailable};
use crate::workload::Shape;

const FIRST_PAUSE_MILLIS: i64 = 5_000;
const LONGEST_PAUSE_MILLIS: i64 = 60_000;

#[derive(Clone, Default)]
pub struct Rations(IndexMap<Shape, Ration>);

#[derive(Clone)]
struct Ration {
    /// Its latest answer and when it came, if that was a no.
    refusal: Option<(Refusal, Instant)>,
    /// It has refused what its numbers had room for, so offers that are no trials count too.
    binds_all: bool,
    offers: i64,
    pause: i64,
    renewed_at: Instant,
}

impl Ration {
    fn new(now: Instant) -> Self {
        Self { refusal: None, binds_all: false, offers: 1, pause: FIRST_PAUSE_MILLIS, renewed_at: now }
    }

    fn due(&self) -> Instant {
        self.renewed_at.after(self.pause)
    }
}

impl Rations {
    fn binding(&self, shape: &Shape, trial: bool) -> Option<&Ration> {
        self.0.get(shape).filter(|ration| trial || ration.binds_all)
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
        if trial && !self.0.contains_key(shape) {
            self.0.insert(shape.clone(), Ration::new(now));
        }
        if let Some(ration) = self.0.get_mut(shape).filter(|ration| trial || ration.binds_all) {
            ration.offers -= count;
        }
    }

    pub fn refused(&mut self, shape: Shape, trial: bool, refusal: Refusal, now: Instant) {
        let ration = self.0.entry(shape).or_insert_with(|| Ration::new(now));
        ration.binds_all |= !(trial && refusal.full);
        (ration.refusal, ration.renewed_at) = (Some((refusal, now)), now);
        // It may have accepted this same workload first, and what that earned must not start it over.
        ration.offers = 0;
    }

    pub fn accepted(&mut self, shape: &Shape, trial: bool) {
        if let Some(ration) = self.0.get_mut(shape).filter(|ration| trial || ration.binds_all) {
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
    pub fn renew(&mut self, now: Instant, wanted: impl Fn(&Shape) -> bool) -> Vec<Shape> {
        let mut renewed = Vec::new();
        self.0.retain(|shape, ration| {
            if now < ration.due() {
                return true;
            }
            let keep = ration.pause < LONGEST_PAUSE_MILLIS || wanted(shape);
            ration.offers = ration.offers.max(1);
            ration.pause = (2 * ration.pause).min(LONGEST_PAUSE_MILLIS);
            ration.renewed_at = now;
            renewed.push(shape.clone());
            keep
        });
        renewed
    }

    pub fn next_renewal(&self) -> Option<Instant> {
        self.0.values().map(Ration::due).min()
    }
}
