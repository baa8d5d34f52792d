//! Preemption in a fleet, by the manager and by the workers.

use super::*;

#[test]
fn a_preempted_job_leaves_its_worker_to_its_preemptor_and_comes_back() {
    let fleet = Fleet::new("displaced", 1, [Some(1), None]);
    fleet.home.edit_queue(preempting_lower_priority());
    fleet.run("low", 1, json!({}));
    fleet.home.submit_with("high", 1, fleet.home.class(1));
    let remote = fleet.until_running("high", 1);
    assert_eq!(remote.job("low"), Value::Null);
    remote.end_pods("high", 0);
    fleet.until_running("low", 1);
    assert_eq!(fleet.home.evictions("low"), json!([eviction("Preempted", "", 1)]));
}

#[test]
fn a_team_takes_its_quota_back_on_one_worker_only() {
    let fleet = Fleet::new("reclaimed", 4, [Some(4); 2]);
    let Fleet { home, workers, .. } = &fleet;
    home.edit_queue(json!({"cohortName": "reclaimed"}));
    let reclaiming = json!({"cohortName": "reclaimed", "preemption": {"reclaimWithinCohort": "Any"}});
    let spec = with(with(quota(&[("reclaimed", 4)]), checked_by("fleet")), reclaiming);
    home.cluster.add("ClusterQueue", "reclaiming", spec);
    home.cluster.create(&local_queue("reclaimed/owner", "reclaiming"));
    for worker in workers {
        worker.cluster.create(&local_queue("reclaimed/owner", "reclaimed"));
    }
    let borrowers = ["a", "b", "c", "d"].map(|job| (job, fleet.run(job, 2, json!({}))));

    let remote = fleet.run("large", 4, labelled("queue-name", "owner"));
    for (job, cluster) in borrowers {
        let evictions = json!([eviction("Preempted", "", 1)]);
        assert_eq!(
            home.evictions(job),
            if cluster == remote { evictions } else { Value::Null },
            "{job} on {cluster}"
        );
    }
    assert_eq!(borrowers.iter().filter(|(_, cluster)| *cluster == remote).count(), 2);
    assert_eq!(fleet.placement("large")["attempt"], 1, "it kept the offer that was made before they left");
}

#[test]
fn nobody_is_evicted_for_a_job_that_the_worker_turns_down() {
    let fleet = Fleet::new("spared", 2, [Some(2), None]);
    fleet.home.edit_queue(preempting_lower_priority());
    let limit = json!({"limits": [{"type": "Container", "max": {"cpu": "1"}}]});
    fleet.workers[0].cluster.add("LimitRange", "spared/small-pods", limit);
    fleet.run("low", 2, json!({}));
    let container =
        json!({"name": "main", "image": "example.org/train:1", "resources": {"requests": {"cpu": 2}}});
    fleet.home.submit_with(
        "high",
        1,
        with(fleet.home.class(1), pod_spec(json!({"containers": [container]}))),
    );
    fleet.home.until_message("high", "answered: Its pods would be refused");
    assert_eq!(fleet.home.evictions("low"), Value::Null);
}

#[test]
fn only_one_worker_preempts_its_own_users_for_a_job() {
    let fleet = Fleet::new("intruder", 1, [Some(1); 2]);
    for worker in &fleet.workers {
        worker.edit_queue(preempting_lower_priority());
        worker.run("theirs", 1);
    }
    let remote = fleet.run("ours", 1, fleet.home.class(1));
    for worker in &fleet.workers {
        assert_eq!(worker.evictions("theirs").is_null(), worker.cluster.name != remote);
    }
}

#[test]
fn a_job_that_a_workers_own_user_preempts_keeps_its_queue_position_and_moves() {
    let fleet = Fleet::new("ousted", 9, [Some(1), Some(0)]);
    let [first, second] = &fleet.workers;
    fleet.run("old", 1, json!({}));
    fleet.home.submit_pending("young", 1, "WaitingForQuota");
    let born = fleet.home.workload("young")["metadata"]["creationTimestamp"].clone();
    until(|| jiff::Timestamp::now().to_string(), |now| now[..19] > text(&born)[..19]);
    first.edit_queue(preempting_lower_priority());
    first.submit_with("theirs", 1, first.class(1));
    fleet.home.until_event_with("old", "EvictedOnWorker", r#""worker-1" evicted the job: Preempted by"#);
    fleet.home.until_message("old", "No worker cluster can take it now");
    assert_eq!(fleet.home.job("old")["status"]["active"], Value::Null);

    second.edit_queue(quota(&[("ousted", 1)]));
    assert_eq!(fleet.until_running("old", 1).cluster.name, "worker-2");
}

#[test]
fn a_preemption_gate_blocks_the_offer_while_closed_and_is_not_copied() {
    let fleet = Fleet::new("ungated", 1, [Some(1), None]);
    let home = &fleet.home;
    fleet.run("low", 1, json!({}));
    home.submit_with("high", 1, home.class(1));
    let key = home.workload_key("high");
    home.cluster.patch("Workload", &key, json!({"spec": {"preemptionGates": [{"name": "gate"}]}}));
    let gates = || home.workload("high")["status"]["preemptionGates"].take();
    let mut gate = until(gates, Value::is_array)[0].take();
    home.edit_queue(preempting_lower_priority());
    home.until_waiting("high", "AdmissionGated");
    assert_eq!((home.evictions("low"), fleet.placement("high")), (Value::Null, Value::Null));

    gate["position"] = json!("Open");
    home.cluster.patch("Workload", &format!("{key}/status"), json!({"status": {"preemptionGates": [gate]}}));
    assert_eq!(fleet.until_running("high", 1).workload("high")["spec"]["preemptionGates"], Value::Null);
}
