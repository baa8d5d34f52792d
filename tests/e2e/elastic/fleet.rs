//! Elastic jobs on workers.

use super::*;
use crate::fleet::Fleet;

#[test]
fn a_job_is_resized_on_its_worker_once_both_clusters_have_quota() {
    let fleet @ Fleet { home, workers: [worker, _], .. } = &Fleet::new("far-growth", 5, [Some(4), None]);
    home.submit_with("job", 2, elastic());
    let first_pods = uids(&fleet.until_running("job", 2).running_pods("job"));
    home.scale("job", 4);
    worker.until_running("job", 4);
    until_eq(|| [home.reserved_cpu(), worker.reserved_cpu()], ["4", "4"]);

    home.scale("job", 6);
    home.until_slices("job", &[4, 6]);
    home.scale("job", 5);
    until_contains(
        || home.slices("job").last().unwrap()["status"].to_string(),
        r#"\"worker-1\" has 0 cpu free"#,
    );
    assert_eq!(worker.job("job")["spec"]["parallelism"], 4);
    worker.edit_queue(quota(&[(worker.name, 9)]));
    assert!(uids(&worker.until_running("job", 5)).is_superset(&first_pods));
    until_eq(|| home.job("job")["status"]["active"].clone(), 5);
    assert_fails(home.try_patch("Job", "job", json!({"spec": {"completions": 5}})), "completions");

    home.scale("job", 1);
    worker.until_running("job", 1);
    until_eq(|| [home.reserved_cpu(), worker.reserved_cpu()], ["1", "1"]);
    assert!(home.all("Event").iter().all(|event| event["reason"] != "Stopped"));
    home.delete("Job", "job");
    until_eq(|| [home, worker].map(|it| it.all("Workload").len() + it.all("Job").len()), [0, 0]);
}

#[test]
fn a_preemptor_at_home_shrinks_a_job_on_its_worker() {
    let fleet @ Fleet { home, workers: [worker, _], .. } = &Fleet::new("far-shrunk", 4, [Some(4), None]);
    home.edit_queue(preempting_lower_priority());
    home.submit_with("job", 4, shrinkable_to(1));
    let first_pods = uids(&fleet.until_running("job", 4).running_pods("job"));
    fleet.run("urgent", 2, home.class(1));
    assert!(uids(&worker.until_running("job", 2)).is_subset(&first_pods));
    home.delete("Job", "urgent");
    worker.until_running("job", 4);
}

#[test]
fn what_rays_autoscaler_adds_on_a_worker_is_charged_at_home_first() {
    fleet_with_kinds();
    let Fleet { home, workers: [worker, _], .. } = &Fleet::new("far-autoscaled", 5, [Some(20), None]);
    let manifest = with(home.example("RayCluster").remove(0), annotations(json!({ELASTIC_JOB: "true"})));
    let autoscaler = json!({"resources": {"requests": {"cpu": 1}}});
    home.cluster.create(&with(
        manifest,
        json!({"spec": {"enableInTreeAutoscaling": true, "autoscalerOptions": autoscaler}}),
    ));
    let first_pods = uids(&worker.until_running("notebook", 3));
    let scale =
        |replicas| worker.edit_group(worker.cluster, "notebook", "replicas", json!(replicas)).unwrap();

    scale(4);
    home.until_slices("notebook", &[2, 4]);
    until_eq(|| worker.all("Pod").len(), 5);
    until_eq(|| worker.reserved_cpu(), "4");
    assert_eq!(worker.running_pods("notebook").len(), 3);
    home.edit_queue(quota(&[(home.name, 6)]));
    assert!(uids(&worker.until_running("notebook", 5)).is_superset(&first_pods));

    let idle =
        worker.running_pods("notebook").into_iter().filter(|pod| pod.name().contains("worker")).take(3);
    let idle = json!({"workersToDelete": Vec::from_iter(idle.map(|pod| pod.name().to_owned()))});
    scale(1);
    worker.edit_group(worker.cluster, "notebook", "scaleStrategy", idle).unwrap();
    until_eq(|| [home.reserved_cpu(), worker.reserved_cpu()], ["3", "3"]);
}

#[test]
fn a_job_that_is_held_while_it_waits_to_grow_stays_held() {
    let fleet @ Fleet { home, workers: [worker, _], .. } = &Fleet::new("far-held", 3, [Some(9), None]);
    fleet.run("job", 2, elastic());
    home.scale("job", 4);
    let current = home.until_slices("job", &[2, 4]).remove(0);
    home.cluster.roadstead("hold --drain -n far-held job/job").unwrap();
    let held = home.until_slices("job", &[4]).remove(0);
    assert_eq!(
        (&held["metadata"]["uid"], &held["spec"]["active"]),
        (&current["metadata"]["uid"], &json!(false))
    );

    home.scale("job", 3);
    home.cluster.roadstead("release -n far-held job/job").unwrap();
    worker.until_running("job", 3);
}

#[test]
#[ignore = "slow"]
fn a_job_that_its_worker_does_not_shrink_is_evicted_whole() {
    let fleet @ Fleet { home, workers: [worker, _], .. } = &Fleet::new("far-unshrunk", 4, [Some(9), None]);
    home.edit_queue(preempting_lower_priority());
    fleet.run("job", 4, shrinkable_to(1));
    worker.restrict_updates("jobs", "object.spec.parallelism == oldObject.spec.parallelism");
    home.submit_with("urgent", 2, home.class(1));
    home.until_event_with("job", "ResizePending", "refuses to resize the job");
    fleet.until_running("urgent", 2);
    assert_eq!(home.evictions("job")[0]["reason"], "Preempted");
}
