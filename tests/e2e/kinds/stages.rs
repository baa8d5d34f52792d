//! JobSets with stages. The tests act as the operator, and create each stage's Job.

use crate::support::*;

impl Team<'_> {
    /// Submits a JobSet of 2 pods, then 4 pods, then 1 pod.
    fn submit_stages(&self) {
        let mut set = self.example("JobSet").remove(0);
        let stage = |name: &str, pods: u32, after: Option<&str>| {
            let depends_on = after.map(|name| json!([{"name": name, "status": "Complete"}]));
            let spec = json!({"parallelism": pods, "completions": pods, "template": {"spec": {"restartPolicy": "Never"}}});
            let changes =
                json!({"name": name, "replicas": 1, "dependsOn": depends_on, "template": {"spec": spec}});
            with(set["spec"]["replicatedJobs"][0].clone(), changes)
        };
        let stages =
            [stage("load", 2, None), stage("train", 4, Some("load")), stage("save", 1, Some("train"))];
        set["spec"]["replicatedJobs"] = json!(stages);
        self.cluster.create(&set);
    }

    fn start_stage(&self, index: usize) {
        let set = until(|| self.get("JobSet", "shards"), |set| set["spec"]["suspend"] == false);
        let stage = &set["spec"]["replicatedJobs"][index];
        let job = object("Job", &self.key(text(&stage["name"])), stage["template"]["spec"].clone());
        self.cluster.create(&with(job, owned_by(&set)));
    }
}

#[test]
fn under_its_policy_a_job_is_charged_for_its_largest_stage_and_no_two_stages_run_together() {
    let team = Team::with_kinds("stages", 5);
    team.submit_stages();
    team.until_workload_with("shards", "QuotaReserved", "False/ExceedsMaxQuota", "cpu");
    team.cluster.add("QueuePolicy", team.name, json!({"reuseQuotaBetweenStages": true}));
    team.start_stage(0);
    team.until_running("load", 2);
    until_eq(|| team.reserved_cpu(), "4");
    team.run("other", 1);

    team.start_stage(1);
    until_eq(|| team.all("Pod").iter().filter(|pod| pod["spec"]["schedulingGates"].is_array()).count(), 4);
    assert!(team.running_pods("train").is_empty());
    team.end_pods("load", 0);
    team.until_running("train", 4);

    let done =
        |name| json!({"name": name, "active": 0, "ready": 0, "succeeded": 1, "failed": 0, "suspended": 0});
    team.end_pods("train", 0);
    team.patch(
        "JobSet",
        "shards/status",
        json!({"status": {"replicatedJobsStatus": [done("load"), done("train")]}}),
    );
    team.start_stage(2);
    team.until_running("save", 1);
    team.submit_pending("next", 1, "WaitingForQuota");
    until_eq(|| team.reserved_cpu(), "5");
    assert_eq!(team.evictions("shards"), Value::Null);
}
