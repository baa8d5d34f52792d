//! Checks that a PilotPool's pilots start and are claimed, and finds the cause if they are not. The pilots' slot ads
//! also show for how long the slots were claimed.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::condition::ADMITTED;
use roadstead_model::cluster::Key;

use super::{Context, Member, Pool, after};
use crate::jobs::Job;
use crate::pilots::InspectionKind;
use crate::pilots::environment::osg_name;
use crate::pilots::phase::Phase;
use crate::pilots::probe::Slot;
use crate::pilots::size::Size;

/// How long an admitted pilot may have no running pod before it is inspected, and the interval between inspections.
const START_TIMEOUT: SignedDuration = SignedDuration::from_mins(1);
/// The fatal messages of OSG's image, each with our advice. Nothing else is taken from a pilot's log.
const KNOWN_FAILURES: [(&str, &str); 6] = [
    ("Please do not run me as root", "The image does not run as root: set runAsUser to 1000."),
    ("Please provide /etc/condor/tokens-orig.d", "The image finds no token: set spec.pool.tokenPath."),
    ("Please specify GLIDEIN_Site", "The image needs the variable GLIDEIN_Site."),
    ("Please specify GLIDEIN_ResourceName", "The image needs the variable GLIDEIN_ResourceName."),
    ("Creating LOCAL_DIR under /pilot failed", "The image cannot write to /pilot: mount an emptyDir there."),
    ("cvmfsexec smoke test failed", "The pod may not mount CVMFS: remove CVMFSEXEC_REPOS."),
];

#[derive(Default)]
pub struct Health {
    /// How many pilots were claimed at the latest probe.
    pub claimed: u32,
    /// Why no pilot is claimed, according to the latest probe that saw a pilot old enough to be claimed.
    pub why_unclaimed: Option<&'static str>,
    /// The oldest pilot whose pod does not start, with the cause once that has been read.
    pub stuck: Option<(Key, Option<String>)>,
    /// Whether any probe has seen a pilot that was claimed, or was old enough to be.
    has_verdict: bool,
    stuck_read_at: Option<Timestamp>,
}

impl Pool {
    /// Returns how long a pilot may run before it is expected to have a job.
    fn time_to_be_claimed(&self) -> SignedDuration {
        self.stored.spec.startup_time().min(self.stored.spec.idle_timeout() / 2)
    }

    /// Adds up the claimed hours in a probe's slots, and finds out whether the pilots get jobs.
    pub(super) fn count_claims(
        &mut self,
        pilots: &[Member],
        slots: &[Slot],
        probed_at: Timestamp,
        now: Timestamp,
    ) {
        let mut by_pilot = HashMap::<&str, Vec<&Slot>>::new();
        slots.iter().for_each(|slot| by_pilot.entry(&slot.pilot).or_default().push(slot));
        let running = pilots.iter().filter_map(|Member { job, size, phase }| {
            let Phase::Running(since) = *phase else { return None };
            let slots = by_pilot.remove(job.meta.key.name()).unwrap_or_default();
            Some((job, since, AdvertisedPilot { size: *size, slots }))
        });
        let running = Vec::from_iter(running);
        self.history.add_claims(running.iter().map(|(_, since, pilot)| (*since, pilot)), now);
        self.health.claimed = running.iter().filter(|(.., pilot)| pilot.is_claimed()).count() as u32;

        let grace = self.time_to_be_claimed();
        let is_overdue = |job, since| self.is_current(job) && after(since, grace) <= probed_at;
        let overdue = running.iter().find(|(job, since, _)| is_overdue(job, *since));
        let is_used = running.iter().any(|(.., pilot)| pilot.has_had_a_job());
        if is_used || overdue.is_some() {
            let why = overdue.filter(|_| !is_used).map(|(.., it)| it.why_unclaimed(&self.stored.spec.pool));
            (self.health.why_unclaimed, self.health.has_verdict) = (why, true);
        }
    }

    /// Returns when a probe could first show whether pilots get claimed, or `None` if a probe has shown that.
    pub(super) fn first_verdict_at(&self, pilots: &[Member]) -> Option<Timestamp> {
        let started = pilots.iter().filter(|it| self.is_current(it.job)).filter_map(|it| match it.phase {
            Phase::Running(since) => Some(since),
            _ => None,
        });
        Some(after(started.min().filter(|_| !self.health.has_verdict)?, self.time_to_be_claimed()))
    }

    /// Requests an inspection of the oldest admitted pilot whose pod does not start.
    pub(super) fn check_starts(&mut self, pilots: &[Member], context: &mut Context) {
        self.health.claimed = self.health.claimed.min(self.running);
        self.health.why_unclaimed.take_if(|_| self.running + self.waiting == 0);
        let timeout = START_TIMEOUT.min(self.stored.spec.startup_time());
        // A pilot that waits for a worker or for an admission check has no pod to inspect.
        let admitted_at = |job: &Job| {
            let admitted =
                context.home.scheduler.workload(&job.workload)?.status.conditions.get_if_true(ADMITTED)?;
            Some(Timestamp::from(admitted.last_transition_time))
        };
        let mut starting = pilots.iter().filter(|pilot| matches!(pilot.phase, Phase::Starting(_)));
        let oldest = starting.find_map(|pilot| Some((pilot.job, admitted_at(pilot.job)?)));
        self.health.stuck.take_if(|(stuck, _)| oldest.is_none_or(|(job, _)| job.meta.key != *stuck));
        let Some((job, since)) = oldest else { return };
        let due = after(self.health.stuck_read_at.map_or(since, |at| at.max(since)), timeout);
        if due <= context.now {
            self.health.stuck.get_or_insert((job.meta.key.clone(), None));
            self.health.stuck_read_at = Some(context.now);
            self.inspect(job, InspectionKind::StuckPilot, context);
        }
        let next = if context.now < due { due } else { after(context.now, timeout) };
        context.requeue_times.push(next);
    }

    pub fn explain_stuck(&mut self, pilot: &Key, cause: String) {
        if let Some((_, known)) = self.health.stuck.as_mut().filter(|(stuck, _)| stuck == pilot) {
            *known = Some(cause);
        }
    }

    pub fn explain_failure(&mut self, log: &str) {
        let cause = KNOWN_FAILURES.iter().find(|(phrase, _)| log.contains(phrase)).map(|(_, cause)| *cause);
        if let Some((failures, cause)) = self.history.failures.as_mut().zip(cause)
            && !failures.message.ends_with(cause)
        {
            failures.message = format!("{} {cause}", failures.message);
        }
    }
}

/// A running pilot, with the slots that it has advertised to the collector.
pub struct AdvertisedPilot<'a> {
    pub size: Size,
    pub slots: Vec<&'a Slot>,
}

impl AdvertisedPilot<'_> {
    pub fn is_claimed(&self) -> bool {
        self.slots.iter().any(|slot| slot.is_claimed)
    }

    fn has_had_a_job(&self) -> bool {
        self.slots.iter().any(|slot| slot.is_claimed || slot.jobs_started > 0)
    }

    /// Returns the CPU-hours and GPU-hours of the current claims within the last `window`, capped at the pod's size.
    pub fn hours(&self, window: SignedDuration) -> [f64; 2] {
        let window = window.as_secs_f64().max(0.0);
        let hours_of = |amount: fn(&Slot) -> u32, limit: u32| {
            let claims = self.slots.iter().filter(|slot| slot.is_claimed);
            let seconds: f64 =
                claims.map(|slot| f64::from(amount(slot)) * window.min(slot.seconds.into())).sum();
            seconds.min(f64::from(limit) * window) / 3600.0
        };
        [hours_of(|slot| slot.cpus, self.size.cpus), hours_of(|slot| slot.gpus, self.size.gpus)]
    }

    /// Explains why a pilot that has had time to be claimed has had no job.
    pub fn why_unclaimed(&self, pool: &roadstead_api::pilots::Pool) -> &'static str {
        match self.slots.first() {
            None => {
                "The collector does not list the pilots. Their token may lack the right ADVERTISE_STARTD, \
                 or their set-up may hang: read a pilot's log."
            }
            Some(slot) if slot.refuses_all => {
                "The pilots' START expression is false for every job, as when the image's checks of the node fail: \
                 read a pilot's log."
            }
            Some(slot) if slot.has_broker => {
                "They are in the pool and can be reached, but no idle job has matched them."
            }
            Some(_) if pool.ccb.as_deref() == Some("") && osg_name(pool).is_none() => {
                "They have no connection broker, so no schedd outside their network can reach them. \
                 Remove spec.pool.ccb, or name a broker there."
            }
            Some(_) => {
                "No connection broker has taken them on, so no schedd outside their network can reach them. \
                 Check spec.pool.ccb, and that the pods may connect to the broker."
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pilots::tests::spec;

    const SIZE: Size = Size { cpus: 4, memory_mib: 1, gpus: 1 };

    #[test]
    fn only_claimed_time_within_the_window_counts_up_to_the_pod_size() {
        let slot =
            |is_claimed, cpus, seconds| Slot { is_claimed, cpus, gpus: cpus / 2, seconds, ..Slot::default() };
        let hours = |slots: &[Slot]| {
            AdvertisedPilot { size: SIZE, slots: slots.iter().collect() }.hours(SignedDuration::from_hours(1))
        };
        assert_eq!(hours(&[slot(false, 4, 9999)]), [0.0, 0.0]);
        assert_eq!(hours(&[slot(false, 1, 9999), slot(true, 1, 9999), slot(true, 2, 1800)]), [2.0, 0.5]);
        assert_eq!(hours(&[slot(true, 99, 9999)]), [4.0, 1.0]);
    }

    #[test]
    fn each_cause_of_an_unclaimed_pilot_has_its_own_message() {
        for (slot, ccb, expected) in [
            (None, None, "does not list the pilots"),
            (Some((true, true)), None, "START"),
            (Some((true, false)), None, "no idle job has matched"),
            (Some((false, false)), None, "Check spec.pool.ccb"),
            (Some((false, false)), Some(""), "Remove spec.pool.ccb"),
        ] {
            let slot =
                slot.map(|(has_broker, refuses_all)| Slot { has_broker, refuses_all, ..Slot::default() });
            let pilot = AdvertisedPilot { size: SIZE, slots: slot.iter().collect() };
            let message = pilot.why_unclaimed(&spec(json!({"pool": {"ccb": ccb}})).pool);
            assert!(message.contains(expected), "{expected}");
        }
    }
}
