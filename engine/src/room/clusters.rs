//! Worker clusters as room: each takes whole workloads, and says only afterwards whether it could.
//!
//! A worker that turns down a shape is then rationed for that shape. It gets one trial offer after a pause
//! that doubles, and if it was full, one whenever a job of ours leaves it.
//! Each offer that it accepts earns it two more, so a
//! worker with much room fills quickly, and a full one is not flooded.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::{Demand, Place, Room};
use crate::holders::Footprint;
use crate::why::{Refusal, Unavailable, Why};
use crate::workload::{Shape, pod_count};
use crate::{Instant, Name};

const FIRST_PAUSE_MILLIS: i64 = 5_000;
const LONGEST_PAUSE_MILLIS: i64 = 60_000;

#[derive(Default)]
pub struct Clusters(BTreeMap<Name, Cluster>);

#[derive(Default)]
struct Cluster {
    connected: bool,
    /// Kinds of job.
    unserved: Vec<Name>,
    /// How many pods we have placed there.
    pods: u64,
    rations: IndexMap<Shape, Ration>,
}

struct Ration {
    refusal: Refusal,
    /// When its latest answer was a refusal.
    refused_at: Option<Instant>,
    offers: u32,
    pause: i64,
    renewed_at: Instant,
}

impl Ration {
    fn due(&self) -> Instant {
        self.renewed_at.after(self.pause)
    }
}

impl Clusters {
    /// Says whether that is news.
    pub fn set_connected(&mut self, name: &Name, connected: bool) -> bool {
        let cluster = self.0.entry(name.clone()).or_default();
        let changed = cluster.connected != connected;
        if changed {
            cluster.connected = connected;
            cluster.rations.clear();
        }
        changed
    }

    /// Says whether that is news.
    pub fn set_unserved(&mut self, name: &Name, kinds: Vec<Name>) -> bool {
        let cluster = self.0.entry(name.clone()).or_default();
        std::mem::replace(&mut cluster.unserved, kinds) != cluster.unserved
    }

    pub fn refused(&mut self, name: &Name, shape: Shape, refusal: Refusal, now: Instant) {
        let fresh = || Ration {
            refusal: refusal.clone(),
            refused_at: None,
            offers: 0,
            pause: FIRST_PAUSE_MILLIS,
            renewed_at: now,
        };
        let ration = self.0.entry(name.clone()).or_default().rations.entry(shape).or_insert_with(fresh);
        ration.refusal = refusal;
        ration.refused_at = Some(now);
        // It may have accepted this same workload first, and what that earned must not start it over.
        ration.offers = 0;
    }

    pub fn accepted(&mut self, name: &Name, shape: &Shape) {
        if let Some(ration) = self.0.get_mut(name).and_then(|cluster| cluster.rations.get_mut(shape)) {
            ration.refused_at = None;
            ration.offers = ration.offers.saturating_add(2);
        }
    }

    /// A job that ran in this place has ended. Returns the shapes that may be offered there again.
    pub fn freed(&mut self, place: &Place) -> Vec<Shape> {
        let rations = self.at(place).into_iter().flat_map(|cluster| &mut cluster.rations);
        let renew = |(shape, ration): (&Shape, &mut Ration)| {
            ration.offers = ration.offers.saturating_add(1);
            shape.clone()
        };
        rations.filter(|(_, ration)| ration.refusal.full).map(renew).collect()
    }

    /// Renews the rations whose pause is over, and returns their shapes. Forgets those long unwanted.
    pub fn renew(&mut self, now: Instant, wanted: impl Fn(&Shape) -> bool) -> Vec<Shape> {
        let mut renewed = Vec::new();
        for cluster in self.0.values_mut() {
            cluster.rations.retain(|shape, ration| {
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
        }
        renewed
    }

    pub fn next_renewal(&self) -> Option<Instant> {
        self.0.values().flat_map(|cluster| cluster.rations.values()).map(Ration::due).min()
    }

    fn at(&mut self, place: &Place) -> Option<&mut Cluster> {
        Some(self.0.entry(place.cluster.clone()?).or_default())
    }

    /// Lower is better: one that has not refused, or else refused longest ago; then the least loaded with
    /// these `pods` on it.
    fn score(&self, name: &Name, shape: &Shape, pods: u64) -> Result<(Option<Instant>, u64), Unavailable> {
        let cluster =
            self.0.get(name).filter(|cluster| cluster.connected).ok_or(Unavailable::Disconnected)?;
        if let Some(kind) = shape.kind.as_ref().filter(|kind| cluster.unserved.contains(kind)) {
            return Err(Unavailable::Unserved(kind.clone()));
        }
        match cluster.rations.get(shape) {
            Some(ration) if ration.offers == 0 => Err(Unavailable::Refused(ration.refusal.clone())),
            ration => Ok((ration.and_then(|ration| ration.refused_at), cluster.pods + pods)),
        }
    }
}

impl Room for Clusters {
    fn find(&self, Demand { queue, shape, pod_sets }: Demand) -> Result<Place, Why> {
        let Some(fleet) = &queue.fleet else { return Ok(Place::default()) };
        let pods = pod_count(pod_sets);
        let scored = || fleet.iter().map(|name| (name, self.score(name, shape, pods)));
        match scored().filter_map(|(name, score)| Some((name, score.ok()?))).min_by_key(|(_, score)| *score) {
            Some((best, _)) => Ok(Place { cluster: Some(best.clone()) }),
            None => Err(Why::NoWorker(
                scored().filter_map(|(name, score)| Some((name.clone(), score.err()?))).collect(),
            )),
        }
    }

    fn granted(&mut self, shape: &Shape, place: &Place) {
        if let Some(ration) = self.at(place).and_then(|cluster| cluster.rations.get_mut(shape)) {
            ration.offers = ration.offers.saturating_sub(1);
        }
    }

    fn withdrawn(&mut self, shape: &Shape, place: &Place) {
        if let Some(ration) = self.at(place).and_then(|cluster| cluster.rations.get_mut(shape)) {
            ration.offers = ration.offers.saturating_add(1);
        }
    }

    fn occupy(&mut self, footprint: &Footprint) {
        if let Some(cluster) = self.at(&footprint.place) {
            cluster.pods += pod_count(&footprint.pod_sets);
        }
    }

    fn vacate(&mut self, footprint: &Footprint) {
        if let Some(cluster) = self.at(&footprint.place) {
            cluster.pods -= pod_count(&footprint.pod_sets);
        }
    }
}
