//! Table tests of the Workload reconciler: a stored Workload and its reports go in, and the next write comes out.

use jiff::SignedDuration;
use roadstead_api::keys;
use roadstead_engine::Runs;
use roadstead_model::cluster::{Action, Command, Connection, Lane, Now};
use serde_json::{Value, json};

use super::*;
use crate::fixtures::{START, put};

fn true_conditions(types: &[&str]) -> Value {
    let one = |type_| json!({"type": type_, "status": "True", "reason": type_, "lastTransitionTime": START});
    types.iter().map(one).collect()
}

fn quota(cpus: i32) -> Value {
    let flavor = json!({"name": "any", "resources": [{"name": "cpu", "nominalQuota": cpus}]});
    json!({"namespaceSelector": {}, "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [flavor]}]})
}

fn spec(cpus: i32, priority: i32) -> Value {
    let pod = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpus}}}]}});
    json!({"queueName": "lab", "priority": priority, "podSets": [{"name": "main", "template": pod}]})
}

struct Case {
    /// The ClusterQueue `queue`, the LocalQueue `local`, the Workload `job`, and perhaps the Workload `other`.
    objects: Value,
    reports: Reports,
    seconds: i64,
}

/// A ClusterQueue has 4 CPUs, and a suspended job of one pod requests 2.
fn pending() -> Case {
    let job = json!({"metadata": {"finalizers": [keys::IN_USE]}, "spec": spec(2, 0)});
    let objects =
        json!({"job": job, "queue": {"spec": quota(4)}, "local": {"spec": {"clusterQueue": "lab"}}});
    Case { objects, reports: Reports::default(), seconds: 0 }.job(true, false, None)
}

/// The Workload has quota, these other conditions are true, and its pod is running and ready.
fn reserved(conditions: &[&str]) -> Case {
    let pod_set = json!({"name": "main", "count": 1, "flavors": {"cpu": "any"}, "resourceUsage": {"cpu": 2}});
    let admission = json!({"clusterQueue": "lab", "podSetAssignments": [pod_set]});
    let conditions = true_conditions(&[&["QuotaReserved"], conditions].concat());
    let status = json!({"admission": admission, "conditions": conditions});
    pending().set("job", "status", status).job(false, true, None).pods(1)
}

impl Case {
    fn set(mut self, role: &str, field: &str, patch: Value) -> Self {
        json_patch::merge(&mut self.objects[role][field], &patch);
        self
    }

    fn check(self, state: &str) -> Self {
        let entry = json!({"name": "budget", "state": state, "message": "", "lastTransitionTime": START});
        let strategy = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "budget"}]}});
        self.set("queue", "spec", strategy).set("job", "status", json!({"admissionChecks": [entry]}))
    }

    fn job(self, stopped: bool, ready: bool, end: Option<&'static str>) -> Self {
        let ended = end.map(|reason| Ending { reason, message: String::new() });
        let progress = JobProgress { ready, ..JobProgress::default() };
        let job = JobReport::Present { runs: Runs::Here, constraints: None, stopped, ended, progress };
        Self { reports: Reports { job, ..self.reports }, ..self }
    }

    fn pods(mut self, count: i32) -> Self {
        self.reports.pods.running = (count > 0).then(|| ("main".into(), count)).into_iter().collect();
        self
    }

    fn oversized(mut self, cpus: i32) -> Self {
        self.reports.pods.oversized = serde_json::from_value(json!({"main": {"cpu": cpus}})).unwrap();
        self
    }

    fn at(self, seconds: i64) -> Self {
        Self { seconds, ..self }
    }

    /// Runs one pass, and describes the write to `job`: the conditions that change, and the quota if that changes.
    fn next_write(&self) -> String {
        let Self { objects, reports, seconds } = self;
        let now = after(START.parse::<Timestamp>().unwrap(), SignedDuration::from_secs(*seconds));
        let (mut scheduler, mut work) = (Scheduler::new(&Configuration::default()), WorkQueue::default());
        let active = json!({"conditions": true_conditions(&["Active"])});
        for (kind, key, object) in [
            (Kind::NAMESPACE, "team", &json!({})),
            (Kind::FLAVOR, "any", &json!({"spec": {}})),
            (Kind::ADMISSION_CHECK, "budget", &json!({"spec": {"controllerName": "a/b"}, "status": active})),
            (Kind::CLUSTER_QUEUE, "lab", &objects["queue"]),
            (Kind::LOCAL_QUEUE, "team/lab", &objects["local"]),
        ] {
            scheduler.observe_config(kind, put(key, object), &mut work).unwrap();
        }
        scheduler.start();
        // An expansion has to come out right in a new leader's first pass too, when the engine has not decided yet.
        if reports.pods.oversized.is_empty() {
            scheduler.decide(now, &mut work);
        }
        for (role, reports) in [("job", reports), ("other", &Reports::default())] {
            let (key, Some(object)) = (Key::new("team", role), objects.get(role)) else { continue };
            let stored = put(&key.0, object).into_object().unwrap().into_stored().unwrap();
            scheduler.observe_workload(key.clone(), Some(stored));
            scheduler.sync(&key, reports, now, &mut work);
        }
        scheduler.decide(now, &mut work);
        // A second pass follows at once only if a timer is due.
        let (key, mut connection) = (Key::new("team", "job"), Connection::open([], Now::read()));
        work.take_enqueued();
        if work.take_due(now).contains(&key.of(Kind::WORKLOAD)) {
            scheduler.sync(&key, reports, now, &mut work);
        }

        connection.writer.schedule(key.of(Kind::WORKLOAD), Lane::Decision);
        connection.writer.flush(|_, _| scheduler.reconciler(&key, reports, now)?.next_write());
        let Some(Command::Send(request)) = connection.take_commands().pop() else { return String::new() };
        let old = facts(&json!(scheduler.workload(&key).unwrap().status));
        match request.action {
            Action::Merge(patch) => patch.to_string(),
            Action::ApplyStatus { status, .. } => Vec::from_iter(&facts(&status) - &old).join(" "),
            other => format!("{other:?}"),
        }
    }
}

fn facts(status: &Value) -> BTreeSet<String> {
    let cpus = &status["admission"]["podSetAssignments"][0]["resourceUsage"]["cpu"];
    let conditions = status["conditions"].as_array().into_iter().flatten();
    let facts = conditions.map(|it| format!("{}={}/{}", it["type"], it["status"], it["reason"]));
    facts.chain([format!("cpu={cpus}")]).map(|fact| fact.replace('"', "")).collect()
}

#[test]
fn the_next_write_follows_from_the_workload_and_its_reports() {
    let stop = |policy| json!({"stopPolicy": policy});
    let waits = |reason| format!("Admitted=False/NoReservation QuotaReserved=False/{reason}");
    let has_quota = "PodsReady=False/WaitForStart QuotaReserved=True/QuotaReserved cpu=2";
    let gated = json!({"annotations": {keys::ADMISSION_GATED_BY: "a.org/review"}});
    let running = || reserved(&["Admitted", "PodsReady"]);
    let starting = || reserved(&["Admitted"]).job(false, false, None);
    let limited = || running().set("job", "spec", json!({"maximumExecutionTimeSeconds": 60}));
    let deleted = || running().set("job", "metadata", json!({"deletionTimestamp": START}));
    let preempts =
        running().set("queue", "spec", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    let mut lost_node = running();
    lost_node.reports.topology = Some(TopologyReport::NodeLost(String::new()));
    let released = format!("{} Requeued=False/Evicted cpu=null", waits("PendingEvaluation"));
    let no_finalizer = r#"{"metadata":{"finalizers":[]}}"#;
    let table = [
        (pending().set("job", "spec", json!({"queueName": "missing"})), &*waits("Misconfigured")),
        (pending().set("job", "metadata", gated), &waits("AdmissionGated")),
        (pending().set("queue", "spec", stop("Hold")), &waits("Suspended")),
        (pending().set("queue", "spec", quota(1)), &waits("ExceedsMaxQuota")),
        (pending(), &format!("Admitted=True/Admitted {has_quota}")),
        (pending().check("Pending"), &format!("Admitted=False/UnsatisfiedAdmissionChecks {has_quota}")),
        (reserved(&[]).check("Ready"), "Admitted=True/Admitted"),
        (reserved(&["Admitted"]).at(3600), "PodsReady=True/Started"),
        // Eviction and expansion.
        (running().set("queue", "spec", stop("Hold")), ""),
        (reserved(&[]).set("queue", "spec", stop("Hold")), "Evicted=True/ClusterQueueStopped"),
        (running().set("local", "spec", stop("HoldAndDrain")), "Evicted=True/LocalQueueStopped"),
        (running().set("queue", "spec", quota(1)), "Evicted=True/QuotaExceeded"),
        (preempts.set("other", "spec", spec(4, 1)), "Evicted=True/Preempted Preempted=True/InClusterQueue"),
        (running().check("Retry"), "Evicted=True/AdmissionCheck"),
        (lost_node, "Evicted=True/NodeFailures"),
        (starting().at(30 * 60), "PodsReady=False/WaitForStart"),
        (starting().at(30 * 60 + 1), "Evicted=True/PodsReadyTimeout PodsReady=False/WaitForStart"),
        (running().oversized(4), "cpu=4"),
        (running().oversized(5), "Evicted=True/OversizedPods"),
        // Deactivation.
        (running().check("Rejected"), "DeactivationTarget=True/AdmissionCheck"),
        (limited().at(60), ""),
        (limited().at(61), "DeactivationTarget=True/MaximumExecutionTimeExceeded"),
        (reserved(&["DeactivationTarget"]), r#"{"spec":{"active":false}}"#),
        (running().set("job", "spec", json!({"active": false})), "Evicted=True/Deactivated"),
        // The quota and the finalizer are kept until the job has stopped and its pods are gone.
        (reserved(&["Evicted"]).pods(0), ""),
        (reserved(&["Evicted"]).job(true, false, None), ""),
        (reserved(&["Evicted"]).job(true, false, None).pods(0), &released),
        (running().job(false, true, Some("Succeeded")), ""),
        (running().job(false, true, Some("Succeeded")).pods(0), "Finished=True/Succeeded"),
        (reserved(&["Finished"]).pods(0), no_finalizer),
        (deleted().job(true, false, None), ""),
        (deleted().job(true, false, None).pods(0), no_finalizer),
    ];
    for (row, (case, expected)) in table.iter().enumerate() {
        assert_eq!(case.next_write(), *expected, "row {row}");
    }
}
