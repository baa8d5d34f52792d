//! Minimal operators for the kinds that the sandbox has no operator for. They follow their objects' specs, know nothing
//! of quota, and clean up nothing when a job ends.

use super::*;

pub const KUBEFLOW: [(&str, &str); 3] =
    [("PyTorchJob", "pytorchReplicaSpecs"), ("TFJob", "tfReplicaSpecs"), ("MPIJob", "mpiReplicaSpecs")];

/// Reconciles each of a team's jobs once. A later call repeats any write that fails.
pub fn reconcile(team: &Team) {
    let (pods, jobs, sets) = (team.all("Pod"), team.all("Job"), team.all("JobSet"));
    for (kind, field) in KUBEFLOW {
        unfinished(team.all(kind)).for_each(|job| run_replicas(team, &job, field, &pods));
    }
    unfinished(team.all("TrainJob")).for_each(|job| run_train_job(team, &job, &sets));
    unfinished(sets).for_each(|set| run_job_set(team, &set, &jobs));
}

fn unfinished(jobs: Vec<Value>) -> impl Iterator<Item = Value> {
    jobs.into_iter()
        .filter(|job| job["metadata"]["deletionTimestamp"].is_null() && state(job, "Succeeded").is_empty())
}

fn owned<'a>(objects: &'a [Value], owner: &'a Value) -> impl Iterator<Item = &'a Value> {
    let is_owned = |it: &&Value| it["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"];
    objects.iter().filter(is_owned).filter(|it| it["metadata"]["deletionTimestamp"].is_null())
}

fn report(team: &Team, job: &Value, status: Value) {
    if with(job["status"].clone(), status.clone()) != job["status"] {
        let key = team.key(&format!("{}/status", job.name()));
        drop(team.cluster.try_patch(text(&job["kind"]), &key, json!({"status": status})));
    }
}

/// Reconciles a Kubeflow job, which succeeds as soon as one of its pods does.
fn run_replicas(team: &Team, job: &Value, field: &str, pods: &[Value]) {
    let is_suspended = job["spec"]["runPolicy"]["suspend"] == true;
    for (role, spec) in job["spec"][field].as_object().into_iter().flatten() {
        let wanted = if is_suspended { 0 } else { spec["replicas"].as_u64().unwrap_or(1) as usize };
        let own = Vec::from_iter(owned(pods, job).filter(|pod| pod["metadata"]["labels"]["role"] == **role));
        for pod in own.iter().skip(wanted) {
            drop(team.cluster.try_delete("Pod", &team.key(pod.name()), "Background"));
        }
        for _ in own.len()..wanted {
            let metadata =
                json!({"name": null, "generateName": format!("{}-", job.name()), "labels": {"role": role}});
            let pod = pod_from(job, &format!("/spec/{field}/{role}/template"), "");
            drop(team.cluster.try_create(&with(pod, json!({"metadata": metadata}))));
        }
    }
    let has_succeeded = owned(pods, job).any(|pod| pod["status"]["phase"] == "Succeeded");
    let end = json!({"type": "Succeeded", "status": "True", "reason": "Done", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let active = if has_succeeded { 0 } else { owned(pods, job).count() };
    let conditions = Vec::from_iter(has_succeeded.then_some(end));
    report(team, job, json!({"conditions": conditions, "replicaStatuses": {"Worker": {"active": active}}}));
}

/// Reconciles a JobSet. As with the real operator, the child Jobs exist while the JobSet is suspended, and its
/// template is merged into them each time it resumes.
fn run_job_set(team: &Team, set: &Value, jobs: &[Value]) {
    let (suspend, replicated) = (set["spec"]["suspend"] == true, &set["spec"]["replicatedJobs"][0]);
    let spec = with(
        replicated["template"]["spec"].clone(),
        json!({"suspend": suspend, "template": {"spec": {"restartPolicy": "Never"}}}),
    );
    for index in 0..replicated["replicas"].as_u64().unwrap_or(1) {
        let child = format!("{}-{index}", set.name());
        let key = team.key(&child);
        match owned(jobs, set).find(|job| job.name() == child) {
            None => drop(team.cluster.try_create(&with(object("Job", &key, spec.clone()), owned_by(set)))),
            Some(job) if job["spec"]["suspend"] == suspend => {}
            Some(_) if suspend => {
                drop(team.cluster.try_patch("Job", &key, json!({"spec": {"suspend": true}})))
            }
            Some(_) => {
                drop(team.cluster.try_patch(
                    "Job",
                    &format!("{key}/status"),
                    json!({"status": {"startTime": null}}),
                ));
                let resumed =
                    json!({"suspend": false, "template": {"metadata": spec["template"]["metadata"]}});
                drop(team.cluster.try_patch("Job", &key, json!({"spec": resumed})));
            }
        }
    }
    let count = |test: fn(&Value) -> bool| owned(jobs, set).filter(|job| test(job)).count();
    let active = count(|job| job["status"]["active"].is_number());
    let succeeded = count(|job| state(job, "Complete").starts_with("True"));
    report(
        team,
        set,
        json!({"replicatedJobsStatus": [{"name": replicated["name"], "active": active, "succeeded": succeeded}]}),
    );
}

/// Reconciles a TrainJob, which has a JobSet whenever it is not suspended.
fn run_train_job(team: &Team, job: &Value, sets: &[Value]) {
    let (key, trainer) = (team.key(job.name()), &job["spec"]["trainer"]);
    let set = owned(sets, job).next();
    if job["spec"]["suspend"] == true && set.is_some() {
        drop(team.cluster.try_delete("JobSet", &key, "Background"));
    } else if job["spec"]["suspend"] != true && set.is_none() {
        let patched =
            &job["spec"]["runtimePatches"][0]["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"][0];
        let container =
            json!({"name": "node", "image": "example.org/train:1", "resources": trainer["resourcesPerNode"]});
        let spec =
            json!({"parallelism": trainer["numNodes"], "template": {"spec": {"containers": [container]}}});
        let replicated = with(patched.clone(), json!({"name": "node", "template": {"spec": spec}}));
        drop(team.cluster.try_create(&with(
            object("JobSet", &key, json!({"replicatedJobs": [replicated]})),
            owned_by(job),
        )));
    }
    report(team, job, json!({"jobsStatus": [{"name": "node", "active": usize::from(set.is_some())}]}));
}
