//! The webhooks for jobs, pods, and the kinds that are queued through their pods.

use roadstead_api::keys;
use roadstead_api::validation::is_dns_subdomain;
use roadstead_client::Client;
use roadstead_controller::config_cache::QueueRoutes;
use roadstead_controller::jobs::webhook::{children, parents, pods};
use roadstead_controller::jobs::{Job, KindRef, Scope, group_name, is_marked, versions, webhook};
use roadstead_controller::workloads::Workload;
use roadstead_engine::Runs;
use roadstead_model::cluster::{Key, Kind, Meta, Object, Owner};
use serde_json::Value;

use super::ancestry::{self, Child, Lineage};
use super::registration::later_webhook;
use super::{Allowed, Answer, Request};

pub struct Intake<'a> {
    pub scope: &'a Scope,
    pub routes: std::sync::Arc<QueueRoutes>,
    pub client: &'a Client,
    pub request: &'a Request,
}

/// A warning, or else the reason for refusing.
type Outcome = Result<Option<String>, String>;

enum Subject<'a> {
    Job(&'a KindRef),
    /// With its framework.
    Parent(Kind, &'a str),
}

impl<'a> Intake<'a> {
    fn subject(&self) -> Option<Subject<'a>> {
        let job = self.scope.kinds.iter().find(|kind| self.request.is_for(kind.kind()));
        let parent = || self.scope.parents.iter().find(|(kind, _)| self.request.is_for(*kind));
        job.map(Subject::Job).or_else(|| parent().map(|(kind, framework)| Subject::Parent(*kind, framework)))
    }

    pub async fn mutate(&self) -> Answer {
        let (new, old) = self.request.objects()?;
        let before = self.request.json()?;
        let mut after = before.clone();
        let warning = match self.subject() {
            None => None,
            Some(Subject::Parent(kind, framework)) => {
                let child = self.child(kind, &new.meta, before["spec"]["replicas"] == 0);
                let marked = old.filter(parents::is_marked);
                marked.iter().for_each(|old| webhook::keep_enlistment(&old.meta, &mut after));
                let is_kept = marked.is_some() && parents::is_kueues(&after);
                if !is_kept && (marked.is_some() || self.take_in(child, &mut after).await?) {
                    parents::mark_template(&mut after, framework);
                    if kind == Kind::DEPLOYMENT {
                        parents::pass_on_gates(&mut after, marked.as_ref().map(|old| &old.meta));
                    }
                }
                None
            }
            Some(Subject::Job(kind)) => match old.map(|old| Job::read(kind, old)).transpose()? {
                Some(Some(old)) if self.is_labelled_child(&old).await? => None,
                Some(Some(old)) => webhook::keep_hold(&old, &mut after).map(String::from),
                Some(None) if kind.kind() == Kind::POD => self.too_late(&new.meta),
                None if kind.kind() == Kind::POD => self.gate(kind, &new, &mut after).await?,
                old => self.suspend(kind, &new.meta, &mut after, old.is_none()).await?,
            },
        };
        Ok(Allowed { patch: json_patch::diff(&before, &after), warning })
    }

    pub(super) fn child<'c>(&'c self, kind: Kind, meta: &'c Meta, dormant: bool) -> Child<'c> {
        Child { kind, meta, namespace: &self.request.namespace, dormant, author: &self.request.user_info }
    }

    /// Kueue leaves a child the label that it inherits. Its operator starts and stops it.
    async fn is_labelled_child(&self, job: &Job) -> Result<bool, String> {
        let child = self.child(job.kind.kind(), &job.meta, true);
        Ok(!job.kind.may_have_controller()
            && child.lineage(self.scope, self.client).await? != Lineage::Unrelated)
    }

    /// Says whether an object is to be queued, and labels it accordingly.
    async fn take_in(&self, child: Child<'_>, object: &mut Value) -> Result<bool, String> {
        let is_child = child.lineage(self.scope, self.client).await? != Lineage::Unrelated;
        if child.kind != Kind::POD {
            children::set_child(object, is_child);
        }
        if is_child {
            webhook::disown(object);
            return Ok(false);
        }
        match child.meta.label(keys::QUEUE_NAME) {
            Some(_) => {}
            None if self.runs(keys::DEFAULT_QUEUE).await?.is_some() => {
                webhook::enlist(object, Some(keys::DEFAULT_QUEUE))
            }
            None if self.scope.holds_all => webhook::enlist(object, None),
            None => return Ok(false),
        }
        if self.routes.has_default_priority {
            webhook::give_default_priority(child.meta, object);
        }
        Ok(true)
    }

    /// Where a job is to run can be settled only if it `is_new`.
    async fn suspend(&self, kind: &KindRef, meta: &Meta, job: &mut Value, is_new: bool) -> Outcome {
        let child = self.child(kind.kind(), meta, kind.is_suspended(job));
        if kind.is_exempt(job) {
            return Ok(
                is_marked(meta).then(|| "It is not queued, since it has no cluster of its own.".into())
            );
        } else if !is_new && kind.ending(job).is_some() || !self.take_in(child, job).await? {
            return Ok(None);
        }
        if let Some(blueprint) = kind.runtime(job, &Key::new(&self.request.namespace, "")) {
            let found = self.client.get(&blueprint).await;
            let found = found.map_err(|error| format!("cannot read {blueprint} ({error}): try again"))?;
            let found = found.ok_or_else(|| format!("{blueprint} does not exist: create it first"))?;
            kind.apply_runtime(job, &found.read()?);
            kind.remove_templates(job);
        }
        let (runs, warning) = self.route(job).await?;
        webhook::hold(kind, job, runs.filter(|_| is_new))?;
        Ok(warning)
    }

    async fn gate(&self, kind: &KindRef, new: &Object, pod: &mut Value) -> Outcome {
        let parent = self
            .scope
            .parents
            .iter()
            .find(|(_, it)| new.meta.annotation(keys::SUSPENDING_PARENT) == Some(it));
        let set = match parent {
            Some((kind, _)) if *kind == Kind::STATEFUL_SET => {
                ancestry::parent(&new.meta, &self.request.namespace, *kind, self.client).await?
            }
            None if !self.scope.plain_pods => return Ok(None),
            _ => None,
        };
        let inherits = set.as_ref().is_some_and(|set| parents::pass_on_queue(&set.meta, pod));
        if !inherits && !self.take_in(self.child(Kind::POD, &new.meta, false), pod).await? {
            return Ok(None);
        }
        set.iter().try_for_each(|set| pods::join_stateful_set(pod, set))?;
        pods::mark(pod, &pods::role(new)?);
        kind.set_suspended(pod, true);
        Ok(self.route(pod).await?.1)
    }

    /// Kueue's importer gives a running pod both labels.
    fn too_late(&self, pod: &Meta) -> Option<String> {
        (self.scope.plain_pods && pod.label(keys::MANAGED).is_none())
            .then(|| "This pod is not queued: only a pod that is being created can be.".into())
    }

    /// Where the queue of a new job runs its jobs, or else a warning about that queue.
    async fn route(&self, job: &Value) -> Result<(Option<Runs>, Option<String>), String> {
        let (namespace, labels) = (&self.request.namespace, &job["metadata"]["labels"]);
        let Some(queue) = labels[keys::QUEUE_NAME].as_str() else {
            return Ok((None, Some(format!("It is held until it is given the label {}.", keys::QUEUE_NAME))));
        };
        // A copy from a manager is never forwarded again, and a name that no queue can have is about to be
        // refused.
        if labels.get(keys::ORIGIN).is_some() || !is_dns_subdomain(queue) {
            return Ok((None, None));
        }
        let runs = self.runs(queue).await?;
        let missing = || {
            format!(
                "LocalQueue {queue:?} does not exist in namespace {namespace:?}. The job will wait for it."
            )
        };
        Ok((runs, runs.is_none().then(missing)))
    }

    /// `None` if the queue does not exist.
    async fn runs(&self, queue: &str) -> Result<Option<Runs>, String> {
        let queue_key = Key::new(&self.request.namespace, queue);
        // One `kubectl apply` may create a LocalQueue and then a job, sooner than a watch reports the LocalQueue.
        let runs = match self.routes.local_queues.get(&queue_key).copied() {
            None => super::routes::read_runs(&queue_key, self.client).await,
            known => Ok(known),
        };
        runs.map_err(|error| {
            format!("cannot tell where LocalQueue {queue:?} runs its jobs ({error}): try again")
        })
    }

    pub async fn validate(&self) -> Answer {
        let (new, old) = self.request.objects()?;
        let warning = match (self.subject(), old) {
            (_, Some(old)) if self.request.sub_resource == "resize" => {
                pods::check_resize(&new, &old).map(|()| None)
            }
            (Some(Subject::Parent(..)), _) if is_marked(&new.meta) && !parents::is_marked(&new) => {
                Err(not_held())
            }
            (Some(Subject::Parent(kind, _)), old) => {
                let admitted = match kind == Kind::STATEFUL_SET && old.is_some() {
                    true => self.admitted_size(&new.meta).await?,
                    false => None,
                };
                parents::check(kind, new, old, admitted)
            }
            (Some(Subject::Job(kind)), old) => self.check(kind, new, old).await,
            (None, _) => Ok(None),
        };
        Ok(Allowed { warning: warning?, ..Allowed::default() })
    }

    /// Pods that are bound and not ready show nowhere in a StatefulSet's status, so its Workload is asked.
    async fn admitted_size(&self, set: &Meta) -> Result<Option<usize>, String> {
        let workload = self.workload(&group_name(set)).await?.filter(|it| it.status.reservation().is_some());
        Ok(workload.and_then(|it| it.spec.pod_sets.first()?.count.try_into().ok()))
    }

    pub(super) async fn workload(&self, name: &str) -> Result<Option<Workload>, String> {
        let workload = self.client.get(&Key::new(&self.request.namespace, name).of(Kind::WORKLOAD)).await;
        let workload = workload.map_err(|error| format!("cannot read its Workload ({error}): try again"))?;
        Ok(workload.and_then(|it| it.into_stored().ok()))
    }

    async fn check(&self, kind: &KindRef, new: Object, old: Option<Object>) -> Outcome {
        let is_new = old.is_none();
        let asks_for_gate =
            is_new && kind.kind() == Kind::POD && self.scope.plain_pods && is_marked(&new.meta);
        let old = old.map(|old| Job::read(kind, old)).transpose()?.flatten();
        match (Job::read(kind, new)?, old) {
            (_, Some(old)) if self.is_labelled_child(&old).await? => Ok(None),
            (Some(job), Some(old)) if self.is_given_away(&job, &old) => {
                Err("metadata.ownerReferences: a queued job cannot become part of another: remove the owner"
                    .into())
            }
            (Some(job), None) if job.is_imported() && !is_new => Ok(None),
            (Some(job), None) if is_new && !job.is_suspended() => Err(not_held()),
            (Some(job), None) if is_new && self.has_lost_managed_by(&job).await? => {
                Err(dropped_managed_by(kind))
            }
            (Some(job), old) => webhook::check(&job, old.as_ref()).map_err(|errors| errors.to_string()),
            (None, Some(old)) => webhook::check_departure(&old).map(|()| None),
            (None, None) if asks_for_gate => Err(not_held()),
            (None, None) => Ok(None),
        }
    }

    /// An API server drops a field that it lacks after the mutating webhooks, and before this one.
    async fn has_lost_managed_by(&self, job: &Job) -> Result<bool, String> {
        let Some(path) = job.kind.description().managed_by.as_ref().filter(|_| job.runs != Runs::OnWorkers)
        else {
            return Ok(false);
        };
        let manifest = self.request.json()?;
        Ok(manifest.pointer(path).is_none() && self.route(&manifest).await?.0 == Some(Runs::OnWorkers))
    }

    /// It is called only for an object that is being given the queue label, and that would run all the same.
    pub fn refuse_unsupported(&self) -> Answer {
        let is_it = |kind: Kind| self.request.is_for(kind) && self.request.resource.version == kind.version();
        self.scope
            .unsupported()
            .find(|it| is_it(it.kind))
            .map_or(Ok(Allowed::default()), |it| Err(it.refusal().into()))
    }

    /// As another job's child it would lose its Workload, and run on.
    fn is_given_away(&self, job: &Job, old: &Job) -> bool {
        let is_new = |owner: &&Owner| old.meta.controller.as_ref().is_none_or(|old| old.uid != owner.uid);
        let owner = job.meta.controller.as_ref().filter(is_new).filter(|_| !job.kind.may_have_controller());
        owner.is_some_and(|owner| self.scope.kinds.iter().any(|kind| owner.is_a(kind.kind())))
    }
}

fn dropped_managed_by(kind: &KindRef) -> String {
    format!(
        "metadata.labels[{}]: this queue sends its jobs to worker clusters, but this cluster drops the field managedBy of a {}: \
         ask an administrator for {}, or name a queue that runs jobs here",
        keys::QUEUE_NAME,
        kind.kind(),
        versions::for_a_manager(kind.kind())
    )
}

fn not_held() -> String {
    format!(
        "metadata.labels[{}]: it asks to be queued and is not held, since {}",
        keys::QUEUE_NAME,
        later_webhook()
    )
}
