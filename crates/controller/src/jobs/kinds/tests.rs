//! Tests of what is read from each built-in kind: pod sets, readiness and endings.

use roadstead_api::keys;
use roadstead_api::kueue::PodSet;
use roadstead_api::validation::Validate;
use roadstead_model::cluster::Kind;
use roadstead_model::resources::pod_request;
use serde_json::{Value, json};

use super::*;
use crate::fixtures::{merged, object};
use crate::jobs::{Job, pod_sets, priority};

fn template(cpu: u32) -> Value {
    json!({"spec": {"containers": [{"name": "node", "resources": {"requests": {"cpu": cpu}}}]}})
}

fn read(kind: &str, manifest: Value) -> Job {
    let metadata = json!({"name": "job", "labels": {keys::QUEUE_NAME: "q"}});
    Job::read(named(kind).unwrap(), object(&merged(manifest, json!({"metadata": metadata}))))
        .unwrap()
        .unwrap()
}

/// Returns each pod set as `name:count×cpu`, or else the error.
fn charged(job: &Job) -> String {
    let describe = |PodSet { name, count, template, .. }: &PodSet| {
        format!("{name}:{count}×{}", pod_request(&template.spec().unwrap())["cpu"])
    };
    match pod_sets::validate(job) {
        Ok(()) => Vec::from_iter(job.pod_sets.iter().map(describe)).join(" "),
        Err(error) => error.to_string(),
    }
}

fn ray_job(changes: Value, group_changes: Value) -> Job {
    let group = merged(json!({"groupName": "GPUs", "replicas": 2, "template": template(2)}), group_changes);
    let cluster = json!({"headGroupSpec": {"template": template(1)}, "workerGroupSpecs": [group]});
    let manifest = json!({"spec": {"shutdownAfterJobFinishes": true, "rayClusterSpec": cluster}});
    read("RayJob", merged(manifest, changes))
}

#[test]
fn each_built_in_description_would_be_a_valid_job_kind() {
    assert_eq!(built_in().len(), 15);
    for kind in built_in().iter().filter(|kind| kind.kind() != Kind::POD) {
        assert_eq!(kind.description().spec.validate(), Ok(()), "{}", kind.kind());
    }
}

#[test]
fn a_ray_job_is_charged_for_the_pods_that_its_operator_creates() {
    let mode = |mode| json!({"spec": {"submissionMode": mode}});
    let collected = json!({
        "spec": {
            "submissionMode": "HTTPMode",
            "rayClusterSpec": {"historyServerOptions": {"collectorOptions": {}}},
        },
    });
    for (changes, group, expected) in [
        (json!({}), json!({"numOfHosts": 4}), "head:1×1 gpus:8×2 submitter:1×500m"),
        (
            json!({"spec": {"submitterPodTemplate": template(3)}}),
            json!({}),
            "head:1×1 gpus:2×2 submitter:1×3",
        ),
        (mode("SidecarMode"), json!({"minReplicas": 5}), "head:1×1500m gpus:5×2"),
        (mode("HTTPMode"), json!({"maxReplicas": 1}), "head:1×1 gpus:1×2"),
        (collected, json!({}), "head:1×1050m gpus:2×2050m"),
    ] {
        assert_eq!(charged(&ray_job(changes, group)), expected);
    }
}

#[test]
fn an_invalid_pod_set_is_reported_with_its_field() {
    let unreadable =
        json!({"template": {"spec": {"containers": [{"resources": {"requests": {"cpu": "many"}}}]}}});
    for (group, expected) in [
        (json!({"replicas": -1}), "[0].replicas: must be a whole number"),
        (json!({"replicas": 1 << 30, "numOfHosts": 2}), "[0]: makes more than"),
        (json!({"groupName": null}), "[0].groupName: must be a name"),
        (json!({"groupName": "a_b"}), "[0]: its name, \"a_b\", cannot be"),
        (json!({"groupName": "submitter"}), "[0]: its name, \"submitter\", is that of another"),
        (json!({"template": 7}), "[0].template: must be a pod template"),
        (unreadable, "[0].template.spec.containers[0].resources.requests.cpu: "),
    ] {
        let problem = charged(&ray_job(json!({}), group));
        assert!(problem.starts_with(&format!("spec.rayClusterSpec.workerGroupSpecs{expected}")), "{problem}");
    }
    assert!(
        charged(&read("JobSet", json!({}))).starts_with("spec.replicatedJobs: must make 1 to 18 pod sets")
    );
}

#[test]
fn every_state_of_a_ray_job_is_known() {
    for (deployment, job, active, end) in [
        ("", "", false, None),
        ("Initializing", "", true, None),
        ("Waiting", "", true, None),
        ("Running", "SUCCEEDED", true, None),
        ("Retrying", "FAILED", true, None),
        ("Suspending", "RUNNING", true, None),
        ("Suspended", "", false, None),
        ("Complete", "SUCCEEDED", true, Some("Succeeded")),
        ("Complete", "STOPPED", true, Some("Failed")),
        ("Failed", "RUNNING", true, Some("Failed")),
        ("ValidationFailed", "", true, Some("Failed")),
    ] {
        let read =
            ray_job(json!({"status": {"jobDeploymentStatus": deployment, "jobStatus": job}}), json!({}));
        assert_eq!((read.active, read.ended.map(|ending| ending.reason)), (active, end), "{deployment}");
    }
}

#[test]
fn a_job_set_keeps_the_quota_of_jobs_that_a_restart_would_run_again() {
    let job = json!({
        "name": "a",
        "replicas": 3,
        "template": {"spec": {"parallelism": 4, "completions": 2, "template": template(1)}},
    });
    let mut set = json!({
        "spec": {"replicatedJobs": [job]},
        "status": {"replicatedJobsStatus": [{"name": "a", "succeeded": 1}]},
    });
    let needed =
        |set: &Value| named("JobSet").unwrap().pod_sets(set).map(|all| (all[0].count, all[0].still_needed));
    assert_eq!(needed(&set), Ok((6, Some(4))));
    set["spec"]["failurePolicy"] = json!({"maxRestarts": 1});
    assert_eq!(needed(&set), Ok((6, None)));
}

#[test]
fn a_job_set_is_ready_when_every_replicated_job_that_is_due_is() {
    let after = |name, status| json!([{"name": name, "status": status}]);
    let stages = |second: Value, third: Value| json!([{"name": "a"}, {"name": "b", "dependsOn": second}, {"name": "c", "dependsOn": third}]);
    let chain = || json!({"replicatedJobs": stages(after("a", "Complete"), after("b", "Ready"))});
    let in_order = json!({"startupPolicy": {"startupPolicyOrder": "InOrder"}, "replicatedJobs": stages(after("a", "Complete"), json!([]))});
    for (spec, states, expected) in [
        (chain(), ["active", "", ""], false),
        (chain(), ["ready", "", ""], true),
        (chain(), ["succeeded", "active", ""], false),
        (chain(), ["succeeded", "ready", "active"], false),
        (chain(), ["succeeded", "ready", "ready"], true),
        (
            json!({"replicatedJobs": stages(after("a", "Complete"), json!([]))}),
            ["ready", "", "active"],
            false,
        ),
        (in_order, ["ready", "", ""], true),
    ] {
        let statuses = Vec::from_iter(
            ["a", "b", "c"].iter().zip(states).map(|(name, state)| json!({"name": name, state: 1})),
        );
        let set = json!({"spec": spec, "status": {"replicatedJobsStatus": statuses}});
        assert_eq!(named("JobSet").unwrap().is_ready(&set), expected, "{set}");
    }
}

#[test]
fn a_train_job_has_the_pods_that_its_runtime_gives_it() {
    let replicated = |name, step: Option<&str>| {
        let labels = json!({"trainer.kubeflow.org/trainjob-ancestor-step": step});
        json!({"name": name, "template": {"metadata": {"labels": labels}, "spec": {"template": template(1)}}})
    };
    let torch = json!([replicated("data", Some("dataset-initializer")), replicated("node", Some("trainer"))]);
    let mpi = json!([replicated("launcher", Some("trainer")), replicated("node", None)]);
    let large = json!({"numNodes": 4, "resourcesPerNode": {"requests": {"cpu": 8}}});
    for (policy, jobs, trainer, expected) in [
        (json!({"numNodes": 2, "torch": {}}), &torch, &json!({}), "data:1×1 node:2×1"),
        (json!({"numNodes": 2, "torch": {}}), &torch, &large, "data:1×1 node:4×8"),
        (json!({"mpi": {}}), &mpi, &large, "launcher:1×8 node:4×1"),
        (json!({"mpi": {"runLauncherAsNode": true}}), &mpi, &large, "launcher:1×8 node:3×8"),
    ] {
        let mut job = json!({"spec": {"trainer": trainer}});
        let runtime = json!({"spec": {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": jobs}}}});
        named("TrainJob").unwrap().apply_runtime(&mut job, &runtime);
        assert_eq!(charged(&read("TrainJob", job)), expected);
    }
}

#[test]
fn a_kubeflow_job_is_charged_for_every_replica_type_however_it_is_spelt() {
    let replicas =
        json!({"Master": {"template": template(1)}, "worker": {"replicas": 3, "template": template(2)}});
    let policy = json!({"schedulingPolicy": {"priorityClass": "high"}});
    let job = read("PyTorchJob", json!({"spec": {"pytorchReplicaSpecs": replicas, "runPolicy": policy}}));
    assert_eq!(
        (charged(&job), priority::pod_priority_class(&job)),
        ("master:1×1 worker:3×2".into(), Some("high".into()))
    );
}

#[test]
fn an_app_wrapper_is_charged_for_every_template_in_its_components() {
    let of = |api_version, kind, spec: Value| json!({"apiVersion": api_version, "kind": kind, "spec": spec});
    let ray = json!({
        "headGroupSpec": {"template": template(1)},
        "workerGroupSpecs": [{"groupName": "a", "replicas": 2, "numOfHosts": 2, "template": template(3)}],
    });
    let custom = of("example.org/v1", "Solver", json!({"parts": [{"pod": template(5)}]}));
    let declared = |path| json!({"template": custom, "podSets": [{"path": path, "replicas": 3}]});
    let wrapped =
        |objects: &[Value]| Vec::from_iter(objects.iter().map(|object| json!({"template": object})));
    let job = of("batch/v1", "Job", json!({"parallelism": 4, "completions": 3, "template": template(2)}));
    let submitter = json!({"rayClusterSpec": ray, "submitterPodTemplate": template(9)});
    for (components, expected) in [
        (
            wrapped(&[of("v1", "Service", json!({})), of("v1", "Pod", template(1)["spec"].take()), job]),
            "job-0:1×1 job-1:3×2",
        ),
        (
            wrapped(&[of("apps/v1", "StatefulSet", json!({"replicas": 2, "template": template(1)}))]),
            "job-0:2×1",
        ),
        (wrapped(&[of("ray.io/v1", "RayJob", json!({"rayClusterSpec": ray}))]), "job-0:1×1500m job-1:4×3"),
        (vec![declared("template.spec.parts[0].pod")], "job-0:3×5"),
        (vec![declared("template.spec.parts[1].pod")], "parts[0].pod: would run pods without quota"),
        (vec![declared("spec.parts[0].pod")], "path: must start with template"),
        (wrapped(std::slice::from_ref(&custom)), "parts[0].pod: would run pods without quota"),
        (wrapped(&[of("ray.io/v1", "RayJob", submitter)]), "submitterPodTemplate: would run a pod"),
        (wrapped(&[of("trainer.kubeflow.org/v1alpha1", "TrainJob", json!({}))]), "template: would run pods"),
    ] {
        let charged = charged(&read("AppWrapper", json!({"spec": {"components": components}})));
        assert!(charged.contains(expected), "{charged}");
    }
}

#[test]
fn a_spark_application_depends_on_what_its_operator_mounts() {
    let driver = json!({"serviceAccount": "a", "configMaps": [{"name": "b"}], "secrets": [{"name": "c"}]});
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "d"}}]);
    let spec = json!({"driver": driver, "executor": {}, "volumes": volumes, "hadoopConfigMap": "e", "imagePullSecrets": ["f"]});
    let found =
        roadstead_model::dependencies::of_pod_sets(&read("SparkApplication", json!({"spec": spec})).pod_sets);
    let names = std::collections::BTreeSet::from_iter(found.iter().map(|it| &*it.name));
    assert_eq!(names, ["a", "b", "c", "d", "e", "f"].into());
}

#[test]
fn a_spark_application_is_charged_what_spark_requests_for_its_pods() {
    let sidecar = json!([{"name": "agent", "resources": {"requests": {"cpu": 1, "memory": "92Mi"}}}]);
    let own = json!({"spec": {"containers": [{"name": "any", "resources": {"requests": {"cpu": 9, "example.org/nic": 1}}}]}});
    for (spec, expected) in [
        (json!({}), "1×cpu=1,memory=1408Mi 1×cpu=1,memory=1408Mi"),
        (
            json!({"type": "Python", "driver": {"memory": "2g", "cores": 2}, "executor": {"instances": 3, "cores": 4, "coreRequest": "500m"}}),
            "1×cpu=2,memory=2867Mi 3×cpu=500m,memory=1433Mi",
        ),
        (
            json!({"memoryOverheadFactor": "0.5", "driver": {"memoryOverhead": "100"}, "executor": {"memory": "4096M", "gpu": {"name": "a.org/gpu", "quantity": 2}}}),
            "1×cpu=1,memory=1124Mi 1×a.org/gpu=2,cpu=1,memory=6Gi",
        ),
        (
            json!({"type": "Python", "sparkConf": {
                "spark.driver.cores": "3", "spark.executor.instances": "5", "spark.executor.memoryOverhead": "1g",
                "spark.memory.offHeap.enabled": "true", "spark.memory.offHeap.size": "1g", "spark.executor.pyspark.memory": "1g",
                "spark.executor.resource.gpu.amount": "1", "spark.executor.resource.gpu.vendor": "a.org",
            }}),
            "1×cpu=3,memory=1433Mi 5×a.org/gpu=1,cpu=1,memory=4Gi",
        ),
        (
            json!({"driver": {"sidecars": sidecar}, "executor": {"template": own}}),
            "1×cpu=2,memory=1500Mi 1×cpu=1,example.org/nic=1,memory=1408Mi",
        ),
        (json!({"driver": {"memory": "2Gi"}}), "spec.driver.memory: must be a size such as 512m or 2g"),
        (json!({"mode": "client"}), "spec.mode: must be cluster"),
        (
            json!({"sparkConf": {"spark.dynamicAllocation.enabled": "True"}}),
            "spec.sparkConf[spark.dynamicAllocation.enabled]: would",
        ),
    ] {
        let job =
            read("SparkApplication", json!({"spec": merged(json!({"driver": {}, "executor": {}}), spec)}));
        let describe = |PodSet { count, template, .. }: &PodSet| {
            let request = pod_request(&template.spec().unwrap());
            format!(
                "{count}×{}",
                Vec::from_iter(request.iter().map(|(name, it)| format!("{name}={it}"))).join(",")
            )
        };
        let all = || Vec::from_iter(job.pod_sets.iter().map(describe)).join(" ");
        let charged = pod_sets::validate(&job).map_or_else(|error| error.to_string(), |()| all());
        assert!(charged.starts_with(expected), "{charged}");
    }
}
