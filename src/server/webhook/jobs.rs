//! The webhooks for jobs, pods, and the kinds that are queued through their pods.

use roadstead_api::keys;
use roadstead_api::validation::is_dns_subdomain;
use roadstead_engine::Runs;
use serde_json::Value;

use super::{Allowed, Answer, Request, ancestry};
use crate::admission::Routes;
use crate::cluster::{Client, Key, Kind, Meta, Object};
use crate::jobs::review::{self, parents, pods};
use crate::jobs::{Job, KindRef, Scope, is_marked};

pub struct Intake<'a> {
    pub scope: &'a Scope,
    pub routes: &'a Routes,
    pub client: &'a Client,
    pub request: &'a Request,
}

/// A warning, or else the reason for refusing.
type Verdict = Result<Option<String>, String>;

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
            Some(Subject::Parent(_, framework)) => {
                if old.as_ref().is_some_and(parents::is_marked) || self.take_in(&new.meta, &mut after).await?
                {
                    parents::mark_template(&mut after, framework);
                }
                None
            }
            Some(Subject::Job(kind)) => match old.map(|old| Job::read(kind, old)).transpose()? {
                Some(Some(old)) => review::keep_hold(&old, &mut after).map(String::from),
                Some(None) if kind.kind() == Kind::POD => self.too_late(),
                None if kind.kind() == Kind::POD => self.gate(kind, &new, &mut after).await?,
                old => self.suspend(kind, &new.meta, &mut after, old.is_none()).await?,
            },
        };
        Ok(Allowed { patch: json_patch::diff(&before, &after), warning })
    }

    /// Says whether an object is to be queued, and labels it accordingly.
    async fn take_in(&self, meta: &Meta, object: &mut Value) -> Result<bool, String> {
        if ancestry::has_queued_ancestor(meta, &self.request.namespace, self.scope, self.client).await? {
            review::disown(object);
            return Ok(false);
        }
        let has_default = self.scope.with_default_queue.contains(&self.request.namespace);
        match meta.label(keys::QUEUE_NAME) {
            Some(_) => {}
            None if has_default => review::enlist(object, Some(keys::DEFAULT_QUEUE)),
            None if self.scope.holds_all => review::enlist(object, None),
            None => return Ok(false),
        }
        Ok(true)
    }

    /// Where a job is to run can be settled only if it `is_new`.
    async fn suspend(&self, kind: &KindRef, meta: &Meta, job: &mut Value, is_new: bool) -> Verdict {
        if kind.is_exempt(job) {
            return Ok(
                is_marked(meta).then(|| "It is not queued, since it has no cluster of its own.".into())
            );
        } else if !is_new && kind.ending(job).is_some() || !self.take_in(meta, job).await? {
            return Ok(None);
        }
        if let Some(blueprint) = kind.blueprint(job, &Key::new(&self.request.namespace, "")) {
            let found = self.client.get(&blueprint).await;
            let found = found.map_err(|error| format!("cannot read {blueprint} ({error}): try again"))?;
            let found = found.ok_or_else(|| format!("{blueprint} does not exist: create it first"))?;
            kind.take_blueprint(job, &found.read()?);
        }
        let (runs, warning) = self.route(meta).await?;
        review::hold(kind, job, runs.filter(|_| is_new))?;
        Ok(warning)
    }

    async fn gate(&self, kind: &KindRef, new: &Object, pod: &mut Value) -> Verdict {
        let parent = self
            .scope
            .parents
            .iter()
            .find(|(_, it)| new.meta.annotation(keys::SUSPENDING_PARENT) == Some(it));
        if !(self.scope.plain_pods || parent.is_some()) || !self.take_in(&new.meta, pod).await? {
            return Ok(None);
        }
        if parent.is_some_and(|(kind, _)| *kind == Kind::STATEFUL_SET)
            && let Some(set) =
                ancestry::parent(&new.meta, &self.request.namespace, Kind::STATEFUL_SET, self.client).await?
        {
            pods::join_stateful_set(pod, &set)?;
        }
        pods::mark(pod, &pods::role(new)?);
        kind.set_suspended(pod, true);
        Ok(self.route(&new.meta).await?.1)
    }

    fn too_late(&self) -> Option<String> {
        self.scope
            .plain_pods
            .then(|| "This pod is not queued: only a pod that is being created can be.".into())
    }

    /// Where the queue of a new job runs its jobs, or else a warning about that queue.
    async fn route(&self, meta: &Meta) -> Result<(Option<Runs>, Option<String>), String> {
        let namespace = &self.request.namespace;
        let by_default = self.scope.with_default_queue.contains(namespace).then_some(keys::DEFAULT_QUEUE);
        let Some(queue) = meta.label(keys::QUEUE_NAME).or(by_default) else {
            return Ok((None, Some(format!("It is held until it is given the label {}.", keys::QUEUE_NAME))));
        };
        // A copy from a manager is never forwarded again, and a name that no queue can have is about to be
        // refused.
        if meta.label(keys::ORIGIN).is_some() || !is_dns_subdomain(queue) {
            return Ok((None, None));
        }
        let runs = self.routes.runs(&Key::new(namespace, queue), self.client).await;
        let runs = runs.map_err(|error| {
            format!("cannot tell where LocalQueue {queue:?} runs its jobs ({error}): try again")
        })?;
        let missing = || {
            format!(
                "LocalQueue {queue:?} does not exist in namespace {namespace:?}. The job will wait for it."
            )
        };
        Ok((runs, runs.is_none().then(missing)))
    }

    pub fn validate(&self) -> Answer {
        let (new, old) = self.request.objects()?;
        let warning = match (self.subject(), old) {
            (_, Some(old)) if self.request.sub_resource == "resize" => {
                pods::check_resize(&new, &old).map(|()| None)
            }
            (Some(Subject::Parent(kind, _)), old) => parents::check(kind, new, old).map(|()| None),
            (Some(Subject::Job(kind)), old) => check(kind, new, old),
            (None, _) => Ok(None),
        };
        Ok(Allowed { warning: warning?, ..Allowed::default() })
    }
}

fn check(kind: &KindRef, new: Object, old: Option<Object>) -> Verdict {
    let old = old.map(|old| Job::read(kind, old)).transpose()?.flatten();
    match (Job::read(kind, new)?, old) {
        (Some(job), old) => review::check(&job, old.as_ref()).map_err(|errors| errors.to_string()),
        (None, Some(old)) => review::check_departure(&old).map(|()| None),
        (None, None) => Ok(None),
    }
}
