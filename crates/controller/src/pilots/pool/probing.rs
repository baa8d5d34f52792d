//! Starts a PilotPool's probes one at a time, and keeps what they have found out about the HTCondor pool.

use jiff::{SignedDuration, Timestamp};
use roadstead_api::pilots::{Demand, Mode, PilotPoolSpec};
use roadstead_model::cluster::Key;
use roadstead_model::messages::Reason;

use super::{Context, Member, Pool, after};
use crate::jobs::Job;
use crate::pilots::phase::{Outcome, Phase};
use crate::pilots::probe::{ProbeOutput, Slot};
use crate::pilots::{InspectionKind, size};

const DEMAND_INTERVAL: SignedDuration = SignedDuration::from_mins(1);
/// In `Backfill` mode, no pilot waits for a probe.
const BACKFILL_INTERVAL: SignedDuration = SignedDuration::from_mins(10);
/// Long enough to pull a large image.
pub const PROBE_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

impl Pool {
    /// Reads the latest probe, and plans the next when it is due. A failed probe is kept until then, for its log.
    pub(super) fn reconcile_probes(&mut self, probes: &[Member], pilots: &[Member], context: &mut Context) {
        let is_wanted = self.runs.is_ok();
        let latest = probes.last().filter(|probe| is_wanted && self.is_current(probe.job));
        if let Some(probe) = latest.filter(|probe| !self.probes.has_reported(&probe.job.meta.key)) {
            self.check_probe(probe, context);
        }
        if let Some((slots, probe)) = self.probes.slots.take().zip(latest) {
            self.count_claims(pilots, &slots, probe.job.meta.created.into(), context.now);
        }
        let due = self.probes.next_probe_at(&self.stored.spec, self.first_verdict_at(pilots));
        let due = due.filter(|at| is_wanted && context.now < *at);
        let is_kept_for_log = |probe: &Member| {
            due.is_some() && probe.job.ended.is_some() && matches!(self.probes.reachable, Some(Err(_)))
        };
        let kept = latest.filter(|it| !self.probes.has_reported(&it.job.meta.key) || is_kept_for_log(it));
        let kept = kept.map(|probe| &probe.job.meta.key);
        let keys = probes.iter().map(|probe| &probe.job.meta.key);
        self.to_delete.extend(keys.filter(|key| Some(*key) != kept).cloned());
        context.requeue_times.extend(due);
        if is_wanted && due.is_none() && kept.is_none() && !self.planned.values().any(Option::is_none) {
            self.plan(None, context.now);
        }
    }

    fn check_probe(&mut self, Member { job, phase, .. }: &Member, context: &mut Context) {
        let (probe, deadline) = (job.meta.key.clone(), after(job.meta.created, PROBE_TIMEOUT));
        let problem = match phase {
            Phase::Ended(..) if job.ended.is_some() => return self.read_log(job, context),
            Phase::Ended(_, Outcome::Failed(message)) => {
                format!("its probe failed. {}", message.trim_end_matches('.'))
            }
            Phase::Ended(..) => "its probe was stopped".into(),
            _ if context.now < deadline => return context.requeue_times.push(deadline),
            Phase::Running(_) => format!("its probe has not ended in {PROBE_TIMEOUT:#}"),
            _ => {
                format!("its probe has not started in {PROBE_TIMEOUT:#}: describe the next probe to see why")
            }
        };
        self.probes.record(probe, Err(problem), &self.stored.spec, context.now);
    }

    fn read_log(&mut self, job: &Job, context: &mut Context) {
        if self.probes.reading.replace(job.meta.key.clone()).as_ref() != Some(&job.meta.key) {
            let has_succeeded = job.ended.as_ref().is_some_and(|end| end.reason == "Succeeded");
            self.inspect(job, InspectionKind::Probe { has_succeeded }, context);
        }
    }
}

#[derive(Default)]
pub struct ProbeState {
    /// The demand as last read. It is kept while the pool is unreachable.
    pub demand: Option<Demand>,
    /// The `PoolReachable` condition. It is `None` until a probe has reported to this process.
    pub reachable: Option<Result<Reason, Reason>>,
    /// The probe whose log is being read.
    pub reading: Option<Key>,
    /// Our pilots' slots as the latest probe read them, until their claims are counted.
    pub slots: Option<Vec<Slot>>,
    /// The latest probe that has reported, and when.
    last_report: Option<(Key, Timestamp)>,
}

impl ProbeState {
    pub fn resume(demand: Option<Demand>) -> Self {
        Self { demand, ..Self::default() }
    }

    /// Returns the demand, unless the latest probe failed or none has reported yet.
    pub fn current(&self) -> Option<&Demand> {
        self.demand.as_ref().filter(|_| matches!(self.reachable, Some(Ok(_))))
    }

    pub fn has_reported(&self, probe: &Key) -> bool {
        self.last_report.as_ref().is_some_and(|(reported, _)| reported == probe)
    }

    /// Returns `None` if a probe is due at once. The time is no later than `wanted_at`, unless the pool is unreachable.
    fn next_probe_at(&self, spec: &PilotPoolSpec, wanted_at: Option<Timestamp>) -> Option<Timestamp> {
        let default = if spec.mode == Mode::Demand { DEMAND_INTERVAL } else { BACKFILL_INTERVAL };
        let interval = spec.demand.interval.map_or(default, |it| it.0);
        let regular = self.last_report.as_ref()?.1.checked_add(interval).unwrap_or(Timestamp::MAX);
        let wanted_at = wanted_at.filter(|_| matches!(self.reachable, Some(Ok(_))));
        Some(wanted_at.map_or(regular, |at| at.min(regular)))
    }

    /// Forgets all but the demand, after an edit of the PilotPool.
    pub fn reset(&mut self) {
        *self = Self::resume(self.demand.take());
    }

    pub fn record(
        &mut self,
        probe: Key,
        result: Result<ProbeOutput, String>,
        spec: &PilotPoolSpec,
        now: Timestamp,
    ) {
        let unreachable = |message| Err(Reason::new("Unreachable", message));
        self.reachable = Some(match (&result, spec.mode) {
            (Ok(_), Mode::Backfill) => Ok(Reason::new("Read", "The pool's collector takes the token.")),
            (Ok(ProbeOutput { is_partial: true, .. }), Mode::Demand) => {
                Ok(Reason::new("PartlyRead", "Some schedds did not answer. The other schedds' jobs count."))
            }
            (Ok(_), Mode::Demand) => Ok(Reason::new("Read", "The pool's idle jobs are being read.")),
            (Err(problem), Mode::Backfill) => unreachable(format!(
                "Pilots may not be able to join the pool, and no hours are counted: {problem}."
            )),
            (Err(problem), Mode::Demand) => unreachable(format!(
                "The pool's idle jobs cannot be read: {problem}. No pilots are started or withdrawn meanwhile."
            )),
        });
        if let (Ok(output), Mode::Demand) = (&result, spec.mode) {
            self.demand = Some(size::demand(&output.idle, spec, now.into()));
        }
        self.slots = result.ok().map(|output| output.slots);
        self.last_report = Some((probe, now));
        self.reading = None;
    }
}
