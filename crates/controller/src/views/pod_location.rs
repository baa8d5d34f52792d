//! Where to look for a job's pods, and how to know them from everyone else's.

use roadstead_api::keys;
use roadstead_api::visibility::JobState;
use roadstead_model::cluster::{Key, Kind, Meta, ObjectRef, Source};

use super::{StateView, Unfound, Wanted};
use crate::workloads::job_state;

const JOB_NAME: &str = "job-name";

pub struct PodLocation {
    /// Its worker, if it has one.
    pub cluster: Option<Key>,
    /// That worker is known to be out of reach.
    pub is_cut_off: bool,
    /// It is `None` if it can have no pods now.
    pub selector: Option<PodSelector>,
    pub unfinished: bool,
    /// How it stands.
    pub message: String,
}

pub struct PodSelector {
    workload: Key,
    /// Narrows the search, for a kind whose pods are known to have it.
    label: Option<String>,
    on_worker: bool,
}

impl PodSelector {
    /// With a `name`, only that pod.
    pub fn source(&self, name: Option<&str>) -> Source {
        let mark = if self.on_worker { keys::WORKER_POD } else { keys::POD_SET };
        Source {
            namespace: self.workload.namespace().map(String::from),
            labels: [mark].into_iter().chain(self.label.as_deref()).collect::<Vec<_>>().join(","),
            fields: name.map(|name| format!("metadata.name={name}")).unwrap_or_default(),
            ..Source::all(Kind::POD)
        }
    }

    /// For a pod from its `source`.
    pub fn leads_to(&self, pod: &Meta) -> bool {
        pod.annotation(keys::WORKLOAD) == Some(self.workload.name())
    }
}

impl StateView<'_> {
    pub fn pod_location(&self, wanted: &Wanted) -> Result<PodLocation, Unfound> {
        let subject = self.find(wanted)?;
        let message = self.cause(subject).message;
        let Some(workload) = subject.workload() else {
            return Ok(PodLocation {
                cluster: None,
                is_cut_off: false,
                selector: None,
                unfinished: true,
                message,
            });
        };
        let cluster = workload.status.placed_on().map(Key::global);
        let unfinished = job_state::state_of(workload) < JobState::Failed;
        let is_there =
            cluster.is_none() || self.state.multikueue.may_be_on_its_worker(workload, self.state.home());
        let job = self.state.jobs.owners(workload).find(|job| job.generated_labels().contains(&JOB_NAME));
        let there = |object: ObjectRef| match &cluster {
            Some(cluster) => self.state.multikueue.name_on(cluster, object),
            None => object.key,
        };
        let label = job.map(|job| format!("{JOB_NAME}={}", there(job.object()).name()));
        let trail = is_there.then(|| PodSelector {
            workload: self.state.multikueue.offer_name(workload),
            label,
            on_worker: cluster.is_some(),
        });
        let message = match &cluster {
            Some(cluster) if !is_there && !unfinished => format!(
                "It has ended, and its copy on worker cluster {:?} has been removed. A FleetPolicy's \
                 spec.keepCopies says how long one stays.",
                cluster.name()
            ),
            _ => message,
        };
        let is_cut_off = cluster.as_ref().is_some_and(|it| self.state.multikueue.is_cut_off(it));
        Ok(PodLocation { cluster, is_cut_off, selector: trail, unfinished, message })
    }
}
