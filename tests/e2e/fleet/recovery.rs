//! A manager that is restored from a backup, or rebuilt. The tests run the commands of the manual's recovery page.

use super::*;

/// Runs the `sh` block of the recovery page that contains `part`.
#[track_caller]
fn run_manual_block(manager: &Cluster, part: &str, variables: &[(&str, &str)]) -> String {
    let blocks = include_str!("../../../site/src/recovery.md").split("```sh\n").skip(1);
    let block = blocks.filter_map(|it| it.split("```").next()).find(|it| it.contains(part)).unwrap();
    let folders =
        [std::path::Path::new(ROADSTEAD), &manager.kubectl].map(|it| it.parent().unwrap().display());
    let path = format!("{}:{}:{}", folders[0], folders[1], std::env::var("PATH").unwrap());
    printed(manager.command("sh", "-e").env("PATH", path).envs(variables.iter().copied()), block).unwrap()
}

/// Connects a manager to one worker named `east`, and creates its queues.
fn set_up<'a>(manager: &'a Cluster, worker_cluster: &Cluster) -> Team<'a> {
    let kubeconfig = worker_cluster.read_kubeconfig();
    manager.create_all([worker("east", &kubeconfig), fleet_of("team", &["east"])].into_iter().flatten());
    manager.create_all(["Namespace", "ResourceFlavor"].map(|kind| object(kind, "team", Value::Null)));
    manager.add("ServiceAccount", "team/default", Value::Null);
    Team { cluster: manager, name: "team" }.with_queue(4, checked_by("team"))
}

fn strays(manager: &Cluster) -> Vec<String> {
    let listed: Value =
        manager.roadstead("strays east -o json").unwrap_or_default().parse().unwrap_or_default();
    let items = listed["items"].items();
    items.map(|it| it.name().to_owned()).collect()
}

#[test]
fn after_a_restore_known_jobs_are_adopted_and_forgotten_ones_are_left_to_the_administrator() {
    for is_restarted in [false, true] {
        let sandbox = Sandbox::start("--workers=0");
        let (mut plane, east) = (
            ControlPlane::like(&sandbox.manager),
            Team::new(&sandbox.manager, "team").with_queue(4, json!({})),
        );
        let manager =
            &plane.server.cluster.through_kubeconfig("manager", &plane.server.cluster.read_kubeconfig());
        let mut controller = Some(Controller::start(manager, json!({})));
        let home = set_up(manager, east.cluster);
        for (job, pods) in [("ran-before", 1), ("ends-after", 3)] {
            home.submit(job, pods);
            east.until_running(job, pods as usize);
        }
        for job in ["starts-after", "runs-and-ends-after"] {
            home.submit_pending(job, 1, "WaitingForQuota");
        }
        plane.back_up();
        for (job, pods) in [("ends-after", 3), ("runs-and-ends-after", 1)] {
            east.until_running(job, pods);
            east.end_pods(job, 0);
            home.until_workload(job, "Finished", "True/Succeeded");
        }
        ["forgotten", "resubmitted"].iter().for_each(|job| drop(home.submit(job, 1)));
        let running = ["ran-before", "starts-after", "resubmitted", "forgotten"];
        let (pods, all_pods) = (running.map(|job| east.until_running(job, 1)), east.all("Pod").len());

        controller.take_if(|_| is_restarted);
        plane.restore();
        if is_restarted {
            run_manual_block(manager, "restored-at", &[]);
        }
        let controller = controller.unwrap_or_else(|| Controller::start(manager, json!({})));
        until_eq(|| strays(manager), ["forgotten", "resubmitted"]);
        assert_eq!(controller.log().contains("gone back in time"), !is_restarted);
        assert_contains(
            &run_manual_block(manager, "roadstead clusters", &[]),
            "The worker has 2 jobs of which this cluster has no record",
        );
        for job in ["ends-after", "runs-and-ends-after"] {
            home.until_workload(job, "Finished", "True/Succeeded");
        }
        until_eq(|| manager.try_create(&job("team/resubmitted", "team", 1)).is_ok(), true);
        for job in ["starts-after", "resubmitted"] {
            home.until_event(job, "Adopted");
            until_eq(|| home.job(job)["status"]["active"].clone(), 1);
        }
        until_eq(|| home.reserved_cpu(), "3");
        assert_eq!((running.map(|job| east.running_pods(job)), east.all("Pod").len()), (pods, all_pods));
        assert_contains(&manager.roadstead("logs resubmitted -n team").unwrap(), "started on");

        run_manual_block(manager, "--delete", &[]);
        until_eq(|| (east.job("forgotten"), strays(manager).len()), (Value::Null, 0));
        east.end_pods("resubmitted", 0);
        home.until_workload("resubmitted", "Finished", "True/Succeeded");
    }
}

#[test]
#[ignore = "slow"]
fn a_job_that_is_submitted_again_to_a_rebuilt_manager_runs_once() {
    let sandbox = Sandbox::start("--workers=0");
    let east = Team::new(&sandbox.manager, "team").with_queue(9, json!({}));
    let submit = |home: &Team| {
        home.submit("long", 1);
        home.cluster.create_all(["a", "b"].map(|name| home.group_pod(name, 2)));
    };
    let id = {
        let plane = ControlPlane::like(&sandbox.manager);
        let (manager, _controller) =
            (&plane.server.cluster, Controller::start(&plane.server.cluster, json!({})));
        let home = set_up(manager, east.cluster);
        submit(&home);
        home.submit("other", 1);
        let is_running = |pod: &&Value| pod["status"]["phase"] == "Running";
        until_eq(|| east.all("Pod").iter().filter(is_running).count(), 4);
        run_manual_block(manager, "jsonpath", &[])
    };
    let pods = east.all("Pod");

    for keeps_id in [false, true] {
        let plane = ControlPlane::like(&sandbox.manager);
        let manager = &plane.server.cluster;
        if keeps_id {
            run_manual_block(manager, "kubectl annotate namespace", &[("ID", id.trim())]);
        }
        let controller = Controller::start(manager, json!({}));
        let home = set_up(manager, east.cluster);
        submit(&home);
        home.submit("other", 2);
        home.until_event("long", "Adopted");
        home.until_pod("a", "Running");
        home.until_message("other", "has a job of this name");
        assert_eq!(strays(manager), ["other"]);
        if !keeps_id {
            assert_fails(manager.roadstead("strays east --delete"), "may only be down");
        }

        drop(controller);
        let _controller = Controller::start(manager, json!({}));
        until_eq(|| strays(manager), ["other"]);
        assert_eq!((&east.all("Pod"), home.evictions("long")), (&pods, Value::Null));
        if keeps_id {
            east.end_pods("long", 0);
            home.until_workload("long", "Finished", "True/Succeeded");
            manager.roadstead("strays east --delete").unwrap();
            until_eq(|| east.job("other")["spec"]["parallelism"].clone(), 2);
        }
    }
}

#[test]
fn the_job_of_another_manager_that_is_alive_is_not_adopted() {
    let sandbox = Sandbox::start("--workers=0");
    let east = Team::new(&sandbox.manager, "team").with_queue(9, json!({}));
    let planes = [(); 2].map(|()| ControlPlane::like(&sandbox.manager));
    let _controllers = planes.each_ref().map(|it| Controller::start(&it.server.cluster, json!({})));
    set_up(&planes[0].server.cluster, east.cluster).submit("same", 1);
    let pods = east.until_running("same", 1);
    let second = set_up(&planes[1].server.cluster, east.cluster);
    second.submit("same", 1);
    second.until_message("same", "already has another Job");
    assert_eq!((east.running_pods("same"), strays(second.cluster).len()), (pods, 0));
}

#[test]
fn after_a_restore_only_the_jobs_of_the_backup_wait_for_a_worker_that_is_out_of_reach() {
    let sandbox = Sandbox::start("--workers=0");
    let east = Team::new(&sandbox.manager, "team").with_queue(4, json!({}));
    let plane = ControlPlane::like(&sandbox.manager);
    let (manager, controller) = (&plane.server.cluster, Controller::start(&plane.server.cluster, json!({})));
    let home = set_up(manager, east.cluster);
    manager.create_all(worker("west", "not a kubeconfig"));
    manager.patch("MultiKueueConfig", "team", json!({"spec": {"clusters": ["east", "west"]}}));
    home.edit_queue(json!({"stopPolicy": "Hold"}));
    manager.until_condition("ClusterQueue", "team", "Active", "False/Stopped");
    home.submit("old", 1);
    until(|| home.all("Workload").len(), |count| *count == 1);

    drop(controller);
    run_manual_block(manager, "restored-at", &[]);
    let _controller = Controller::start(manager, json!({}));
    home.edit_queue(json!({"stopPolicy": "None"}));
    home.until_message("old", "This cluster has been restored");
    home.submit("new", 1);
    east.until_running("new", 1);
    assert_eq!(east.job("old"), Value::Null);
    manager.roadstead("cordon west --lost").unwrap();
    east.until_running("old", 1);
}
