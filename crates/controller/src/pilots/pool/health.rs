//! Whether a pool's pilots start and are claimed, and the cause if they are not.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::condition::ADMITTED;
use roadstead_model::cluster::Key;

use super::{Member, Pool, Review, after};
use crate::jobs::Job;
use crate::pilots::claims::Advertised;
use crate::pilots::inspection::InspectionKind;
use crate::pilots::phase::Phase;
use crate::pilots::probe::Slot;

/// How long a pilot may be admitted and have no running pod before the cause is looked for, and looked for again.
const TIME_TO_START: SignedDuration = SignedDuration::from_mins(1);
/// What OSG's image prints as it gives up, and what that means here. Nothing else is taken from a pilot's log.
const FAILURES: [(&str, &str); 6] = [
    ("Please do not run me as root", "The image does not run as root: set runAsUser to 1000."),
    ("Please provide /etc/condor/tokens-orig.d", "The image finds no token: set spec.pool.tokenPath."),
    ("Please specify GLIDEIN_Site", "The image needs the variable GLIDEIN_Site."),
    ("Please specify GLIDEIN_ResourceName", "The image needs the variable GLIDEIN_ResourceName."),
    ("Creating LOCAL_DIR under /pilot failed", "The image cannot write to /pilot: mount an emptyDir there."),
    ("cvmfsexec smoke test failed", "The pod may not mount CVMFS: remove CVMFSEXEC_REPOS."),
];

#[derive(Default)]
pub struct Health {
    /// How many pilots had a job at the latest reading.
    pub claimed: u32,
    /// Why no pilot is claimed, from the latest reading that showed any which had had time for that.
    pub why_unclaimed: Option<&'static str>,
    /// The oldest pilot whose pod does not start, with the cause once that has been read.
    pub stuck: Option<(Key, Option<String>)>,
    /// Whether a reading has shown a pilot that was claimed, or that had had time to be.
    is_judged: bool,
    stuck_read_at: Option<Timestamp>,
}

impl Pool {
    /// How long a pilot runs before it is expected to have a job.
    fn time_to_be_claimed(&self) -> SignedDuration {
        self.stored.spec.startup_time().min(self.stored.spec.idle_timeout() / 2)
    }

    /// Takes in the slots that a probe which was made at `asked_at` has read.
    pub(super) fn count_claims(
        &mut self,
        pilots: &[Member],
        slots: &[Slot],
        asked_at: Timestamp,
        now: Timestamp,
    ) {
        let mut by_pilot = HashMap::<&str, Vec<&Slot>>::new();
        slots.iter().for_each(|slot| by_pilot.entry(&slot.pilot).or_default().push(slot));
        let running = pilots.iter().filter_map(|Member { job, size, phase }| {
            let Phase::Running(since) = *phase else { return None };
            let slots = by_pilot.remove(job.meta.key.name()).unwrap_or_default();
            Some((job, since, Advertised { size: *size, slots }))
        });
        let running = Vec::from_iter(running);
        self.record.count(running.iter().map(|(_, since, pilot)| (*since, pilot)), now);
        self.health.claimed = running.iter().filter(|(.., pilot)| pilot.is_claimed()).count() as u32;

        let patience = self.time_to_be_claimed();
        let overdue = running
            .iter()
            .find(|(job, since, _)| self.is_current(job) && after(*since, patience) <= asked_at);
        let is_used = running.iter().any(|(.., pilot)| pilot.has_had_a_job());
        if is_used || overdue.is_some() {
            let why = overdue.filter(|_| !is_used).map(|(.., it)| it.why_unclaimed(&self.stored.spec.pool));
            (self.health.why_unclaimed, self.health.is_judged) = (why, true);
        }
    }

    /// When a probe would first show whether pilots are claimed, unless one has shown that.
    pub(super) fn first_verdict_at(&self, pilots: &[Member]) -> Option<Timestamp> {
        let started = pilots.iter().filter(|it| self.is_current(it.job)).filter_map(|it| match it.phase {
            Phase::Running(since) => Some(since),
            _ => None,
        });
        Some(after(started.min().filter(|_| !self.health.is_judged)?, self.time_to_be_claimed()))
    }

    /// Has the pod of the oldest pilot that does not start looked at.
    pub(super) fn check_starts(&mut self, pilots: &[Member], review: &mut Review) {
        self.health.claimed = self.health.claimed.min(self.running);
        self.health.why_unclaimed.take_if(|_| self.running + self.waiting == 0);
        let patience = TIME_TO_START.min(self.stored.spec.startup_time());
        // One that waits for a worker or for a check has no pod to look at.
        let admitted_at = |job: &Job| {
            let admitted =
                review.home.scheduler.workload(&job.workload)?.status.conditions.holding(ADMITTED)?;
            Some(Timestamp::from(admitted.last_transition_time))
        };
        let mut starting = pilots.iter().filter(|pilot| matches!(pilot.phase, Phase::Starting(_)));
        let oldest = starting.find_map(|pilot| Some((pilot.job, admitted_at(pilot.job)?)));
        self.health.stuck.take_if(|(stuck, _)| oldest.is_none_or(|(job, _)| job.meta.key != *stuck));
        let Some((job, since)) = oldest else { return };
        let due = after(self.health.stuck_read_at.map_or(since, |at| at.max(since)), patience);
        if due <= review.now {
            self.health.stuck.get_or_insert((job.meta.key.clone(), None));
            self.health.stuck_read_at = Some(review.now);
            self.ask_about(job, InspectionKind::StuckPilot, review);
        }
        review.alarms.extend([due, after(review.now, patience)].into_iter().find(|at| review.now < *at));
    }

    pub fn hear_of_stuck(&mut self, pilot: &Key, cause: String) {
        if let Some((_, known)) = self.health.stuck.as_mut().filter(|(stuck, _)| stuck == pilot) {
            *known = Some(cause);
        }
    }

    pub fn hear_of_failed(&mut self, log: &str) {
        let cause = FAILURES.iter().find(|(phrase, _)| log.contains(phrase)).map(|(_, cause)| *cause);
        if let Some((failures, cause)) = self.record.failures.as_mut().zip(cause)
            && !failures.message.ends_with(cause)
        {
            failures.message = format!("{} {cause}", failures.message);
        }
    }
}
