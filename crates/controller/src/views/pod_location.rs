//! Where to look for a job's pods, and how to tell them from other pods.

use roadstead_api::keys;
use roadstead_api::visibility::JobState;
use roadstead_model::cluster::{Key, Kind, Meta, ObjectRef, Source};

use super::{JobQuery, LookupError, StateView};
use crate::workloads::slices::{chain_in, chain_name, is_slice};
use crate::workloads::stored;

const JOB_NAME: &str = "job-name";

#[derive(Default)]
pub struct PodLocation {
    /// The job's worker, if it is placed on one.
    pub cluster: Option<Key>,
    /// That worker is known to be unreachable.
    pub is_unreachable: bool,
    /// `None` if the job can have no pods now.
    pub selector: Option<PodSelector>,
    pub unfinished: bool,
    /// Describes the job's state.
    pub message: String,
}

pub struct PodSelector {
    workload: Key,
    /// A label selector that narrows the search, for a kind whose pods are known to have that label.
    label: Option<String>,
    on_worker: bool,
}

impl PodSelector {
    /// Returns the query that lists the candidate pods, or only the pod with this `name`.
    pub fn source(&self, name: Option<&str>) -> Source {
        let marker = if self.on_worker { keys::WORKER_POD } else { keys::POD_SET };
        Source {
            namespace: self.workload.namespace().map(String::from),
            labels: [marker].into_iter().chain(self.label.as_deref()).collect::<Vec<_>>().join(","),
            fields: name.map(|name| format!("metadata.name={name}")).unwrap_or_default(),
            ..Source::all(Kind::POD)
        }
    }

    /// True if a pod that `source` has listed belongs to the job.
    pub fn matches(&self, pod: &Meta) -> bool {
        chain_in(|key| pod.annotation(key)) == Some(self.workload.name())
    }
}

impl StateView<'_> {
    pub fn pod_location(&self, query: &JobQuery) -> Result<PodLocation, LookupError> {
        let viewed = self.find(query)?;
        let message = self.cause(viewed).message;
        let Some(workload) = viewed.workload() else {
            return Ok(PodLocation { unfinished: true, message, ..PodLocation::default() });
        };
        let cluster = workload.status.placed_on().map(Key::global);
        let unfinished = stored::state_of(workload) < JobState::Failed;
        let may_have_pods =
            cluster.is_none() || self.state.multikueue.may_be_on_worker(workload, self.state.home());
        let job = self.state.jobs.owners(workload).find(|job| job.generated_labels().contains(&JOB_NAME));
        let stored_name = |object: ObjectRef| match &cluster {
            Some(cluster) => self.state.multikueue.name_on(cluster, object),
            None => object.key,
        };
        let label = job.map(|job| format!("{JOB_NAME}={}", stored_name(job.object()).name()));
        let selector = may_have_pods.then(|| PodSelector {
            workload: if is_slice(workload) {
                chain_name(workload)
            } else {
                self.state.multikueue.offer_name(workload)
            },
            label,
            on_worker: cluster.is_some(),
        });
        let message = match &cluster {
            Some(cluster) if !may_have_pods && !unfinished => format!(
                "The job has ended, and its copy on worker cluster {:?} has been removed. A FleetPolicy's \
                 spec.keepCopies says how long a copy stays.",
                cluster.name()
            ),
            _ => message,
        };
        let is_cut_off =
            cluster.as_ref().is_some_and(|cluster| self.state.multikueue.is_unreachable(cluster));
        Ok(PodLocation { cluster, is_unreachable: is_cut_off, selector, unfinished, message })
    }
}
