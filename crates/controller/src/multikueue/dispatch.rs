//! Judges the attempts of each Workload, and passes on what comes of them.

use std::time::Instant;

use jiff::SignedDuration;
use roadstead_model::cluster::{Key, Kind, KubeEvent, Now, WorkQueue, Writer};
use roadstead_model::fleet::{Cordon, FleetSettings};

use super::attempt::{Attempt, Feedback, Limits, Observation, Progress, Rejection, RemoteState};
use super::copies::{self, Copies, is_leaving};
use super::migration::MigrationDue;
use super::strays::has_job;
use super::worker::{View, Worker};
use super::{ManagerView, MultiKueue};
use crate::jobs::Job;
use crate::workloads::{AttemptState, JobReport, OfferOutcome, OfferRef, Scheduler, Workload, job_kind};

impl MultiKueue {
    /// Evaluates a Workload's attempts, and enqueues its offers and copies on their workers. Returns the workers' new
    /// answers, for the engine.
    pub fn review_attempts(
        &mut self,
        (key, job): (&Key, &JobReport),
        home: ManagerView,
        writer: &mut Writer,
        now: Now,
        work_queue: &mut WorkQueue,
    ) -> Vec<(Key, OfferOutcome)> {
        let (mut attempts, mut outcomes) = (self.resume(key, home.scheduler, work_queue), Vec::new());
        self.ranks.review(key, job.constraints().and_then(|it| it.spread.as_ref()), home, work_queue);
        for attempt in &mut attempts {
            self.consign(attempt, key, home);
            let (cluster, had_lost_touch) = (attempt.cluster.clone(), attempt.has_lost_touch());
            let offer = OfferRef { workload: key, job, cluster: &cluster, now: now.time };
            let (feedback, due) = self.judge(attempt, offer, home, now).unwrap_or_default();
            if let Some(at) = due {
                work_queue.requeue_at(key.of(Kind::WORKLOAD), now.time_at(at));
            }
            let outcome = feedback.and_then(|feedback| self.learn(feedback, offer, home.scheduler, now));
            outcomes.extend(outcome.map(|outcome| (cluster.clone(), outcome)));
            self.warn_of_lost_progress(attempt, key, home)
                .into_iter()
                .for_each(|event| writer.record_event(event));
            // The MultiKueueCluster's status says why a drain does not end.
            work_queue.extend(
                (attempt.has_lost_touch() && !had_lost_touch).then(|| cluster.of(Kind::MULTIKUEUE_CLUSTER)),
            );
        }
        for (cluster, worker) in &mut self.registry.workers {
            worker.touch_copies_of(
                key,
                home.jobs,
                attempts.iter().any(|attempt| attempt.cluster == *cluster),
            );
        }
        self.attempts.extend((!attempts.is_empty()).then(|| (key.clone(), attempts)));
        outcomes
    }

    /// The attempts that its status describes, each as far as it has come.
    fn resume(&mut self, key: &Key, scheduler: &Scheduler, work_queue: &mut WorkQueue) -> Vec<Attempt> {
        let mut earlier = self.attempts.swap_remove(key).unwrap_or_default();
        let resume = |fresh: Attempt| {
            earlier
                .iter()
                .position(|old| old.is_same_as(&fresh))
                .map_or(fresh, |index| earlier.swap_remove(index))
        };
        let attempts = scheduler.workload(key).into_iter().flat_map(Attempt::all_of).map(resume).collect();
        // A worker that is being drained counts what is left.
        let left = earlier.iter().filter(|ended| self.registry.cordon(&ended.cluster).is_some());
        work_queue.extend(left.map(|ended| ended.cluster.of(Kind::MULTIKUEUE_CLUSTER)));
        attempts
    }

    /// With when to judge it again.
    fn judge(
        &self,
        attempt: &mut Attempt,
        subject: OfferRef,
        home: ManagerView,
        now: Now,
    ) -> Option<(Option<Feedback>, Option<Instant>)> {
        let workload = home.scheduler.workload(subject.workload)?;
        let terms = home.scheduler.cache().settings_for(workload);
        let limits = self.limits(subject, (workload, &terms), home, now);
        let worker = self.registry.workers.get(subject.cluster);
        let urge = worker.and_then(|it| self.migrations.due(subject, it, home.scheduler, &terms, now.steady));
        let MigrationDue { complaint, look_again_at } = urge.unwrap_or_default();
        let mut sighting = self.sight(subject.cluster, workload, home, now);
        if let Observation::Live(presence) = &mut sighting {
            attempt.has_seen_copy |= presence.has_copy;
            // The offer's watch may show that a job has taken it up before the job's own watch shows that job.
            let is_taken_up =
                |it: &Workload| it.meta.controller.is_some() && has_job(it) && !it.status.is_finished();
            if !attempt.has_seen_copy && presence.offer.is_some_and(is_taken_up) {
                presence.progress = Progress::Unsaved;
            }
            presence.stuck = complaint;
            presence.may_land =
                workload.status.placed_on().is_some() && (attempt.is_in_doubt || presence.remains);
            presence.dependencies = attempt.dependencies.clone().map(|(_, cargo)| cargo).unwrap_or_default();
        }
        let feedback = attempt.judge(workload, &sighting, &limits, now.steady);
        Some((feedback, attempt.wake_at(now.steady).into_iter().chain(look_again_at).min()))
    }

    fn limits(
        &self,
        subject: OfferRef,
        (workload, terms): (&Workload, &FleetSettings),
        ManagerView { scheduler, jobs }: ManagerView,
        now: Now,
    ) -> Limits {
        let (limits, cordon) = (
            Limits::new(workload, terms, jobs.may_run_twice(workload)),
            self.registry.cordon(subject.cluster),
        );
        let fencing = limits.fenced.then(|| self.registry.fencing(subject.cluster, now));
        // An outside dispatcher may nominate any worker at all.
        let is_unvetted = terms.dispatch.is_external() && workload.status.placed_on().is_none();
        let obstacle = match &fencing {
            _ if cordon.is_some() => Some("is cordoned"),
            Some(Some(Err(_))) => Some("cannot fence its jobs"),
            _ => (is_unvetted && !scheduler.may_bid(subject)).then_some("could not take it"),
        };
        Limits {
            obstacle,
            in_doubt: fencing == Some(None) || self.blocker(workload).is_some(),
            on_trial: scheduler.is_on_trial(subject.workload),
            draining: matches!(cordon, Some(Cordon::Draining | Cordon::Lost)),
            given_up: cordon == Some(Cordon::Lost),
            ..limits
        }
    }

    fn sight<'a>(
        &'a self,
        cluster: &Key,
        workload: &'a Workload,
        home: ManagerView<'a>,
        now: Now,
    ) -> Observation<'a> {
        let Some(worker) = self.registry.workers.get(cluster) else { return Observation::Unreachable };
        let Some(view) = worker.view() else {
            return if worker.is_connecting() { Observation::Connecting } else { Observation::Unreachable };
        };
        let (key, kind, copies) = (&workload.meta.key, job_kind(workload), self.copies(cluster, view, home));
        let (namespace, offer) = (key.namespace().unwrap_or_default(), copies.current_offer(workload));
        let unserved = worker.unserved(Some(namespace)).find(|(each, _)| Some(each) == kind.as_ref());
        // Copies that cannot be listed may be running still. A 404 does not show that their CRD has gone, unless
        // their offer has lost its job too.
        let is_undefined = unserved.as_ref().is_some_and(|(_, is_404)| *is_404)
            && workload.status.placed_on().is_some()
            && !offer.is_some_and(has_job);
        if unserved.is_some() && !is_undefined || worker.is_closed_to(key) {
            return Observation::Blind;
        }
        let outage = || worker.rejections.outages().find(|it| it.concerns(namespace, kind.as_ref()));
        let refusal = worker.rejections.refusal(key).cloned().map(Rejection::OfJob);
        Observation::Live(RemoteState {
            unchecked: !copies::passed_other_checks(workload, home.scheduler.cache()),
            offer,
            rejection: refusal.or_else(|| Some(Rejection::Outage(outage()?.reason))),
            awaits_dry_run: worker.rejections.is_awaited(key),
            has_copy: copies.pairs(workload).next().is_some(),
            has_pods: copies.pairs(workload).any(|(_, copy)| copy.active),
            progress: copies
                .pairs(workload)
                .take_while(|_| is_leaving(workload))
                .map(progress)
                .max()
                .unwrap_or_default(),
            delivery: copies.delivery(workload),
            remains: copies.remain(workload) && !is_undefined,
            quiet_for: worker
                .liveness
                .last_answer
                .and_then(|at| SignedDuration::try_from(now.steady - at).ok()),
            ..RemoteState::default()
        })
    }

    /// Records what an attempt has shown of its worker, and returns the part of it that concerns the engine.
    fn learn(
        &mut self,
        feedback: Feedback,
        OfferRef { workload, cluster, .. }: OfferRef,
        scheduler: &Scheduler,
        now: Now,
    ) -> Option<OfferOutcome> {
        match feedback {
            Feedback::Accepted => Some(OfferOutcome::Accepted),
            Feedback::Migrating => {
                self.migrations.begin(scheduler.workload(workload)?, now.steady);
                None
            }
            Feedback::Refused { refusal, alone, silent } => {
                tracing::info!(%workload, %cluster, reason = &*refusal.reason, "moving on from a worker");
                if let Some(Worker { liveness, .. }) =
                    self.registry.workers.get_mut(cluster).filter(|_| silent)
                {
                    (liveness.silent_since, liveness.review_at) = (Some(now.steady), Some(now.steady));
                }
                Some(OfferOutcome::Refused { refusal, alone })
            }
        }
    }

    /// Tells a job once that its worker has started it without the progress that it was sent with.
    fn warn_of_lost_progress(
        &self,
        attempt: &mut Attempt,
        key: &Key,
        home: ManagerView,
    ) -> Option<KubeEvent> {
        let workload = home.scheduler.workload(key).filter(|_| !attempt.is_known_to_start_over)?;
        let copies = self.copies(&attempt.cluster, self.registry.live(&attempt.cluster)?, home);
        let (job, _) =
            copies.pairs(workload).find(|(job, copy)| !copy.is_suspended() && job.is_ahead_of(copy))?;
        let message = format!(
            "Worker cluster {:?} cannot resume this Job, so the pods that had finished run again. It may run Kueue, or an \
             earlier Roadstead.",
            attempt.cluster.name()
        );
        let note = job.event("ProgressLost", &message).warning();
        attempt.is_known_to_start_over = true;
        Some(note)
    }

    pub(super) fn copies<'a, 'c>(
        &'a self,
        cluster: &'c Key,
        worker: View<'a>,
        home: ManagerView<'a>,
    ) -> Copies<'a, 'c> {
        let cluster_meta = self.registry.clusters.get(cluster).map(|it| &it.meta);
        Copies {
            identity: &self.registry.identity,
            cluster,
            cluster_meta,
            deleted: &self.deleted,
            worker,
            home,
        }
    }

    /// Where several workers bid, that of one that has admitted it comes first.
    pub fn attempt_state(&self, workload: &Workload) -> Option<AttemptState> {
        let verdicts = self.attempts.get(&workload.meta.key)?.iter().filter_map(|it| it.state.as_ref());
        verdicts.min_by_key(|verdict| !matches!(verdict, AttemptState::Accepted(_))).cloned()
    }
}

fn progress((job, copy): (&Job, &Job)) -> Progress {
    if !copy.kind.can_be_suspended_again() || copy.ended.is_some() || copy.meta.deleting {
        Progress::Saved
    } else if job.status_after(copy).is_some() {
        Progress::Unsaved
    } else if (!copy.is_suspended() || copy.active) && job.works_in_parts() {
        Progress::Growing
    } else {
        Progress::Saved
    }
}
