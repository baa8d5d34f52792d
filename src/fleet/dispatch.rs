//! Judges the attempts of each Workload, and passes on what comes of them.

use std::time::Instant;

use jiff::SignedDuration;
use roadstead_api::policy::{Dispatcher, OnWorkerLost};
use roadstead_engine::Berths;

use super::attempt::{Attempt, Feedback, Limits, Presence, Sighting};
use super::copies::{self, Copies};
use super::migration::Urge;
use super::worker::{View, Worker};
use super::{Fleet, Home};
use crate::admission::{Admission, JobReport, Subject, Verdict, Workload, job_kind};
use crate::cluster::{Agenda, Key, Kind, Note, Now};
use crate::jobs::{Job, Jobs, Remote};
use crate::model::fleet::{Cordon, Terms};

impl Fleet {
    /// Judges a touched Workload's attempts, and has its copies looked at. Returns any news for its job.
    pub fn review_workload(
        &mut self,
        (key, job): (&Key, &JobReport),
        admission: &mut Admission,
        jobs: &Jobs,
        now: Now,
        agenda: &mut Agenda,
    ) -> Option<Note> {
        let mut attempts = self.resume(key, admission, agenda);
        let mut note = None;
        self.ranks.review(
            key,
            job.wishes().and_then(|it| it.spread.as_ref()),
            Home { admission, jobs },
            agenda,
        );
        for attempt in &mut attempts {
            self.consign(attempt, key, Home { admission, jobs });
            let cluster = attempt.cluster.clone();
            let subject = Subject { workload: key, job, cluster: &cluster, now: now.time };
            let (feedback, due) = self.judge(attempt, subject, Home { admission, jobs }, now)?;
            if let Some(at) = due {
                agenda.touch_at(key.of(Kind::WORKLOAD), now.time_at(at));
            }
            note = feedback.and_then(|it| self.learn(it, subject, admission, jobs, now)).or(note);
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
        let limits = self.limits(subject, workload, &terms, home.admission, now);
        let worker = self.roster.workers.get(subject.cluster);
        let urge =
            worker.and_then(|it| self.migrations.urge(subject, it, home.admission, &terms, now.steady));
        let Urge { complaint, look_again_at } = urge.unwrap_or_default();
        let mut sighting = self.sight(subject.cluster, workload, home, now);
        if let Sighting::Live(presence) = &mut sighting {
            presence.stuck = complaint;
            presence.cargo = attempt.cargo.clone().map(|(_, cargo)| cargo).unwrap_or_default();
        }
        let feedback = attempt.judge(workload, &sighting, &limits, now.steady);
        Some((feedback, attempt.wake_at(now.steady).into_iter().chain(look_again_at).min()))
    }

    fn limits(
        &self,
        subject: Subject,
        workload: &Workload,
        terms: &Terms,
        admission: &Admission,
        now: Now,
    ) -> Limits {
        let (limits, cordon) = (Limits::new(workload, terms), self.roster.cordon(subject.cluster));
        let fencing = limits.fenced.then(|| self.roster.fencing(subject.cluster, now));
        // An outside dispatcher may nominate any worker at all.
        let is_unvetted = terms.dispatcher == Dispatcher::External && workload.status.placed_on().is_none();
        let obstacle = match &fencing {
            _ if cordon.is_some() => Some("is cordoned"),
            Some(Some(Err(_))) => Some("cannot fence its jobs"),
            _ => (is_unvetted && !admission.may_bid(subject)).then_some("could not take it"),
        };
        let (on_trial, draining) =
            (admission.is_on_trial(subject.workload), cordon == Some(Cordon::Draining));
        Limits { obstacle, fence_in_doubt: fencing == Some(None), on_trial, draining, ..limits }
    }

    fn sight<'a>(&'a self, cluster: &Key, workload: &'a Workload, home: Home<'a>, now: Now) -> Sighting<'a> {
        let Some(worker) = self.roster.workers.get(cluster) else { return Sighting::Unreachable };
        let Some(view) = worker.view() else {
            return if worker.is_connecting() { Sighting::Connecting } else { Sighting::Unreachable };
        };
        let kind = job_kind(workload);
        let unserved =
            worker.unserved(workload.meta.key.namespace()).find(|(each, _)| Some(each) == kind.as_ref());
        // Copies that cannot be listed may be running still, unless their CRD has gone.
        if unserved.is_some_and(|(_, undefined)| !undefined || workload.status.placed_on().is_none())
            || worker.is_closed_to(&workload.meta.key)
        {
            return Sighting::Blind;
        }
        let copies = self.copies(cluster, view, home);
        Sighting::Live(Presence {
            unchecked: !copies::passed_other_checks(workload, home.admission.declared()),
            offer: copies.current_offer(workload),
            delivery: copies.delivery(workload),
            remains: copies.remain(workload),
            quiet_for: worker.pulse.last_answer.and_then(|at| SignedDuration::try_from(now.steady - at).ok()),
            ..Presence::default()
        })
    }

    /// Returns any news for the job.
    fn learn(
        &mut self,
        feedback: Feedback,
        subject: Subject,
        admission: &mut Admission,
        jobs: &Jobs,
        now: Now,
    ) -> Option<Note> {
        let Subject { workload, cluster, .. } = subject;
        match feedback {
            Feedback::OutOfReach => return out_of_reach(subject, Home { admission, jobs }),
            Feedback::Accepted => admission.cluster_accepted(subject),
            Feedback::Migrating => self.migrations.begin(admission.workload(workload)?, now.steady),
            Feedback::Refused { refusal, alone, silent } => {
                tracing::info!(%workload, %cluster, reason = &*refusal.reason, "moving on from a worker");
                if let Some(Worker { pulse, .. }) = self.roster.workers.get_mut(cluster).filter(|_| silent) {
                    (pulse.silent_since, pulse.review_at) = (Some(now.steady), Some(now.steady));
                }
                admission.cluster_refused(subject, refusal, alone);
            }
        }
        None
    }

    pub(super) fn copies<'a, 'c>(
        &'a self,
        cluster: &'c Key,
        worker: View<'a>,
        home: Home<'a>,
    ) -> Copies<'a, 'c> {
        Copies { identity: &self.roster.identity, cluster, worker, home }
    }

    /// Where several workers bid, that of one that has admitted it comes first.
    pub fn verdict(&self, workload: &Workload) -> Option<Verdict> {
        let verdicts = self.attempts.get(&workload.meta.key)?.iter().filter_map(|it| it.verdict.as_ref());
        verdicts.min_by_key(|verdict| !matches!(verdict, Verdict::Accepted(_))).cloned()
    }

    fn only_attempt(&self, workload: &Key) -> Option<&Attempt> {
        self.attempts.get(workload).filter(|attempts| attempts.len() == 1)?.first()
    }

    /// The offer of a Workload that has been placed, as it was last seen.
    pub fn placed_offer<'a>(&'a self, workload: &Workload, home: Home<'a>) -> Option<&'a Workload> {
        workload.status.placed_on()?;
        let cluster = &self.only_attempt(&workload.meta.key)?.cluster;
        self.copies(cluster, self.roster.workers.get(cluster)?.last_view(), home).current_offer(workload)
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
    let Limits { lost_after, fenced, .. } = Limits::new(workload, &terms);
    let outlook = match (lost_after, terms.on_lost) {
        (Some(after), _) if fenced => {
            format!("If that lasts, the worker stops the job, which is run elsewhere after {after:#}")
        }
        (Some(after), _) => format!("If that lasts for {after:#}, the job is run elsewhere"),
        (None, OnWorkerLost::Wait) => {
            "The job is not run elsewhere, since its fleet says Wait, or is gone".into()
        }
        (None, _) => "The job is not run elsewhere, since it was placed before its fleet was fenced".into(),
    };
    let message = format!(
        "Worker cluster {:?} is out of reach, so the status here is stale. {outlook}.",
        cluster.name()
    );
    Some(home.jobs.owners(workload).next()?.note("WorkerUnreachable", &message).warning())
}
