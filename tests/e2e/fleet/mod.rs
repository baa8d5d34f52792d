//! MultiKueue: a manager and two workers. `outages`, `partitions` and `recovery` start their own sandboxes.

mod cluster_profiles;
mod connections;
mod dependencies;
mod dispatch;
mod lifecycle;
mod outages;
mod partitions;
mod placement;
mod plugins;
mod preemption;
mod recovery;
mod replicas;

use crate::support::*;

pub struct Fleet<'a> {
    pub home: Team<'a>,
    pub workers: [Team<'a>; 2],
    /// The manager's name for each worker.
    names: [String; 2],
}

impl Fleet<'static> {
    /// Creates a team on the shared manager and on each worker. A worker with `None` gets the namespace but no queue.
    pub fn new(name: &'static str, cpu: u32, on_workers: [Option<u32>; 2]) -> Self {
        Self::of(fleet(), "fleet", name, cpu, on_workers)
    }

    /// Like `new`, but with its own MultiKueueConfig, so that it can have a FleetPolicy.
    pub fn with_policy(name: &'static str, cpu: u32, on_workers: [u32; 2], policy: Value) -> Self {
        fleet().manager.add("FleetPolicy", name, policy);
        fleet().manager.create_all(fleet_of(name, &["worker-1", "worker-2"]));
        Self::of(fleet(), name, name, cpu, on_workers.map(Some))
    }
}

impl<'a> Fleet<'a> {
    /// Creates the teams. Waits until the workers' queues are active, so that no job is placed before then.
    fn of(
        sandbox: &'a Sandbox,
        check: &str,
        name: &'static str,
        cpu: u32,
        on_workers: [Option<u32>; 2],
    ) -> Self {
        let workers = [0, 1].map(|index| {
            let team = Team::new(&sandbox.workers[index], name);
            let Some(cpu) = on_workers[index] else { return team };
            let team = team.with_queue(cpu, json!({}));
            team.until_condition("LocalQueue", name, "Active", "True/Ready");
            team
        });
        let home = Team::new(&sandbox.manager, name).with_queue(cpu, checked_by(check));
        Self { home, names: workers.each_ref().map(|worker| worker.cluster.name.clone()), workers }
    }

    /// Waits until the job runs on exactly one worker, and the manager shows that. Returns the team on that worker.
    #[track_caller]
    pub fn until_running(&self, job: &str, pods: usize) -> &Team<'a> {
        let running = || self.workers.each_ref().map(|worker| worker.running_pods(job).len());
        let index = usize::from(until(running, |counts| [[pods, 0], [0, pods]].contains(counts))[0] == 0);
        until_eq(|| self.home.job(job)["status"]["active"].clone(), pods);
        assert_eq!(self.home.workload(job)["status"]["clusterName"], self.names[index]);
        &self.workers[index]
    }

    /// Submits a job, waits until it runs, and returns the name of its worker.
    #[track_caller]
    pub fn run(&self, job: &str, pods: u32, changes: Value) -> &str {
        self.home.submit_with(job, pods, changes);
        &self.until_running(job, pods as usize).cluster.name
    }

    /// Returns how many objects of a kind the workers have in all.
    fn count(&self, kind: &str) -> usize {
        self.workers.iter().map(|worker| worker.all(kind).len()).sum()
    }

    fn placement(&self, job: &str) -> Value {
        self.home.workload(job)["status"]["placement"].clone()
    }

    pub fn edit_policy(&self, spec: Value) {
        self.home.cluster.patch("FleetPolicy", self.home.name, json!({"spec": spec}));
    }

    /// Waits until a finished Job has no Workload on its worker. Then deletes the Job, which removes its copy.
    #[track_caller]
    pub fn delete_finished(&self, job: &str) {
        until_eq(|| [self.count("Workload"), self.count("Job")], [0, 1]);
        self.home.delete("Job", job);
        self.until_clean();
    }

    #[track_caller]
    pub fn until_clean(&self) {
        until_eq(|| ["Job", "Workload", "Pod"].map(|kind| self.count(kind)), [0; 3]);
        assert_eq!(self.home.all("Pod").len(), 0);
    }
}

fn annotated(key: &str, value: &str) -> Value {
    annotations(json!({format!("roadstead.dev/{key}"): value}))
}

pub fn on(worker: &str) -> Value {
    annotated("cluster-selector", &format!("roadstead.dev/cluster={worker}"))
}

/// Connects the workers through relays, as `east` and `west` in a fleet named `team`. Returns the relays.
fn join(sandbox: &Sandbox, policy: Value) -> [Relay; 2] {
    let relays = [0, 1].map(|index| Relay::to(&sandbox.workers[index]));
    join_through(&sandbox.manager, relays.each_ref().map(|it| &*it.kubeconfig), policy);
    relays
}

fn join_through(manager: &Cluster, [east, west]: [&str; 2], policy: Value) {
    manager.add("FleetPolicy", "team", with(json!({"scoring": {"preferredOrder": 1}}), policy));
    manager.create_all(
        [worker("east", east), worker("west", west), fleet_of("team", &["east", "west"])].concat(),
    );
}

#[track_caller]
fn until_worker(sandbox: &Sandbox, name: &str, type_: &str, wanted: &str) {
    sandbox.manager.until_condition("MultiKueueCluster", name, type_, wanted);
}

fn team(sandbox: &Sandbox) -> Fleet<'_> {
    ["east", "west"].iter().for_each(|name| until_worker(sandbox, name, "Active", "True/Active"));
    Fleet { names: ["east".into(), "west".into()], ..Fleet::of(sandbox, "team", "team", 9, [Some(2); 2]) }
}

fn controllers(sandbox: &Sandbox) -> [Controller; 3] {
    [&sandbox.manager, &sandbox.workers[0], &sandbox.workers[1]]
        .map(|cluster| Controller::start(cluster, json!({})))
}
