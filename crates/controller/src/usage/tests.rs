//! Tests of the meter across days, restarts and retention.

use super::*;
use crate::fixtures::object;

fn at(time: &str) -> Timestamp {
    format!("2026-{time}:00Z").parse().unwrap()
}

/// Returns a Workload with 2 GPUs on the worker `east`.
fn workload(admitted: &str, finished: Option<&str>) -> Workload {
    let condition =
        |type_, time| json!({"type": type_, "status": "True", "reason": "X", "lastTransitionTime": at(time)});
    let conditions = [condition("QuotaReserved", admitted), condition(ADMITTED, admitted)].into_iter();
    let assignment = json!({
        "flavors": {"nvidia.com/gpu": "any", "memory": "any"},
        "resourceUsage": {"nvidia.com/gpu": 2, "memory": "1Gi"},
    });
    let status = json!({
        "conditions": conditions.chain(finished.map(|time| condition(FINISHED, time))).collect::<Vec<_>>(),
        "admission": {"clusterQueue": "lab", "podSetAssignments": [assignment]},
        "clusterName": "east",
    });
    let manifest =
        json!({"metadata": {"name": "w"}, "spec": {"podSets": [{"template": {}}]}, "status": status});
    object(&manifest).into_stored().unwrap()
}

fn start<const N: usize>(meter: &mut UsageMeter, workloads: [&Workload; N], now: Timestamp) {
    meter.start(workloads.into_iter().map(|workload| (workload, now)), now);
}

fn gpu_minutes(meter: &UsageMeter, now: &str) -> Vec<(String, i128)> {
    let days =
        meter.snapshot(|_| true, Date::MIN, at(now)).days().remove(&("lab".into(), None)).unwrap_or_default();
    assert!(days.iter().all(|day| day.cluster.as_deref() == Some("east") && day.resource_seconds.len() == 1));
    days.iter()
        .map(|day| (day.date.to_string(), day.resource_seconds["nvidia.com/gpu"].ceil_units() / 60))
        .collect()
}

/// Returns a new meter that has loaded what `meter` would have saved by now.
fn restarted(meter: &mut UsageMeter, now: &str) -> UsageMeter {
    meter.save_due(at(now));
    let mut fresh = UsageMeter::default();
    for (key, month) in &meter.edited {
        let record = object(&json!({"metadata": {"name": key.name()}, "spec": month.spec()}));
        fresh.observe(Change::Applied(record.into())).unwrap();
    }
    fresh
}

#[test]
fn a_job_is_counted_on_each_day_that_it_runs_and_after_it_is_deleted() {
    let (mut meter, job) = (UsageMeter::default(), workload("01-31T23:50", None));
    start(&mut meter, [], at("01-31T23:00"));
    meter.observe_workload(None, Some(&job), at("01-31T23:50"));
    assert_eq!(gpu_minutes(&meter, "01-31T23:55"), [("2026-01-31".into(), 10)]);
    meter.observe_workload(Some(&job), None, at("02-01T00:30"));

    let meter = restarted(&mut meter, "02-01T00:31");
    assert_eq!(Vec::from_iter(meter.stored.keys().map(Key::name)), ["lab.2026-01", "lab.2026-02"]);
    assert_eq!(gpu_minutes(&meter, "03-01T00:00"), [("2026-01-31".into(), 20), ("2026-02-01".into(), 60)]);
}

#[test]
fn a_restart_recovers_the_time_since_the_last_save_and_counts_nothing_twice() {
    let (running, ended) = (workload("06-01T10:00", None), workload("06-01T10:00", Some("06-01T10:30")));
    let mut meter = UsageMeter::default();
    start(&mut meter, [&running, &running], at("06-01T10:00"));
    let mut meter = restarted(&mut meter, "06-01T10:20");
    start(&mut meter, [&running, &ended], at("06-01T11:00"));
    assert_eq!(gpu_minutes(&meter, "06-01T11:00"), [("2026-06-01".into(), 2 * (60 + 30))]);

    let mut meter = restarted(&mut meter, "06-01T11:10");
    start(&mut meter, [&running, &ended], at("06-01T12:00"));
    assert_eq!(gpu_minutes(&meter, "06-01T12:00"), [("2026-06-01".into(), 2 * (120 + 30))]);
}

#[test]
fn running_jobs_are_saved_at_midnight_and_the_end_of_a_long_job_is_saved_at_once() {
    let (mut meter, job) = (UsageMeter::default(), workload("06-01T10:00", None));
    start(&mut meter, [], at("06-01T10:00"));
    (0..3).for_each(|_| meter.observe_workload(None, Some(&job), at("06-01T10:00")));
    assert_eq!(meter.wake_at(), Some(at("06-02T00:00")));

    meter.observe_workload(Some(&job), None, at("06-01T18:00"));
    assert_eq!(meter.save_due(at("06-01T18:00")).len(), 1);
    assert_eq!(meter.wake_at(), Some(at("06-02T00:00")));
    meter.observe_workload(Some(&job), None, at("06-01T18:01"));
    assert_eq!(meter.wake_at(), Some(after(at("06-01T18:01"), MIN_SAVE_DELAY)));
}

#[test]
fn a_record_is_deleted_400_days_after_its_last_day() {
    let mut meter = UsageMeter::default();
    start(&mut meter, [&workload("01-01T10:00", Some("01-01T11:00"))], at("01-02T00:00"));
    let (mut meter, key) = (restarted(&mut meter, "01-02T00:01"), Key::global("lab.2026-01"));
    let is_deleted =
        |days: i64| meter.next_write(&key, after(at("01-01T12:00"), SignedDuration::from_hours(24 * days)));
    assert_eq!([400, 401].map(|days| is_deleted(days).is_some()), [false, true]);
    let much_later = after(at("01-01T12:00"), SignedDuration::from_hours(24 * 401));
    assert!(meter.wake_at().is_some_and(|at| at < much_later), "even if nothing runs");
    assert_eq!(meter.save_due(much_later), [key.of(Kind::USAGE_RECORD)]);
}

#[test]
fn queues_with_the_longest_names_get_valid_and_distinct_record_names() {
    let [one, other] =
        ["a", "b"].map(|last| record_name(&(format!("{}{last}", "q.".repeat(126)).into(), None), Date::ZERO));
    assert!(one != other && roadstead_api::validation::is_dns_subdomain(one.name()), "{one}");
}
