//! A pool's probes.

use super::{Member, Pool, Review, after};
use crate::jobs::Job;
use crate::pilots::demand::FOR_A_PROBE;
use crate::pilots::inspection::InspectionKind;
use crate::pilots::phase::{Fate, Phase};

impl Pool {
    /// The latest probe stays for its log until the next is due, if it failed.
    pub(super) fn keep_watch(&mut self, probes: &[Member], pilots: &[Member], review: &mut Review) {
        let is_wanted = self.footing.is_ok();
        let latest = probes.last().filter(|probe| is_wanted && self.is_current(probe.job));
        if let Some(probe) = latest.filter(|it| !self.lookout.has_heard(&it.job.meta.key)) {
            self.follow(probe, review);
        }
        if let Some((slots, probe)) = self.lookout.slots.take().zip(latest) {
            self.count_claims(pilots, &slots, probe.job.meta.created.into(), review.now);
        }
        let due = self.lookout.next_probe_at(&self.stored.spec, self.first_verdict_at(pilots));
        let due = due.filter(|at| is_wanted && review.now < *at);
        let is_telling = |probe: &Member| {
            due.is_some() && probe.job.ended.is_some() && matches!(self.lookout.state, Some(Err(_)))
        };
        let kept = latest
            .filter(|it| !self.lookout.has_heard(&it.job.meta.key) || is_telling(it))
            .map(|it| &it.job.meta.key);
        self.unwanted
            .extend(probes.iter().map(|it| &it.job.meta.key).filter(|key| Some(*key) != kept).cloned());
        review.alarms.extend(due);
        if is_wanted && due.is_none() && kept.is_none() && !self.planned.values().any(Option::is_none) {
            self.plan(None, review.now);
        }
    }

    fn follow(&mut self, Member { job, phase, .. }: &Member, review: &mut Review) {
        let (probe, deadline) = (job.meta.key.clone(), after(job.meta.created.into(), FOR_A_PROBE));
        let problem = match phase {
            Phase::Over(..) if job.ended.is_some() => return self.read(job, review),
            Phase::Over(_, Fate::Failed(message)) => {
                format!("its probe failed. {}", message.trim_end_matches('.'))
            }
            Phase::Over(..) => "its probe was stopped".into(),
            _ if review.now < deadline => return review.alarms.push(deadline),
            Phase::Running(_) => format!("its probe has not ended in {FOR_A_PROBE:#}"),
            _ => format!(
                "its probe has not started in {FOR_A_PROBE:#}, which describing the next will explain"
            ),
        };
        self.lookout.hear(probe, Err(problem), &self.stored.spec, review.now);
    }

    fn read(&mut self, job: &Job, review: &mut Review) {
        if self.lookout.reading.replace(job.meta.key.clone()).as_ref() != Some(&job.meta.key) {
            let has_succeeded = job.ended.as_ref().is_some_and(|end| end.reason == "Succeeded");
            self.ask_about(job, InspectionKind::Probe { has_succeeded }, review);
        }
    }
}
