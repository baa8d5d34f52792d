//! Dispatch from the shared manager to its two workers.

use crate::support::*;

struct Fleet {
    home: Team<'static>,
    workers: [Team<'static>; 2],
}

impl Fleet {
    /// A worker with `None` gets the namespace and no queue.
    fn new(name: &'static str, cpu: u32, on_workers: [Option<u32>; 2]) -> Self {
        let workers = [0, 1].map(|index| {
            let team = Team::new(&fleet().workers[index], name);
            match on_workers[index] {
                Some(cpu) => team.with_queue(cpu, json!({})),
                None => team,
            }
        });
        Self { home: Team::new(&fleet().manager, name).with_queue(cpu, checked_by("fleet")), workers }
    }

    /// Waits until the job runs, and the manager shows it. Returns the one worker that has it.
    #[track_caller]
    fn until_running(&self, job: &str, pods: usize) -> &Team<'static> {
        let running = || self.workers.each_ref().map(|worker| worker.running_pods(job).len());
        let host = &self.workers
            [usize::from(until(running, |counts| [[pods, 0], [0, pods]].contains(counts))[0] == 0)];
        until_eq(|| self.home.job(job)["status"]["active"].clone(), pods);
        assert_eq!(self.home.workload(job)["status"]["clusterName"], host.cluster.name);
        host
    }

    #[track_caller]
    fn until_clean(&self) {
        let left = || {
            self.workers
                .iter()
                .flat_map(|worker| ["Job", "Workload", "Pod"].map(|kind| worker.all(kind).len()))
                .sum::<usize>()
        };
        until_eq(left, 0);
        assert_eq!(self.home.all("Pod").len(), 0);
    }
}

#[test]
fn a_job_runs_on_one_worker_and_its_result_comes_home() {
    let fleet = Fleet::new("dispatch", 2, [Some(2); 2]);
    fleet.home.cluster.patch(
        "ResourceFlavor",
        "dispatch",
        json!({"spec": {"nodeLabels": {"only": "at-home"}}}),
    );
    let name = "n".repeat(63);
    let home_job = fleet.home.submit_with(&name, 2, json!({"spec": {"ttlSecondsAfterFinished": 9999}}));
    assert_eq!(home_job["spec"]["managedBy"], "kueue.x-k8s.io/multikueue");
    let host = fleet.until_running(&name, 2);

    let (copy, workload) = (host.job(&name), fleet.home.workload(&name));
    assert_eq!(copy["metadata"]["labels"]["kueue.x-k8s.io/multikueue-origin"], "multikueue");
    assert_eq!(
        copy["metadata"]["annotations"]["kueue.x-k8s.io/prebuilt-workload-name"],
        workload["metadata"]["name"]
    );
    assert!(!copy["spec"].to_string().contains(text(&home_job["metadata"]["uid"])));
    assert_eq!(
        (&copy["spec"]["managedBy"], &copy["spec"]["ttlSecondsAfterFinished"]),
        (&Value::Null, &Value::Null)
    );
    assert_eq!(host.workload(&name)["spec"], workload["spec"]);
    assert_eq!(workload["status"]["placement"]["cluster"], host.cluster.name);

    host.end_pods(&name, 0);
    fleet.home.until_workload(&name, "Finished", "True/Succeeded");
    assert_eq!(fleet.home.job(&name)["status"]["succeeded"], 2);
    fleet.until_clean();
}

#[test]
fn a_job_is_not_copied_until_its_cluster_is_stored_at_home() {
    let fleet = Fleet::new("gate", 1, [Some(1); 2]);
    fleet.home.guard_statuses("!has(object.status.clusterName)");
    fleet.home.submit("job", 1);
    fleet.home.until_event("job", "WriteRefused");
    let offers: Vec<_> = fleet
        .workers
        .iter()
        .flat_map(|worker| worker.all("Workload"))
        .map(|offer| state(&offer, "Admitted"))
        .collect();
    assert_eq!(offers, ["True/Admitted"]);
    assert!(fleet.workers.iter().all(|worker| worker.all("Job").is_empty()));
    assert_eq!(fleet.home.job("job")["spec"]["suspend"], true);
    fleet.home.lift_guard();
    fleet.until_running("job", 1);
}

#[test]
fn a_failure_comes_home_and_a_deletion_goes_out() {
    let fleet = Fleet::new("endings", 2, [Some(2); 2]);
    fleet.home.submit_with("fails", 1, json!({"spec": {"backoffLimit": 0}}));
    fleet.home.submit("deleted", 1);
    fleet.until_running("fails", 1).end_pods("fails", 1);
    fleet.home.until_workload("fails", "Finished", "True/Failed");
    assert_eq!(state(&fleet.home.job("fails"), "Failed"), "True/BackoffLimitExceeded");
    fleet.until_running("deleted", 1);
    fleet.home.cluster.delete("Job", "endings/deleted");
    fleet.until_clean();
}

#[test]
fn an_evicted_job_leaves_its_worker_before_its_quota_is_free_and_can_run_again() {
    let fleet = Fleet::new("recall", 1, [Some(1); 2]);
    let written = fleet.home.submit_with("job", 1, json!({"spec": {"backoffLimit": 0}}));
    fleet.until_running("job", 1);
    fleet.home.set_active("job", false);
    fleet.home.until_waiting("job", "Deactivated");
    assert!(
        fleet
            .workers
            .iter()
            .all(|worker| worker.all("Job").is_empty() && worker.running_pods("job").is_empty())
    );
    assert_eq!(fleet.home.job("job")["spec"], written["spec"]);
    assert_eq!(fleet.home.job("job")["status"]["active"], Value::Null);

    fleet.home.set_active("job", true);
    fleet.until_running("job", 1).end_pods("job", 0);
    fleet.home.until_workload("job", "Finished", "True/Succeeded");
}

#[test]
fn a_job_that_a_worker_evicts_moves_to_the_other() {
    let fleet = Fleet::new("moved", 1, [Some(1); 2]);
    fleet.home.submit("job", 1);
    let first = fleet.until_running("job", 1);
    first.edit_queue(json!({"stopPolicy": "HoldAndDrain"}));
    assert_contains(
        &fleet.home.until_event("job", "Stopped"),
        &format!("{:?} evicted it", first.cluster.name),
    );
    until_eq(|| first.all("Pod").len(), 0);
    assert_ne!(fleet.until_running("job", 1).cluster.name, first.cluster.name);
}

#[test]
fn a_job_that_no_worker_takes_holds_no_quota_and_says_why_for_each() {
    let fleet = Fleet::new("nowhere", 2, [None, Some(1)]);
    fleet.home.submit("large", 2);
    let message = fleet.home.until_waiting("large", "Misconfigured");
    assert_contains(&message, r#""worker-1" answered: LocalQueue "nowhere" does not exist"#);
    assert_contains(&message, r#""worker-2" answered: Pod set "main" is too large"#);
    until_eq(|| state(&fleet.home.job("large"), "Suspended"), "True/JobSuspended");
    fleet.home.submit("small", 1);
    assert_eq!(fleet.until_running("small", 1).cluster.name, "worker-2");
}

#[test]
fn a_workers_own_job_of_the_same_name_is_left_alone() {
    let fleet = Fleet::new("clash", 1, [Some(1), None]);
    let theirs = fleet.workers[0].submit_with(
        "train",
        1,
        json!({"metadata": {"labels": {QUEUE_NAME: null}}, "spec": {"suspend": true}}),
    );
    fleet.home.submit("train", 1);
    let message = || text(&condition(&fleet.home.workload("train"), "QuotaReserved")["message"]).to_owned();
    until(message, |message| message.contains(r#""worker-1" already has another Job clash/train"#));
    assert_eq!(fleet.home.job("train")["metadata"]["generation"], 1, "it was never said to have started");
    fleet.home.cluster.delete("Job", "clash/train");
    until_eq(|| fleet.home.all("Workload").len() + fleet.workers[0].all("Workload").len(), 0);
    let now = fleet.workers[0].job("train");
    assert_eq!((&now["metadata"]["uid"], &now["spec"]), (&theirs["metadata"]["uid"], &theirs["spec"]));
}

#[test]
fn a_job_made_before_its_fleet_queue_is_held_and_told_what_to_do() {
    let team = Team::new(&fleet().manager, "too-soon");
    team.submit("job", 1);
    let team = team.with_queue(1, checked_by("fleet"));
    let message = || text(&condition(&team.workload("job"), "QuotaReserved")["message"]).to_owned();
    until(message, |message| message.contains("Delete the job and create it again"));
    assert_eq!(team.job("job")["spec"]["suspend"], true);
}

#[test]
fn a_worker_that_cannot_be_used_says_why_and_recovers() {
    let (manager, relay) = (&fleet().manager, Relay::to(&fleet().workers[0]));
    let active = |kind| state(&manager.get(kind, "relayed"), "Active");
    let [secret, cluster] = worker("relayed", &relay.kubeconfig.replace("\"token\"", "\"tokenFile\""));
    [cluster]
        .into_iter()
        .chain(fleet_of("relayed", &["relayed"]))
        .for_each(|each| drop(manager.create(&each)));
    until_eq(|| active("MultiKueueCluster"), "False/BadKubeConfig");
    until_eq(|| active("AdmissionCheck"), "False/NoUsableClusters");
    manager.create(&secret);
    until_eq(|| active("MultiKueueCluster"), "False/InsecureKubeConfig");
    manager.patch("Secret", "kueue-system/relayed", json!({"stringData": {"kubeconfig": relay.kubeconfig}}));
    until_eq(|| active("AdmissionCheck"), "True/Active");
    relay.cut();
    until_eq(|| active("MultiKueueCluster"), "False/ClientConnectionFailed");
    relay.heal();
    until_eq(|| active("MultiKueueCluster"), "True/Active");
    manager.delete("MultiKueueCluster", "relayed");
}

#[test]
fn a_job_with_a_prebuilt_workload_runs_its_own_containers() {
    let fleet = Fleet::new("own-image", 1, [Some(1); 2]);
    let mut template = job("", "", 1)["spec"]["template"].clone();
    template["spec"]["containers"][0]["image"] = json!("placeholder");
    fleet.home.cluster.create(&object(
        "Workload",
        "own-image/w",
        json!({"queueName": "own-image", "podSets": [{"template": template}]}),
    ));
    fleet.home.submit_with(
        "job",
        1,
        json!({"metadata": {"labels": {"kueue.x-k8s.io/prebuilt-workload-name": "w"}}}),
    );
    assert_eq!(
        fleet.until_running("job", 1).running_pods("job")[0]["spec"]["containers"][0]["image"],
        "example.org/train:1"
    );
}

#[test]
fn a_job_whose_copy_is_deleted_is_queued_again_even_if_its_queue_has_lost_its_check() {
    let fleet = Fleet::new("bereft", 1, [Some(1); 2]);
    fleet.home.submit("job", 1);
    let first = fleet.until_running("job", 1);
    first.cluster.delete("Job", "bereft/job");
    fleet.home.until_event("job", "Stopped");
    let second = fleet.until_running("job", 1);
    assert_ne!(first.cluster.name, second.cluster.name);

    fleet.home.edit_queue(json!({"admissionChecksStrategy": null}));
    second.cluster.delete("Job", "bereft/job");
    assert_contains(&fleet.home.until_waiting("job", "Misconfigured"), "runs jobs in this cluster");
}

#[test]
fn a_job_with_nothing_to_do_completes() {
    let fleet = Fleet::new("nothing", 1, [Some(1); 2]);
    fleet.home.submit_with("job", 1, json!({"spec": {"completions": 0}}));
    fleet.home.until_workload("job", "Finished", "True/Succeeded");
    fleet.until_clean();
}

#[test]
fn a_full_worker_gets_the_next_job_when_one_ends_there() {
    let fleet = Fleet::new("full", 9, [Some(1), None]);
    fleet.home.submit("first", 1);
    let host = fleet.until_running("first", 1);
    let edit = fleet
        .home
        .cluster
        .kubectl(r#"patch job first --namespace=full --patch={"spec":{"backoffLimit":1}}"#, "");
    assert_contains(&edit.unwrap(), "Warning: The job's copy on its worker is not changed.");
    fleet.home.submit("second", 1);
    assert_contains(
        &fleet.home.until_waiting("second", "WaitingForQuota"),
        r#""worker-1" answered: Pod set "main" is waiting"#,
    );
    host.end_pods("first", 0);
    fleet.until_running("second", 1);
}

#[test]
fn a_worker_that_never_answers_holds_up_no_other_and_turns_inactive() {
    let (manager, silent) = (&fleet().manager, std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let real = &fleet().workers[0];
    let kubeconfig = std::fs::read_to_string(&real.kubeconfig).unwrap();
    let kubeconfig = kubeconfig.replace(&real.server, &format!("https://{}", silent.local_addr().unwrap()));
    for each in [worker("silent", &kubeconfig), fleet_of("silent", &["silent", "worker-1"])].concat() {
        manager.create(&each);
    }
    let host = Team::new(real, "silent").with_queue(1, json!({}));
    let home = Team::new(manager, "silent").with_queue(1, checked_by("silent"));
    home.submit("job", 1);
    host.until_running("job", 1);
    assert_eq!(home.workload("job")["status"]["placement"]["attempt"], 1);

    let cluster =
        until(|| manager.get("MultiKueueCluster", "silent"), |cluster| !state(cluster, "Active").is_empty());
    assert_contains(text(&condition(&cluster, "Active")["message"]), "no answer in 15 seconds");
    until_eq(|| state(&manager.get("AdmissionCheck", "silent"), "Active"), "True/SomeActiveClusters");
    manager.delete("MultiKueueCluster", "silent");
}

#[test]
fn a_copy_that_was_deleted_while_its_worker_was_out_of_reach_is_missed_on_its_return() {
    let (manager, relay) = (&fleet().manager, Relay::to(&fleet().workers[1]));
    for each in [worker("gap", &relay.kubeconfig), fleet_of("gap", &["gap"])].concat() {
        manager.create(&each);
    }
    let host = Team::new(&fleet().workers[1], "gap").with_queue(1, json!({}));
    let home = Team::new(manager, "gap").with_queue(1, checked_by("gap"));
    home.submit("job", 1);
    until_eq(|| home.job("job")["status"]["active"].clone(), 1);
    relay.cut();
    home.until_event("job", "WorkerUnreachable");
    host.cluster.delete("Job", "gap/job");
    until_eq(|| host.all("Workload").len(), 0);
    relay.heal();
    assert_contains(&home.until_event("job", "Stopped"), "had its copy deleted");
    host.until_running("job", 1);
}

#[test]
fn a_preempted_job_leaves_its_worker_to_its_preemptor_and_comes_back() {
    let fleet = Fleet::new("displaced", 1, [Some(1), None]);
    fleet.home.edit_queue(preempting_lower_priority());
    fleet.home.submit("low", 1);
    fleet.until_running("low", 1);
    fleet.home.submit_with("high", 1, fleet.home.class(1));
    let host = fleet.until_running("high", 1);
    assert_eq!(host.job("low"), Value::Null);
    host.end_pods("high", 0);
    fleet.until_running("low", 1);
    assert_eq!(
        fleet.home.evictions("low"),
        json!([{"reason": "Preempted", "underlyingCause": "", "count": 1}])
    );
}

#[test]
fn a_job_that_runs_out_of_time_on_a_worker_is_not_tried_on_another() {
    let fleet = Fleet::new("timed", 1, [Some(1), Some(1)]);
    fleet.home.submit_with("job", 1, labelled("max-exec-time-seconds", "3"));
    fleet.home.until_waiting("job", "Deactivated");
    assert_eq!(fleet.home.workload("job")["status"]["placement"]["attempt"], 1);
    fleet.until_clean();
}
