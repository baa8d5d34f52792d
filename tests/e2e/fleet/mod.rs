//! A manager and its two workers. All but `outages`, `partitions` and `recovery` use the shared ones.

mod dispatch;
mod followers;
mod links;
mod outages;
mod partitions;
mod placement;
mod plugins;
mod preemption;
mod recovery;
mod replicas;
mod work;

use crate::support::*;

pub struct Fleet<'a> {
    pub home: Team<'a>,
    pub workers: [Team<'a>; 2],
    /// The manager's name for each worker.
    names: [String; 2],
}

impl Fleet<'static> {
    /// A worker with `None` gets the namespace and no queue.
    pub fn new(name: &'static str, cpu: u32, on_workers: [Option<u32>; 2]) -> Self {
        Self::of(fleet(), "fleet", name, cpu, on_workers)
    }

    /// With a MultiKueueConfig of its own, and so a policy.
    pub fn with_policy(name: &'static str, cpu: u32, on_workers: [u32; 2], policy: Value) -> Self {
        fleet().manager.create(&object("FleetPolicy", name, policy));
        fleet().manager.create_all(fleet_of(name, &["worker-1", "worker-2"]));
        Self::of(fleet(), name, name, cpu, on_workers.map(Some))
    }
}

impl<'a> Fleet<'a> {
    /// Waits until the workers' queues are active, so that no job is placed before the manager can see both.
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
            until_eq(|| state(&team.get("LocalQueue", name), "Active"), "True/Ready");
            team
        });
        let home = Team::new(&sandbox.manager, name).with_queue(cpu, checked_by(check));
        Self { home, names: workers.each_ref().map(|worker| worker.cluster.name.clone()), workers }
    }

    /// Waits until the job runs, and the manager shows it. Returns the one worker that has it.
    #[track_caller]
    pub fn until_running(&self, job: &str, pods: usize) -> &Team<'a> {
        let running = || self.workers.each_ref().map(|worker| worker.running_pods(job).len());
        let index = usize::from(until(running, |counts| [[pods, 0], [0, pods]].contains(counts))[0] == 0);
        until_eq(|| self.home.job(job)["status"]["active"].clone(), pods);
        assert_eq!(self.home.workload(job)["status"]["clusterName"], self.names[index]);
        &self.workers[index]
    }

    /// Submits a job, and returns the name of the cluster where it comes to run.
    #[track_caller]
    pub fn run(&self, job: &str, pods: u32, changes: Value) -> &str {
        self.home.submit_with(job, pods, changes);
        &self.until_running(job, pods as usize).cluster.name
    }

    fn placement(&self, job: &str) -> Value {
        self.home.workload(job)["status"]["placement"].clone()
    }

    pub fn edit_policy(&self, spec: Value) {
        self.home.cluster.patch("FleetPolicy", self.home.name, json!({"spec": spec}));
    }

    /// Waits until a finished Job holds no quota on its worker, and deletes it, which is what removes its copy.
    #[track_caller]
    pub fn delete_finished(&self, job: &str) {
        let count = |kind| self.workers.iter().map(|worker| worker.all(kind).len()).sum::<usize>();
        until_eq(|| [count("Workload"), count("Job")], [0, 1]);
        self.home.cluster.delete("Job", &self.home.key(job));
        self.until_clean();
    }

    #[track_caller]
    pub fn until_clean(&self) {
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

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {format!("roadstead.dev/{key}"): value}}})
}

pub fn on(worker: &str) -> Value {
    annotated("cluster-selector", &format!("roadstead.dev/cluster={worker}"))
}

fn with_pods(spec: Value) -> Value {
    json!({"spec": {"template": {"spec": spec}}})
}

/// The manager's links to its workers, as `east` and `west` in a fleet named `team`.
fn join(sandbox: &Sandbox, policy: Value) -> [Relay; 2] {
    let links = [0, 1].map(|index| Relay::to(&sandbox.workers[index]));
    join_through(&sandbox.manager, links.each_ref().map(|it| &*it.kubeconfig), policy);
    links
}

fn join_through(manager: &Cluster, [east, west]: [&str; 2], policy: Value) {
    manager.create(&object("FleetPolicy", "team", with(json!({"scoring": {"preferredOrder": 1}}), policy)));
    manager.create_all(
        [worker("east", east), worker("west", west), fleet_of("team", &["east", "west"])]
            .into_iter()
            .flatten(),
    );
}

#[track_caller]
fn until_worker(sandbox: &Sandbox, name: &str, type_: &str, wanted: &str) {
    until_eq(|| state(&sandbox.manager.get("MultiKueueCluster", name), type_), wanted);
}

fn team(sandbox: &Sandbox) -> Fleet<'_> {
    ["east", "west"].iter().for_each(|name| until_worker(sandbox, name, "Active", "True/Active"));
    Fleet { names: ["east".into(), "west".into()], ..Fleet::of(sandbox, "team", "team", 9, [Some(2); 2]) }
}

fn controllers(sandbox: &Sandbox) -> [Controller; 3] {
    [&sandbox.manager, &sandbox.workers[0], &sandbox.workers[1]]
        .map(|cluster| Controller::start(cluster, json!({})))
}
