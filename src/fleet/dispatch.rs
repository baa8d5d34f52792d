//! Judges the attempts of each Workload, and passes on what comes of them.

use std::time::{Duration, Instant};

use jiff::SignedDuration;
use roadstead_api::policy::OnWorkerLost;
use roadstead_engine::Berths;

use super::attempt::{Attempt, Feedback, Limits, Presence, Sighting};
use super::copies::{self, Copies};
use super::worker::{Stuck, View};
use super::{Fleet, Home};
use crate::admission::{Admission, JobState, Subject, Verdict, Workload, job_kind};
use crate::cluster::{Agenda, Key, Kind, Note, Now};
use crate::jobs::{Job, Jobs, Remote};
use crate::model::fleet::Terms;

/// How often a job that is due to move looks for another worker with room.
const LOOK_AROUND: Duration = Duration::from_secs(5);

impl Fleet {
    /// Judges a touched Workload's attempts, and has its copies looked at. Returns any news for its job.
    pub fn review_workload(
        &mut self,
        (key, job): (&Key, &JobState),
        admission: &mut Admission,
        jobs: &Jobs,
        now: Now,
        agenda: &mut Agenda,
    ) -> Option<Note> {
        let mut attempts = self.resume(key, admission, agenda);
        let mut note = None;
        for attempt in &mut attempts {
            let cluster = attempt.cluster.clone();
            let subject = Subject { workload: key, job, cluster: &cluster, now: now.time };
            let (feedback, due) = self.judge(attempt, subject, Home { admission, jobs }, now)?;
            due.into_iter().for_each(|at| agenda.touch_at(key.of(Kind::WORKLOAD), now.time_at(at)));
            match feedback {
                Some(Feedback::OutOfReach) => note = out_of_reach(subject, Home { admission, jobs }),
                Some(feedback) => self.learn(feedback, subject, admission, now),
                None => {}
            }
        }
        for (cluster, worker) in &mut self.roster.workers {
            worker.touch_copies_of(key, jobs, attempts.iter().any(|attempt| attempt.cluster == *cluster));
        }
        self.attempts.extend((!attempts.is_empty()).then(|| (key.clone(), attempts)));
        note
    }

    /// The attempts that its status describes, each as far as it has come.
    fn resume(&mut self, key: &Key, admission: &Admission, agenda: &mut Agenda) -> Vec<Attempt> {
        let mut earlier = self.attempts.swap_remove(key).unwrap_or_default();
        let resume = |fresh: Attempt| {
            earlier
                .iter()
                .position(|old| old.is_same_as(&fresh))
                .map_or(fresh, |index| earlier.swap_remove(index))
        };
        let attempts = admission.workload(key).into_iter().flat_map(Attempt::all_of).map(resume).collect();
        // A worker that is being drained counts what is left.
        let left = earlier.iter().filter(|ended| self.roster.cordon(&ended.cluster).is_some());
        agenda.extend(left.map(|ended| ended.cluster.of(Kind::WORKER)));
        attempts
    }

    /// With when to judge it again.
    fn judge(
        &self,
        attempt: &mut Attempt,
        subject: Subject,
        home: Home,
        now: Now,
    ) -> Option<(Option<Feedback>, Option<Instant>)> {
        let workload = home.admission.workload(subject.workload)?;
        let terms = home.admission.declared().terms_for(workload);
        let on_trial = home.admission.is_on_trial(subject.workload);
        let limits = Limits::new(workload, &terms, self.roster.cordon(subject.cluster), on_trial);
        let mut sighting = self.sight(subject.cluster, workload, home, now);
        let stuck = self.stuck(subject.cluster, workload, &terms);
        if let (Sighting::Live(presence), Some((stuck, due))) = (&mut sighting, stuck) {
            presence.stuck =
                (due <= now.steady && home.admission.has_room_elsewhere(subject)).then_some(&stuck.message);
        }
        let feedback = attempt.judge(workload, &sighting, &limits, now.steady);
        let look_again = stuck.map(|(_, due)| if now.steady < due { due } else { now.steady + LOOK_AROUND });
        Some((feedback, attempt.wake_at(now.steady).into_iter().chain(look_again).min()))
    }

    fn sight<'a>(&'a self, cluster: &Key, workload: &'a Workload, home: Home<'a>, now: Now) -> Sighting<'a> {
        let Some(worker) = self.roster.workers.get(cluster) else { return Sighting::Unreachable };
        let Some(view) = worker.view() else {
            return if worker.is_connecting() { Sighting::Connecting } else { Sighting::Unreachable };
        };
        let kind = job_kind(workload);
        let unserved = worker.unserved().find(|(each, _)| Some(each) == kind.as_ref());
        // Copies that cannot be listed may be running still, unless their CRD has gone.
        if unserved.is_some_and(|(_, undefined)| !undefined || workload.status.placed_on().is_none()) {
            return Sighting::Blind;
        }
        let copies = self.copies(cluster, view, home);
        Sighting::Live(Presence {
            unchecked: !copies::passed_other_checks(workload, home.admission.declared()),
            offer: copies.current_offer(workload),
            delivery: copies.delivery(workload),
            remains: copies.remain(workload),
            stuck: None,
            quiet_for: worker.last_answer.and_then(|at| SignedDuration::try_from(now.steady - at).ok()),
        })
    }

    /// Its pod that has been unschedulable for longest, and when that is too long. A job stays whatever its pods
    /// if to move would lose the work of those that have succeeded.
    fn stuck(
        &self,
        cluster: &Key,
        Workload { meta, .. }: &Workload,
        terms: &Terms,
    ) -> Option<(&Stuck, Instant)> {
        let worker = self.roster.workers.get(cluster)?;
        let stuck = worker.stuck.longest(&meta.key)?;
        let due = stuck.since.checked_add(terms.migrate_after?.unsigned_abs())?;
        (!worker.view()?.copies_under(&meta.key).any(Job::has_made_progress)).then_some((stuck, due))
    }

    fn learn(&mut self, feedback: Feedback, subject: Subject, admission: &mut Admission, now: Now) {
        let Feedback::Refused { refusal, alone, silent } = feedback else {
            return admission.cluster_accepted(subject);
        };
        let Subject { workload, cluster, .. } = subject;
        tracing::info!(%workload, %cluster, reason = &*refusal.reason, "moving on from a worker");
        if let Some(worker) = self.roster.workers.get_mut(cluster).filter(|_| silent) {
            (worker.silent_since, worker.review_at) = (Some(now.steady), Some(now.steady));
        }
        admission.cluster_refused(subject, refusal, alone);
    }

    pub(super) fn copies<'a, 'c>(
        &'a self,
        cluster: &'c Key,
        worker: View<'a>,
        home: Home<'a>,
    ) -> Copies<'a, 'c> {
        Copies { identity: &self.roster.identity, cluster, worker, home }
    }

    /// Where several workers bid, that of the first to have admitted it.
    pub fn verdict(&self, workload: &Workload) -> Option<Verdict> {
        self.attempts.get(&workload.meta.key)?.iter().find_map(|attempt| attempt.verdict.clone())
    }

    fn only_attempt(&self, workload: &Key) -> Option<&Attempt> {
        self.attempts.get(workload).filter(|attempts| attempts.len() == 1)?.first()
    }

    /// What its worker has reserved for it.
    pub fn berths(&self, workload: &Workload, home: Home) -> Option<Berths> {
        let cluster = &self.only_attempt(&workload.meta.key)?.cluster;
        let worker = self.roster.workers.get(cluster)?.last_view();
        self.copies(cluster, worker, home).current_offer(workload)?;
        worker.berths(&workload.meta.key).cloned()
    }

    /// What is known of a home job's copy.
    pub fn remote<'a>(&'a self, job: &Job, home: Home<'a>) -> Remote<'a> {
        let workload = home.admission.workload(&job.workload).filter(|workload| job.owns(workload));
        let placed = workload.filter(|workload| workload.status.reservation().is_some());
        let Some((workload, attempt)) =
            placed.zip(self.attempts.get(&job.workload).and_then(|all| all.first()))
        else {
            return Remote::Nothing;
        };
        let worker = self.roster.live(&attempt.cluster);
        match worker
            .and_then(|worker| self.copies(&attempt.cluster, worker, home).current_copy(job, workload))
        {
            _ if attempt.verdict == Some(Verdict::Vacated) => Remote::Nothing,
            // Deleting its pods may make it fail, which is our doing and not its result.
            Some(copy) if !copy.meta.deleting => Remote::Copy(copy),
            _ => Remote::Unknown,
        }
    }
}

fn out_of_reach(Subject { workload, cluster, .. }: Subject, home: Home) -> Option<Note> {
    let workload = home.admission.workload(workload)?;
    let terms = home.admission.declared().terms_for(workload);
    let Limits { lost_after, fenced, .. } = Limits::new(workload, &terms, None, false);
    let outlook = match (lost_after, terms.on_lost) {
        (Some(after), _) if fenced => {
            format!("If that lasts, the worker stops the job, which is run elsewhere after {after:#}")
        }
        (Some(after), _) => format!("If that lasts for {after:#}, the job is run elsewhere"),
        (None, OnWorkerLost::Wait) => "The job is not run elsewhere, since its FleetPolicy says Wait".into(),
        (None, _) => "The job is not run elsewhere, since it was placed before its fleet was fenced".into(),
    };
    let message = format!(
        "Worker cluster {:?} is out of reach, so the status here is stale. {outlook}.",
        cluster.name()
    );
    Some(home.jobs.owners(workload).next()?.note("WorkerUnreachable", &message).warning())
}
