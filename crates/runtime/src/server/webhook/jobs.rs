//! The webhooks for jobs, plain pods, and parents, such as Deployments, which are queued through their pods.
//!
//! The mutating webhook suspends a new job, or gates a new pod. The validating webhook checks that this was not undone.

use std::sync::Arc;

use roadstead_api::keys;
use roadstead_api::validation::is_dns_subdomain;
use roadstead_client::Client;
use roadstead_controller::config_cache::QueueRoutes;
use roadstead_controller::jobs::leader_worker_set::{set_of, webhook as sets};
use roadstead_controller::jobs::webhook::{children, parents, pods};
use roadstead_controller::jobs::{
    Job, KindRef, Scope, has_queue_labels, stateful_set_group_name, versions, webhook,
};
use roadstead_controller::workloads::Workload;
use roadstead_engine::Runs;
use roadstead_model::cluster::{Key, Kind, Meta, Object, Owner};
use serde_json::Value;

use super::children::{Child, Relation};
use super::configs::blame_later_webhook;
use tokio::sync::mpsc;

use super::{Allowed, LoopQuery, Request, Verdict};

/// Handles one admission request about a job or a child.
pub struct JobWebhook<'a> {
    pub scope: Arc<Scope>,
    pub routes: Arc<QueueRoutes>,
    pub client: &'a Client,
    pub queries: &'a mpsc::Sender<LoopQuery>,
    pub request: &'a Request,
}

/// `Ok` may carry a warning for the user. `Err` is the message of a denial.
type WarningOrDenial = Result<Option<String>, String>;

enum Subject<'a> {
    Job(&'a KindRef),
    /// A parent's kind, and the name of its framework in `integrations.frameworks`.
    Parent(Kind, &'a str),
}

impl JobWebhook<'_> {
    fn subject(&self) -> Option<Subject<'_>> {
        let job = self.scope.kinds.iter().find(|kind| self.request.is_for(kind.kind()));
        let parent = || self.scope.parents.iter().find(|(kind, _)| self.request.is_for(*kind));
        job.map(Subject::Job).or_else(|| parent().map(|(kind, framework)| Subject::Parent(*kind, framework)))
    }

    pub async fn mutate(&self) -> Verdict {
        let (new, old) = self.request.objects()?;
        let before = self.request.json()?;
        let mut after = before.clone();
        let warning = match self.subject() {
            None => None,
            Some(Subject::Parent(Kind::STATEFUL_SET, _)) if sets::is_part_of_set(&before) => None,
            Some(Subject::Parent(kind, framework)) => {
                let child = Child { kind, meta: &new.meta, is_idle: before["spec"]["replicas"] == 0 };
                let marked = old
                    .as_ref()
                    .filter(|old| parents::has_queued_template(old) && self.was_queued(&old.meta))
                    .map(|old| &old.meta);
                // The pods of a marked template are gated.
                let needs_marks = match marked {
                    None => self.should_queue(child, &mut after).await?,
                    Some(old) => {
                        webhook::keep_default_labels(old, &mut after);
                        !parents::has_kueue_template(&after)
                    }
                };
                if needs_marks {
                    parents::label_templates(&mut after, framework);
                    if kind == Kind::DEPLOYMENT {
                        parents::propagate_admission_gates(&mut after, marked);
                    }
                }
                None
            }
            Some(Subject::Job(kind)) => match old.map(|old| Job::read(kind, old)).transpose()? {
                Some(Some(old)) if self.is_labelled_child(&old).await? => None,
                Some(Some(old)) => self.keep_queue_state(&old, &new.meta, &mut after).await?,
                Some(None) if kind.kind() == Kind::POD => self.warn_existing_pod(&new.meta),
                None if kind.kind() == Kind::POD => self.gate(kind, &new, &mut after).await?,
                old => self.suspend(kind, &new.meta, &mut after, old.is_none()).await?,
            },
        };
        Ok(Allowed { patch: json_patch::diff(&before, &after), warning })
    }

    /// True if this webhook has seen an object join a queue. Anyone can write the other marks of a queued object.
    fn was_queued(&self, old: &Meta) -> bool {
        old.label(keys::QUEUE_NAME).is_some() || self.scope.manage_jobs_without_queue_name
    }

    async fn keep_queue_state(&self, old: &Job, new: &Meta, job: &mut Value) -> WarningOrDenial {
        let warning = webhook::keep_queue_state(old, job).map(String::from);
        let joins = !self.was_queued(&old.meta) && new.label(keys::QUEUE_NAME).is_some();
        Ok(if joins { self.record_user(new, job).await?.or(warning) } else { warning })
    }

    /// True for a child with an inherited queue label, which Kueue leaves on. The child's operator starts and stops it.
    async fn is_labelled_child(&self, job: &Job) -> Result<bool, String> {
        let child = Child { kind: job.kind.kind(), meta: &job.meta, is_idle: true };
        Ok(!job.kind.may_have_controller() && self.relation(child).await? != Relation::Unrelated)
    }

    /// Returns whether an object is to be queued, and sets its labels to match. A queued job's child is never queued.
    async fn should_queue(&self, child: Child<'_>, object: &mut Value) -> Result<bool, String> {
        let is_child = self.relation(child).await? != Relation::Unrelated;
        if child.kind != Kind::POD {
            children::set_child_label(object, is_child);
        }
        if is_child {
            webhook::remove_queue_labels(object);
            return Ok(false);
        }
        match child.meta.label(keys::QUEUE_NAME) {
            Some(_) => {}
            None if self.queue_runs(keys::DEFAULT_QUEUE).await?.is_some() => {
                webhook::set_queue_label(object, Some(keys::DEFAULT_QUEUE))
            }
            None if self.scope.manage_jobs_without_queue_name => webhook::set_queue_label(object, None),
            None => return Ok(false),
        }
        if self.routes.has_default_priority {
            webhook::set_default_priority(child.meta, object);
        }
        Ok(true)
    }

    /// Suspends a job that is to be queued. Only a job that `is_new` can be marked to run on worker clusters.
    async fn suspend(&self, kind: &KindRef, meta: &Meta, job: &mut Value, is_new: bool) -> WarningOrDenial {
        let child = Child { kind: kind.kind(), meta, is_idle: kind.is_suspended(job) };
        if kind.is_exempt(job) {
            let warning = "This job is not queued, since it has no cluster of its own.";
            return Ok(has_queue_labels(meta).then(|| warning.into()));
        } else if !is_new && kind.ending(job).is_some() || !self.should_queue(child, job).await? {
            return Ok(None);
        }
        if let Some(runtime) = kind.runtime(job, &Key::new(&self.request.namespace, "")) {
            let found = self.client.get(&runtime).await;
            let found = found.map_err(|error| format!("cannot read {runtime} ({error}): try again"))?;
            let found = found.ok_or_else(|| format!("{runtime} does not exist: create it first"))?;
            kind.apply_runtime(job, &found.read()?);
            kind.remove_templates(job);
        }
        let (runs, warning) = self.route(job).await?;
        webhook::suspend_new_job(kind, job, runs.filter(|_| is_new))?;
        if is_new {
            webhook::gate_elastic_pods(&**kind, job);
        }
        Ok(self.record_user(meta, job).await?.or(warning))
    }

    /// Adds the scheduling gate to a new pod that is to be queued.
    async fn gate(&self, kind: &KindRef, new: &Object, pod: &mut Value) -> WarningOrDenial {
        let framework = new.meta.annotation(keys::SUSPENDING_PARENT);
        let parent = self.scope.parents.iter().find(|(_, name)| framework == Some(name));
        let stateful_set = match parent {
            Some((kind, _)) if *kind == Kind::STATEFUL_SET => self.owner(&new.meta, *kind).await?,
            None if !self.scope.plain_pods => return Ok(None),
            _ => None,
        };
        let inherits =
            stateful_set.as_ref().is_some_and(|set| parents::propagate_queue_labels(&set.meta, pod));
        let child = Child { kind: Kind::POD, meta: &new.meta, is_idle: false };
        if !inherits && !self.should_queue(child, pod).await? {
            return Ok(None);
        }
        stateful_set.iter().try_for_each(|set| pods::join_stateful_set(pod, set))?;
        if let Some(name) = set_of(&new.meta).filter(|_| parent.is_some())
            && let Some(set) = self.read(name, Kind::LEADER_WORKER_SET).await?
        {
            sets::join_replica(pod, &new.meta, &set)?;
        }
        pods::mark_as_queued(pod, &pods::role_hash(new)?);
        kind.set_suspended(pod, true);
        Ok(self.record_user(&new.meta, pod).await?.or(self.route(pod).await?.1))
    }

    /// Warns that an existing pod cannot be queued. There is no warning for Kueue's importer, which sets both labels.
    fn warn_existing_pod(&self, pod: &Meta) -> Option<String> {
        (self.scope.plain_pods && pod.label(keys::MANAGED).is_none())
            .then(|| "This pod is not queued: only a pod that is being created can be.".into())
    }

    /// Returns where a new job's LocalQueue runs its jobs, or else a warning about the queue.
    async fn route(&self, job: &Value) -> Result<(Option<Runs>, Option<String>), String> {
        let (namespace, labels) = (&self.request.namespace, &job["metadata"]["labels"]);
        let Some(queue) = labels[keys::QUEUE_NAME].as_str() else {
            let warning = format!("It will not start until it has the label {}.", keys::QUEUE_NAME);
            return Ok((None, Some(warning)));
        };
        // A copy from a manager is never dispatched again. An invalid queue name is about to be denied by validation.
        if labels.get(keys::ORIGIN).is_some() || !is_dns_subdomain(queue) {
            return Ok((None, None));
        }
        let runs = self.queue_runs(queue).await?;
        let missing = format!("LocalQueue {queue:?} does not exist in namespace {namespace:?}");
        Ok((runs, runs.is_none().then(|| missing + ". The job will wait for it.")))
    }

    /// Returns where a LocalQueue runs its jobs, or `None` if the LocalQueue does not exist.
    async fn queue_runs(&self, queue: &str) -> Result<Option<Runs>, String> {
        let queue_key = Key::new(&self.request.namespace, queue);
        if let Some(runs) = self.routes.local_queues.get(&queue_key) {
            return Ok(Some(*runs));
        }
        // One `kubectl apply` may create a LocalQueue and then a job, sooner than a watch reports the LocalQueue.
        super::routes::read_route(&queue_key, self.client).await.map_err(|error| {
            format!("cannot tell where LocalQueue {queue:?} runs its jobs ({error}): try again")
        })
    }

    pub async fn validate(&self) -> Verdict {
        let (new, old) = self.request.objects()?;
        let warning = match (self.subject(), old) {
            (_, Some(old)) if self.request.sub_resource == "resize" => {
                pods::validate_resize(&new, &old).map(|()| None)
            }
            (Some(Subject::Parent(..)), _)
                if has_queue_labels(&new.meta) && !parents::has_queued_template(&new) =>
            {
                Err(not_suspended())
            }
            (Some(Subject::Parent(Kind::STATEFUL_SET, _)), _)
                if sets::is_part_of_set(&self.request.json()?) =>
            {
                Ok(None)
            }
            (Some(Subject::Parent(Kind::LEADER_WORKER_SET, _)), old) => {
                let (runs, warning) = self.route(&self.request.json()?).await?;
                sets::validate(new, old.filter(parents::has_queued_template), runs).map(|()| warning)
            }
            (Some(Subject::Parent(kind, _)), old) => {
                let is_set_update = kind == Kind::STATEFUL_SET && old.is_some();
                let has_quota = is_set_update && self.has_quota(&new.meta).await?;
                parents::validate(kind, new, old, has_quota)
            }
            (Some(Subject::Job(kind)), old) => self.validate_job(kind, new, old).await,
            (None, _) => Ok(None),
        };
        Ok(Allowed { warning: warning?, ..Allowed::default() })
    }

    /// True if a StatefulSet's pods have quota. Its own status omits bound pods that are not ready.
    async fn has_quota(&self, stateful_set: &Meta) -> Result<bool, String> {
        let workload = self.workload(&stateful_set_group_name(stateful_set)).await?;
        Ok(workload.is_some_and(|workload| workload.status.reservation().is_some()))
    }

    pub(super) async fn workload(&self, name: &str) -> Result<Option<Workload>, String> {
        let workload = self.client.get(&Key::new(&self.request.namespace, name).of(Kind::WORKLOAD)).await;
        let workload =
            workload.map_err(|error| format!("cannot read the job's Workload ({error}): try again"))?;
        Ok(workload.and_then(|object| object.into_stored().ok()))
    }

    async fn validate_job(&self, kind: &KindRef, new: Object, old: Option<Object>) -> WarningOrDenial {
        let is_new = old.is_none();
        let asks_for_gate =
            is_new && kind.kind() == Kind::POD && self.scope.plain_pods && has_queue_labels(&new.meta);
        let old = old.map(|old| Job::read(kind, old)).transpose()?.flatten();
        match (Job::read(kind, new)?, old) {
            (_, Some(old)) if self.is_labelled_child(&old).await? => Ok(None),
            (Some(job), Some(old)) if self.gains_job_as_owner(&job, &old) => {
                Err("metadata.ownerReferences: a queued job cannot become part of another: remove the owner"
                    .into())
            }
            (Some(job), None) if job.is_imported() && !is_new => Ok(None),
            (Some(job), None) if is_new && !job.is_suspended() => Err(not_suspended()),
            (Some(job), None) if is_new && self.has_lost_managed_by(&job).await? => {
                Err(dropped_managed_by(kind.kind()))
            }
            (Some(job), old) => {
                let warning = webhook::validate(&job, old.as_ref()).map_err(|errors| errors.to_string())?;
                self.apply_queue_rules(&job, old.as_ref()).await.map(|()| warning)
            }
            (None, Some(old)) => webhook::validate_leaving_queue(&old).map(|()| None),
            (None, None) if asks_for_gate => Err(not_suspended()),
            (None, None) => Ok(None),
        }
    }

    /// True if the API server has pruned `managedBy`, which happens between mutation and validation.
    async fn has_lost_managed_by(&self, job: &Job) -> Result<bool, String> {
        let Some(path) = job.kind.description().managed_by.as_ref().filter(|_| job.runs != Runs::OnWorkers)
        else {
            return Ok(false);
        };
        let manifest = self.request.json()?;
        Ok(manifest.pointer(path).is_none() && self.route(&manifest).await?.0 == Some(Runs::OnWorkers))
    }

    /// Denies the queue label on a kind that cannot be queued, because the object would run all the same.
    pub fn deny_unsupported(&self) -> Verdict {
        let is_requested =
            |kind: Kind| self.request.is_for(kind) && self.request.resource.version == kind.version();
        let unsupported = self.scope.unsupported().find(|unsupported| is_requested(unsupported.kind));
        unsupported.map_or(Ok(Allowed::default()), |unsupported| Err(unsupported.refusal().into()))
    }

    /// True if an update makes this job the child of another. The job would then lose its Workload, and keep running.
    fn gains_job_as_owner(&self, job: &Job, old: &Job) -> bool {
        let is_new = |owner: &&Owner| old.meta.controller.as_ref().is_none_or(|old| old.uid != owner.uid);
        let owner = job.meta.controller.as_ref().filter(is_new).filter(|_| !job.kind.may_have_controller());
        owner.is_some_and(|owner| self.scope.kinds.iter().any(|kind| owner.is_a(kind.kind())))
    }
}

fn dropped_managed_by(kind: Kind) -> String {
    let (label, version) = (keys::QUEUE_NAME, versions::oldest_for_manager(kind));
    format!(
        "metadata.labels[{label}]: this queue sends its jobs to worker clusters, but this cluster drops the field \
         managedBy of a {kind}: ask an administrator for {version}, or name a queue that runs jobs here"
    )
}

fn not_suspended() -> String {
    let (label, cause) = (keys::QUEUE_NAME, blame_later_webhook());
    format!("metadata.labels[{label}]: it asks to be queued but is not suspended or gated, since {cause}")
}
