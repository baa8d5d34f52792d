//! Keeps what is known of a pool up to date, with one probe at a time.

use jiff::{SignedDuration, Timestamp};
use roadstead_api::pilots::{Demand, Mode, PilotPoolSpec};
use roadstead_model::cluster::Key;
use roadstead_model::messages::Reason;

use super::probe::{Sighting, Slot};
use super::size;

const USUAL_INTERVAL: SignedDuration = SignedDuration::from_mins(1);
/// With `Backfill`, nothing waits for a probe.
const IDLE_INTERVAL: SignedDuration = SignedDuration::from_mins(10);
/// It may have a large image to pull.
pub const FOR_A_PROBE: SignedDuration = SignedDuration::from_mins(5);

#[derive(Default)]
pub struct Lookout {
    /// It stays as it was last read while the pool is out of reach.
    pub demand: Option<Demand>,
    /// `None` until this run of the controller has heard from a probe.
    pub state: Option<Result<Reason, Reason>>,
    /// The probe whose log is being read.
    pub reading: Option<Key>,
    /// What the latest probe has read of our pilots, until that has been counted.
    pub slots: Option<Vec<Slot>>,
    /// The latest that has been heard from, and when.
    heard: Option<(Key, Timestamp)>,
}

impl Lookout {
    pub fn resume(demand: Option<Demand>) -> Self {
        Self { demand, ..Self::default() }
    }

    /// The demand, if it can be acted on.
    pub fn current(&self) -> Option<&Demand> {
        self.demand.as_ref().filter(|_| matches!(self.state, Some(Ok(_))))
    }

    pub fn has_heard(&self, probe: &Key) -> bool {
        self.heard.as_ref().is_some_and(|(heard, _)| heard == probe)
    }

    /// `None` if that is at once. It is no later than `wanted_at`, unless the pool cannot be read.
    pub fn next_probe_at(&self, spec: &PilotPoolSpec, wanted_at: Option<Timestamp>) -> Option<Timestamp> {
        let usual = if spec.mode == Mode::Demand { USUAL_INTERVAL } else { IDLE_INTERVAL };
        let pause = spec.demand.interval.map_or(usual, |it| it.0);
        let regular = self.heard.as_ref()?.1.checked_add(pause).unwrap_or(Timestamp::MAX);
        Some(wanted_at.filter(|_| matches!(self.state, Some(Ok(_)))).map_or(regular, |at| at.min(regular)))
    }

    /// The pool has been edited.
    pub fn start_over(&mut self) {
        *self = Self::resume(self.demand.take());
    }

    pub fn hear(
        &mut self,
        probe: Key,
        mut sighting: Result<Sighting, String>,
        spec: &PilotPoolSpec,
        now: Timestamp,
    ) {
        self.slots = sighting.as_mut().ok().map(|it| std::mem::take(&mut it.slots));
        self.state = Some(match sighting {
            Ok(_) if spec.mode == Mode::Backfill => Ok(Reason::new("Read", "Its collector takes the token.")),
            Err(problem) if spec.mode == Mode::Backfill => Err(Reason::new(
                "Unreachable",
                format!("Pilots may not be able to join it, and no hours are counted: {problem}."),
            )),
            Ok(Sighting { idle, is_partial, .. }) => {
                self.demand = Some(size::demand(&idle, spec, now.into()));
                Ok(match is_partial {
                    true => Reason::new(
                        "PartlyRead",
                        "Some of its schedds did not answer. The others' jobs count.",
                    ),
                    false => Reason::new("Read", "Its idle jobs are being read."),
                })
            }
            Err(problem) => Err(Reason::new(
                "Unreachable",
                format!(
                    "Its idle jobs cannot be read: {problem}. No pilots are started or withdrawn meanwhile."
                ),
            )),
        });
        (self.heard, self.reading) = (Some((probe, now)), None);
    }
}
