//! Clusters that `roadstead join` connects. The tests join the shared sandbox's two workers to each other: both run
//! Roadstead, and neither is otherwise the other's manager.

mod commands;
mod connectivity;
mod mesh;

use crate::support::*;

/// A manager and a worker to join. The namespace and the fleet are named after the test.
struct JoinedPair {
    home: Team<'static>,
    remote: Team<'static>,
    /// The manager's name for the worker.
    name: String,
}

fn east() -> &'static Cluster {
    &fleet().workers[0]
}

fn west() -> &'static Cluster {
    &fleet().workers[1]
}

impl JoinedPair {
    fn between(manager: &'static Cluster, worker: &'static Cluster, name: &'static str) -> Self {
        let (home, remote) = (Team { cluster: manager, name }, Team { cluster: worker, name });
        Self { home, remote, name: format!("{name}-{}", worker.name) }
    }

    fn cluster_arguments(&self) -> String {
        format!("{} {} --name {}", self.home.cluster.name, self.remote.cluster.name, self.name)
    }

    fn arguments(&self, flags: &str) -> String {
        format!("join {} -n {name} --fleet {name} {flags}", self.cluster_arguments(), name = self.home.name)
    }

    fn try_join(&self, flags: &str) -> Result<String, String> {
        fleet().roadstead(&self.arguments(flags))
    }

    #[track_caller]
    fn join(self, flags: &str) -> Self {
        self.try_join(&format!("--timeout 90s {flags}")).unwrap();
        self
    }

    fn leave(&self, flags: &str) -> Result<String, String> {
        fleet().roadstead(format!("leave {} {flags}", self.cluster_arguments()).trim_end())
    }

    fn worker(&self) -> Value {
        self.home.cluster.get("MultiKueueCluster", &self.name)
    }

    /// Returns the name of the objects that `join` created on the worker.
    fn id(&self) -> String {
        text(&self.worker()["metadata"]["labels"]["roadstead.dev/joined"]).replace("-manager", "")
    }

    fn kubeconfig(&self) -> String {
        let name = self.worker()["spec"]["clusterSource"]["kubeConfig"]["location"].clone();
        decoded(
            &self.home.cluster.get("Secret", &format!("kueue-system/{}", text(&name)))["data"]["kubeconfig"],
        )
    }

    /// Waits until a Job runs on the worker and its status at home shows that. Returns the name of the copy.
    #[track_caller]
    fn until_running(&self, job: &str) -> String {
        let uid = self.home.job(job)["metadata"]["uid"].clone();
        let is_copy = |it: &Value| it["metadata"]["annotations"]["roadstead.dev/home-job"] == uid;
        let copy = until_some(|| self.remote.all("Job").into_iter().find(is_copy));
        let name = copy.name();
        self.remote.until_running(name, 1);
        until_eq(|| self.home.job(job)["status"]["active"].clone(), 1);
        name.into()
    }

    #[track_caller]
    fn finish(&self, job: &str) {
        let copy = self.until_running(job);
        self.remote.end_pods(&copy, 0);
        until_eq(|| state(&self.home.job(job), "Complete"), "True/CompletionsReached");
        until_eq(|| self.remote.workload(&copy), Value::Null);
    }
}
