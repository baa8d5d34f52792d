//! Limits how many offers of each shape a worker gets, where the worker's free quota does not settle that.
//!
//! A worker that only may have capacity gets one trial offer for each shape. Each accepted offer earns two more, so an
//! idle worker fills quickly and a full worker is not flooded. After a refusal the worker gets one offer at the end of
//! each pause, and the pauses grow. A worker that was full also gets one offer whenever a workload leaves it.

use std::borrow::Cow;
use std::time::Duration;

use indexmap::IndexMap;

use crate::{Backoff, Instant, Offer, Refusal, Shape, Unavailable};

const WHEN_FULL: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(60));
/// The backoff after a refusal that free capacity would not cure.
const WHEN_FAILING: Backoff = Backoff::new(Duration::from_secs(5), REFUSED_OFFER_INTERVAL).growing_by(4);
/// A refused offer costs about a dozen writes. All the workers together get one offer of a shape this often.
const REFUSED_OFFER_INTERVAL: Duration = Duration::from_secs(240);

#[derive(Clone, Default)]
pub struct OfferBackoff(IndexMap<Shape, OfferLimit>);

#[derive(Clone)]
struct OfferLimit {
    /// The worker's latest answer and its time, if that answer was a refusal.
    refusal: Option<(Refusal, Instant)>,
    /// The worker has refused what its free quota allowed, so the limit applies to every offer and not only to trials.
    applies_to_all: bool,
    offers_left: i64,
    /// How many pauses have begun.
    pauses: u32,
    pause_ends_at: Instant,
}

impl OfferLimit {
    fn new(shape: &Shape, now: Instant) -> Self {
        let mut limit =
            Self { refusal: None, applies_to_all: false, offers_left: 1, pauses: 1, pause_ends_at: now };
        limit.pause(shape, 1, now);
        limit
    }

    fn pause(&mut self, shape: &Shape, workers: usize, now: Instant) {
        let backoff = match &self.refusal {
            Some((refusal, _)) if !refusal.full => WHEN_FAILING.shared_by(workers, REFUSED_OFFER_INTERVAL),
            _ => WHEN_FULL,
        };
        let pause = backoff.pause(self.pauses, (&shape.local_queue, now));
        self.pause_ends_at = now.after(pause.as_millis().try_into().unwrap_or(i64::MAX));
    }
}

/// Ignores `may_preempt`. A workload loses that right for a while after a worker fails it, which the worker cannot see.
fn key(shape: &Shape) -> Cow<'_, Shape> {
    let with_right = || Cow::Owned(Shape { may_preempt: true, ..shape.clone() });
    if shape.may_preempt { Cow::Borrowed(shape) } else { with_right() }
}

impl OfferBackoff {
    fn limit(&self, shape: &Shape, trial: bool) -> Option<&OfferLimit> {
        self.0.get(&*key(shape)).filter(|limit| trial || limit.applies_to_all)
    }

    fn limit_mut(&mut self, shape: &Shape, trial: bool) -> Option<&mut OfferLimit> {
        self.0.get_mut(&*key(shape)).filter(|limit| trial || limit.applies_to_all)
    }

    /// Checks that one more offer may be made. Returns the worker's latest answer, if that answer was a refusal.
    pub fn check(&self, shape: &Shape, trial: bool) -> Result<Option<&(Refusal, Instant)>, Unavailable> {
        match self.limit(shape, trial) {
            Some(OfferLimit { offers_left: ..=0, refusal, .. }) => {
                Err(refusal.clone().map_or(Unavailable::TrialPending, |(last, _)| Unavailable::Refused(last)))
            }
            limit => Ok(limit.and_then(|limit| limit.refusal.as_ref())),
        }
    }

    /// Returns whether the latest answer was a refusal that the worker's free quota does not explain.
    pub fn was_refused_unexpectedly(&self, shape: &Shape) -> bool {
        self.limit(shape, false).is_some_and(|limit| limit.refusal.is_some())
    }

    /// Counts an offer, or takes one back if `sign` is -1.
    pub fn count(&mut self, shape: &Shape, trial: bool, sign: i64, now: Instant) {
        if trial && self.limit(shape, trial).is_none() {
            self.0.insert(key(shape).into_owned(), OfferLimit::new(shape, now));
        }
        self.limit_mut(shape, trial).into_iter().for_each(|limit| limit.offers_left -= sign);
    }

    /// Starts a pause after a refusal. `workers` is the total number of workers.
    pub fn record_refusal(&mut self, offer: &Offer, refusal: Refusal, workers: usize, now: Instant) {
        let &Offer { ref shape, trial, .. } = offer;
        let limit = self.0.entry(key(shape).into_owned()).or_insert_with(|| OfferLimit::new(shape, now));
        limit.applies_to_all |= !(trial && refusal.full);
        limit.refusal = Some((refusal, now));
        limit.pause(shape, workers, now);
        // The worker may have accepted this same workload first. The offers that this earned must not restart it.
        limit.offers_left = 0;
    }

    pub fn record_acceptance(&mut self, shape: &Shape, trial: bool) {
        if let Some(limit) = self.limit_mut(shape, trial) {
            (limit.refusal, limit.offers_left) = (None, limit.offers_left + 2);
        }
    }

    pub fn record_freed_capacity(&mut self) {
        let was_full =
            |limit: &&mut OfferLimit| limit.refusal.as_ref().is_some_and(|(refusal, _)| refusal.full);
        self.0.values_mut().filter(was_full).for_each(|limit| limit.offers_left += 1);
    }

    pub fn retain(&mut self, keep: impl Fn(&Shape) -> bool) {
        self.0.retain(|shape, _| keep(shape));
    }

    /// Renews the limits whose pause is over, and returns their shapes. Forgets an old limit once nothing waits for it.
    pub fn renew(&mut self, workers: usize, now: Instant, is_pending: impl Fn(&Shape) -> bool) -> Vec<Shape> {
        let mut renewed = Vec::new();
        self.0.retain(|shape, limit| {
            if now < limit.pause_ends_at {
                return true;
            }
            let shapes = [true, false].map(|may_preempt| Shape { may_preempt, ..shape.clone() });
            let keep = !WHEN_FULL.is_at_limit(limit.pauses) || shapes.iter().any(&is_pending);
            (limit.offers_left, limit.pauses) = (limit.offers_left.max(1), limit.pauses.saturating_add(1));
            limit.pause(shape, workers, now);
            renewed.extend(shapes);
            keep
        });
        renewed
    }

    pub fn next_renewal(&self) -> Option<Instant> {
        self.0.values().map(|limit| limit.pause_ends_at).min()
    }
}
