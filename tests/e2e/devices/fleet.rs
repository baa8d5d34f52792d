//! Jobs with claims in a fleet.

use super::*;

#[test]
fn claims_follow_their_job_to_the_worker_that_has_the_devices_and_leave_with_it() {
    let [without, worker] = [0, 1].map(|index| Team::with_devices(&sandbox().workers[index], "far", 9));
    let settings = with(device_quota("far", GPU, json!(9)), checked_by("fleet"));
    let home = Team::new(&sandbox().manager, "far").with_queue(0, settings);
    home.add_template("one", of_model("A100"));
    home.submit_with("large", 5, pod_spec(from_template("one")));
    home.until_message("large", r#""worker-1" has no DeviceClass "gpu.example.org""#);
    home.until_message("large", r#"has 4 matching devices of class "gpu.example.org", and the job needs 5"#);
    assert_contains(&home.cluster.roadstead("plan --live").unwrap(), "and the job needs 5");

    home.cluster.add("ResourceClaim", "far/shared", requests(json!({})));
    home.submit_with("sharing", 2, pod_spec(sharing("shared")));
    home.submit_with("job", 2, pod_spec(from_template("one")));
    ["sharing", "job"].iter().for_each(|job| drop(worker.until_running(job, 2)));
    assert_eq!((worker.allocated_devices(), without.all("Workload").len()), (3, 0));
    until_eq(|| [home.reserved_devices(), worker.reserved_devices()], ["3", "3"]);

    home.replace_template("one", json!({}));
    home.submit_with("newer", 1, pod_spec(from_template("one")));
    home.until_message("newer", r#"runs jobs with an earlier version of ResourceClaimTemplate "one""#);
    ["large", "sharing", "job"].iter().for_each(|job| home.delete("Job", job));
    worker.until_running("newer", 1);
    home.delete("Job", "newer");
    until_eq(|| worker.all("ResourceClaimTemplate").len() + worker.all("ResourceClaim").len(), 0);
}
