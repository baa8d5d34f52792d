//! Table tests of the Workload reconciler: a stored Workload and its reports go in, and the next writes come out.

use jiff::SignedDuration;
use roadstead_api::keys;
use roadstead_engine::Runs;
use roadstead_model::cluster::{Action, Command, Connection, Lane, Now, Object};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::*;

const START: &str = "2027-01-01T00:00:00Z";

/// Returns the change that stores an object, whose metadata is completed with defaults.
pub fn put(name: &str, fields: &Value) -> Change {
    let (namespace, name) = name.split_once('/').map_or((None, name), |(left, right)| (Some(left), right));
    let mut object =
        json!({"metadata": {"name": name, "uid": name, "generation": 1, "resourceVersion": "1"}});
    json_patch::merge(
        &mut object,
        &json!({"metadata": {"namespace": namespace, "creationTimestamp": START}}),
    );
    json_patch::merge(&mut object, fields);
    Change::Put(Object::new(to_raw_value(&object).unwrap()).unwrap().into())
}

fn true_conditions(types: &[&str]) -> Value {
    let condition =
        |type_| json!({"type": type_, "status": "True", "reason": type_, "lastTransitionTime": START});
    types.iter().map(condition).collect()
}

/// A ClusterQueue with 4 CPUs, and a Workload of one pod that requests 2.
#[derive(Clone)]
struct Case {
    queue: Value,
    workload: Value,
    reports: Reports,
    seconds: i64,
}

fn pending() -> Case {
    let flavor = json!({"name": "any", "resources": [{"name": "cpu", "nominalQuota": 4}]});
    let groups = json!([{"coveredResources": ["cpu"], "flavors": [flavor]}]);
    let pod = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": 2}}}]}});
    let spec = json!({"queueName": "lab", "podSets": [{"name": "main", "count": 1, "template": pod}]});
    let case = Case {
        queue: json!({"spec": {"namespaceSelector": {}, "resourceGroups": groups}}),
        workload: json!({"metadata": {"finalizers": [keys::IN_USE]}, "spec": spec}),
        reports: Reports::default(),
        seconds: 0,
    };
    case.job(true, false, None)
}

/// The Workload has quota, these other conditions are true, and its pod is running and ready.
fn reserved(conditions: &[&str]) -> Case {
    let pod_set = json!({"name": "main", "count": 1, "flavors": {"cpu": "any"}, "resourceUsage": {"cpu": 2}});
    let admission = json!({"clusterQueue": "lab", "podSetAssignments": [pod_set]});
    let conditions = true_conditions(&[&["QuotaReserved"], conditions].concat());
    pending().status(json!({"admission": admission, "conditions": conditions})).job(false, true, None).pods(1)
}

fn running() -> Case {
    reserved(&["Admitted", "PodsReady"])
}

impl Case {
    fn edit(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.workload, &patch);
        self
    }

    fn status(self, patch: Value) -> Self {
        self.edit(json!({"status": patch}))
    }

    fn queue(mut self, spec: Value) -> Self {
        json_patch::merge(&mut self.queue["spec"], &spec);
        self
    }

    fn check(self, state: &str) -> Self {
        let entry = json!({"name": "budget", "state": state, "message": "", "lastTransitionTime": START});
        let strategy = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "budget"}]}});
        self.queue(strategy).status(json!({"admissionChecks": [entry]}))
    }

    fn job(mut self, stopped: bool, ready: bool, end: Option<&'static str>) -> Self {
        let ended = end.map(|reason| Ending { reason, message: String::new() });
        let progress = Progress { ready, ..Progress::default() };
        self.reports.job =
            JobReport::Present { runs: Runs::Here, constraints: None, stopped, ended, progress };
        self
    }

    fn pods(mut self, count: i32) -> Self {
        self.reports.pods.running = (count > 0).then(|| ("main".into(), count)).into_iter().collect();
        self
    }

    fn oversized(mut self, cpus: i32) -> Self {
        self.reports.pods.oversized = serde_json::from_value(json!({"main": {"cpu": cpus}})).unwrap();
        self
    }

    fn after(self, seconds: i64) -> Self {
        Self { seconds, ..self }
    }

    /// Runs one pass, and describes the write: the conditions that it changes, and the quota if that changes.
    fn next_write(&self) -> String {
        let (mut scheduler, work_queue) =
            (Scheduler::new(&Configuration::default()), &mut WorkQueue::default());
        let check = json!({"spec": {"controllerName": "a.org/b"}, "status": {"conditions": true_conditions(&["Active"])}});
        for (kind, name, object) in [
            (Kind::NAMESPACE, "team", &json!({})),
            (Kind::FLAVOR, "any", &json!({"spec": {}})),
            (Kind::ADMISSION_CHECK, "budget", &check),
            (Kind::CLUSTER_QUEUE, "lab", &self.queue),
            (Kind::LOCAL_QUEUE, "team/lab", &json!({"spec": {"clusterQueue": "lab"}})),
        ] {
            scheduler.observe_config(kind, put(name, object), work_queue).unwrap();
        }
        let stored: Workload = put("team/job", &self.workload).into_object().unwrap().into_stored().unwrap();
        let (key, now) =
            (&stored.meta.key, after(stored.meta.created, SignedDuration::from_secs(self.seconds)));
        scheduler.observe_workload(key.clone(), Some(stored.clone()));
        scheduler.start();
        scheduler.sync(key, &self.reports, now, work_queue);
        scheduler.decide(now, work_queue);

        let mut connection = Connection::open([], Now::read());
        connection.writer.schedule(key.of(Kind::WORKLOAD), Lane::Decision);
        connection.writer.flush(|_, _| scheduler.reconciler(key, &self.reports, now)?.next_write());
        let Some(Command::Send(request)) = connection.take_commands().pop() else { return String::new() };
        match request.action {
            Action::Merge(patch) => patch.to_string(),
            Action::ApplyStatus { status, .. } => describe_change(&json!(stored.status), &status),
            other => format!("{other:?}"),
        }
    }
}

fn describe_change(old: &Value, new: &Value) -> String {
    let [old_facts, new_facts] = [old, new].map(|status| {
        let text = |value: &Value| value.as_str().unwrap_or("0").to_owned();
        let conditions = status["conditions"].as_array().into_iter().flatten();
        let facts = conditions
            .map(|it| format!("{}={}/{}", text(&it["type"]), text(&it["status"]), text(&it["reason"])));
        let cpus = text(&status["admission"]["podSetAssignments"][0]["resourceUsage"]["cpu"]);
        BTreeSet::from_iter(facts.chain([format!("cpu={cpus}")]))
    });
    Vec::from_iter(new_facts.difference(&old_facts).map(String::as_str)).join(" ")
}

fn assert_writes<const N: usize>(table: [(Case, &str); N]) {
    for (row, (case, expected)) in table.into_iter().enumerate() {
        assert_eq!(case.next_write(), expected, "row {row}");
    }
}

#[test]
fn a_pending_workload_reserves_quota_or_says_why_not() {
    let waits = |reason| format!("Admitted=False/NoReservation QuotaReserved=False/{reason}");
    let gated = json!({"metadata": {"annotations": {keys::ADMISSION_GATED_BY: "a.org/review"}}});
    let quota = "PodsReady=False/WaitForStart QuotaReserved=True/QuotaReserved cpu=2";
    assert_writes([
        (pending(), &format!("Admitted=True/Admitted {quota}")),
        (pending().check("Pending"), &format!("Admitted=False/UnsatisfiedAdmissionChecks {quota}")),
        (reserved(&[]).check("Ready"), "Admitted=True/Admitted"),
        (pending().edit(json!({"spec": {"queueName": "missing"}})), &waits("Misconfigured")),
        (pending().queue(json!({"stopPolicy": "Hold"})), &waits("Suspended")),
        (pending().edit(gated), &waits("AdmissionGated")),
    ]);
}

#[test]
fn a_workload_with_quota_is_evicted_or_expanded_for_each_cause() {
    let mut lost_node = running();
    lost_node.reports.topology = Some(TopologyReport::Lost(String::new()));
    let starting = reserved(&["Admitted"]).job(false, false, None);
    let limited = running().edit(json!({"spec": {"maximumExecutionTimeSeconds": 60}}));
    assert_writes([
        (running().queue(json!({"stopPolicy": "Hold"})), ""),
        (reserved(&[]).queue(json!({"stopPolicy": "Hold"})), "Evicted=True/ClusterQueueStopped"),
        (running().queue(json!({"stopPolicy": "HoldAndDrain"})), "Evicted=True/ClusterQueueStopped"),
        (running().check("Retry"), "Evicted=True/AdmissionCheck"),
        (lost_node, "Evicted=True/NodeFailures"),
        (starting.clone().after(30 * 60), "PodsReady=False/WaitForStart"),
        (starting.after(30 * 60 + 1), "Evicted=True/PodsReadyTimeout PodsReady=False/WaitForStart"),
        (reserved(&["Admitted"]).after(3600), "PodsReady=True/Started"),
        (running().oversized(4), "cpu=4"),
        (running().oversized(5), "Evicted=True/OversizedPods"),
        (running().edit(json!({"spec": {"active": false}})), "Evicted=True/Deactivated"),
        (running().check("Rejected"), "DeactivationTarget=True/AdmissionCheck"),
        (limited.clone().after(60), ""),
        (limited.after(61), "DeactivationTarget=True/MaximumExecutionTimeExceeded"),
        (reserved(&["DeactivationTarget"]), r#"{"spec":{"active":false}}"#),
    ]);
}

#[test]
fn quota_and_the_finalizer_are_kept_until_the_pods_are_gone() {
    let (evicted, released) = (reserved(&["Evicted"]), r#"{"metadata":{"finalizers":[]}}"#);
    let deleted = running().edit(json!({"metadata": {"deletionTimestamp": START}}));
    let no_quota =
        "Admitted=False/NoReservation QuotaReserved=False/PendingEvaluation Requeued=False/Evicted cpu=0";
    assert_writes([
        (evicted.clone().pods(0), ""),
        (evicted.clone().job(true, false, None), ""),
        (evicted.job(true, false, None).pods(0), no_quota),
        (running().job(false, true, Some("Succeeded")), ""),
        (running().job(false, true, Some("Succeeded")).pods(0), "Finished=True/Succeeded"),
        (reserved(&["Finished"]).pods(0), released),
        (deleted.clone().job(true, false, None), ""),
        (deleted.job(true, false, None).pods(0), released),
    ]);
}
