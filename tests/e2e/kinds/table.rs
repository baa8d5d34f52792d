//! Takes every job kind through its whole lifecycle, both in one cluster and on a worker.
//!
//! The manifests are the manual's. If `OPERATOR_CRDS` names a folder, the operators' own CRDs are installed from it.

use std::sync::Mutex;

use crate::support::*;

struct Case {
    /// The heading of the kind's example in the manual.
    example: &'static str,
    /// Replacements to make in the example, for a kind that has no example of its own.
    renamed: &'static [(&'static str, &'static str)],
    /// The kind of the objects that are queued.
    queued: &'static str,
    /// The pod sets of each Workload, as `name:count`. A pod group's role is named by a hash, and is given as `*`.
    pod_sets: &'static str,
    cpu: &'static str,
    operator: Operator,
    ends: bool,
}

enum Operator {
    /// The sandbox or Kubernetes runs this many pods for the job.
    Real(usize),
    /// The test writes these statuses.
    Mocked { suspend: &'static str, running: Value, stopped: Value, succeeded: Value },
}

fn conditions(type_: &str, status: &str) -> Value {
    json!([{
        "type": type_,
        "status": status,
        "reason": "Test",
        "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }])
}

fn kubeflow() -> Operator {
    let status = |type_, active| {
        json!({
            "conditions": conditions(type_, "True"),
            "replicaStatuses": {"Worker": {"active": active}},
        })
    };
    let (running, stopped, succeeded) =
        (status("Running", 2), status("Suspended", 0), status("Succeeded", 0));
    Operator::Mocked { suspend: "/spec/runPolicy/suspend", running, stopped, succeeded }
}

fn of_jobs(list: &str, name: &str, jobs: u32, end: &str) -> Operator {
    let status = |up, done| {
        json!({
            list: [{"name": name, "active": up, "ready": up, "succeeded": done, "failed": 0, "suspended": 0}],
        })
    };
    let succeeded = with(status(0, jobs), json!({"conditions": conditions(end, "True")}));
    Operator::Mocked { suspend: "/spec/suspend", running: status(jobs, 0), stopped: status(0, 0), succeeded }
}

fn cases() -> Vec<Case> {
    let case = |example, pod_sets, cpu, operator| Case {
        example,
        renamed: &[],
        queued: example,
        pod_sets,
        cpu,
        operator,
        ends: true,
    };
    let like_pytorch = |queued, renamed| Case {
        queued,
        renamed,
        ..case("PyTorchJob", "master:1 worker:2", "3", kubeflow())
    };
    let mocked = |suspend, [running, stopped, succeeded]: [Value; 3]| Operator::Mocked {
        suspend,
        running,
        stopped,
        succeeded,
    };
    let simulation = [("Running", 4), ("Paused", 0), ("Converged", 0)]
        .map(|(phase, pods)| json!({"phase": phase, "pods": pods}));
    let wrapper = |phase, is_up| {
        let [reserved, ready] =
            ["QuotaReserved", "PodsReady"].map(|type_| conditions(type_, is_up)[0].take());
        json!({"phase": phase, "conditions": [reserved, ready]})
    };
    let wrapper = [wrapper("Running", "True"), wrapper("Suspended", "False"), wrapper("Succeeded", "False")];
    let spark = ["RUNNING", "SUSPENDED", "COMPLETED"].map(|state| json!({"applicationState": {"state": state}, "driverInfo": {}, "executorState": {"a": "RUNNING", "b": "RUNNING"}}));
    vec![
        case("AppWrapper", "bundle-0:1 bundle-1:2", "3", mocked("/spec/suspend", wrapper)),
        case("SparkApplication", "driver:1 executor:2", "5", mocked("/spec/suspend", spark)),
        Case { queued: "Job", ..case("CronJob", "main:1", "1", Operator::Real(1)) },
        case("Job", "main:2", "2", Operator::Real(2)),
        case("RayJob", "head:1 workers:2 submitter:1", "5500m", Operator::Real(4)),
        case("Pod", "main:1", "1", Operator::Real(1)),
        Case { queued: "Pod", ..case("Pod group", "*:1 *:1", "3", Operator::Real(2)) },
        Case { queued: "Pod", ends: false, ..case("Deployment", "main:1, main:1", "2", Operator::Real(2)) },
        Case { queued: "Pod", ends: false, ..case("StatefulSet", "main:2", "2", Operator::Real(2)) },
        Case { ends: false, ..case("RayCluster", "head:1 workers:2", "3", Operator::Real(3)) },
        case("JobSet", "workers:4", "4", of_jobs("replicatedJobsStatus", "workers", 2, "Completed")),
        case("TrainJob", "node:3", "6", of_jobs("jobsStatus", "node", 1, "Complete")),
        case("PyTorchJob", "master:1 worker:2", "3", kubeflow()),
        case("TFJob", "worker:2 evaluator:1", "3", kubeflow()),
        case("MPIJob", "launcher:1 worker:2", "5", kubeflow()),
        like_pytorch("XGBoostJob", &[("PyTorchJob", "XGBoostJob"), ("pytorchReplica", "xgbReplica")]),
        like_pytorch("PaddleJob", &[("PyTorchJob", "PaddleJob"), ("pytorchReplica", "paddleReplica")]),
        case("Simulation", "solver:1 north:3", "4", mocked("/spec/paused", simulation)),
    ]
}

#[test]
#[ignore = "slow"]
fn every_kind_waits_starts_is_preempted_restarts_finishes_and_is_deleted() {
    fleet_with_kinds();
    let cases = cases();
    let runs = Mutex::new(
        cases.iter().enumerate().flat_map(|(number, case)| [(number, case, false), (number, case, true)]),
    );
    let run_cases = || {
        while let Some((number, case, in_fleet)) = { runs.lock().unwrap().next() } {
            let name = format!(
                "kind-{number}-{}-{}",
                case.queued.to_lowercase(),
                if in_fleet { "fleet" } else { "here" }
            );
            let name: &'static str = name.leak();
            let steps = || Run::new(case, name, in_fleet).take_every_step();
            std::thread::scope(|scope| {
                std::thread::Builder::new().name(name.into()).spawn_scoped(scope, steps).map(drop)
            })
            .unwrap();
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(run_cases))));
}

struct Run<'a> {
    case: &'a Case,
    home: Team<'static>,
    worker: Option<Team<'static>>,
    manifests: Vec<Value>,
}

const PREEMPTOR: &str = "rival";
const FLAVOR_LABEL: &str = "roadstead.dev/simulated";

impl<'a> Run<'a> {
    fn new(case: &'a Case, name: &'static str, in_fleet: bool) -> Self {
        let checks = if in_fleet { checked_by("fleet") } else { json!({}) };
        let home = Team::new(&fleet().manager, name).with_queue(0, with(checks, preempting_lower_priority()));
        let worker = in_fleet.then(|| Team::new(&fleet().workers[0], name).with_queue(64, json!({})));
        let rename = |manifest: Value| {
            case.renamed
                .iter()
                .fold(manifest.to_string(), |text, (from, to)| text.replace(from, to))
                .parse()
                .unwrap()
        };
        let manifests: Vec<Value> = home.example(case.example).into_iter().map(rename).collect();
        let run = Self { case, home, worker, manifests };
        let flavor = json!({
            "nodeLabels": {FLAVOR_LABEL: "true"},
            "tolerations": [{"key": "flavor", "operator": "Exists"}],
        });
        run.remote().edit_flavor(flavor);
        for account in run.manifests.iter().filter_map(|it| it["spec"]["driver"]["serviceAccount"].as_str()) {
            run.remote().cluster.add("ServiceAccount", &run.remote().key(account), Value::Null);
        }
        for runtime in run.manifests.iter().filter(|manifest| manifest["kind"] == "TrainingRuntime") {
            run.worker.iter().chain([&run.home]).for_each(|team| drop(team.cluster.create(runtime)));
        }
        run
    }

    fn take_every_step(&self) {
        self.submit();
        let written = self.wait();
        self.home.edit_queue(self.quota());
        self.start();
        self.replace();
        self.preempt(&written);
        self.home.delete("Job", PREEMPTOR);
        if self.case.queued == "Pod" && self.case.ends && self.worker.is_none() {
            until_eq(|| self.queued(&self.home).len(), 0);
            self.submit();
        }
        self.start();
        if self.case.ends {
            self.finish();
            self.delete();
            self.submit();
            self.start();
        }
        self.delete();
    }

    fn remote(&self) -> &Team<'static> {
        self.worker.as_ref().unwrap_or(&self.home)
    }

    fn jobs(&self) -> impl Iterator<Item = &Value> {
        self.manifests.iter().filter(|manifest| manifest["kind"] != "TrainingRuntime")
    }

    fn quota(&self) -> Value {
        quota(&[(self.home.name, 0)])
            .to_string()
            .replacen(":0", &format!(":{:?}", self.case.cpu), 1)
            .parse()
            .unwrap()
    }

    /// Returns the team's objects of a kind, excluding the preemptor's.
    fn own(&self, team: &Team, kind: &str) -> Vec<Value> {
        team.all(kind).into_iter().filter(|each| !each.name().contains(PREEMPTOR)).collect()
    }

    fn queued(&self, team: &Team) -> Vec<Value> {
        self.own(team, self.case.queued)
    }

    fn workloads(&self) -> Vec<Value> {
        let all = self.own(&self.home, "Workload").into_iter();
        all.filter(|workload| !state(workload, "Finished").starts_with("True")).collect()
    }

    #[track_caller]
    fn until_workloads(&self, type_: &str, wanted: &str) -> Vec<Value> {
        let count = self.case.pod_sets.split(", ").count();
        until(
            || self.workloads(),
            |all| all.len() == count && all.iter().all(|each| state(each, type_) == wanted),
        )
    }

    fn running_pods(&self, team: &Team) -> Vec<Value> {
        let runs = |pod: &Value| pod["spec"]["nodeName"].is_string() && pod["status"]["phase"] == "Running";
        self.own(team, "Pod").into_iter().filter(runs).collect()
    }

    fn report(&self, status: &Value) {
        let name = self.queued(self.remote())[0]["metadata"]["name"].clone();
        self.remote().patch(self.case.queued, &format!("{}/status", text(&name)), json!({"status": status}));
    }

    fn submit(&self) {
        for manifest in self.jobs() {
            if manifest["kind"] != "CronJob" {
                self.home.cluster.create(manifest);
                continue;
            }
            // Simulate a missed run, with the next run far off. The CronJob controller reconciles only after an edit.
            self.home.cluster.create(&with(manifest.clone(), json!({"spec": {"schedule": "@yearly"}})));
            let overdue = json!({"status": {"lastScheduleTime": "2020-06-01T00:00:00Z"}});
            self.home.patch("CronJob", "report/status", overdue);
            for suspend in [true, false] {
                self.home.patch("CronJob", "report", json!({"spec": {"suspend": suspend}}));
            }
            until_eq(|| self.queued(&self.home).len(), 1);
            self.home.patch("CronJob", "report", json!({"spec": {"suspend": true}}));
        }
    }

    /// Waits until the job is pending, and returns its spec.
    fn wait(&self) -> Value {
        let describe = |pod_set: &Value| {
            let name = text(&pod_set["name"]);
            format!("{}:{}", if self.case.example == "Pod group" { "*" } else { name }, pod_set["count"])
        };
        let pod_sets = |workload: &Value| {
            Vec::from_iter(workload["spec"]["podSets"].as_array().unwrap().iter().map(describe)).join(" ")
        };
        let workloads = self.until_workloads("QuotaReserved", "False/ExceedsMaxQuota");
        assert_eq!(Vec::from_iter(workloads.iter().map(pod_sets)).join(", "), self.case.pod_sets);
        assert!(
            self.running_pods(&self.home).is_empty()
                && self.worker.iter().all(|it| self.queued(it).is_empty())
        );
        let pending = self.queued(&self.home).remove(0);
        match self.case.operator {
            _ if self.case.queued == "Pod" => {
                assert_eq!(pending["spec"]["schedulingGates"][0]["name"], "kueue.x-k8s.io/admission")
            }
            Operator::Mocked { suspend, .. } => assert_eq!(pending.pointer(suspend), Some(&json!(true))),
            Operator::Real(_) => assert_eq!(pending["spec"]["suspend"], true),
        }
        pending["spec"].clone()
    }

    fn start(&self) {
        let has_flavor = |spec: &Value| {
            let tolerated = spec["tolerations"]
                .as_array()
                .is_some_and(|all| all.iter().any(|each| each["key"] == "flavor"));
            spec["nodeSelector"][FLAVOR_LABEL] == "true" && tolerated
        };
        match &self.case.operator {
            Operator::Real(pods) => {
                let running = until(|| self.running_pods(self.remote()), |running| running.len() == *pods);
                assert!(running.iter().all(|pod| has_flavor(&pod["spec"])), "{running:?}");
            }
            Operator::Mocked { suspend, running, .. } => {
                let is_started = |all: &Vec<Value>| {
                    all.first().is_some_and(|job| job.pointer(suspend) == Some(&json!(false)))
                };
                let spec = until(|| self.queued(self.remote()), is_started)[0]["spec"].to_string();
                assert_eq!(
                    spec.matches(&format!(r#""{FLAVOR_LABEL}":"#)).count(),
                    self.case.pod_sets.split(' ').count(),
                    "{spec}"
                );
                self.report(running);
            }
        }
        let workloads = self.until_workloads("PodsReady", "True/Started");
        until_eq(|| self.home.reserved_cpu(), self.case.cpu);
        if let Some(worker) = &self.worker {
            assert!(
                workloads.iter().all(|workload| workload["status"]["clusterName"] == worker.cluster.name)
            );
            assert_eq!(self.running_pods(&self.home), [] as [Value; 0]);
            assert_eq!(self.own(worker, "Workload").len(), workloads.len());
        }
    }

    /// Checks that replacing a running job with its own manifest changes nothing.
    /// Kubernetes refuses such a replacement for its built-in kinds, so those are skipped.
    fn replace(&self) {
        for manifest in self.jobs().filter(|_| OTHER_KINDS.iter().any(|(kind, _)| *kind == self.case.queued))
        {
            let stays_suspended = self.case.queued == "SparkApplication" && self.worker.is_some();
            let is_started = |all: &Vec<Value>| {
                stays_suspended || all[0]["spec"].to_string().contains("kueue.x-k8s.io/podset")
            };
            let started = until(|| self.queued(&self.home), is_started).remove(0);
            self.home.cluster.kubectl("replace -f -", &manifest.to_string()).unwrap();
            assert_eq!(self.queued(&self.home)[0]["spec"], started["spec"]);
        }
    }

    fn preempt(&self, written: &Value) {
        let container = json!({
            "name": "main",
            "image": "example.org/rival:1",
            "resources": {"requests": {"cpu": self.case.cpu}},
        });
        let all_the_quota = pod_spec(json!({"containers": [container]}));
        self.home.submit_with(PREEMPTOR, 1, with(all_the_quota, self.home.class(1)));
        if let (Operator::Mocked { suspend, stopped, .. }, None) = (&self.case.operator, &self.worker) {
            until_eq(|| self.queued(&self.home)[0].pointer(suspend).cloned(), Some(json!(true)));
            self.home.until_waiting(PREEMPTOR, "WaitingForPreemptedWorkloads");
            self.report(stopped);
        }
        self.remote().until_running(PREEMPTOR, 1);
        until_eq(|| self.running_pods(self.remote()).len(), 0);
        if self.case.queued != "Pod" || self.worker.is_some() {
            self.until_workloads("Preempted", "True/InClusterQueue");
            assert_eq!(&self.queued(&self.home)[0]["spec"], written);
            assert!(self.worker.iter().all(|worker| self.queued(worker).is_empty()));
        }
    }

    fn finish(&self) {
        match &self.case.operator {
            Operator::Mocked { succeeded, .. } => self.report(succeeded),
            Operator::Real(_) => {
                let is_awaited = |pod: &Value| self.case.queued != "RayJob" || pod.name().contains("head");
                self.running_pods(self.remote())
                    .iter()
                    .filter(|pod| is_awaited(pod))
                    .for_each(|pod| self.remote().end_pod(pod, 0));
            }
        }
        until_eq(
            || self.own(&self.home, "Workload").iter().map(|it| state(it, "Finished")).collect::<Vec<_>>(),
            ["True/Succeeded"],
        );
        until_eq(|| self.home.reserved_cpu(), "0");
        if let Some(worker) = &self.worker {
            until_eq(|| [worker.all("Workload").len(), self.running_pods(worker).len()], [0; 2]);
            assert_ne!(worker.all(self.case.queued).len(), 0, "its copy stays, for its logs");
        }
        let kept = |job: &Value| {
            let mut finalizers = job["metadata"]["finalizers"].items();
            finalizers.any(|finalizer| finalizer != "ray.io/rayjob-finalizer")
        };
        until_eq(|| self.queued(&self.home).iter().any(kept), false);
    }

    fn delete(&self) {
        for manifest in self.jobs() {
            self.home.delete(text(&manifest["kind"]), manifest.name());
        }
        until_eq(|| [self.case.queued, "Workload", "Pod"].map(|kind| self.home.all(kind).len()), [0; 3]);
        until_eq(|| self.home.reserved_cpu(), "0");
        if let Some(worker) = &self.worker {
            until_eq(|| [self.case.queued, "Workload", "Pod"].map(|kind| worker.all(kind).len()), [0; 3]);
        }
    }
}
