//! Reconciles the attempts of one Workload: observes each attempt's worker, has the attempt evaluate the observation,
//! and passes the outcome to the engine. Nothing is written here. The offers and copies are enqueued for `copies`.

use jiff::SignedDuration;
use roadstead_model::cluster::{Key, Kind, KubeEvent, Lane, Now, Writer};
use roadstead_model::fleet::{Cordon, FleetSettings};

use super::MultiKueue;
use super::attempt::{Attempt, Feedback, Limits, Observation, Progress, Rejection, RemoteState};
use super::copies::{is_leaving, other_checks_ready};
use super::migration::MigrationCheck;
use super::strays::has_job;
use crate::jobs::Job;
use crate::reconcilers::{Context, ManagerView};
use crate::workloads::{AttemptState, JobReport, OfferOutcome, OfferRef, Workload, job_kind};

impl MultiKueue {
    /// Evaluates a Workload's attempts, and enqueues its offers and copies on their workers. Returns the workers' new
    /// answers, for the engine.
    pub fn reconcile_attempts(
        &mut self,
        key: &Key,
        job: &JobReport,
        writer: &mut Writer,
        context: &mut Context,
    ) -> Vec<(Key, OfferOutcome)> {
        let Context { home, now, .. } = *context;
        let mut attempts = self.take_attempts(key, context);
        let mut outcomes = Vec::new();
        let spread = job.constraints().and_then(|constraints| constraints.spread.as_ref());
        let renumbered = self.deletion_costs.update(key, spread, home);
        context.work_queue.extend(renumbered.map(|key| key.of(Kind::WORKLOAD)));
        for attempt in &mut attempts {
            self.start_dependency_sync(attempt, key, home);
            let (cluster, was_unreachable) = (attempt.cluster.clone(), attempt.is_reported_unreachable);
            let offer = OfferRef { workload: key, job, cluster: &cluster, now: now.time };
            let feedback = self.evaluate(attempt, offer, context);
            let outcome = feedback.and_then(|feedback| self.record(feedback, offer, context));
            outcomes.extend(outcome.map(|outcome| (cluster.clone(), outcome)));
            if let Some(event) = self.progress_lost_event(attempt, key, home) {
                attempt.has_reported_lost_progress = true;
                writer.record_event(event);
            }
            if let Some(event) = self.resize_event(attempt, key, home) {
                writer.record_event_in(Lane::Status, event);
            }
            // The MultiKueueCluster's status says why a drain does not end.
            if attempt.is_reported_unreachable && !was_unreachable {
                context.work_queue.enqueue(cluster.of(Kind::MULTIKUEUE_CLUSTER));
            }
        }
        for (cluster, worker) in &mut self.registry.workers {
            let has_attempt = attempts.iter().any(|attempt| attempt.cluster == *cluster);
            worker.enqueue_objects_of(key, home.jobs, has_attempt);
        }
        self.attempts.extend((!attempts.is_empty()).then(|| (key.clone(), attempts)));
        outcomes
    }

    /// Returns the attempts that a Workload's status describes. An attempt that is already known keeps its state.
    fn take_attempts(&mut self, key: &Key, context: &mut Context) -> Vec<Attempt> {
        let Context { home: ManagerView { scheduler, .. }, work_queue, .. } = context;
        let mut known = self.attempts.swap_remove(key).unwrap_or_default();
        let resume = |new: Attempt| match known.iter().position(|old| old.is_same_as(&new)) {
            Some(index) => known.swap_remove(index),
            None => new,
        };
        let current = scheduler.workload(key).filter(|_| scheduler.is_current(key));
        let attempts = current.into_iter().flat_map(Attempt::all_of).map(resume).collect();
        // The remaining attempts have ended. The status of a cordoned worker counts the jobs that it still has.
        let on_cordoned = known.iter().filter(|ended| self.registry.cordon(&ended.cluster).is_some());
        work_queue.extend(on_cordoned.map(|ended| ended.cluster.of(Kind::MULTIKUEUE_CLUSTER)));
        attempts
    }

    /// Updates an attempt from what its worker shows now. Sets the timer for the next evaluation.
    fn evaluate(&self, attempt: &mut Attempt, offer: OfferRef, context: &mut Context) -> Option<Feedback> {
        let Context { home, now, .. } = *context;
        let workload = home.scheduler.workload(offer.workload)?;
        let settings = home.scheduler.cache().fleet_settings_for(workload);
        let limits = self.limits(offer, &settings, context)?;
        let check = |worker| self.migrations.check(offer, worker, home.scheduler, &settings, now.steady);
        let MigrationCheck { scheduler_message, recheck_at } =
            self.registry.workers.get(offer.cluster).and_then(check).unwrap_or_default();
        let mut observation = self.observe_worker(offer.cluster, workload, home, now);
        if let Observation::Live(remote) = &mut observation {
            attempt.has_seen_copy |= remote.has_copy;
            // The offer's watch may show that a copy owns the offer before the copy's watch shows the copy.
            let is_owned = |offer: &Workload| {
                offer.meta.controller.is_some() && has_job(offer) && !offer.status.is_finished()
            };
            if !attempt.has_seen_copy && remote.offer.is_some_and(is_owned) {
                remote.progress = Progress::Unsaved;
            }
            let is_placed = workload.status.placed_on().is_some();
            remote.copy_may_appear = is_placed && (attempt.is_copy_in_doubt || remote.copy_remains);
            remote.unschedulable = scheduler_message;
            remote.dependencies =
                attempt.dependencies.as_ref().map(|sent| sent.state.clone()).unwrap_or_default();
            remote.has_claims = home.scheduler.has_claims(offer.workload);
        }
        let feedback = attempt.update(workload, &observation, &limits, now.steady);
        if let Some(at) = attempt.wake_at(now.steady).into_iter().chain(recheck_at).min() {
            context.work_queue.requeue_at(offer.workload.of(Kind::WORKLOAD), now.time_at(at));
        }
        feedback
    }

    fn limits(&self, offer: OfferRef, settings: &FleetSettings, context: &Context) -> Option<Limits> {
        let Context { home, now, .. } = *context;
        let workload = home.scheduler.workload(offer.workload)?;
        let limits = Limits::new(workload, settings, home.jobs.may_run_twice(workload));
        let cordon = self.registry.cordon(offer.cluster);
        let fencing = limits.fenced.then(|| self.registry.fencing(offer.cluster, now));
        // An external dispatcher may nominate any worker at all.
        let is_unchecked = settings.dispatch.is_external() && workload.status.placed_on().is_none();
        let ineligible = match &fencing {
            _ if cordon.is_some() => Some("is cordoned"),
            Some(Some(Err(_))) => Some("cannot fence its jobs"),
            _ => (is_unchecked && !home.scheduler.is_eligible_worker(offer))
                .then_some("could not take the job"),
        };
        Some(Limits {
            ineligible,
            defers_placement: fencing == Some(None) || self.blocker(workload).is_some(),
            is_trial: home.scheduler.is_trial_offer(offer.workload),
            draining: matches!(cordon, Some(Cordon::Draining | Cordon::Lost)),
            given_up: cordon == Some(Cordon::Lost),
            ..limits
        })
    }

    fn observe_worker<'a>(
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
        let unlisted = worker.unlisted_kinds(Some(namespace)).find(|(name, _)| Some(name) == kind.as_ref());
        // Copies that cannot be listed may still be running. A 404 proves that their CRD is deleted only if their offer
        // has lost its job too.
        let is_crd_deleted = unlisted.as_ref().is_some_and(|(_, is_404)| *is_404)
            && workload.status.placed_on().is_some()
            && !offer.is_some_and(has_job);
        if unlisted.is_some() && !is_crd_deleted || !worker.can_use_namespace_of(key) {
            return Observation::CannotList;
        }
        let outage = || worker.rejections.outages().find(|outage| outage.affects(namespace, kind.as_ref()));
        let refusal = worker.rejections.refusal(key).cloned().map(Rejection::OfJob);
        let leaving = copies.jobs_with_copies(workload).take_while(|_| is_leaving(workload));
        let since_last_answer = worker.liveness.last_answer.map(|at| now.steady - at);
        Observation::Live(RemoteState {
            awaits_other_checks: !other_checks_ready(workload, home.scheduler.cache()),
            offer,
            rejection: refusal.or_else(|| Some(Rejection::Outage(outage()?.reason))),
            awaits_dry_run: worker.rejections.awaits_dry_run(key),
            has_copy: copies.jobs_with_copies(workload).next().is_some(),
            has_pods: copies.jobs_with_copies(workload).any(|(_, copy)| copy.active),
            progress: leaving.map(progress).max().unwrap_or_default(),
            copy_state: copies.state(workload),
            copy_remains: copies.any_remain(workload) && !is_crd_deleted,
            since_last_answer: since_last_answer.and_then(|time| SignedDuration::try_from(time).ok()),
            ..RemoteState::default()
        })
    }

    /// Records what an attempt has shown about its worker, and returns the part that concerns the engine.
    fn record(&mut self, feedback: Feedback, offer: OfferRef, context: &Context) -> Option<OfferOutcome> {
        let (OfferRef { workload, cluster, .. }, now) = (offer, context.now);
        match feedback {
            Feedback::Accepted => Some(OfferOutcome::Accepted),
            Feedback::Migrating => {
                self.migrations.begin(context.home.scheduler.workload(workload)?, now.steady);
                None
            }
            Feedback::Refused { refusal, only_this_workload, unresponsive } => {
                tracing::info!(%workload, %cluster, reason = &*refusal.reason, "moving on from a worker");
                if unresponsive && let Some(worker) = self.registry.workers.get_mut(cluster) {
                    worker.liveness.unresponsive_since = Some(now.steady);
                    worker.sync_at = Some(now.steady);
                }
                Some(OfferOutcome::Refused { refusal, is_specific: only_this_workload })
            }
        }
    }

    /// Returns a warning if the worker has started the job without the progress that was sent with the copy.
    fn progress_lost_event(&self, attempt: &Attempt, key: &Key, home: ManagerView) -> Option<KubeEvent> {
        let workload = home.scheduler.workload(key).filter(|_| !attempt.has_reported_lost_progress)?;
        let copies = self.copies(&attempt.cluster, self.registry.live(&attempt.cluster)?, home);
        let starts_over = |(job, copy): &(&Job, &Job)| !copy.is_suspended() && job.is_ahead_of(copy);
        let (job, _) = copies.jobs_with_copies(workload).find(starts_over)?;
        let message = format!(
            "Worker cluster {:?} cannot resume this Job, so the pods that had finished run again. The worker may run \
             Kueue, or an earlier Roadstead.",
            attempt.cluster.name()
        );
        Some(job.event("ProgressLost", &message).warning())
    }

    /// Returns the state of a Workload's attempt. Among competing offers, an accepted offer comes first.
    pub fn attempt_state(&self, workload: &Workload) -> Option<AttemptState> {
        let attempts = self.attempts.get(&workload.meta.key)?;
        let states = attempts.iter().filter_map(|attempt| attempt.state.as_ref());
        states.min_by_key(|state| !matches!(state, AttemptState::Accepted(_))).cloned()
    }
}

fn progress((job, copy): (&Job, &Job)) -> Progress {
    if !copy.kind.can_be_suspended_again() || copy.ended.is_some() || copy.meta.deleting {
        Progress::Saved
    } else if job.status_with_progress_of(copy).is_some() {
        Progress::Unsaved
    } else if (!copy.is_suspended() || copy.active) && job.keeps_progress() {
        Progress::Growing
    } else {
        Progress::Saved
    }
}
