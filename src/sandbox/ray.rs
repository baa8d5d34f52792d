//! Plays KubeRay's part for RayJobs. No Ray runs: each group of pods is a Job, and the RayJob ends as
//! its head's pod does.

use std::collections::HashMap;

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::time::Time;
use serde_json::{Value, json};

use super::actor::Actor;
use super::kubelet::RUN_SECONDS;
use super::{Error, failed};
use crate::cluster::{Agenda, Change, Client, Key, Kind, Lane, Meta, ObjectRef, Owner, Source, Write};
use crate::jobs::kinds;

const RAY_JOB: Kind = Kind::new("ray.io/v1", "RayJob", "rayjobs");
/// Label on what is made for a RayJob: the name of that.
pub const MADE_FOR: &str = "ray.io/originated-from-cr-name";

pub async fn install(client: &Client) -> Result<(), Error> {
    let definition = serde_saphyr::from_str(include_str!("rayjob_crd.yaml")).map_err(failed)?;
    Ok(client.apply(Kind::CRD, definition).await?)
}

#[derive(Default)]
pub struct Operator {
    ray_jobs: HashMap<Key, RayJob>,
    children: HashMap<Key, (Meta, Value)>,
}

struct RayJob {
    meta: Meta,
    whole: Value,
    /// The manifests of its Jobs, the head's first.
    children: Vec<(Key, Value)>,
}

impl Actor for Operator {
    fn sources(&self) -> Vec<Source> {
        vec![Source::all(RAY_JOB), Source { labels: MADE_FOR.into(), ..Source::all(Kind::JOB) }]
    }

    fn observe(&mut self, kind: Kind, change: Change, _: Timestamp, agenda: &mut Agenda) {
        let key = change.key().clone();
        let new = change.into_object().map(|object| (object.read().unwrap_or_default(), object.meta));
        let concerned = if kind == RAY_JOB {
            self.ray_jobs.remove(&key);
            self.ray_jobs
                .extend(new.and_then(|(whole, meta)| Some((key.clone(), RayJob::new(meta, whole)?))));
            self.ray_jobs.get(&key)
        } else {
            self.children.remove(&key);
            self.children
                .extend(new.map(|(whole, meta): (Value, _)| (key.clone(), (meta, whole["status"].clone()))));
            self.parent_of(&key).map(|(ray_job, _)| ray_job)
        };
        if let Some(RayJob { meta, children, .. }) = concerned {
            agenda.touch(meta.key.of(RAY_JOB));
            agenda.extend(children.iter().map(|(key, _)| key.of(Kind::JOB)));
        }
    }

    fn next_write(&self, ObjectRef { kind, key }: &ObjectRef, now: Timestamp) -> Option<Write> {
        if *kind == RAY_JOB {
            let ray_job = self.ray_jobs.get(key).filter(|ray_job| !ray_job.has_ended())?;
            let mut status = ray_job.whole["status"].clone();
            json_patch::merge(&mut status, &self.progress(ray_job, now));
            return (status != ray_job.whole["status"])
                .then(|| Write::replace_status(Lane::Lifecycle, &ray_job.meta, status));
        }
        let (ray_job, manifest) = self.parent_of(key)?;
        let wanted = !ray_job.is_suspended() && !ray_job.has_ended();
        match self.children.get(key) {
            None => wanted.then(|| Write::create(Lane::Lifecycle, manifest.clone())),
            Some((meta, _)) => (!wanted && !meta.deleting).then(|| Write::delete_last(Lane::Lifecycle, meta)),
        }
    }
}

impl Operator {
    fn parent_of(&self, child: &Key) -> Option<(&RayJob, &Value)> {
        let mut all =
            self.ray_jobs.values().flat_map(|ray_job| ray_job.children.iter().map(move |it| (ray_job, it)));
        all.find(|(_, (key, _))| key == child).map(|(ray_job, (_, manifest))| (ray_job, manifest))
    }

    /// A merge patch for its status.
    fn progress(&self, ray_job: &RayJob, now: Timestamp) -> Value {
        let is_own =
            |meta: &Meta| meta.controller.as_ref().is_some_and(|owner| owner.uid == ray_job.meta.uid);
        let stored = |(key, _): &(Key, Value)| self.children.get(key).filter(|(meta, _)| is_own(meta));
        let counted = |child, counter| {
            let live = stored(child).filter(|(meta, _)| !meta.deleting);
            live.and_then(|(_, status)| status[counter].as_i64()).unwrap_or(0)
        };
        let head_has = |counter| ray_job.children.first().is_some_and(|head| counted(head, counter) > 0);
        let is_ready = |child| Some(counted(child, "ready")) >= child.1["spec"]["parallelism"].as_i64();
        let (deployment, job) = match ray_job.is_suspended() {
            true if ray_job.children.iter().any(|child| stored(child).is_some()) => ("Suspending", None),
            true => ("Suspended", None),
            false if head_has("succeeded") => ("Complete", Some("SUCCEEDED")),
            false if head_has("failed") => ("Failed", Some("FAILED")),
            false if ray_job.whole["status"]["jobStatus"] == "RUNNING" => ("Running", Some("RUNNING")),
            false if ray_job.children.iter().all(is_ready) => ("Running", Some("RUNNING")),
            false => ("Initializing", None),
        };
        json!({
            "jobDeploymentStatus": deployment,
            "jobStatus": job,
            "rayClusterStatus": job.map(|_| json!({"state": "ready"})),
            "endTime": job.filter(|job| *job != "RUNNING").map(|_| Time::from(now)),
        })
    }
}

impl RayJob {
    /// `None` for one that is not this operator's to run.
    fn new(meta: Meta, whole: Value) -> Option<Self> {
        let pod_sets = kinds::named(RAY_JOB.name)?.pod_sets(&whole).ok()?;
        let children = pod_sets.into_iter().map(|at| {
            let mut template =
                at.effective.or_else(|| whole.pointer(&at.template_path).cloned()).unwrap_or_default();
            let labels = json!({MADE_FOR: meta.key.name()});
            let for_ever = if at.name == "head" { json!({}) } else { json!({RUN_SECONDS: "1e9"}) };
            let changes = json!({
                "metadata": {"labels": labels, "annotations": for_ever},
                "spec": {"restartPolicy": "Never"},
            });
            json_patch::merge(&mut template, &changes);
            let manifest = json!({
                "metadata": {"labels": labels, "ownerReferences": [Owner::new(RAY_JOB, &meta)]},
                "spec": {"parallelism": at.count, "backoffLimit": 0, "template": template},
            });
            (meta.key.sibling(&format!("{}-{}", meta.key.name(), at.name)), manifest)
        });
        let children = children.collect();
        (whole["spec"]["managedBy"] != keys::MULTIKUEUE && !meta.deleting).then_some(Self {
            meta,
            whole,
            children,
        })
    }

    fn is_suspended(&self) -> bool {
        self.whole["spec"]["suspend"] == true
    }

    fn has_ended(&self) -> bool {
        ["Complete", "Failed", "ValidationFailed"]
            .iter()
            .any(|end| self.whole["status"]["jobDeploymentStatus"] == *end)
    }
}
