//! Tests of how pods are counted against an admission, through the watch and through the webhook.

use roadstead_model::cluster::{IoEvent, Notification, Now, WatchEvent};
use serde_json::{Value, json};

use super::*;
use crate::fixtures::object;
use crate::jobs::Jobs;
use crate::reconcilers::ManagerView;

/// A Workload that was admitted with two pods, and the watch of its pods.
struct Fixture {
    connection: Connection,
    scheduler: Scheduler,
    coverage: Coverage,
    work_queue: WorkQueue,
    now: Now,
}

fn metadata(name: &str, second: u8) -> Value {
    let created = format!("2027-01-01T00:00:{second:02}Z");
    json!({"namespace": "team", "name": name, "uid": name, "resourceVersion": "1", "creationTimestamp": created})
}

fn pod(name: &str, second: u8) -> Value {
    let mut pod = json!({"metadata": metadata(name, second), "spec": {"containers": []}});
    pod["metadata"]["labels"] = json!({keys::POD_SET: "main"});
    pod["metadata"]["annotations"] = json!({keys::WORKLOAD: "job", keys::ADMITTED_REQUESTS: ""});
    pod
}

impl Fixture {
    fn new() -> Self {
        let (config, now, work_queue) = (Configuration::default(), Now::read(), WorkQueue::default());
        let condition =
            |type_| json!({"type": type_, "status": "True", "reason": type_, "lastTransitionTime": now.time});
        let workload = json!({
            "metadata": metadata("job", 0),
            "spec": {"podSets": [{"name": "main", "count": 2, "template": {"spec": {"containers": []}}}]},
            "status": {
                "admission": {"clusterQueue": "team", "podSetAssignments": [{"name": "main", "count": 2}]},
                "conditions": [condition("QuotaReserved"), condition("Admitted")],
            },
        });
        let mut scheduler = Scheduler::new(&config);
        let workload = object(&workload).into_stored().ok();
        scheduler.observe_workload(Key::new("team", "job"), workload);
        let connection = Connection::open([Coverage::source(&config)], now);
        Self { connection, scheduler, coverage: Coverage::default(), work_queue, now }
    }

    /// Handles a watch event, and returns the pods that are then to be deleted.
    fn receive(&mut self, event: WatchEvent) -> Vec<&'static str> {
        let Self { connection, scheduler, coverage, work_queue, now } = self;
        let io_event = IoEvent::Watched { kind: Kind::JOB_POD, id: 1, event };
        if let Some(Notification::Changed(kind, change)) = connection.receive(io_event, *now) {
            coverage.observe(kind, change, work_queue).unwrap();
        }
        let home = ManagerView { scheduler, jobs: &Jobs::default() };
        let context = &mut Context { home, now: *now, work_queue };
        coverage.reconcile(&Key::new("team", "job"), &JobReport::None, &mut connection.writer, context);
        let is_deleted =
            |name: &&str| coverage.next_write(&Key::new("team", name).of(Kind::JOB_POD)).is_some();
        ["a", "b", "c", "d"].into_iter().filter(is_deleted).collect()
    }

    fn list(&mut self, change: Change) -> Vec<&'static str> {
        self.receive(WatchEvent::Changed { change, reached: None })
    }

    fn admit(&mut self, id: &str, earlier_id: &str) -> Result<(), Uncovered> {
        let request = ObservedPod::read(&object(&pod(id, 0))).unwrap().unwrap().request;
        let pod = NewPod { request, counted_as: Some(id.into()), earlier_id: Some(earlier_id.into()) };
        let home = ManagerView { scheduler: &self.scheduler, jobs: &Jobs::default() };
        let context = &mut Context { home, now: self.now, work_queue: &mut self.work_queue };
        self.coverage.admit(pod, &JobReport::None, &self.connection.writer, context)
    }
}

#[test]
fn only_the_excess_that_remains_at_the_end_of_a_list_is_deleted() {
    let mut fixture = Fixture::new();
    for (name, second) in [("a", 1), ("b", 2), ("c", 3), ("d", 4)] {
        assert_eq!(fixture.list(Change::Applied(object(&pod(name, second)).into())), [""; 0]);
    }
    assert_eq!(fixture.list(Change::Deleted(Key::new("team", "a"))), [""; 0]);
    assert_eq!(fixture.receive(WatchEvent::Live(9)), ["d"]);
}

#[test]
fn each_new_pod_is_counted_once_however_often_the_webhook_is_called_and_whatever_its_template_says() {
    let mut fixture = Fixture::new();
    assert_eq!(fixture.admit("first", "forged"), Ok(()));
    assert_eq!(fixture.admit("first-again", "first"), Ok(()));
    assert_eq!(fixture.admit("second", "forged"), Ok(()));
    assert_eq!(fixture.admit("third", "forged"), Err(Uncovered::PodSetFull));
}
