//! One Workload for each job, whether the input has the job, the Workload or both.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use roadstead_api::keys;
use roadstead_api::kueue::WorkloadStatus;
use roadstead_api::kueue::condition::QUOTA_RESERVED;
use roadstead_api::validation::FieldErrors;
use roadstead_controller::conditions::condition;
use roadstead_controller::jobs::{Job, Jobs, webhook};
use roadstead_controller::workloads::{JobReport, Progress, Record, Reports, Workload};
use roadstead_engine::Runs;
use roadstead_model::cluster::{Meta, Owner, Stored};
use roadstead_model::documents::Origin;
use roadstead_model::messages::Reason;

use super::{Entry, Intake};
use crate::plan::Explained;

impl Intake {
    pub(super) fn pair_up(&mut self, mut jobs: Jobs) {
        let (workloads, listed) =
            (std::mem::take(&mut self.listed_workloads), std::mem::take(&mut self.listed_jobs));
        let origins: IndexMap<_, _> =
            listed.iter().map(|(place, job, origin)| (job.object(), (*place, origin.clone()))).collect();
        jobs.load(
            listed.into_iter().map(|(_, job, _)| job),
            &Vec::from_iter(workloads.iter().map(|(_, workload)| workload)),
        );

        let keys = BTreeSet::from_iter(workloads.iter().map(|(_, workload)| &workload.meta.key));
        for (object, (place, origin)) in &origins {
            let lacks_workload =
                |job: &&Job| !keys.contains(&job.workload) && job.ended.is_none() && !job.meta.deleting;
            jobs.get(object)
                .filter(lacks_workload)
                .into_iter()
                .for_each(|job| self.queue(&jobs, job, origin, *place));
        }
        for (place, mut workload) in workloads {
            let job = jobs
                .referring_to(&workload.meta.key)
                .last()
                .and_then(|job| Some((job, &origins.get(&job.object())?.1)));
            workload.spec.priority = jobs.priorities.other_value(&workload).or(workload.spec.priority);
            if let Some((job, origin)) = job {
                self.follow_edits(&jobs, job, origin, &mut workload);
            }
            if job.is_none_or(|(job, _)| job.ended.is_none()) {
                self.enter(workload, job, place);
            }
        }
    }

    /// A Workload that waits follows edits of its job, and any Workload follows its job's class.
    fn follow_edits(&mut self, jobs: &Jobs, job: &Job, origin: &Origin, workload: &mut Workload) {
        let Some(asked) = jobs.workload_spec(job).ok().filter(|_| !job.is_prebuilt() && job.ended.is_none())
        else {
            return;
        };
        if job.is_relabelled(workload) {
            (workload.spec.priority_class_ref, workload.spec.priority) =
                (asked.priority_class_ref, asked.priority);
        }
        if workload.status.reservation().is_none() && !job.has_podset_info() {
            (workload.spec.queue_name, workload.spec.pod_sets) = (asked.queue_name, asked.pod_sets);
        } else if !job.has_podset_info() && !job.matches(workload, &self.inventory.cache.effective_requests) {
            let problem = "it differs from its Workload, which has quota and is planned as it is";
            self.problems.warnings.push(origin.about("", problem));
        }
    }

    /// The webhook decides that as a job is created.
    fn runs(&self, job: &Job, origin: &Origin) -> Runs {
        let by_queue = self.inventory.cache.runs(&job.meta.key.sibling(job.queue_name()));
        by_queue.filter(|_| !origin.stored && job.runs == Runs::Here).unwrap_or(job.runs)
    }

    fn queue(&mut self, jobs: &Jobs, job: &Job, origin: &Origin, place: i64) {
        if !origin.stored {
            self.vet(job, origin);
        } else if !job.is_suspended() {
            let problem = "it runs, but its Workload is not listed, so it is planned as if it waited";
            self.problems.warnings.push(origin.about("", problem));
        }
        let key = match job.meta.uid.is_empty() && !job.is_prebuilt() {
            true => job.meta.key.sibling(&format!(
                "{}-{}",
                job.kind.kind().name.to_lowercase(),
                job.meta.key.name()
            )),
            false => job.workload.clone(),
        };
        let missing =
            Reason::new("PrebuiltWorkloadNotFound", "The Workload that its job names does not exist.");
        match if job.is_prebuilt() { Err(missing) } else { jobs.workload_spec(job) } {
            Ok(spec) => {
                let meta = Meta {
                    key,
                    controller: Some(Owner::new(job.kind.kind(), &job.meta)),
                    ..job.meta.clone()
                };
                self.enter(
                    Stored { meta, spec, status: WorkloadStatus::default() },
                    Some((job, origin)),
                    place,
                );
            }
            Err(words) => drop(self.inventory.unqueued.insert(key, Explained { queue: None, words })),
        }
    }

    /// Says what the webhook would say.
    fn vet(&mut self, job: &Job, origin: &Origin) {
        let verdict = webhook::check(job, None);
        let errors = verdict.as_ref().err().into_iter().flat_map(FieldErrors::iter);
        self.problems.errors.extend(errors.map(|error| origin.about(&error.field, &error.problem)));
        self.problems.warnings.extend(verdict.ok().flatten().map(|sentence| origin.about("", sentence)));
    }

    fn enter(&mut self, mut workload: Workload, job: Option<(&Job, &Origin)>, place_in_files: i64) {
        let Workload { meta, spec, status } = &mut workload;
        if status.is_finished() {
            return;
        }
        // People who write a running Workload by hand give it an admission, and no conditions.
        if status.admission.is_some() && status.conditions.get(QUOTA_RESERVED).is_none() {
            status.conditions.set(condition(
                QUOTA_RESERVED,
                true,
                QUOTA_RESERVED,
                "",
                meta,
                meta.created.into(),
            ));
        }
        let by_queue =
            || self.inventory.cache.runs(&meta.key.sibling(&spec.queue_name)).unwrap_or(Runs::Here);
        let has_job = meta.controller.is_some() || meta.annotation_is_true(keys::IS_GROUP);
        let (runs, wishes) =
            job.map(|(job, origin)| (self.runs(job, origin), job.constraints.clone())).unzip();
        let job = runs.or(has_job.then(by_queue)).map_or(JobReport::None, |runs| {
            let progress = Progress { reclaimable: status.reclaimable_pods.clone(), ..Progress::default() };
            JobReport::Present { runs, constraints: wishes.flatten(), stopped: false, ended: None, progress }
        });
        let berths = self.known.values().find_map(|worker| worker.ours.get(&meta.key)).cloned();
        let (key, reports) = (meta.key.clone(), Reports { remote_usage: berths, ..Reports::of(job) });
        if self
            .inventory
            .workloads
            .insert(key.clone(), Entry { record: Record::new(workload), reports, place_in_files })
            .is_some()
        {
            self.problems
                .errors
                .push(format!("{key} is the name of a Workload, and of a Job's: rename one of them"));
        }
    }
}
