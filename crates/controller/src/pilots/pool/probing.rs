//! Starts a PilotPool's probes one at a time, and collects their results.

use super::{Context, Member, Pool, after};
use crate::jobs::Job;
use crate::pilots::inspection::InspectionKind;
use crate::pilots::phase::{Outcome, Phase};
use crate::pilots::probe_state::PROBE_TIMEOUT;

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
        let (probe, deadline) = (job.meta.key.clone(), after(job.meta.created.into(), PROBE_TIMEOUT));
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
