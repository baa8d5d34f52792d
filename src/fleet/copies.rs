//! What should exist on one worker, and the next write that brings it about.

use std::collections::BTreeMap;

use roadstead_api::keys;
use roadstead_api::kueue::CheckState;
use roadstead_api::validation::is_label_value;
use serde_json::{Value, json};

use super::Home;
use super::worker::View;
use crate::admission::{Declared, Verdict, Workload};
use crate::cluster::{Key, Kind, Lane, Meta, ObjectRef, Write};
use crate::jobs::Job;

/// How this manager marks its copies.
#[derive(Clone)]
pub struct Identity {
    pub origin: String,
    pub home: String,
}

impl Identity {
    /// Of the objects with our origin label, those that name no home cluster were made by Kueue in our place.
    pub fn made(&self, copy: &Meta) -> bool {
        copy.annotation(keys::HOME_CLUSTER).is_none_or(|home| home == self.home)
    }

    /// The labels and annotations for a copy of `original`.
    fn mark(
        &self,
        original: &Meta,
        workload: &Workload,
    ) -> (BTreeMap<String, String>, BTreeMap<String, String>) {
        let (mut labels, mut annotations) = (original.labels.clone(), original.annotations.clone());
        labels.remove(keys::JOB_UID);
        labels.insert(keys::ORIGIN.into(), self.origin.clone());
        annotations.remove(keys::STOPPING);
        annotations.insert(keys::HOME_CLUSTER.into(), self.home.clone());
        annotations.insert(keys::HOME_WORKLOAD.into(), workload.meta.uid.clone());
        annotations.insert(keys::ATTEMPT.into(), workload.status.attempt().to_string());
        (labels, annotations)
    }
}

pub fn passed_other_checks(workload: &Workload, declared: &Declared) -> bool {
    workload
        .status
        .admission_checks
        .iter()
        .all(|check| check.state == CheckState::Ready || declared.is_fleet_check(&check.name))
}

fn is_leaving(workload: &Workload) -> bool {
    workload.status.is_evicted() || workload.meta.deleting
}

pub struct Copies<'a, 'c> {
    pub identity: &'a Identity,
    pub cluster: &'c Key,
    pub worker: View<'a>,
    pub home: Home<'a>,
}

impl<'a> Copies<'a, '_> {
    fn is_destination(&self, workload: &Workload) -> bool {
        workload.status.reservation().is_some() && workload.status.destination() == Some(self.cluster.name())
    }

    /// Whether a copy was made for the attempt that the home Workload now describes. The cluster's name plays
    /// no part, so two MultiKueueClusters that lead to one cluster do not remove each other's copies.
    fn is_current(&self, copy: &Meta, Workload { meta, status, .. }: &Workload) -> bool {
        match copy.annotation(keys::HOME_WORKLOAD) {
            _ if status.reservation().is_none() || status.destination().is_none() => false,
            Some(uid) => {
                uid == meta.uid && copy.annotation(keys::ATTEMPT) == Some(&status.attempt().to_string())
            }
            None => status.placed_on() == Some(self.cluster.name()) && status.attempt() == 0,
        }
    }

    pub fn current_offer(&self, workload: &Workload) -> Option<&'a Workload> {
        self.worker.offer(&workload.meta.key).filter(|offer| self.is_current(&offer.meta, workload))
    }

    pub fn current_copy(&self, job: &Job, workload: &Workload) -> Option<&'a Job> {
        self.worker.copy(&job.object()).filter(|copy| self.is_current(&copy.meta, workload))
    }

    pub fn next_write(&self, object: &ObjectRef, verdict: Option<&Verdict>) -> Option<Write> {
        let failed = matches!(verdict, Some(Verdict::Refused(_) | Verdict::Lost(_)));
        if object.kind == Kind::WORKLOAD {
            match self.worker.offer(&object.key) {
                Some(offer) => self.withdraw(offer),
                None => self.offer(self.home.admission.workload(&object.key).filter(|_| !failed)?),
            }
        } else {
            match self.worker.copy(object) {
                Some(copy) => self.collect(copy),
                None => self.copy(self.home.jobs.get(object).filter(|_| !failed)?),
            }
        }
    }

    fn offer(&self, workload: &Workload) -> Option<Write> {
        let nominated =
            self.is_destination(workload) && workload.status.placed_on().is_none() && !is_leaving(workload);
        (nominated && passed_other_checks(workload, self.home.admission.declared())).then(|| {
            let (labels, annotations) = self.identity.mark(&workload.meta, workload);
            Write::create(Lane::Intake, manifest(labels, annotations, json!(workload.spec)))
        })
    }

    /// The gate rule: the job goes to a worker only once that worker is stored as its place.
    fn copy(&self, job: &Job) -> Option<Write> {
        let workload = self.home.admission.workload(&job.workload).filter(|workload| job.owns(workload))?;
        let placed =
            workload.status.is_admitted() && workload.status.placed_on() == Some(self.cluster.name());
        let wanted =
            !is_leaving(workload) && job.ended.is_none() && !job.meta.deleting && job.matches(workload);
        // An offer with an owner has had its job. If that is gone, someone deleted it, and it is not made
        // again.
        let awaited = self
            .current_offer(workload)
            .is_some_and(|offer| offer.status.is_admitted() && offer.meta.controller.is_none());
        (placed && wanted && awaited).then(|| {
            let (mut labels, mut annotations) = self.identity.mark(&job.meta, workload);
            let name = workload.meta.key.name();
            annotations.insert(keys::PREBUILT_WORKLOAD.into(), name.into());
            // Older Kueue workers read only the label.
            labels.extend(is_label_value(name).then(|| (keys::PREBUILT_WORKLOAD.into(), name.into())));
            Write::create(Lane::Lifecycle, manifest(labels, annotations, job.spec_for_worker(workload)))
        })
    }

    fn collect(&self, copy: &Job) -> Option<Write> {
        let workload = self
            .home
            .admission
            .workload(&copy.workload)
            .filter(|workload| self.is_current(&copy.meta, workload));
        let result_awaited = |workload| {
            copy.ended.is_some() && self.home.jobs.owner(workload).is_some_and(|job| job.ended.is_none())
        };
        if copy.meta.deleting
            || workload.is_some_and(|workload| !is_leaving(workload) || result_awaited(workload))
        {
            return None;
        }
        // One that may have pods stays in sight until they are gone, since its quota is held until then.
        Some(if copy.ended.is_some() {
            Write::delete(Lane::Cleanup, &copy.meta)
        } else {
            Write::delete_last(Lane::Lifecycle, &copy.meta)
        })
    }

    /// The offer goes after its job. Without it, the worker would stop the job only to see it deleted.
    fn withdraw(&self, offer: &Workload) -> Option<Write> {
        let home = self.home.admission.workload(&offer.meta.key);
        let wanted =
            home.is_some_and(|workload| self.is_current(&offer.meta, workload) && !is_leaving(workload));
        let keep = wanted || offer.meta.deleting || self.worker.copy_under(&offer.meta.key).is_some();
        (!keep).then(|| Write::delete(Lane::Cleanup, &offer.meta))
    }
}

fn manifest(labels: BTreeMap<String, String>, annotations: BTreeMap<String, String>, spec: Value) -> Value {
    json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec})
}
